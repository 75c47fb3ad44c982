"""The fit of the categories alone, against which a panel's slopes are measured."""

from typing import NamedTuple

import numpy as np

from linreg.solvers.problem import Problem


class Nested(NamedTuple):
    """A least-squares fit with fewer terms."""

    squared_error: float
    rank: int


def of_levels_alone(problem: Problem) -> Nested:
    """From the factor of a problem without a penalty."""
    design, factor = problem.design, problem.factor
    places = problem.quadratic.dense[factor.pivots]
    columns = factor.upper[
        :, (places > design.bias) & (places < design.offsets[len(design.levels)])
    ]
    rest, rank = factor.projected, 0
    if columns.size:
        basis, sizes, _ = np.linalg.svd(columns, full_matrices=False)
        basis = basis[:, sizes > 1e-6]
        rest, rank = rest - basis @ (rest @ basis), basis.shape[1]
    return Nested(factor.floor + float(rest @ rest), factor.rank - factor.dense_rank + rank)
