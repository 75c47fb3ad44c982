"""All that is kept of a file: moments by position and cell, and bounded samples of its rows."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from linreg.base.arrays import Floats, Hashes, Indices
from linreg.summaries.groups import GroupSums
from linreg.summaries.moments import Moments
from linreg.summaries.recent import Recent
from linreg.terms.rows import Rows

HASHES_KEPT = 2**18
_ENDS_KEPT = 200


def sample_size(columns: int) -> int:
    return min(10_000, max(1_000, 1_000_000 // columns))


def smallest(hashes: Hashes, count: int) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
    """The places of the smallest hashes, in their order."""
    bound = (
        np.partition(hashes, count - 1)[count - 1] if len(hashes) > count else np.uint64(2**64 - 1)
    )
    return np.flatnonzero(hashes <= bound)[:count]


class Sample(Struct, array_like=True):
    """The rows with the smallest hashes: a fair sample that is the same in any order."""

    hashes: Hashes
    table: pa.Table

    def ordered(self) -> pa.Table:
        """In the order of their hashes, so that the order of the files changes nothing."""
        return self.table.take(self.hashes.argsort())

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        hashes = np.concatenate([part.hashes for part in parts])
        return cls(hashes, pa.concat_tables([part.table for part in parts]))

    @classmethod
    def merge(cls, parts: Sequence["Sample"]) -> "Sample":
        joined = cls.join(parts)
        kept = smallest(joined.hashes, sample_size(joined.table.num_columns))
        return cls(joined.hashes[kept], joined.table.take(kept))


class Cell(NamedTuple):
    """Which of a slice's rows some moments cover."""

    period: int = 0
    fold: int = 0


class Slice(Struct, array_like=True, dict=True):
    """The rows between two positions."""

    first: float
    last: float
    cells: dict[Cell, Moments]
    checksum: int = 0  # the sum of the rows' hashes
    sample: Sample | None = None
    half_life: float | None = None  # if set, the rows have their weights as of `last`
    recent: Recent | None = None
    groups: GroupSums | None = None

    @property
    def rows(self) -> int:
        return sum(each.rows for each in self.cells.values())

    def by(self, field: str) -> dict[Any, Moments]:
        """The cells merged for each value of one of their fields, in order."""
        return _merged((getattr(cell, field), each) for cell, each in self.cells.items())

    def each_fold(self) -> list[Moments]:
        return list(self.by("fold").values())

    def moments(self) -> Moments:
        if "merged" not in (kept := vars(self)):  # `cached_property` would make threads queue
            kept["merged"] = Moments.merge(self.each_fold())
        merged: Moments = kept["merged"]
        return merged

    def add_groups(self, rows: Rows, chosen: Indices | None, by: int | None) -> None:
        """From the rows that its cells cover."""
        if by is not None:
            cells = list(self.cells.values())
            incomplete = np.unique(np.concatenate([each.incomplete for each in cells]))
            chosen = np.arange(len(rows)) if chosen is None else np.sort(chosen)
            self.groups = GroupSums.of(rows, chosen, by, incomplete, cells[0].bases)

    def _groups_as_of(self, now: float) -> GroupSums:
        assert self.groups is not None
        if not self.half_life or now == self.last:
            return self.groups
        return self.groups.halved((now - self.last) / self.half_life)

    def as_of(self, now: float) -> dict[Cell, Moments]:
        if not self.half_life or now == self.last:
            return self.cells
        halvings = (now - self.last) / self.half_life
        return {cell: each.halved(halvings) for cell, each in self.cells.items()}

    @classmethod
    def merge(cls, parts: Sequence["Slice"]) -> "Slice":
        if len(parts) == 1:
            return parts[0]
        samples = [part.sample for part in parts if part.sample]
        recent = [part.recent for part in parts if part.recent]
        last = max(part.last for part in parts)
        return cls(
            min(part.first for part in parts),
            last,
            _merged(pair for part in parts for pair in part.as_of(last).items()),
            sum(part.checksum for part in parts) % 2**64,
            Sample.merge(samples) if samples else None,
            parts[0].half_life,
            Recent.merge(recent) if recent else None,
            parts[0].groups and GroupSums.merge([part._groups_as_of(last) for part in parts]),
        )


def _merged(keyed: Iterable[tuple[Any, Moments]]) -> dict[Any, Moments]:
    parts = defaultdict(list)
    for key, moments in keyed:
        parts[key].append(moments)
    return {key: Moments.merge(parts[key]) for key in sorted(parts)}


class Traces(Struct, array_like=True):
    """What the data checks compare new rows with."""

    row_hashes: Hashes  # the smallest ones, repeats included
    key_hashes: Hashes
    target_ends: Floats  # see `ends_of`

    @classmethod
    def merge(cls, parts: Sequence["Traces"]) -> "Traces":
        def kept(hashes: list[Hashes]) -> Hashes:
            joined = np.concatenate(hashes)
            return (
                np.partition(joined, HASHES_KEPT)[:HASHES_KEPT].copy()
                if len(joined) > HASHES_KEPT
                else joined
            )

        return cls(
            kept([part.row_hashes for part in parts]),
            kept([part.key_hashes for part in parts]),
            ends_of(np.concatenate([part.target_ends for part in parts])),
        )


def ends_of(values: Floats) -> Floats:
    """The lowest values and as many of the highest, in order."""
    if len(values) > 2 * _ENDS_KEPT:
        values = np.partition(values, [_ENDS_KEPT, -_ENDS_KEPT])
        values = np.append(values[:_ENDS_KEPT], values[-_ENDS_KEPT:])
    return np.sort(values)


class Summary(Struct, array_like=True):
    slices: list[Slice]
    left_out: dict[str, int]  # row counts, by reason
    traces: Traces | None = None

    @classmethod
    def merge(cls, parts: Sequence["Summary"], edges: Sequence[float]) -> "Summary":
        """Joins the slices that no edge separates. None may straddle an edge."""
        between = defaultdict(list)
        for piece in (piece for part in parts for piece in part.slices):
            between[bisect_right(edges, piece.first)].append(piece)
        traces = [part.traces for part in parts if part.traces]
        return cls(
            [Slice.merge(between[place]) for place in sorted(between)],
            dict(sum((Counter(part.left_out) for part in parts), Counter())),
            Traces.merge(traces) if traces else None,
        )
