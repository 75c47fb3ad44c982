"""Standard errors and intervals that follow from the assumed noise, and not from a calibration."""

import numpy as np
from msgspec import Struct, field

from linreg.base.arrays import Floats
from linreg.terms.design import FEW_LEVELS, Design
from linreg.terms.row_map import RowMap, blocks
from linreg.terms.rows import Rows

# The most that a calibrated model's file holds; and the most if a second category is large.
WHITENING_CELLS, LEVEL_WHITENING_CELLS = 2_000_000, 100_000


class Uncertainty(Struct):
    whitening: RowMap | None  # a row's squared length over `rows` is its leverage
    rows: int
    freedom: float  # the rows less the rank
    variance: float  # of the coefficients, per unit of leverage
    noise_scale: float  # of a row of average weight
    noise_freedom: float
    standard_errors: Floats  # NaN where the data do not identify a coefficient
    robust: bool = False
    when_missing: Floats | None = None  # the variance that each number adds by its absence
    clusters: dict[str, int] = field(default_factory=dict)  # how many each such column has
    covariance: Floats | None = None  # where it took a pass over the rows; it is not stored

    @property
    def error_freedom(self) -> float:
        """Of the t distribution that a coefficient over its standard error follows."""
        return min(self.clusters.values()) - 1 if self.clusters else self.freedom

    def fits_in_a_file(self, design: Design) -> bool:
        if self.whitening is None:
            return False
        grows_by_levels = self.whitening.matrix.shape[1] - design.bias > FEW_LEVELS
        most = LEVEL_WHITENING_CELLS if grows_by_levels else WHITENING_CELLS
        return bool(self.whitening.matrix.size <= most)

    def margins(
        self, design: Design, estimates: Floats, rows: Rows, level: float, *, of_mean: bool
    ) -> Floats:
        """How far each row's interval reaches to either side."""
        from scipy.special import stdtrit

        assert self.whitening is not None
        pieces = blocks(rows, self.whitening.matrix.shape[1])
        leverage = np.concatenate([[], *(self.whitening.leverage(design, each) for each in pieces)])
        variance = self.variance * leverage / self.rows
        for category, codes in enumerate(rows.codes):
            # An unseen level could lie as far from the average as the known ones do.
            effects, shares = estimates[design.block(category)], design.shares_of(category)
            variance += (codes < 0) * (shares @ (effects - shares @ effects) ** 2)
        if self.when_missing is not None:
            variance += np.isnan(rows.numbers) @ self.when_missing
        spread = np.sqrt(variance if of_mean else variance + self.noise_scale**2)
        freedom = self.freedom if of_mean else self.noise_freedom
        return np.asarray(stdtrit(freedom, (1 + level) / 2) * spread)
