"""What a model has beyond its plain terms: bases, penalties by block, and a target's scale."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from linreg.terms.bases import Basis
from linreg.terms.rows import Rows

LEFT_OUT = math.inf  # the ridge of a term that has no effect of its own


class Shape(Struct, frozen=True):
    """Ridges follow the order of the terms, and are all zero where none is given.

    A strength multiplies a square in the coefficients' own units. It counts against the squared
    errors of rows that weigh `row_weight`, so it matters less as rows accumulate.
    """

    bases: tuple[Basis, ...] = ()
    slope_ridges: tuple[float, ...] = ()
    missing_ridges: tuple[float, ...] = ()
    category_ridges: tuple[float, ...] = ()
    log_target: bool = False
    log_offset: float = 0.0  # added to the target before the logarithm
    headroom: float = math.log(10)  # how far a logged prediction may pass the training range
    is_automatic: bool = False  # such a model is kept sane at the edges; see `Design.held`, `floor`
    row_weight: float = 1.0
    searched_rows: int = 0  # the training rows when it was found, or 0 if it was given
    half_life: float | None = None  # in days, or in the units of a numeric time
    forecast_ratio: float = 0.0  # the error on later rows over that on fitted ones, where replayed

    @property
    def is_penalised(self) -> bool:
        ridges = (*self.slope_ridges, *self.missing_ridges, *self.category_ridges)
        return any(0 < each < LEFT_OUT for each in ridges) or any(b.tension for b in self.bases)

    @property
    def needs_own_summary(self) -> bool:
        return bool(self.bases) or self.log_target or bool(self.half_life)

    def without(self, terms: Sequence[int]) -> "Shape":
        """With these terms' effects left out. The numbers count first, and then the categories."""
        ridges, count = [*self.slope_ridges, *self.category_ridges], len(self.slope_ridges)
        kept = tuple(LEFT_OUT if at in terms else each for at, each in enumerate(ridges))
        return structs.replace(self, slope_ridges=kept[:count], category_ridges=kept[count:])

    def on_its_scale(self, rows: Rows) -> Rows:
        """A target that has no logarithm becomes missing."""
        if not self.log_target:
            return rows
        shifted = rows.target + self.log_offset
        return replace(rows, target=np.log(np.where(shifted > 0, shifted, np.nan)))
