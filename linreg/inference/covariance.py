"""The covariance of the coefficients, less the levels of large categories: that is their square."""

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.problem import Problem
from linreg.terms.design import FEW_LEVELS, Design


def covered(design: Design) -> Indices:
    """The coefficients that it is for, in the order in which they are reported."""
    kept = np.ones(design.size, bool)
    for at, count in enumerate(design.level_counts):
        kept[design.block(at)] = count <= FEW_LEVELS and at not in design.linked
    return np.asarray(design.reported[kept[design.reported]])


def sensitivity(problem: Problem, space: Coordinates) -> Floats:
    """How they depend on the whitened dense coordinates, and last on the first absorbed level."""
    first = np.zeros(problem.quadratic.size)
    first[problem.quadratic.width] = space.scales[0]
    moves = np.column_stack([problem.factor.with_absorbed(space.basis), first])
    return np.asarray(problem.quadratic.directions(moves)[covered(problem.design)])
