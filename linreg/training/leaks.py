"""Finds the terms that all but equal the target, whatever shape the model gives them."""

import numpy as np
from msgspec.structs import replace

from linreg.base.arrays import Floats
from linreg.solvers.degeneracy import leaking_terms
from linreg.solvers.problem import Problem
from linreg.terms.shape import Shape
from linreg.training.holdout import Side


def leaks(train: Side) -> list[str]:
    """By the plain terms and the target in its own units, which no curve or penalty can hide."""
    design = train.design
    found = leaking_terms(Problem(replace(design, shape=Shape()), train.moments, None, None))
    if design.shape.needs_own_summary:  # it could also undo a logarithm or a root of the target
        columns = zip(design.numbers, train.rows.numbers.T, strict=True)
        found += [term.name for term, values in columns if _in_step(values, train.rows.target)]
    return list(dict.fromkeys(found))


def _in_step(values: Floats, target: Floats) -> bool:
    present = ~np.isnan(values)
    if present.sum() < max(30, len(values) / 2):
        return False
    ours, theirs = _centred_ranks(values[present]), _centred_ranks(target[present])
    return bool((ours @ theirs) ** 2 > 0.999 * (ours @ ours) * (theirs @ theirs))


def _centred_ranks(values: Floats) -> Floats:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[places] - len(values) / 2)
