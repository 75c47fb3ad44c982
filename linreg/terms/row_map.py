"""The design matrix times a fixed matrix, without building the one-hot columns."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.kernels import kernel
from linreg.terms.design import Design
from linreg.terms.rows import Rows

_PANEL = 256  # columns of a triangular matrix that are multiplied at once


class RowMap(Struct, dict=True):
    """Maps a row to dense coordinates and one sparse one: its absorbed level's.

    Without an absorbed category, all rows have the same level.
    """

    matrix: Floats  # coefficients × dense coordinates; numbers enter less their fills
    absorbed_scales: Floats

    @cached_property
    def _tables(self) -> list[tuple[Floats, Indices]]:
        return []

    @cached_property
    def _orders(self) -> list[tuple[Indices, list[Floats]]]:
        return []

    def _times(self, columns: Floats) -> Floats:
        """A whitening is triangular in some order of its rows, which saves half of the work."""
        matrix = self.matrix[: columns.shape[1]]
        if min(*matrix.shape, len(columns)) <= 2 * _PANEL:
            return columns @ matrix
        starts = range(0, matrix.shape[1], _PANEL)
        if not self._orders:
            leading = _leading_zeros(matrix)
            order = leading.argsort(kind="stable")
            used = (order[: np.count_nonzero(leading < at + _PANEL)] for at in starts)
            panels = [matrix[its, at : at + _PANEL] for at, its in zip(starts, used, strict=True)]
            self._orders.append((order, panels))
        order, panels = self._orders[0]
        columns = columns.take(order, 1) if columns.flags.c_contiguous else columns.T[order].T
        mapped = np.empty((len(columns), matrix.shape[1]))
        for at, panel in zip(starts, panels, strict=True):
            np.matmul(columns[:, : len(panel)], panel, out=mapped[:, at : at + _PANEL])
        return mapped

    def dense(self, design: Design, rows: Rows) -> Floats:
        mapped = self._times(design.matrix(rows, design.fills))
        if design.size > design.bias + 1:
            if not self._tables:
                table = design.slot_table(self.matrix)
                self._tables.append((table, _leading_zeros(table) // 8 * 8))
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


def _leading_zeros(matrix: Floats) -> Indices:
    return np.asarray(np.column_stack([matrix != 0, np.ones(len(matrix), bool)]).argmax(axis=1))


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
