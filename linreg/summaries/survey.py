"""Settles the schema: from the head of the data where that is enough, else from whole columns."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.errors import InputError
from linreg.base.parallel import ordered_map
from linreg.base.settings import Reading, Roles
from linreg.features.schema import Schema
from linreg.features.selection import Selection
from linreg.features.terms import Term, level_values
from linreg.reading import dates, levels
from linreg.reading.chunk import (
    HEAD_ROWS,
    Chunk,
    Header,
    PendingChunk,
    Request,
    find_name,
    matching,
    no_such_column,
)
from linreg.reading.columns import ZERO_PADDED, Column, request_for, typed_table
from linreg.reading.inference import IDENTIFIER, Census, infer, native_column, recount
from linreg.reading.partition import Partition
from linreg.summaries.dataset import Dataset

_HEAD_FILES = 4


class Head(Struct):
    """The first rows of a source: each column's stored type, or else a census of its text."""

    columns: dict[str, tuple[Column | None, Census | None]]
    rows: int
    is_whole: bool


class Survey:
    def __init__(self, dataset: Dataset, roles: Roles) -> None:
        self._dataset, self._target = dataset, roles.target
        heads = self._heads()
        (first, origin), *_ = heads
        self.selection = selection = Selection(roles, list(first.columns), origin)
        if not any(head.rows for head, _ in heads):
            raise InputError(f"{dataset.label} has a header but no rows")
        for name in selection.unknown_exclusions():
            if len(dataset.sources) == 1:
                raise no_such_column(name, list(first.columns), origin)
        self._quantities = selection.quantities()
        self._wanted = {*selection.by_default(), *selection.named, *self._quantities}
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
        columns = {name: self.selection.overrule(column) for name, column in self._columns.items()}
        options = self._dataset.options

        def levels_of(term: Term) -> list[str]:
            needed = [columns[factor.column] for factor in term.categories]
            jobs = self._dataset.jobs(count_levels, term, needed, self._target, options)
            names = Census.merge(list(self._dataset.run(jobs, Census))).values
            return list(names.take(levels.sort_order(names)).to_pylist())

        schema = self.selection.schema(columns, options, levels_of)
        changing = set(matching(list(columns), volatile)) - schema.role_columns()
        return replace(schema, volatile=tuple(sorted(changing)))

    def reconsider(self, name: str, surprise: str = "") -> bool:
        """Infers a column again from all its values. Says whether that changed anything."""
        before = self._columns[name]
        census = Census.merge([self._census([name])[name], Census.of(pa.array([surprise]))])
        after = self._columns[name] = self._infer(name, census)
        if not re.match(ZERO_PADDED, surprise):  # no longer minding zeros would not mend it
            before = replace(before, maybe_code=after.maybe_code)
        return self.selection.overrule(before) != self.selection.overrule(after)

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
        stored = next((replace(column, name=name) for column, _ in seen if column), None)
        texts = [census for _, census in seen if census]
        if stored and not texts:
            return stored, True
        column = self._infer(name, census := Census.merge(texts))
        if stored and not (
            column.kind == "category" and column.reason
        ):  # text keeps a code's zeros
            return stored, True
        if column.kind == "date" and column.date_order is None:
            return column, not dates.needs_order(pc.utf8_trim_whitespace(census.values)).true_count
        may_be_levels = column.reason == IDENTIFIER and name in self._wanted
        overruled = self.selection.overrule(column) != column and column.kind != "empty"
        return column, overruled or not (column.kind == "empty" or may_be_levels)

    def _infer(self, name: str, census: Census) -> Column:
        column = infer(name, census, quantity=name in self._quantities)
        if column.kind == "date" and (order := self._dataset.options.date_order):
            return replace(column, date_order=order)
        return column if name in self._wanted else replace(column, maybe_code=False)

    def _census(self, names: Sequence[str]) -> dict[str, Census]:
        if not names:
            return {}
        jobs = self._dataset.jobs(take_census, list(names), self._target, self._dataset.options)
        return _merge_censuses(self._dataset.run(jobs, dict[str, Census]), batch=64)


def read_head(source: Partition, target: str, options: Reading) -> Head:
    chunk = next(source.chunks(Request((target,), options, head_only=True)))()
    columns: dict[str, tuple[Column | None, Census | None]] = {}
    for name, cells in zip(chunk.table.column_names, chunk.table[:HEAD_ROWS].columns, strict=True):
        stored = native_column(name, cells)
        columns[name] = (stored, None if stored else Census.of(cells.combine_chunks()))
    return Head(columns, len(chunk.table), chunk.last and len(chunk.table) <= HEAD_ROWS)


def take_census(
    source: Partition, names: Sequence[str], target: str, options: Reading
) -> dict[str, Census]:
    def count(pending: PendingChunk) -> dict[str, Census]:
        chunk = pending()
        return {name: _census_of(chunk, name) for name in names}

    request = Request((target,), options, wanted=frozenset(names))
    return _merge_censuses(ordered_map(count, source.chunks(request)), batch=16)


def _census_of(chunk: Chunk, name: str) -> Census:
    cells = chunk.find(name)
    return Census.of(pa.array([], pa.string()) if cells is None else cells)


def _merge_censuses(parts: Iterable[Mapping[str, Census]], batch: int) -> dict[str, Census]:
    """Stops counting a column once it has more distinct values than a category may."""
    remaining: Iterator[Mapping[str, Census]] = iter(parts)
    totals = dict(next(remaining))
    while (names := [name for name in totals if len(totals[name].values) <= limits.LEVELS]) and (
        group := list(islice(remaining, batch))
    ):
        for name in names:
            totals[name] = Census.merge([totals[name], *(part[name] for part in group)])
    return totals


def count_levels(
    source: Partition, term: Term, columns: Sequence[Column], target: str, options: Reading
) -> Census:
    def count(pending: PendingChunk) -> Census:
        return Census.of(level_values(term, typed_table(pending(), columns, term.columns)))

    chunks = source.chunks(request_for(columns, [target], options))
    return Census.merge(list(ordered_map(count, chunks)))
