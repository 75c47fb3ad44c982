"""The one step from a table to a design matrix, at training and at prediction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import accumulate, product
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from msgspec import Struct

from linreg.base import limits
from linreg.base.arrays import Codes, Floats, Indices, Mask
from linreg.base.parallel import ordered_map
from linreg.base.settings import Reading
from linreg.schema import levels as spelling
from linreg.schema.chunk import Chunk, Request
from linreg.schema.columns import Column, request_for, typed_table
from linreg.sources.memory import MemoryTable
from linreg.sources.partition import Partition
from linreg.sources.settling import SettlingReader
from linreg.terms.bases import (
    Axis,
    Basis,
    Curve,
    Entries,
    Levels,
    Line,
    all_entries,
    block_sizes,
    entry_blocks,
)
from linreg.terms.nodes import Term, level_name
from linreg.terms.rows import Rows, build_rows, refuse_huge_numbers
from linreg.terms.shape import LEFT_OUT, Shape

T = TypeVar("T")

INTERCEPT = "(intercept)"
FEW_LEVELS = 64  # a category with more is large
_LONG_TAIL = 4  # times as far from the mean as the other end
_LEADING_SPANS = 5
_FEW_NAMES = 2  # a lone row's level is looked up without hashing all the known ones again
_RUN = 16_384  # rows whose entries fit in the cache


class Design(Struct, dict=True):
    """Terms, and what training fixed about them.

    Coefficients stand in this order: numbers, indicators of missing numbers, the bias, and then a
    block for each category and each basis. A category's first level is its reference.
    """

    target: str
    columns: tuple[Column, ...]
    numbers: tuple[Term, ...]
    categories: tuple[Term, ...]
    intercept: bool
    fills: Floats  # each number's training mean
    low: Floats
    high: Floats
    incomplete: Indices  # the numbers that have an indicator
    levels: list[pa.Array]
    shares: Floats  # each level's share of the training weight
    match_similar: bool = True
    shape: Shape = Shape()
    by: int | None = None  # the category whose levels each have a model
    floor: float | None = None  # no prediction is lower
    leading: tuple[int, ...] = ()  # the numbers that alone explain most of the target

    @property
    def bias(self) -> int:
        return len(self.numbers) + len(self.incomplete)

    @cached_property
    def level_counts(self) -> list[int]:
        return list(map(len, self.levels))

    @cached_property
    def offsets(self) -> list[int]:
        """Where each block's coefficients start, and then where the last one's end."""
        sizes = block_sizes(self.shape.bases, self.level_counts)
        return list(accumulate(sizes, initial=self.bias + 1))

    @property
    def size(self) -> int:
        return self.offsets[-1]

    def block(self, at: int) -> slice:
        return slice(self.offsets[at], self.offsets[at + 1])

    def bases(self) -> Iterator[tuple[Basis, slice]]:
        for at, basis in enumerate(self.shape.bases, len(self.categories)):
            yield basis, self.block(at)

    def shares_of(self, category: int) -> Floats:
        block = self.block(category)
        return self.shares[block.start - self.offsets[0] : block.stop - self.offsets[0]]

    @cached_property
    def in_effect(self) -> list[int]:
        """The categories that have effects of their own."""
        ridges = self.shape.category_ridges or [0.0] * len(self.categories)
        return [at for at, ridge in enumerate(ridges) if ridge < LEFT_OUT]

    @property
    def centred(self) -> bool:
        """Whether the model can fit a constant: by its bias, or else by a category's levels."""
        return self.intercept or bool(self.in_effect)

    @cached_property
    def absorbed(self) -> int | None:
        """The largest category, if it is worth eliminating exactly rather than holding densely."""
        large = [at for at in self.in_effect if self.level_counts[at] > FEW_LEVELS]
        return max(large, key=self.level_counts.__getitem__, default=None)

    @cached_property
    def linked(self) -> list[int]:
        """The other categories that are too large to hold densely. They are absorbed with it."""
        counts, largest = self.level_counts, self.absorbed
        others = [] if largest is None else [at for at in self.in_effect if at != largest]
        return [at for at in others if limits.is_linked(counts[at], counts[largest or 0])]

    @cached_property
    def absorbed_block(self) -> Indices:
        """The absorbed levels' coefficients. Without such a category, the bias takes its place."""
        if self.absorbed is None:
            return np.array([self.bias])
        return np.concatenate([np.r_[self.block(at)] for at in (self.absorbed, *self.linked)])

    @cached_property
    def ridges(self) -> Floats:
        """For each coefficient, its term's own penalty."""
        shape, ridges = self.shape, np.zeros(self.size)
        ridges[: len(shape.slope_ridges)] = shape.slope_ridges
        if shape.missing_ridges:
            ridges[len(self.numbers) : self.bias] = np.take(shape.missing_ridges, self.incomplete)
        for category, ridge in enumerate(shape.category_ridges):
            ridges[self.block(category)] = ridge
        return ridges

    @property
    def unreferenced(self) -> int | None:
        """Without an intercept, the category that keeps all its levels."""
        if self.intercept or not self.in_effect:
            return None
        return self.in_effect[0] if self.absorbed is None else self.absorbed

    @cached_property
    def varying(self) -> Mask:
        """The numbers that get a slope."""
        varies = (self.low < self.high) | ((self.fills != 0) & (not self.centred))
        return np.asarray(varies & (self.ridges[: len(self.numbers)] < LEFT_OUT))

    @cached_property
    def indicators(self) -> Indices:
        """The coefficients of the indicators that are in use."""
        places = np.arange(len(self.numbers), self.bias)
        return places[self.ridges[places] < LEFT_OUT]

    @cached_property
    def in_bases(self) -> Indices:
        """The bases' coefficients, less the reference of slopes by level beside a common one."""
        parts = [np.zeros(0, np.intp)]
        for basis, block in self.bases():
            has_reference = not basis.tension and self.varying[basis.numbers].all()
            parts.append(np.arange(block.start + has_reference, block.stop))
        return np.concatenate(parts)

    @cached_property
    def reported(self) -> Indices:
        """The coefficients that are estimated, in the order in which people read them."""
        parts = [np.arange(self.bias, self.bias + self.intercept), np.flatnonzero(self.varying)]
        for category in self.in_effect:
            block = self.block(category)
            parts.append(np.arange(block.start + (category != self.unreferenced), block.stop))
        return np.concatenate([*parts, self.indicators, self.in_bases])

    @cached_property
    def names(self) -> list[str]:
        names = [term.name for term in self.numbers]
        names += [f"{self.numbers[index].name}:missing" for index in self.incomplete]
        names.append(INTERCEPT)
        for category in range(len(self.categories)):
            names += self._places_on(Levels(category))
        for basis in self.shape.bases:
            names += map(":".join, product(*map(self._places_on, basis.axes)))
        return names

    def _places_on(self, axis: Axis) -> list[str]:
        name = self._axis_name(axis)
        if isinstance(axis, Levels):
            levels = self.levels[axis.category].to_numpy(zero_copy_only=False).tolist()
            return [level_name(name, level) for level in levels]
        return [f"{name}@{knot!r}" for knot in axis.knots] if isinstance(axis, Curve) else [name]

    def _axis_name(self, axis: Axis) -> str:
        if isinstance(axis, Levels):
            return self.categories[axis.category].name
        name = self.numbers[axis.number].name
        if isinstance(axis, Line) and (axis.centre, axis.scale) != (0, 1):
            return f"scaled({name})"
        if isinstance(axis, Curve):
            return f"spline({name})" if axis.joined else f"each({name})"
        return name

    @cached_property
    def block_names(self) -> list[str]:
        bases = (":".join(map(self._axis_name, basis.axes)) for basis in self.shape.bases)
        return [*(term.name for term in self.categories), *bases]

    @cached_property
    def matters(self) -> tuple[Mask, list[bool]]:
        """Which numbers, and which categories, can change a prediction."""
        numbers = self.varying.copy()
        numbers[self.incomplete[self.indicators - len(self.numbers)]] = True
        used = set(self.in_effect)
        for basis in self.shape.bases:
            numbers[basis.numbers] = True
            used.update(basis.categories)
        if self.by in self.in_effect:  # a group may have an effect that the pooled model lacks
            numbers |= self.low < self.high
            used.update(range(len(self.levels)))
        counts = enumerate(self.level_counts)
        return numbers, [at == self.by or (at in used and count > 1) for at, count in counts]

    @cached_property
    def required(self) -> set[str]:
        terms = zip(
            (*self.numbers, *self.categories), (*self.matters[0], *self.matters[1]), strict=True
        )
        return {name for term, matters in terms if matters for name in term.columns}

    @cached_property
    def reach(self) -> tuple[Floats, Floats]:
        """How far each slope goes. In a long tail few rows show it, and the next may be wild.

        A leading number goes further, as its tail is the target's too: a firm's size and its sales.
        """
        below, above = self.fills - self.low, self.high - self.fills
        span = self.high - self.low
        is_limited = self.shape.is_automatic & (span > 0)
        span[list(self.leading)] *= _LEADING_SPANS
        return (
            np.where(is_limited & (below > _LONG_TAIL * above), self.low - span, -np.inf),
            np.where(is_limited & (above > _LONG_TAIL * below), self.high + span, np.inf),
        )

    @cached_property
    def _limited(self) -> Indices:
        return np.flatnonzero(np.isfinite(self.reach).any(axis=0))

    def held(self, rows: Rows) -> Rows:
        """The rows with each number within its reach."""
        if not len(limited := self._limited):
            return rows
        (least, most), values = self.reach, rows.numbers[:, limited]
        if not ((values < least[limited]) | (values > most[limited])).any():
            return rows
        return replace(rows, values=np.clip(rows.numbers, least, most))

    def map(self, function: Callable[[Rows], T], data: Any) -> list[T]:
        """The function of each batch of a table in memory."""
        table = MemoryTable.of(data, self._request)
        read, chunks = self.reader([table], Reading()), table.chunks(self._request)
        return list(ordered_map(lambda pending: function(read(pending())), chunks))

    @cached_property
    def _request(self) -> Request:
        return request_for(self.columns, self.required, Reading())

    def reader(self, partitions: Sequence[Partition], options: Reading) -> Callable[[Chunk], Rows]:
        """Turns the chunks of one data set into aligned rows."""
        cells = SettlingReader(self.columns, self.required, partitions, options)
        return lambda chunk: self._rows(cells.read(chunk), chunk)

    def read(self, chunk: Chunk) -> Rows:
        """For rows that were read before, such as a summary's sample."""
        return self._rows(typed_table(chunk, self.columns, self.required), chunk)

    def _rows(self, table: dict[str, pa.Array], chunk: Chunk) -> Rows:
        rows = build_rows(self.numbers, self.categories, table, chunk)
        refuse_huge_numbers(rows, self.numbers, chunk)
        return self.align(rows)

    def align(self, rows: Rows) -> Rows:
        """The rows with this design's level codes. An unseen level has -1."""
        if rows.levels is self.levels or not self.levels:
            return rows
        codes = np.empty(rows.codes.shape, np.int32)
        for category, names in enumerate(rows.levels):
            self.lookup(category, names).take(
                rows.codes[category], out=codes[category], mode="clip"
            )
        return Rows(rows.values, codes, self.levels, rows.target, rows.weights, rows.clusters)

    def lookup(self, category: int, names: pa.Array) -> Codes:
        known = self.levels[category]
        if names is known:
            return np.arange(len(known), dtype=np.int32)
        if len(names) <= _FEW_NAMES:
            codes = self._codes(category)
            found = np.array([codes.get(name, -1) for name in names.to_pylist()], np.int32)
        else:
            found = spelling.positions(names, known)
        if self.match_similar and (unseen := (found < 0).nonzero()[0]).size:
            found[unseen] = spelling.positions(
                spelling.fold(names.take(unseen)), self._folded[category]
            )
        return found

    @cached_property
    def _codes(self) -> Callable[[int], dict[str, int]]:
        levels = self.levels
        return cache(lambda at: {name: code for code, name in enumerate(levels[at].to_pylist())})

    @cached_property
    def _folded(self) -> list[pa.Array]:
        return [spelling.fold(names) for names in self.levels]

    def entries(self, rows: Rows) -> Entries:
        """Of aligned rows, with each slot as its place in `slot_table`."""
        bases = self.shape.bases
        slots, loads = all_entries(
            bases, rows.columns if bases else (), rows.codes, self.level_counts
        )
        return Entries(self._in_table(slots, self._entry_blocks), loads)

    @cached_property
    def _entry_blocks(self) -> Codes:
        return entry_blocks(self.shape.bases, len(self.levels))[:, None]

    def places(self, levels: Sequence[pa.Array]) -> Codes:
        """The place in `slot_table` of each slot of a summary that has these levels."""
        found = [self.lookup(category, names) for category, names in enumerate(levels)]
        found += [basis.places(found, self.level_counts) for basis in self.shape.bases]
        blocks = np.repeat(np.arange(len(found)), list(map(len, found)))
        return self._in_table(np.concatenate(found), blocks)

    @cached_property
    def _starts(self) -> Codes:
        return np.array(self.offsets, np.int32) - self.offsets[0]

    def _in_table(self, slots: Codes, blocks: Any) -> Codes:
        starts = self._starts
        places = np.ascontiguousarray(slots + starts[blocks])
        if slots.min(initial=0) < 0:
            np.copyto(places, starts[-1] + blocks, where=slots < 0, casting="same_kind")
        return places

    def slot_table(self, coefficients: Floats) -> Floats:
        """Every block's coefficients, then for each block what an unseen level gets.

        That is the average effect, which a penalty puts at zero.
        """
        averages = [
            self.shares_of(at) @ coefficients[self.block(at)] for at in range(len(self.levels))
        ]
        zero = np.zeros(coefficients.shape[1:])
        for basis, block in self.bases():
            averages.append(
                zero if basis.tension else self.shares_of(*basis.categories) @ coefficients[block]
            )
        unseen = np.array(averages).reshape(len(averages), *zero.shape)
        return np.concatenate([coefficients[self.offsets[0] :], unseen])

    def matrix(self, rows: Rows, origin: Floats | None = None) -> Floats:
        """The dense columns: filled numbers less `origin`, indicators, and the appended bias."""
        count = len(self.numbers)
        origin = np.zeros(count) if origin is None else origin
        order = "C" if rows.by_row else "F"
        matrix = np.empty((len(rows), self.bias + 1), order=order)  # type: ignore[call-overload]
        numbers = np.subtract(rows.numbers, origin, out=matrix[:, :count])
        matrix[:, count:-1], matrix[:, -1] = 0, 1
        if (missing := np.isnan(matrix)).any():
            np.copyto(numbers, self.fills - origin, where=missing[:, :count])
            matrix[:, count:-1] = missing[:, self.incomplete]
        return matrix  # type: ignore[no-any-return]

    def apply(self, rows: Rows, coefficients: Floats) -> Floats:
        """The design matrix of aligned rows times the coefficients."""
        slopes = coefficients[: len(self.numbers)]
        values = rows.numbers @ slopes + coefficients[self.bias]
        if (gappy := np.isnan(values).nonzero()[0]).size:
            values[gappy] = self.matrix(rows[gappy]) @ coefficients[: self.bias + 1]
        if self.size > self.bias + 1:
            table, plain = self.slot_table(coefficients), len(self.levels)
            step = _RUN if self.shape.bases else max(len(rows), 1)
            for start in range(0, len(rows), step):
                run = values[start : start + step]
                slots, loads = self.entries(
                    rows if len(rows) <= step else rows[start : start + step]
                )
                for each in slots[:plain]:
                    run += table.take(each)
                if len(loads):
                    run += np.einsum("ij,ij->j", table.take(slots[plain:]), loads)
        return np.asarray(values)
