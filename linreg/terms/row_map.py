"""The design matrix times a fixed matrix, without building the one-hot columns."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.kernels import kernel
from linreg.terms.design import Design
from linreg.terms.rows import Rows


class RowMap(Struct, dict=True):
    """Maps a row to dense coordinates and one sparse one: its absorbed level's.

    Without an absorbed category, all rows have the same level.
    """

    matrix: Floats  # coefficients × dense coordinates; numbers enter less their fills
    absorbed_scales: Floats

    @cached_property
    def _tables(self) -> list[tuple[Floats, Indices]]:
        return []

    def dense(self, design: Design, rows: Rows) -> Floats:
        mapped = design.matrix(rows, design.fills) @ self.matrix[: design.bias + 1]
        if design.size > design.bias + 1:
            if not self._tables:
                table = design.slot_table(self.matrix)
                # A whitening is triangular, so half of the table need not be read.
                leading = (np.cumsum(table != 0, axis=1) == 0).sum(axis=1)
                self._tables.append((table, leading // 8 * 8))
            _add_slot_rows(mapped, *self._tables[0], *design.entries(rows))
        return mapped

    def leverage(self, design: Design, rows: Rows, dense: Floats | None = None) -> Floats:
        """Each row's squared length."""
        dense = self.dense(design, rows) if dense is None else dense
        code = absorbed_codes(design, rows)
        sparse = np.where(code < 0, 0, self.absorbed_scales[code])
        return np.asarray(np.einsum("ij,ij->i", dense, dense) + sparse**2)

    def pull(
        self, design: Design, rows: Rows, shares: Floats, dense: Floats | None = None
    ) -> Floats:
        """How far each training row, with its share of the weight, draws the fit to itself.

        A linked level takes its share of what the others leave, as if they crossed evenly.
        """
        pull = shares * self.leverage(design, rows, dense)
        start = len(self.absorbed_scales) - sum(design.level_counts[at] for at in design.linked)
        for at in design.linked:
            pull += (1 - pull) * shares * self.absorbed_scales[start + rows.codes[at]] ** 2
            start += design.level_counts[at]
        return pull


def absorbed_codes(design: Design, rows: Rows) -> Codes:
    if design.absorbed is None:
        return np.zeros(len(rows), np.int32)
    return np.ascontiguousarray(rows.codes[design.absorbed])


def blocks(rows: Rows, width: int) -> list[Rows]:
    """The rows in pieces whose dense coordinates fit in the cache."""
    step = max(1024, 200_000 // max(width, 1))
    return [rows[at : at + step] for at in range(0, len(rows), step)]


@kernel
def _add_slot_rows(
    mapped: Floats, table: Floats, zeros: Indices, slots: Codes, loads: Floats
) -> None:
    plain = len(slots) - len(loads)
    for row in range(len(mapped)):
        for entry in range(len(slots)):
            slot = np.uint64(slots[entry, row])
            load = 1.0 if entry < plain else loads[entry - plain, row]
            for column in range(np.uint64(zeros[slot]), np.uint64(mapped.shape[1])):
                mapped[row, column] += load * table[slot, column]
