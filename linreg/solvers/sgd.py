"""Stochastic gradient descent: one random row a step."""

from linreg.base.settings import Tuning
from linreg.solvers.problem import Problem, Solution
from linreg.solvers.stochastic import descend


def solve(problem: Problem, tuning: Tuning) -> Solution:
    return descend(problem, tuning, "sgd")
