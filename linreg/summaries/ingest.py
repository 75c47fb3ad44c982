"""From a data set to its schema and merged summary."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.errors import InputError, counted, listed, quoted
from linreg.base.settings import Holdout, Roles
from linreg.base.storage import digest
from linreg.schema import numbers
from linreg.schema.columns import UnexpectedValueError
from linreg.schema.guessing import LEAST_NUMBERS, MIXED
from linreg.schema.missing import placeholder
from linreg.sources.partition import Partition
from linreg.summaries.dataset import Dataset
from linreg.summaries.gathering import merged, merged_by_time, scans, timelines
from linreg.summaries.moments import Moments
from linreg.summaries.notices import notices_of
from linreg.summaries.placeholders import refuse_in_target
from linreg.summaries.scan import Plan, refuse_too_many_levels
from linreg.summaries.split import Split, Timeline
from linreg.summaries.summary import Sample, Slice, Summary, Traces
from linreg.summaries.survey import Survey
from linreg.terms.bases import Basis
from linreg.terms.schema import Schema
from linreg.terms.shape import Shape

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Ingested:
    dataset: Dataset
    schema: Schema
    train: Slice
    test: Slice | None
    split: Split | None
    traces: Traces | None
    notices: list[str]
    timelines: dict[str, Timeline]  # by source; empty without a time column
    target_placeholders: Sequence[str] = ()  # such as -999, left for the data checks to judge

    @property
    def sources(self) -> list[Partition]:
        return [
            each for each in self.dataset.sources if each.label not in self.dataset.out_of_window
        ]

    @property
    def digests(self) -> dict[str, str]:
        return self.dataset.digests

    @property
    def files_read(self) -> int:
        return len(self.dataset.read_labels)

    def summarised(self, shape: Shape, *, folds: bool) -> tuple[Slice, Slice | None]:
        """The training and held-out rows with a shape's bases. It is cached like the first pass."""
        if not shape.needs_own_summary:
            return self.train, self.test
        plan = shaped_plan(replace(self.schema, shape=shape), folds=folds)
        if shape.half_life and not self.split:  # the rows' positions must be their times
            time = self.schema.column(str(self.schema.time))
            plan = replace(plan, split=Split((time,), by_time=True, cutoff=0))
            return merged(self.dataset, scans(self.dataset, plan), ()).slices[0], None
        summary = _summarise(self.dataset, plan, self.split, list(self.timelines.values()))
        train, test = _sides(summary, self.split)
        return train[0], test[0] if test else None

    def undecayed(self, shape: Shape) -> tuple[Slice, Slice | None] | None:
        """The same without the shape's half-life, where errors are measured on summaries."""
        if not (shape.half_life and self.split) or shape.log_target:
            return None
        return self.summarised(replace(shape, half_life=None), folds=False)

    @property
    def sides(self) -> list[Slice]:
        return [self.train, self.test] if self.test else [self.train]

    @cached_property
    def everything(self) -> Moments:
        return Moments.merge([cell for side in self.sides for cell in side.cells.values()])

    def sample(self) -> Sample:
        """Of the rows of both sides."""
        return Sample.merge([side.sample for side in self.sides if side.sample])

    def fingerprint(self) -> str:
        """The same for the same rows, in any order, format or number of files."""
        checksum = sum(side.checksum for side in self.sides) % 2**64
        return digest(sum(side.rows for side in self.sides), checksum)[:16]


def ingest(
    dataset: Dataset,
    roles: Roles,
    holdout: Holdout | None,
    *,
    folds: bool = False,
    volatile: Sequence[str] = (),
    is_checked: bool = False,
) -> Ingested:
    """With a holdout, everything that a tracked run needs; without, all rows as training rows.

    A search for penalties must ask for `folds`.
    """

    times: dict[str, Timeline] = {}

    def summarise(schema: Schema) -> tuple[Summary, Split | None]:
        split, each = None, timelines(dataset, schema) if holdout and schema.time else []
        if holdout and schema.time:
            times.update(zip((source.label for source in dataset.sources), each, strict=True))
            split = Split.by_newest(schema.column(schema.time), Timeline.merge(each), holdout)
        elif holdout:
            split = Split.by_hash(schema, holdout)
        plan = Plan(schema, folds=folds or has_reported_folds(schema, split), tracked=bool(split))
        return _summarise(dataset, plan, split, each), split

    placeholders: list[str] = []
    report = placeholders.extend if is_checked else None
    schema, (summary, split) = with_schema(dataset, roles, summarise, volatile, report)
    train, test = _sides(summary, split)
    _refuse_too_few(dataset.label, schema, train, test, split, times)
    ingested = Ingested(
        dataset,
        schema,
        train[0],
        test[0] if test else None,
        split,
        summary.traces,
        notices_of(dataset, schema, summary),
        times,
        placeholders,
    )
    refuse_too_many_levels(schema, ingested.everything.levels)
    _refuse_unknown_references(schema, ingested.everything)
    return ingested


def has_reported_folds(schema: Schema, split: Split | None) -> bool:
    return bool(split) and len(schema.numbers) <= limits.REFITTED_COEFFICIENTS


def shaped_plan(schema: Schema, *, folds: bool) -> Plan:
    """Penalties play no part in a summary, so they stay out of its key."""
    shape = schema.shape
    bases = tuple(Basis(basis.axes) for basis in shape.bases)
    bare = Shape(bases, log_target=shape.log_target, log_offset=shape.log_offset)
    bare = replace(bare, half_life=shape.half_life)
    return Plan(replace(schema, shape=bare), folds=folds, shaped=True)


def _summarise(dataset: Dataset, plan: Plan, split: Split | None, each: list[Timeline]) -> Summary:
    if split and split.by_time:
        return merged_by_time(dataset, plan, each, split.edges(), split.start)
    plan = replace(plan, split=split, edges=tuple(split.edges() if split else ()))
    return merged(dataset, scans(dataset, plan), plan.edges)


def _sides(summary: Summary, split: Split | None) -> tuple[list[Slice], list[Slice]]:
    train = [s for s in summary.slices if split is None or split.trains(np.array(s.first))]
    return train, [s for s in summary.slices if split is not None and s.first >= split.cutoff]


def with_schema(
    dataset: Dataset,
    roles: Roles,
    work: Callable[[Schema], tuple[Summary, T]],
    volatile: Sequence[str] = (),
    report: Callable[[list[str]], None] | None = None,
) -> tuple[Schema, tuple[Summary, T]]:
    """Runs `work`, and again whenever the rows prove the guess at a column's type wrong.

    Placeholders in the target are refused, unless `report` takes them.
    """
    survey = Survey(dataset, roles)
    reconsidered: set[str] = set()

    def changes(name: str, value: str = "") -> bool:
        fresh = name not in reconsidered
        reconsidered.add(name)
        return fresh and survey.reconsider(name, value)

    while True:
        try:
            schema = survey.schema(volatile)
            result = work(schema)
        except UnexpectedValueError as error:
            if changes(error.column, error.value):
                continue
            raise
        parts = [cell for piece in result[0].slices for cell in piece.cells.values()]
        doubtful = set(_partly_numeric(schema, parts)) - survey.selection.categorical
        changed = [name for name in sorted(doubtful) if changes(name)]
        if not (changed or survey.find_placeholders(schema, _suspect_ends(schema, parts))):
            refuse = partial(refuse_in_target, dataset.label, schema.target)
            (report or refuse)(survey.target_placeholders)
            return schema, result


def _partly_numeric(schema: Schema, parts: Sequence[Moments]) -> Iterator[str]:
    """Categories whose first rows were words, and that have turned out to hold numbers."""
    for index, term in enumerate(schema.categories):
        column = schema.column(term.columns[0])
        is_guess = column.reason in ("", MIXED) and not column.format.order
        if parts and term.name == column.name and is_guess:
            names = pa.concat_arrays([part.levels[index] for part in parts[-64:]])
            if len(names.filter(numbers.looks_numeric(names)).unique()) >= LEAST_NUMBERS:
                yield column.name


def _suspect_ends(schema: Schema, parts: Sequence[Moments]) -> dict[str, list[float]]:
    """For the columns that are summarised as they are, the ends that could be placeholders."""
    names = [*(term.name for term in schema.numbers), schema.target]
    lows = np.min([np.full(len(names), np.inf), *(part.low for part in parts)], axis=0)
    highs = np.max([np.full(len(names), -np.inf), *(part.high for part in parts)], axis=0)
    return {
        name: [end for end in ends if placeholder(end)]
        for name, *ends in zip(names, lows.tolist(), highs.tolist(), strict=True)
    }


def _refuse_unknown_references(schema: Schema, moments: Moments) -> None:
    levels = dict(zip((term.name for term in schema.categories), moments.levels, strict=True))
    for name, level in schema.references:
        if name not in schema.feature_columns():
            raise InputError(f"`reference` column {quoted(name)} is not among the features")
        if name in levels and levels[name].index(level).as_py() < 0:
            raise InputError(
                f"`reference`: column {quoted(name)} has no level {quoted(level)}; "
                f"it has {listed(levels[name][:1000].to_pylist())}"
            )


def _refuse_too_few(
    label: str,
    schema: Schema,
    train: Sequence[Slice],
    test: Sequence[Slice],
    split: Split | None,
    times: dict[str, Timeline],
) -> None:
    training, held_out = sum(s.rows for s in train), sum(s.rows for s in test)
    if training >= 2 and (split is None or (training >= 3 and held_out >= 2)):
        return
    rows = f"{label} has too few rows with a value in column {quoted(schema.target)}"
    if split and times:
        newest = max(times, key=lambda name: times[name].last)
        rows = (
            f"{rows} when it holds out {split.describe()} (the newest time is "
            f"{split.show(times[newest].last)}, in {newest})"
        )
    if split is None:
        raise InputError(f"{rows}: {training}, where a fit needs 2")
    raise InputError(
        f"{rows}: {counted(training, 'row')} to train on and {held_out} to hold out, where 3 and 2 "
        "are needed; add rows, change `holdout`, or use `linreg fit`, which holds nothing out"
    )
