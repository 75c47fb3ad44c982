"""Maximum likelihood over the weights and σ together."""

import math

from linreg.base.settings import Tuning
from linreg.solvers import student
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.problem import (
    Problem,
    Progress,
    Solution,
    UnsupportedError,
    information_criteria,
)

_MOST_STEPS = 500
# The longest step, in the Fisher metric: the likelihood's quadratic model holds only nearby.
_TRUST = 0.5


def solve(problem: Problem, tuning: Tuning) -> Solution:
    """Fisher scoring on −log L / n = log σ + loss(w) / σ² + ½ log 2π.

    A ridge penalty is part of the loss, which makes it a Gaussian prior that scales with σ.
    """
    if problem.noise == "student-t":
        return student.solve(problem, tuning)
    if problem.l1:
        raise UnsupportedError("an L1 penalty has no gradient at zero for the ascent to follow")
    progress = Progress(problem, "mle", tolerance=1e-9)
    space = Coordinates.of("whiten", problem.quadratic, problem.factor)
    theta = space.start()
    least_variance = problem.resolution * 1e-9
    variance = max(problem.quadratic.target_spread, least_variance)
    settled = False
    for step in range((tuning.max_epochs or _MOST_STEPS) + 1):
        point = space.point(theta)
        arrived = progress.record(point, step)
        # The inverse information is σ² for θ, and 2 for log σ².
        move = -space.whitened(problem.factor, point)
        move_log_variance = max(2 * problem.loss(point), least_variance) / variance - 1
        if settled := arrived and abs(move_log_variance) < 1e-10:
            break
        if not arrived or progress.gap > 1e-20:
            length = math.sqrt(2 * problem.factor.decrement(point))
            theta = theta + move / max(1, length / (_TRUST * math.sqrt(variance)))
        variance *= math.exp(min(move_log_variance, 1))
        if settled := arrived and problem.loss(point) < problem.resolution:
            break
    solution = progress.solution()
    if solution.status == "converged" and not settled:
        solution.status = "not_converged"
    solution.details = _criteria(problem, problem.squared_error(solution.point), variance)
    return solution


def _criteria(problem: Problem, squared_error: float, variance: float) -> dict[str, float]:
    moments = problem.moments
    count, mean_weight = moments.rows, moments.weight / moments.rows
    if squared_error < 2 * problem.resolution:  # the likelihood has no upper bound
        return {"sigma": 0.0} | information_criteria(math.nan, math.nan, count)
    log_likelihood = -count / 2 * (math.log(2 * math.pi * variance) + squared_error / variance)
    log_likelihood += (moments.log_weights - count * math.log(mean_weight)) / 2
    parameters = math.nan if problem.penalised else problem.factor.rank + 1
    return {"sigma": math.sqrt(variance)} | information_criteria(log_likelihood, parameters, count)
