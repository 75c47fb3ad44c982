"""A quick model of some folds' or periods' moments, which predicts as a trained one does."""

from typing import NamedTuple

from msgspec.structs import replace

from linreg.base.arrays import Floats
from linreg.model.groups import linear_predictions
from linreg.model.response import Response, in_units
from linreg.solvers import lasso
from linreg.solvers.factor import Factor
from linreg.solvers.quadratic import Quadratic
from linreg.summaries.layout import FEATURES
from linreg.summaries.moments import Moments
from linreg.terms.design import Design
from linreg.terms.rows import Rows


def is_within_reach(design: Design, moments: Moments) -> bool:
    """Whether the design holds none of these rows' numbers, which their moments could not show."""
    least, most = design.reach
    return not ((moments.low[FEATURES] < least) | (moments.high[FEATURES] > most)).any()


class LeastSquares(NamedTuple):
    design: Design
    coefficients: Floats
    response: Response | None = None

    @classmethod
    def of(cls, design: Design, moments: Moments, l1: float, l2: float) -> "LeastSquares":
        quadratic = Quadratic.of(design, moments, penalised=bool(l1 or l2))
        point = (
            lasso.minimum(quadratic, l1, l2, accuracy=1e-8)
            if l1
            else Factor.cholesky(quadratic, l2).minimum
        )
        return cls(design, quadratic.coefficients(point))

    def with_response(self, response: Response, seen: Rows) -> "LeastSquares":
        """For a logged target. As in training, its factor makes the mean right on the rows seen."""
        if len(seen):
            weights, bare = (
                seen.weight_column(),
                Response(1.0, response.ceiling)(self._linear(seen)),
            )
            factor = weights @ (seen.target + response.offset) / (weights @ bare)
            response = replace(response, factor=float(factor))
        return self._replace(response=response)

    def is_linear_on(self, moments: Moments) -> bool:
        """Whether its errors follow from the moments: no logarithm, floor or held number acts."""
        is_plain = self.response is None and self.design.floor is None
        return is_plain and is_within_reach(self.design, moments)

    def squares(self, rows: Rows) -> float:
        """The weighted sum of its squared errors, in the target's units."""
        misses = in_units(self._linear(rows), self.response, self.design.floor) - rows.target
        return float(rows.weight_column() @ misses**2)

    def _linear(self, rows: Rows) -> Floats:
        return linear_predictions(self.design, self.coefficients, None, self.design.align(rows))
