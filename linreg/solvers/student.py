"""Maximum likelihood under Student-t noise, which outliers in the target hardly move."""

import math
from functools import partial

import numpy as np

from linreg.base.arrays import Floats
from linreg.base.settings import Tuning
from linreg.solvers.factor import Factor
from linreg.solvers.problem import (
    Problem,
    Progress,
    Solution,
    UnsupportedError,
    information_criteria,
)
from linreg.solvers.quadratic import Quadratic
from linreg.summaries.moments import Moments
from linreg.terms.rows import Rows

_MOST_STEPS = 500
_FREEDOM_RANGE = (1.0, 200.0)
# Squared residuals are tallied in bins under 1% wide, by their leading bits.
_BIN_SHIFT, _FIRST_BIN, _BINS = 45, (1023 - 40) << 7, 120 << 7


def solve(problem: Problem, tuning: Tuning) -> Solution:
    """Expectation–maximisation over the weights, the scale σ and the degrees of freedom ν.

    Each step is a least-squares fit in which a row counts (ν + 1) / (ν + r²/σ²) times.
    """
    if problem.penalised:
        raise UnsupportedError("the Student-t likelihood takes no penalty")
    base, design, count = problem.quadratic, problem.design, problem.moments.rows
    progress = Progress(problem, "mle", tolerance=0)
    rows = problem.shuffler(tuning.seed)
    point = np.zeros(base.size)
    least_variance = max(problem.resolution * 1e-8, 1e-290)
    variance, freedom = max(base.target_spread, least_variance), 4.0
    previous, settled = -math.inf, False
    progress.record(point, 0)
    for step in range(tuning.max_epochs or _MOST_STEPS):
        look = partial(_weigh, problem, base.coefficients(point), variance, freedom)
        parts: list[Moments] = []
        total, tally = 0.0, np.zeros((2, _BINS))
        for moments, log_density, its_tally in rows.map(look):
            parts = [Moments.merge([*parts, moments])]
            total, tally = total + log_density, tally + its_tally
        log_likelihood = total - count * math.log(variance) / 2
        if settled := abs(log_likelihood - previous) < max(1e-7, 1e-9 * count):
            break
        previous = log_likelihood
        weighted = Quadratic.of(design, parts[0])
        factor = Factor.cholesky(weighted)
        point = _moved(factor.minimum, weighted, base)
        progress.record(point, step + 1)
        sums, weights = tally[:, tally[1] > 0]
        freedom, stretch = _best_freedom(sums / weights, weights, freedom)
        variance = max(factor.floor * stretch, least_variance)
        if settled := variance == least_variance:  # most rows fit exactly
            break
    solution = progress.solution()
    solution.status = "converged" if settled else "not_converged"
    criteria = information_criteria(log_likelihood, problem.factor.rank + 2, count)
    solution.details = {"sigma": math.sqrt(variance), "nu": freedom} | criteria
    return solution


def _weigh(
    problem: Problem, coefficients: Floats, variance: float, freedom: float, rows: Rows
) -> tuple[Moments, float, Floats]:
    squares = (problem.design.apply(rows, coefficients) - rows.target) ** 2 / variance
    weights = rows.weight_column() * (problem.moments.rows / problem.moments.weight)
    bins = np.clip((squares.view(np.int64) >> _BIN_SHIFT) - _FIRST_BIN, 0, _BINS - 1)
    return (
        Moments.of(
            rows.reweighted((freedom + 1) / (freedom + squares)), None, problem.design.shape.bases
        ),
        float(weights @ _log_density(squares, freedom)),
        np.array([np.bincount(bins, each, _BINS) for each in (weights * squares, weights)]),
    )


def _log_density(squares: Floats, freedom: float) -> Floats:
    constant = (
        math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - math.log(freedom * math.pi) / 2
    )
    return constant - (freedom + 1) / 2 * np.log1p(squares / freedom)


def _best_freedom(squares: Floats, weights: Floats, before: float) -> tuple[float, float]:
    """The best ν, and the factor by which σ² moves with it. One at a time, the two only creep."""
    from scipy.optimize import minimize_scalar

    shares = weights / weights.sum()

    def best_variance(freedom: float) -> float:
        log_variance = 0.0
        for _ in range(3):  # Newton's steps, from a start that comes ever closer
            part = squares / (squares + freedom * math.exp(log_variance))
            slope, curvature = shares @ part - 1 / (freedom + 1), shares @ (part * (1 - part))
            log_variance += float(np.clip(slope / max(curvature, 1e-300), -1, 1))
        return math.exp(log_variance)

    def loss(log_freedom: float) -> float:
        variance = best_variance(freedom := math.exp(log_freedom))
        return math.log(variance) / 2 - float(shares @ _log_density(squares / variance, freedom))

    freedom = math.exp(minimize_scalar(loss, bounds=np.log(_FREEDOM_RANGE), method="bounded").x)
    return freedom, best_variance(freedom) / best_variance(before)


def _moved(point: Floats, source: Quadratic, target: Quadratic) -> Floats:
    """The same model in another weighting's coordinates."""
    slopes = point[: source.width] / source.scale
    offset = source.target_centre - target.target_centre + (target.centre - source.centre) @ slopes
    return np.append(slopes * target.scale, point[source.width :] + offset * source.constant)
