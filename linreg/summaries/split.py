"""Which side a row is on. It depends on the row alone, not on batches, order or files."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from linreg.base.arrays import Floats, Hashes, Mask
from linreg.base.errors import InputError, quoted
from linreg.base.settings import Holdout, days
from linreg.schema import dates
from linreg.schema.columns import Column, to_floats
from linreg.schema.hashing import row_hashes, scramble
from linreg.terms.schema import Schema

FOLDS = 5
_TIMELINE_BINS = 2**14


class Split(Struct, frozen=True):
    """Each row has a position: its time, or its hash as a fraction. The highest are held out."""

    columns: tuple[Column, ...]
    by_time: bool
    cutoff: float
    start: float | None = None  # earlier rows are outside the window

    @classmethod
    def by_hash(cls, schema: Schema, holdout: Holdout) -> "Split":
        assert not isinstance(holdout.holdout, str)
        columns = tuple(map(schema.column, schema.key)) or schema.identifying()
        return cls(columns, by_time=False, cutoff=1 - holdout.holdout)

    @classmethod
    def by_newest(cls, time: Column, timeline: "Timeline", holdout: Holdout) -> "Split":
        if not len(timeline.times):
            raise InputError(f"no row has both a target and a time in {quoted(time.name)}")
        if time.kind != "date" and str in (type(holdout.holdout), type(holdout.window)):
            raise InputError(f"a span needs dates, but column {quoted(time.name)} holds numbers")
        start, window = None, holdout.window
        if isinstance(window, str):
            start = _span_start(timeline.last, window)
        elif window and time.kind == "date":
            raise InputError(f"`window` needs a unit, as in {window:g}d")
        elif window:
            start = timeline.last - window * (1 - 1e-9)
        if isinstance(holdout.holdout, str):
            return cls((time,), True, _span_start(timeline.last, holdout.holdout), start)
        inside = timeline.times >= (-math.inf if start is None else start)
        times, counts = timeline.times[inside], timeline.counts[inside]
        if len(times) < 2:
            raise InputError(f"column {quoted(time.name)} has too few distinct times to split by")
        if time.kind == "date" and times[-1] - times[0] >= 30:
            # Cutting at midnight lets daily files keep their cached summaries as the cut moves.
            times, firsts = np.unique(np.floor(times), return_index=True)
            counts = np.add.reduceat(counts, firsts)
        newer = 1 - np.cumsum(counts)[:-1] / counts.sum()
        return cls((time,), True, float(times[1 + np.abs(newer - holdout.holdout).argmin()]), start)

    def edges(self) -> list[float]:
        return [self.cutoff] if self.start is None else sorted([self.start, self.cutoff])

    def positions(self, table: Mapping[str, pa.Array], hashes: Hashes | None = None) -> Floats:
        """`hashes`, where the caller has them, are those of this split's columns."""
        first = table[self.columns[0].name]
        if self.by_time:
            return to_floats(first)
        if hashes is None:
            hashes = row_hashes(table, (column.name for column in self.columns), len(first))
        return np.asarray((scramble(hashes, 2) >> np.uint64(11)).view(np.int64) * 2.0**-53)

    def trains(self, positions: Floats) -> Mask:
        start = -math.inf if self.start is None else self.start
        return (positions < self.cutoff) & (positions >= start)

    def show(self, position: float) -> str:
        return dates.show(position) if self.columns[0].kind == "date" else f"{position:.15g}"

    def describe(self) -> str:
        if self.by_time:
            return f"rows with {self.columns[0].name} from {self.show(self.cutoff)} on"
        names = ", ".join(column.name for column in self.columns)
        hashed = names if len(self.columns) <= 3 else "each row's values"
        return f"{1 - self.cutoff:.0%} of the rows, by a stable hash of {hashed}"


def fold_of(hashes: Hashes) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
    return (((hashes & np.uint64(0xFFFFFF)) * np.uint64(FOLDS)) >> np.uint64(24)).view(np.intp)


def _span_start(last: float, span: str) -> float:
    length = days(span)
    if length.is_integer():
        return math.floor(last) + 1 - length  # whole calendar days
    return last - length + 1e-9


class Timeline(Struct):
    """Row counts over time, on a grid that depends only on the whole span, so it merges exactly."""

    times: Floats  # the earliest time in each occupied bin
    counts: Floats
    last: float

    @classmethod
    def of(cls, times: Floats, counts: Floats | None = None, last: float = -math.inf) -> "Timeline":
        if not len(times):
            return cls(times, np.zeros(0), last)
        first, last = float(times.min()), max(last, float(times.max()))
        width = 2.0 ** math.ceil(math.log2((last - first or 1e-6) / _TIMELINE_BINS))
        bins = (np.floor(times / width) - math.floor(first / width)).astype(np.intp)
        totals = np.bincount(bins, counts).astype(np.float64)
        earliest = np.full(len(totals), math.inf)
        np.minimum.at(earliest, bins, times)
        return cls(earliest[totals > 0], totals[totals > 0], last)

    @classmethod
    def merge(cls, parts: Sequence["Timeline"]) -> "Timeline":
        return cls.of(
            np.concatenate([part.times for part in parts]),
            np.concatenate([part.counts for part in parts]),
            max(part.last for part in parts),
        )
