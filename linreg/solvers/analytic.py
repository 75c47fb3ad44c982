"""The solution of XᵀXw = Xᵀy by triangular factors, refined where its error calls for it."""

import numpy as np

from linreg.base.settings import Tuning
from linreg.solvers import lasso
from linreg.solvers.accuracy import coefficient_error, tolerance
from linreg.solvers.problem import Problem, Progress, Solution
from linreg.solvers.refinement import refine


def solve(problem: Problem, tuning: Tuning) -> Solution:
    quadratic, factor = problem.quadratic, problem.factor
    progress = Progress(problem, "analytic", tolerance=1e-6)
    progress.record(np.zeros(quadratic.size), 0)
    if problem.l1:  # no closed form exists, but the minimum is still found to rounding
        progress.record(lasso.minimum(quadratic, problem.l1, problem.l2), 1)
        return progress.solution()
    progress.record(factor.minimum, 1)
    solution = progress.solution()
    solution.status = "converged"
    if problem.ridge or (error := coefficient_error(quadratic, factor)) <= tolerance(quadratic):
        return solution
    if problem.rows is not None and not quadratic.links:
        solution.coefficients, passes = refine(quadratic, factor, problem.rows, error)
        solution.trace[-1] = solution.trace[-1]._replace(passes=1 + passes)
    # In a perfect fit, a zero coefficient has no digits to lose.
    elif error > 1e-8 and (not problem.is_perfect or factor.inflation.max(initial=1) > 1e7):
        solution.notices.append(
            f"The coefficients may have only {max(0, int(-np.log10(error)))} correct digits, "
            "since they come from cross-products that could not be refined on the rows."
        )
    return solution
