"""The one step from a table to a design matrix, at training and at prediction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from linreg.base.arrays import Codes, Floats, Indices, Mask
from linreg.base.parallel import ordered_map
from linreg.base.settings import Reading
from linreg.schema import levels as spelling
from linreg.schema.chunk import Chunk
from linreg.schema.columns import Column, request_for, typed_table
from linreg.sources.memory import MemoryTable
from linreg.sources.partition import Partition
from linreg.sources.settling import SettlingReader
from linreg.terms.nodes import Term, level_name
from linreg.terms.rows import Rows, build_rows, refuse_huge_numbers

T = TypeVar("T")

INTERCEPT = "(intercept)"


class Design(Struct, dict=True):
    """Terms, and what training fixed about them.

    Coefficients stand in this order: numbers, indicators of missing numbers, the bias, and then
    every level of every category. A category's first level is its reference.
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

    @property
    def bias(self) -> int:
        return len(self.numbers) + len(self.incomplete)

    @cached_property
    def offsets(self) -> list[int]:
        """Where each category's coefficients start, and then where the last one's end."""
        offsets = [self.bias + 1]
        for names in self.levels:
            offsets.append(offsets[-1] + len(names))
        return offsets

    @property
    def size(self) -> int:
        return self.offsets[-1]

    def block(self, category: int) -> slice:
        return slice(self.offsets[category], self.offsets[category + 1])

    def shares_of(self, category: int) -> Floats:
        block = self.block(category)
        return self.shares[block.start - self.offsets[0] : block.stop - self.offsets[0]]

    @property
    def centred(self) -> bool:
        """Whether the model can fit a constant: by its bias, or else by a category's levels."""
        return self.intercept or bool(self.categories)

    @cached_property
    def absorbed(self) -> int | None:
        """The largest category, if it is worth eliminating exactly rather than holding densely."""
        sizes = [len(names) for names in self.levels]
        return sizes.index(max(sizes)) if sizes and max(sizes) > 64 else None

    @property
    def absorbed_block(self) -> slice:
        """Without such a category, the bias takes its place."""
        return (
            slice(self.bias, self.bias + 1) if self.absorbed is None else self.block(self.absorbed)
        )

    @cached_property
    def ridges(self) -> Floats:
        """For each coefficient, its term's own penalty."""
        numbers = np.array([term.ridge for term in self.numbers])
        levels = np.repeat([term.ridge for term in self.categories], np.diff(self.offsets))
        return np.concatenate([numbers, numbers[self.incomplete], [0], levels])

    @property
    def unreferenced(self) -> int | None:
        """Without an intercept, the category that keeps all its levels."""
        return None if self.intercept or not self.categories else self.absorbed or 0

    @cached_property
    def varying(self) -> Mask:
        """The numbers that get a slope."""
        return np.asarray((self.low < self.high) | ((self.fills != 0) & (not self.centred)))

    @cached_property
    def reported(self) -> Indices:
        """The coefficients that are estimated, in the order in which people read them."""
        parts = [np.arange(self.bias, self.bias + self.intercept), np.flatnonzero(self.varying)]
        for category in range(len(self.categories)):
            block = self.block(category)
            parts.append(np.arange(block.start + (category != self.unreferenced), block.stop))
        return np.concatenate([*parts, np.arange(len(self.numbers), self.bias)])

    @cached_property
    def names(self) -> list[str]:
        names = [term.name for term in self.numbers]
        names += [f"{self.numbers[index].name}:missing" for index in self.incomplete]
        names.append(INTERCEPT)
        for term, levels in zip(self.categories, self.levels, strict=True):
            names += [level_name(term.name, level) for level in levels.to_pylist()]
        return names

    @cached_property
    def matters(self) -> tuple[Mask, list[bool]]:
        """Which numbers, and which categories, can change a prediction."""
        numbers = self.varying.copy()
        numbers[self.incomplete] = True
        return numbers, [len(names) > 1 for names in self.levels]

    @cached_property
    def required(self) -> set[str]:
        terms = zip(
            (*self.numbers, *self.categories), (*self.matters[0], *self.matters[1]), strict=True
        )
        return {name for term, matters in terms if matters for name in term.columns}

    def map(self, function: Callable[[Rows], T], data: Any) -> list[T]:
        """The function of each batch of a table in memory."""
        table = MemoryTable.of(data)
        read = self.reader([table], Reading())
        chunks = table.chunks(request_for(self.columns, self.required, Reading()))
        return list(ordered_map(lambda pending: function(read(pending())), chunks))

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
        return replace(rows, codes=codes, levels=self.levels)

    def lookup(self, category: int, names: pa.Array) -> Codes:
        known = self.levels[category]
        if names is known:
            return np.arange(len(known), dtype=np.int32)
        found = spelling.positions(names, known)
        if self.match_similar and (unseen := np.flatnonzero(found < 0)).size:
            found[unseen] = spelling.positions(
                spelling.fold(names.take(unseen)), self._folded[category]
            )
        return found

    @cached_property
    def _folded(self) -> list[pa.Array]:
        return [spelling.fold(names) for names in self.levels]

    def slots(self, rows: Rows) -> Codes:
        """For aligned rows, each level's place in `level_table`."""
        starts = np.array(self.offsets[:-1], np.int32)[:, None] - self.offsets[0]
        slots = np.ascontiguousarray(rows.codes + starts)
        if rows.codes.size and rows.codes.min() < 0:
            category, row = np.nonzero(rows.codes < 0)
            slots[category, row] = len(self.shares) + category
        return slots

    def level_table(self, coefficients: Floats) -> Floats:
        """Every level's effect, then each category's average effect, which unseen levels get."""
        averages = [
            (self.shares_of(category) @ coefficients[self.block(category)])[None]
            for category in range(len(self.categories))
        ]
        return np.concatenate([coefficients[self.offsets[0] :], *averages])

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
        if (gappy := np.flatnonzero(np.isnan(values))).size:
            values[gappy] = self.matrix(rows[gappy]) @ coefficients[: self.bias + 1]
        if self.levels:
            table = self.level_table(coefficients)
            for slots in self.slots(rows):
                values += table.take(slots)
        return np.asarray(values)


def similar_groups(names: pa.Array) -> Indices:
    """A group number for each level, shared by those that differ only by case or the like."""
    return np.asarray(pc.dictionary_encode(spelling.fold(names)).indices, np.intp)
