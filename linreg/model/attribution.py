"""Shares each prediction out among the input columns."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from linreg.base.arrays import Floats
from linreg.model.groups import Groups
from linreg.model.pieces import columns_of, cut
from linreg.model.response import Response, in_units
from linreg.terms.bases import entry_blocks
from linreg.terms.design import Design
from linreg.terms.rows import Rows

BASE = "effect:(base)"
_RUN = 8192  # rows whose entries fit in the cache
_LEAST_STEP = 1e-6


class Attribution:
    """The base is the average training row. An interaction goes to its columns in equal parts."""

    def __init__(
        self,
        design: Design,
        means: Floats,
        coefficients: Floats,
        response: Response | None,
        groups: Groups | None = None,
    ) -> None:
        self._design, self._response = design, response
        self._groups, self._means = groups, means
        self._base = float(means @ coefficients)
        places = {column.name: at for at, column in enumerate(design.columns)}
        self.names = [BASE, *(f"effect:{name}" for name in places)]
        self._centres = np.zeros(len(places))
        shared: dict[tuple[int, int], Floats] = {}
        for piece in cut(design, means, coefficients):
            values = piece.values / len(piece.columns)
            for column in map(places.__getitem__, piece.columns):
                shared[column, piece.start] = shared.get((column, piece.start), 0) + values
                if piece.start >= len(design.numbers):  # numbers enter less their means
                    self._centres[column] += means[piece.span] @ values
        self._slopes = [(*key, values[0]) for key, values in shared.items() if key[1] < design.bias]
        self._tables = [
            (column, block, self._with_unseen(block, values))
            for (column, start), values in shared.items()
            if start > design.bias
            for block in [design.offsets.index(start)]
        ]

    def _with_unseen(self, block: int, values: Floats) -> Floats:
        """Ends in what an unseen level gets."""
        design, coefficients = self._design, np.zeros(self._design.size)
        coefficients[design.block(block)] = values
        unseen = design.slot_table(coefficients)[design.size - design.offsets[0] + block]
        return np.append(values, unseen)

    def __call__(self, rows: Rows) -> dict[str, Floats]:
        rows, floor = self._design.held(rows), self._design.floor
        effects = np.empty((len(self._centres), len(rows)))
        effects[:] = 0 - self._centres[:, None]
        for start in range(0, len(rows), _RUN):
            self._add(rows[start : start + _RUN], effects[:, start : start + _RUN])
        base = np.full(len(rows), self._base)
        if self._response or floor is not None:
            response = partial(in_units, response=self._response, floor=floor)
            # Each effect gets the mean slope of the way back, from the base to the prediction.
            step = effects.sum(axis=0)
            step[np.abs(step) < _LEAST_STEP] = _LEAST_STEP
            effects *= (response(base + step) - response(base)) / step
            base = response(base)
        return dict(zip(self.names, [base, *effects], strict=True))

    def _add(self, rows: Rows, effects: Floats) -> None:
        design = self._design
        matrix = design.matrix(rows, design.fills)
        for column, at, slope in self._slopes:
            effects[column] += slope * matrix[:, at]
        for term, values in self._groups.effects(design, self._means, rows) if self._groups else ():
            for name in (names := columns_of(term)):
                effects[self.names.index(f"effect:{name}", 1) - 1] += values / len(names)
        if not self._tables:
            return
        slots, loads = design.entries(rows)
        plain = len(design.categories)
        blocks = entry_blocks(design.shape.bases, plain)
        for column, block, table in self._tables:
            first = design.offsets[block] - design.offsets[0]
            own: Sequence[int] = np.flatnonzero(blocks == block).tolist()
            for entry in own:
                values = table.take(slots[entry] - first, mode="clip")
                effects[column] += values if entry < plain else values * loads[entry - plain]
