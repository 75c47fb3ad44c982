"""Full-batch gradient descent: θ ← θ − η ∇loss(θ).

The gradient over all rows is XᵀXw − Xᵀy, which the summary gives without reading them.
"""

import numpy as np

from linreg.base.settings import Tuning
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.problem import Pace, Problem, Progress, Solution

_MOST_STEPS = 10_000


def solve(problem: Problem, tuning: Tuning) -> Solution:
    if problem.l1:
        return _proximal(problem, tuning)
    factor = problem.factor
    progress = Progress(problem, "gd", tolerance=1e-12)
    space = Coordinates.of(tuning.precondition, problem.quadratic, factor)
    # Whitened curvature is 1 up to the factor's rounding; half a step is safe against that.
    rate = tuning.learning_rate or (
        0.5 if tuning.precondition == "whiten" else 1 / space.curvature(factor)
    )
    theta = space.start()
    for step in range((tuning.max_epochs or _MOST_STEPS) + 1):
        point = space.point(theta)
        if progress.record(point, step):
            break
        if tuning.precondition == "whiten":
            theta = theta - rate * space.whitened(factor, point)
        else:
            theta = theta - rate * space.pull(factor.gradient(point))
    return _within_reach(progress, Pace(float(rate), problem.moments.rows))


def _proximal(problem: Problem, tuning: Tuning) -> Solution:
    """Soft-thresholded steps with momentum. Whitening would mix the penalised coordinates."""
    factor, quadratic = problem.factor, problem.quadratic
    progress = Progress(problem, "gd", tolerance=1e-9)
    space = Coordinates.of("standardize", quadratic, factor)
    rate = tuning.learning_rate or 1 / space.curvature(factor)
    rates = rate * np.append(np.ones(quadratic.width), space.scales**2)
    thresholds = rates * problem.l1 * quadratic.penalty_scales
    point = ahead = np.zeros(quadratic.size)
    run = 0
    for step in range((tuning.max_epochs or 2 * _MOST_STEPS) + 1):
        if progress.record(point, step):
            break
        moved = ahead - rates * factor.gradient(ahead)
        moved = np.sign(moved) * np.maximum(np.abs(moved) - thresholds, 0)
        run = 0 if (ahead - moved) @ (moved - point) > 0 else run + 1  # uphill: drop momentum
        point, ahead = moved, moved + run / (run + 3) * (moved - point)
    return _within_reach(progress, Pace(float(rate), problem.moments.rows))


def _within_reach(progress: Progress, pace: Pace) -> Solution:
    """Steps are cheap, so descent goes on far past the point at which it counts as converged."""
    solution = progress.solution(pace)
    if progress.gap <= 1e-5:
        solution.status = "converged"
    return solution
