"""Settles the schema: from the head of the data where that is enough, else from whole columns."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from linreg.base.errors import InputError
from linreg.base.parallel import ordered_map
from linreg.base.settings import Reading, Roles
from linreg.schema import dates, levels, numbers
from linreg.schema.census import Census
from linreg.schema.chunk import (
    HEAD_ROWS,
    Header,
    PendingChunk,
    Request,
    find_name,
    matching,
    no_such_column,
)
from linreg.schema.columns import TELLING, Column, request_for, typed_table, usual_decimal
from linreg.schema.guessing import IDENTIFIER, Context, infer, native_column, recount
from linreg.sources.partition import Partition
from linreg.sources.settling import merge_censuses, take_census
from linreg.summaries.dataset import Dataset
from linreg.summaries.placeholders import Extremes, merge_extremes, read_extremes
from linreg.terms.nodes import Cells, Crossing
from linreg.terms.parsing import logged_target
from linreg.terms.schema import Schema
from linreg.terms.selection import Selection

_HEAD_FILES = 4


class Head(Struct):
    """The first rows of a partition: each column's stored type, or else a census of its text."""

    columns: dict[str, tuple[Column | None, Census | None]]
    rows: int
    is_whole: bool
    decimal: str | None
    separator: str


class Survey:
    def __init__(self, dataset: Dataset, roles: Roles) -> None:
        self._dataset, self._target = dataset, roles.target
        heads = self._heads()
        (first, origin), *_ = heads
        self.selection = selection = Selection(roles, list(first.columns), origin)
        self._target = selection.target
        if not any(head.rows for head, _ in heads):
            raise InputError(f"{dataset.label} has a header but no rows")
        for name in selection.unknown_exclusions():
            if len(dataset.sources) == 1:
                raise no_such_column(name, list(first.columns), origin)
        self._quantities = selection.quantities()
        self._wanted = {*selection.by_default(), *selection.named, *self._quantities}
        self._context = Context(
            dataset.options,
            next((head.decimal for head, _ in heads if head.decimal), None),
            max(head.separator for head, _ in heads),
        )
        self._placeholders: dict[str, list[str]] = {}
        self.target_placeholders: list[str] = []
        indexed = [(head, Header(head.columns)) for head, _ in heads]
        self._columns, open_questions = {}, []
        for name in selection.names:
            seen = [
                head.columns[found] for head, names in indexed if (found := find_name(name, names))
            ]
            self._columns[name], settled = self._first_guess(name, seen)
            if not settled:
                open_questions.append(name)
        if len(heads) < len(dataset.sources) or not all(head.is_whole for head, _ in heads):
            for name, census in self._census(open_questions).items():
                column = self._columns[name]
                known = column.reason == IDENTIFIER
                self._columns[name] = (
                    recount(column, census) if known else self._infer(name, census)
                )

    def schema(self, volatile: Sequence[str] = ()) -> Schema:
        options = self._dataset.options
        decimal = usual_decimal(self._columns.values()) or self._context.decimal
        columns = {name: self._settled(each, decimal) for name, each in self._columns.items()}

        def levels_of(category: Crossing) -> list[str]:
            needed = [columns[name] for name in category.columns()]
            jobs = self._dataset.jobs(
                count_levels, category, needed, self._target, options, merge=Census.merge
            )
            names = Census.merge(list(self._dataset.run(jobs, Census))).values
            return list(names.take(levels.sort_order(names, needed[0].format.order)).to_pylist())

        schema = self.selection.schema(columns, options, levels_of)
        changing = set(matching(list(columns), volatile)) - schema.role_columns()
        return replace(schema, volatile=tuple(sorted(changing)))

    def reconsider(self, name: str, surprise: str = "") -> bool:
        """Infers a column again from all its values. Says whether that changed anything."""
        before = self._columns[name]
        census = Census.merge([self._census([name])[name], Census.of(pa.array([surprise]))])
        after = self._columns[name] = self._infer(name, census)
        if not re.match(TELLING, surprise):  # no longer minding such cells would not mend it
            before = replace(before, digits_only=after.digits_only)
        return self.selection.overrule(before) != self.selection.overrule(after)

    def find_placeholders(self, schema: Schema, ends: Mapping[str, Sequence[float]]) -> bool:
        """Says whether any is new. `ends` are each column's suspect values, where known."""
        dataset, passed = self._dataset, self.selection.numeric | set(self._placeholders)
        columns = [
            schema.column(name)
            for name in sorted({*schema.feature_columns(), schema.target} - passed)
            if ends.get(name, True) and schema.column(name).kind == "number"
        ]

        def extremes(sources: Sequence[Partition], chunks: int | None) -> list[Extremes]:
            arguments = (columns, self._target, dataset.options, chunks)
            jobs = dataset.jobs(
                read_extremes, *arguments, sources=sources, merge=None if chunks else merge_extremes
            )
            return merge_extremes(dataset.run(jobs if columns else [], list[Extremes]))

        # The first rows mostly show that a 99 is no outlier.
        columns = [
            column
            for column, first in zip(columns, extremes(dataset.sources[:1], 1), strict=True)
            if column.name not in ends or any(map(first.sets_apart, ends[column.name]))
        ]
        found = {
            column.name: texts
            for column, each in zip(columns, extremes(dataset.sources, None), strict=True)
            if (texts := each.placeholders())
        }
        # Leaving the target's rows out is for the user to decide.
        self.target_placeholders = found.pop(schema.target, self.target_placeholders)
        self._placeholders |= found
        return bool(found)

    def _settled(self, column: Column, decimal: str | None) -> Column:
        column = self.selection.overrule(column)
        form = column.format.overruled(self._dataset.options)
        form = replace(
            form,
            decimal=form.decimal or (None if form.own_decimal else decimal),
            missing=(*form.missing, *self._placeholders.get(column.name, ())),
        )
        if (first := self.selection.references.get(column.name)) is not None:
            form = replace(form, order=(first, *form.order))
        return replace(column, format=form)

    def _heads(self) -> list[tuple[Head, str]]:
        dataset = self._dataset
        heads: list[tuple[Head, str]] = []
        for job in dataset.jobs(read_head, self._target, dataset.options):
            heads.append((next(dataset.run([job], Head)), job.source.label))
            filled = [head.rows for head, _ in heads if head.rows]
            if len(filled) == _HEAD_FILES or sum(filled) >= HEAD_ROWS:
                break
        return heads

    def _first_guess(
        self, name: str, seen: Sequence[tuple[Column | None, Census | None]]
    ) -> tuple[Column, bool]:
        """The column, and whether its head settles it."""
        stored = next((replace(column, name=name) for column, _ in seen if column), None)
        texts = [census for _, census in seen if census]
        if stored and not texts:
            return stored, True
        column = self._infer(name, census := Census.merge(texts))
        is_code = column.kind == "category" and column.reason  # text keeps a code's zeros
        if stored and not is_code and (stored.kind != column.kind or stored.format.order):
            return stored, True
        form, cells = column.format, pc.utf8_trim_whitespace(census.values)
        if column.kind == "date" and (column.reason or not form.date_order):
            is_open = not self._dataset.options.date_order and dates.needs_order(cells).true_count
            return column, not is_open
        if column.kind == "number" and not (self._context.decimal and form.decimal):
            return column, not pc.match_substring_regex(cells, numbers.AMBIGUOUS).true_count
        may_be_levels = column.reason == IDENTIFIER and name in self._wanted
        overruled = self.selection.overrule(column) != column and column.kind != "empty"
        return column, overruled or not (column.kind == "empty" or may_be_levels)

    def _infer(self, name: str, census: Census) -> Column:
        is_wanted = name in self._wanted
        context = self._context._replace(
            is_quantity=name in self._quantities,
            is_declared=name in self.selection.numeric or not is_wanted,
        )
        column = infer(name, census, context)
        return column if is_wanted else replace(column, digits_only=False)

    def _census(self, names: Sequence[str]) -> dict[str, Census]:
        if not names:
            return {}
        jobs = self._dataset.jobs(
            take_census, list(names), [self._target], self._dataset.options, merge=merge_censuses
        )
        return merge_censuses(self._dataset.run(jobs, dict[str, Census]))


def read_head(source: Partition, target: str, options: Reading) -> Head:
    anchors = (target, *(logged_target(target) or ())[:1])
    chunk = next(source.chunks(Request(anchors, options, head_only=True)))()
    columns: dict[str, tuple[Column | None, Census | None]] = {}
    for name, cells in zip(chunk.table.column_names, chunk.table[:HEAD_ROWS].columns, strict=True):
        stored = native_column(name, cells)
        columns[name] = (stored, None if stored else Census.of(cells.combine_chunks()))
    is_whole = chunk.last and len(chunk.table) <= HEAD_ROWS
    return Head(columns, len(chunk.table), is_whole, chunk.decimal, chunk.separator)


def count_levels(
    source: Partition, category: Crossing, columns: Sequence[Column], target: str, options: Reading
) -> Census:
    def count(pending: PendingChunk) -> Census:
        table = typed_table(chunk := pending(), columns, set(category.columns()))
        return Census.of(category.levels(Cells(table, chunk.where)))

    chunks = source.chunks(request_for(columns, [target], options))
    return Census.merge(list(ordered_map(count, chunks)))
