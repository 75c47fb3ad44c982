"""Cross-products for every level of the `by` column, in arrays that merge by name."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.errors import InputError
from linreg.schema.levels import unite
from linreg.summaries.group_products import add_dealt, add_moved, deal
from linreg.summaries.moments import present_levels
from linreg.terms.bases import Basis, Entries, all_entries, block_sizes, entry_blocks
from linreg.terms.design import Design
from linreg.terms.rows import Rows

ONE, TARGET = 0, 1  # the first two columns


class GroupSums(Struct, array_like=True):
    """The plain columns are 1, the target, the numbers, indicators and other categories' levels.

    The target and the numbers are taken less the group's own `shifts`, so that nothing cancels and
    a constant column is exactly zero. A missing number counts as its shift.
    """

    by: int  # among the categories
    levels: list[pa.Array]  # of all categories
    incomplete: Indices
    bases: tuple[Basis, ...]
    rows: Indices
    shifts: Floats  # groups × the target and the numbers; NaN until a value is seen
    products: Floats  # groups × plain columns × those and then the bases' slots

    @classmethod
    def of(
        cls, rows: Rows, chosen: Indices, by: int, incomplete: Indices, bases: tuple[Basis, ...]
    ) -> "GroupSums":
        """`incomplete` holds every number that a chosen row lacks."""
        codes, levels = present_levels(rows, chosen)
        sums = cls._empty(by, levels, incomplete, bases, len(rows.columns))
        slots, loads = codes[:0], np.zeros((0, len(chosen)))
        if levels[1:] or bases:
            columns = [each[chosen] for each in rows.columns] if bases else []
            slots, loads = all_entries(bases, columns, codes, list(map(len, levels)))
            slots = slots + np.array(sums.starts, np.int32)[entry_blocks(bases, len(levels)), None]
            slots = np.delete(slots, by, axis=0)
        dealt = deal(rows, chosen, codes[by], Entries(slots, loads), sums.rows)
        add_dealt(dealt, sums._indicators, sums.starts[0], sums.shifts, sums.products)
        return sums

    @classmethod
    def merge(cls, parts: Sequence["GroupSums"]) -> "GroupSums":
        if len(parts) == 1:
            return parts[0]
        first, levels = parts[0], []
        found: list[list[Any]] = [[] for _ in parts]
        for names in zip(*(part.levels for part in parts), strict=True):
            united, places = unite(names)
            levels.append(united)
            ends = pairwise(accumulate(map(len, names), initial=0))
            for own, (start, stop) in zip(found, ends, strict=True):
                own.append(places[start:stop])
        incomplete = np.unique(np.concatenate([part.incomplete for part in parts]))
        total = cls._empty(first.by, levels, incomplete, first.bases, first.width)
        for part, its_places in zip(parts, found, strict=True):
            total._add(part, its_places)
        return total

    def aligned(self, design: Design, shift: Floats | None = None) -> "GroupSums":
        """Training rows with their design's levels and, if given, one shift for all groups."""
        total = self._empty(self.by, design.levels, self.incomplete, self.bases, self.width)
        total.shifts[:] = np.nan if shift is None else shift
        total._add(self, [design.lookup(at, names) for at, names in enumerate(self.levels)])
        return total

    def halved(self, times: float) -> "GroupSums":
        """With every row's weight halved so many times."""
        return replace(self, products=self.products * 0.5 ** min(times, 600))

    @property
    def width(self) -> int:
        return int(self.shifts.shape[1]) - 1

    @property
    def weights(self) -> Floats:
        return self.products[:, ONE, ONE]

    @property
    def starts(self) -> list[int]:
        """Each block's first column, and then their end. The block of `by` is empty."""
        return _starts(self.by, self.levels, self.bases, self.width + len(self.incomplete))

    def residual_loads(self, design: Design, coefficients: Floats) -> Floats:
        """For each group, what a model's residual is made of. It leaves out the effect of `by`."""
        loads = -self.loads(design, coefficients[None, : design.bias + 1])
        if design.size > design.bias + 1:
            table, places = design.slot_table(coefficients), design.places(self.levels)
            first = sum(map(len, self.levels[: self.by]))
            own = slice(first, first + len(self.rows))
            loads[:, self.starts[0] :] = -table[np.delete(places, own)]
            loads[:, ONE] -= design.shares_of(self.by) @ coefficients[design.block(self.by)]
        loads[:, ONE] += self.shifts[:, 0]
        loads[:, TARGET] = 1
        return loads

    def loads(self, design: Design, dense: Floats) -> Floats:
        """Coefficients of the numbers, indicators and bias, in each group's own columns."""
        count, shifts = self.width, np.nan_to_num(self.shifts[:, 1:])
        slopes, loads = dense[:, :count], np.zeros((len(self.rows), self.starts[-1]))
        when_missing = slopes * (design.fills - shifts)
        when_missing[:, design.incomplete] += dense[:, count : design.bias]
        loads[:, ONE] = dense[:, design.bias] + (slopes * shifts).sum(axis=1)
        loads[:, 2 : 2 + count] = slopes
        loads[:, 2 + count : self.starts[0]] = when_missing[:, self.incomplete]
        return loads

    @classmethod
    def _empty(
        cls,
        by: int,
        levels: list[pa.Array],
        incomplete: Indices,
        bases: tuple[Basis, ...],
        width: int,
    ) -> "GroupSums":
        starts, count = _starts(by, levels, bases, width + len(incomplete)), len(levels[by])
        plain, size = starts[len(levels)], starts[-1]
        if count * plain * size > limits.GROUP_CELLS:
            raise InputError(
                f"`by` has {count:,} groups or more, each with {plain:,} × {size:,} products of "
                f"coefficients, which is past the limit of {limits.GROUP_CELLS:,} in all; "
                "join groups, or leave out columns with `exclude`, first those of many levels"
            )
        shifts, products = np.full((count, width + 1), np.nan), np.zeros((count, plain, size))
        return cls(by, levels, incomplete, bases, np.zeros(count, np.intp), shifts, products)

    @property
    def _indicators(self) -> Indices:
        """For the target and each number, its indicator's column, or -1."""
        columns = np.full(self.width + 1, -1)
        columns[1 + self.incomplete] = 2 + self.width + np.arange(len(self.incomplete))
        return columns

    def _add(self, part: "GroupSums", found: Sequence[Codes]) -> None:
        """`found` says where each category's levels stand here."""
        counts = list(map(len, self.levels))
        blocks = [*found, *(basis.places(found, counts) for basis in self.bases)]
        columns = [np.arange(2 + self.width), self._indicators[1 + part.incomplete]]
        columns += [each + self.starts[at] for at, each in enumerate(blocks) if at != self.by]
        groups = found[self.by].astype(np.intp)
        np.add.at(self.rows, groups, part.rows)
        moves = groups, np.concatenate(columns).astype(np.intp), part._indicators
        add_moved(part.products, part.shifts, *moves, self.shifts, self.products)


def _starts(by: int, levels: list[pa.Array], bases: tuple[Basis, ...], dense: int) -> list[int]:
    sizes = block_sizes(bases, list(map(len, levels)))
    sizes[by] = 0
    return list(accumulate(sizes, initial=2 + dense))
