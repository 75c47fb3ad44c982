"""A table's history as one summary for each period, with or without a shape."""

import math
import re
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.arrays import Floats, Indices
from linreg.base.errors import InputError, quoted
from linreg.base.settings import Roles, days
from linreg.summaries.dataset import Dataset
from linreg.summaries.gathering import merged_by_time, timelines
from linreg.summaries.ingest import Ingested, shaped_plan, with_schema
from linreg.summaries.moments import Moments
from linreg.summaries.notices import notices_of, similar_levels
from linreg.summaries.scan import Plan
from linreg.summaries.split import Split, Timeline
from linreg.summaries.summary import Cell, Slice, Summary
from linreg.terms.schema import Schema
from linreg.terms.shape import Shape

MONTH_DAYS = days("1mo")


@dataclass(frozen=True)
class Periods:
    dataset: Dataset
    schema: Schema
    timelines: list[Timeline]
    starts: Floats
    moments: list[Moments]
    length: float | None  # in days; None where each distinct number is a period
    notices: list[str]

    def place(self, times: Floats) -> Indices:
        return np.searchsorted(self.starts, times, "right") - 1

    def span_of(self, count: int) -> str:
        """So many periods, as `train` takes them."""
        if self.length is None:
            return f"{count * float(np.median(np.diff(self.starts))):.12g}"
        length = count * self.length
        for unit in ("d", "mo"):
            if abs((size := length / days(f"1{unit}")) - round(size)) < 1e-9:
                return f"{round(size)}{unit}"
        return f"{length * 24:g}h"

    def before(self, end: int) -> Ingested:
        """The periods before this one, as training rows."""
        assert self.schema.time is not None
        cutoff = float(self.starts[end]) if end < len(self.starts) else np.inf
        split = Split((self.schema.column(self.schema.time),), by_time=True, cutoff=cutoff)
        rows = Slice(float(self.starts[0]), cutoff, {Cell(): Moments.merge(self.moments[:end])})
        return Ingested(self.dataset, self.schema, rows, None, split, None, [], {})

    def shaped(self, shape: Shape, end: int) -> list[Moments]:
        """The periods before `end`, with the shape's bases and on its scale."""
        shape = replace(shape, half_life=None)  # a replay weighs whole periods
        if not shape.needs_own_summary:
            return self.moments[:end]
        plan = shaped_plan(replace(self.schema, shape=shape), folds=False)
        edges = self.starts[: end + 1].tolist()  # all later rows are one slice
        slices = merged_by_time(self.dataset, plan, self.timelines, edges).slices
        return [piece.moments() for piece in slices[:end]]


def read_periods(dataset: Dataset, roles: Roles, period: str | None) -> Periods:
    if roles.time is None:
        raise InputError("a backtest needs `time`")
    if roles.by:
        raise InputError(
            "a backtest cannot use `by`, as it would hold every group's summary for every period; "
            "name the column in `categorical` to replay the pooled model"
        )

    def summarise(schema: Schema) -> tuple[Summary, tuple[list[Timeline], Floats, float | None]]:
        each = timelines(dataset, schema)
        edges, length = _edges(schema, Timeline.merge(each), period)
        return merged_by_time(dataset, Plan(schema), each, edges.tolist()), (each, edges, length)

    schema, (summary, (each, edges, length)) = with_schema(dataset, roles, summarise)
    moments = [piece.moments() for piece in summary.slices]
    starts = edges[np.searchsorted(edges, [piece.first for piece in summary.slices], "right") - 1]
    notices = notices_of(dataset, schema, summary) + similar_levels(
        schema, Moments.merge(moments), roles.similar_levels
    )
    return Periods(dataset, schema, each, starts, moments, length, notices)


def _edges(schema: Schema, timeline: Timeline, period: str | None) -> tuple[Floats, float | None]:
    assert schema.time is not None
    if len(timeline.times) < 3:
        raise InputError(f"column {quoted(schema.time)} has too few distinct times to replay")
    if schema.column(schema.time).kind != "date":
        if period:
            raise InputError(
                f"`period` needs dates, but column {quoted(schema.time)} holds numbers"
            )
        return timeline.times[:: len(timeline.times) // 400 + 1], None
    span = timeline.last - timeline.times[0]
    months = months_in(period or "")
    length = MONTH_DAYS * months or (days(period) if period else _suitable_period(span))
    if span / length > limits.BACKTEST_PERIODS:
        raise InputError(
            f"that makes more than the limit of {limits.BACKTEST_PERIODS:,} periods; "
            "lengthen `period`"
        )
    if months:
        ends = (np.datetime64(math.floor(each), "D") for each in (timeline.times[0], timeline.last))
        start, end = (each.astype("M8[M]") for each in ends)
        starts = np.arange(start, end + months + 1, months).astype("M8[D]").astype(float)
        return starts, length
    first = math.floor(timeline.times[0])
    # Slightly early, so that rounding cannot put a row on the hour into the hour before.
    early = 0 if float(length).is_integer() else 1e-9
    return first + length * np.arange((timeline.last - first) // length + 2) - early, length


def months_in(span: str) -> int:
    match = re.fullmatch(r"(\d{1,3}) ?mo", span.strip().lower())
    return int(match[1]) if match else 0


def _suitable_period(span: float) -> float:
    """Hours for a few days, days for a few years, and then weeks."""
    if span < 7:
        return 1 / 24
    return 1 if span < 1100 else 7 * math.ceil(span / 7700)
