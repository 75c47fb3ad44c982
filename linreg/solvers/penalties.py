"""Chooses penalties by cross-validation within the training rows, from per-fold summaries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from linreg.base.arrays import Floats
from linreg.base.errors import InputError
from linreg.base.parallel import checkpoint
from linreg.base.settings import Objective
from linreg.solvers import lasso
from linreg.solvers.factor import Factor
from linreg.solvers.quadratic import Quadratic
from linreg.solvers.ridge import Ridge
from linreg.summaries.errors import squared_errors
from linreg.summaries.layout import FEATURES, TARGET
from linreg.summaries.moments import Moments, cross_validation
from linreg.terms.design import Design

CANDIDATES = 50


@dataclass(frozen=True)
class PenaltyPath:
    name: str
    strengths: Floats
    rmse: Floats
    chosen: float


def choose_penalties(
    objective: Objective, folds: Sequence[Moments], learn: Callable[[Moments], Design]
) -> tuple[float, float, PenaltyPath | None]:
    """The L1 and L2 strengths, and the search behind the last one that was searched."""
    l1, l2 = objective.l1, objective.l2
    if l1 != "auto" and l2 != "auto":
        return l1, l2, None
    if len(folds) < 2:
        raise InputError(
            "there are too few distinct rows to cross-validate a penalty; give a number"
        )
    trials = [
        (Quadratic.of(learn(rest), rest, penalised=True), fold)
        for rest, fold in cross_validation(folds)
    ]

    def search(name: str, strengths: Floats, candidates: list[tuple[float, float]]) -> PenaltyPath:
        total = np.zeros(len(candidates))
        for quadratic, fold in trials:
            checkpoint(f"cross-validating {name}")
            coefficients = quadratic.coefficients(_minima(quadratic, candidates))
            total += fold.weight * squared_errors(quadratic.design, coefficients, fold)
        rmse = np.sqrt(total / sum(fold.weight for _, fold in trials))
        return PenaltyPath(name, strengths, rmse, float(strengths[rmse.argmin()]))

    if l1 != "auto":
        strengths = np.geomspace(1e3, 1e-9, CANDIDATES)
        path = search("l2", strengths, [(l1, each) for each in strengths])
        return l1, path.chosen, path
    strengths = _all_zero_strength(trials[0][0]) * np.geomspace(1, 1e-5, CANDIDATES)
    ridges = [0.0, 1e-4, 1e-3, 1e-2, 1e-1, 1.0] if l2 == "auto" else [l2]
    paths = [search("l1", strengths, [(each, ridge) for each in strengths]) for ridge in ridges]
    best = int(np.argmin([path.rmse.min() for path in paths]))
    return paths[best].chosen, ridges[best], paths[best]


def _all_zero_strength(quadratic: Quadratic) -> float:
    pulls = np.abs(np.append(quadratic.gram[TARGET, FEATURES], quadratic.cross[:, TARGET]))
    held = quadratic.penalty_scales > 0
    return float((pulls[held] / quadratic.penalty_scales[held]).max(initial=0)) or 1.0


def _minima(quadratic: Quadratic, candidates: Sequence[tuple[float, float]]) -> Floats:
    """The best point for each (l1, l2), as columns."""
    if candidates[0][0]:
        points = [np.zeros(quadratic.size)]
        for l1, l2 in candidates:
            points.append(lasso.minimum(quadratic, l1, l2, start=points[-1], accuracy=1e-7))
        return np.column_stack(points[1:])
    if quadratic.design.absorbed is not None or Ridge.of(quadratic, 0):
        return np.column_stack([Factor.cholesky(quadratic, l2).minimum for _, l2 in candidates])
    # One eigendecomposition serves every ridge strength. The intercept is zero about the means.
    penalty_scales = quadratic.penalty_scales[:-1]
    values, vectors = np.linalg.eigh(
        quadratic.gram[FEATURES, FEATURES] / np.outer(penalty_scales, penalty_scales)
    )
    pulls = vectors.T @ (quadratic.gram[FEATURES, TARGET] / penalty_scales)
    shrunk = pulls[:, None] / (np.maximum(values, 0)[:, None] + [l2 for _, l2 in candidates])
    return np.vstack([vectors @ shrunk / penalty_scales[:, None], np.zeros(len(candidates))])
