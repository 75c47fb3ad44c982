"""Explains a fit from its summary and its factor. It needs no rows."""

import numpy as np

from linreg.base.arrays import Floats
from linreg.inference.importance import importance, training_means
from linreg.inference.uncertainty import identified
from linreg.model.effects import Margins, main_effects
from linreg.model.explanation import Explanation
from linreg.model.pieces import cut
from linreg.solvers.problem import Problem, Solution


def explanation_of(problem: Problem, solution: Solution, coefficients: Floats) -> Explanation:
    design, means = problem.design, training_means(problem.design, problem.moments)
    if not np.isfinite(coefficients).all():
        return Explanation(means, {}, {}, [])
    shares, interactions = importance(design, problem.moments, cut(design, means, coefficients))
    effects = main_effects(design, means, coefficients, list(shares), _margins(problem, solution))
    return Explanation(means, shares, effects, interactions)


def _margins(problem: Problem, solution: Solution) -> Margins | None:
    """The inverse curvature is the covariance: classical, or with a ridge as the prior."""
    from scipy.special import stdtrit

    factor, rows = problem.factor, problem.moments.rows
    if problem.l1 or solution.status != "converged":
        return None
    weights = np.where(factor.absorbed_weights > 0, factor.absorbed_weights, np.inf)
    diagonal = problem.ridge.diagonal
    shrunk = diagonal @ np.append(factor.inflation, 1 / weights)
    for block, matrix in problem.ridge.blocks:
        shrunk += np.vdot(matrix, factor.whitening[block] @ factor.whitening[block].T)
    if (freedom := rows - factor.rank + shrunk) < 1:
        return None
    reach = stdtrit(freedom, 0.975) * np.sqrt(problem.squared_error(factor.minimum) / freedom)
    moves = problem.quadratic.directions(factor.with_absorbed(factor.whitening))
    moves *= reach
    moves[~identified(problem)] = np.nan
    if factor.links:  # their covariance is not at hand
        moves[problem.design.absorbed_block] = np.nan
    return Margins(moves, reach / np.sqrt(weights[problem.quadratic.constant > 0]))
