"""For each input column, a test that all its terms are zero."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from linreg.base.arrays import Floats, Indices
from linreg.inference.covariance import covered
from linreg.model.fitted import Model
from linreg.solvers.factor import Factor
from linreg.solvers.problem import Problem
from linreg.solvers.quadratic import Quadratic
from linreg.terms.design import Design
from linreg.terms.shape import LEFT_OUT

_MOST_REFITS = 20


class JointTest(NamedTuple):
    f: float  # NaN where no test would be valid
    df: int
    df_residual: float
    p: float


def joint_tests(model: Model, problem: Problem, covariance: Floats) -> dict[str, JointTest]:
    """Wald's F under the covariance in use.

    Where that is classical but lacks some of the terms, the fit without the column gives F.
    """
    from scipy.special import fdtrc

    known, design = model.uncertainty, model.design
    assert known is not None
    is_classical = not (known.robust or known.clusters or problem.noise != "normal")
    where = np.full(design.size, -1)
    where[covered(design)] = np.where(np.isnan(covariance.diagonal()), -1, range(len(covariance)))
    tests, refits = {}, 0
    for name, places in _coefficients_by_column(design).items():
        f, count, own = math.nan, len(places), where[places]
        if problem.is_perfect:
            pass
        elif own.min() >= 0:
            f = _wald(model.estimates[places], covariance[np.ix_(own, own)])
        elif (
            is_classical
            and refits < _MOST_REFITS
            and places[-1] < design.offsets[len(design.levels)]
        ):
            without = Factor.cholesky(Quadratic.of(_without(design, name), problem.moments))
            count, refits = problem.factor.rank - without.rank, refits + 1
            gain = max(without.floor / problem.factor.floor - 1, 0)
            f = gain * known.freedom / count if count else math.nan
        freedom = known.error_freedom
        tests[name] = JointTest(f, count, freedom, float(fdtrc(count, freedom, f)))
    return tests


def _wald(estimates: Floats, covariance: Floats) -> float:
    """NaN where the covariance is singular, as with more terms than clusters."""
    errors = np.sqrt(covariance.diagonal().clip(1e-300))
    values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    if values[0] < 1e-13 * len(values):
        return math.nan
    return float(np.mean((estimates / errors @ vectors) ** 2 / values))


def _coefficients_by_column(design: Design) -> dict[str, Indices]:
    numbers, is_reported = design.numbers, np.zeros(design.size, bool)
    is_reported[design.reported] = True
    plain = [*numbers, *(numbers[at] for at in design.incomplete)]
    parts = [([term], np.array([at])) for at, term in enumerate(plain)]
    parts += [([term], np.r_[design.block(at)]) for at, term in enumerate(design.categories)]
    for basis, block in design.bases():
        terms = [numbers[at] for at in basis.numbers]
        parts.append((terms + [design.categories[at] for at in basis.categories], np.r_[block]))
    found = defaultdict(list)
    for terms, places in parts:
        if is_reported[places].any():
            for name in dict.fromkeys(name for term in terms for name in term.columns):
                found[name].append(places[is_reported[places]])
    return {name: np.concatenate(each) for name, each in found.items()}


def _without(design: Design, name: str) -> Design:
    numbers, categories = (
        tuple(
            LEFT_OUT if name in term.columns else ridge
            for term, ridge in zip(terms, ridges or [0.0] * len(terms), strict=True)
        )
        for terms, ridges in (
            (design.numbers, design.shape.slope_ridges),
            (design.categories, design.shape.category_ridges),
        )
    )
    shape = replace(
        design.shape, slope_ridges=numbers, missing_ridges=numbers, category_ridges=categories
    )
    return replace(design, shape=shape)
