"""How well the selected model generalises, and where it errs most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats
from linreg.base.errors import as_in_data
from linreg.features import Prepared
from linreg.schema import dates
from linreg.solvers import lasso
from linreg.solvers.factor import Factor
from linreg.solvers.quadratic import Quadratic
from linreg.summaries.errors import squared_error
from linreg.summaries.moments import Moments, cross_validation
from linreg.terms.design import Design
from linreg.terms.nodes import level_name
from linreg.training.holdout import Evaluation

LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)


class LearningPoint(NamedTuple):
    rows: int
    train_rmse: float
    test_rmse: float


class Group(NamedTuple):
    name: str
    rows: int
    rmse: float
    bias: float


@dataclass(frozen=True)
class Diagnostics:
    fold_rmse: list[float]
    learning: list[LearningPoint]
    coverage: dict[float, float]
    residuals: Floats  # of the held-out sample
    worst_groups: list[Group]


def refit(design: Design, moments: Moments, l1: float, l2: float) -> Floats:
    """The least-squares coefficients, from the summary alone."""
    quadratic = Quadratic.of(design, moments, penalised=bool(l1 or l2))
    point = (
        lasso.minimum(quadratic, l1, l2, accuracy=1e-8)
        if l1
        else Factor.cholesky(quadratic, l2).minimum
    )
    return quadratic.coefficients(point)


def diagnose(evaluation: Evaluation) -> Diagnostics:
    prepared, test = evaluation.selected.prepared, evaluation.test
    model = evaluation.selected.model
    assert prepared.test is not None
    residuals, folds = test.residuals(evaluation.selected), prepared.train.each_fold()
    fold_rmse = [_rmse_after(prepared, rest, [fold])[0] for rest, fold in cross_validation(folds)]
    learning = []
    for count in range(1, len(folds) + 1):
        seen = Moments.merge(folds[:count])
        learning.append(
            LearningPoint(seen.rows, *_rmse_after(prepared, seen, [seen, prepared.test.moments()]))
        )
    coverage = {}
    if model.uncertainty:
        spread = model.spread(test.rows)
        coverage = {
            at: float(np.mean(np.abs(residuals) <= model.quantile(at) * spread)) for at in LEVELS
        }
    return Diagnostics(
        fold_rmse, learning, coverage, residuals, _worst_groups(evaluation, residuals)
    )


def _rmse_after(prepared: Prepared, training: Moments, scored: Sequence[Moments]) -> list[float]:
    design = prepared.learn(training)
    coefficients = refit(design, training, prepared.problem.l1, prepared.problem.l2)
    return [math.sqrt(squared_error(design, coefficients, moments)) for moments in scored]


def _worst_groups(evaluation: Evaluation, residuals: Floats) -> list[Group]:
    """Levels, and fifths of the strongest numbers, with enough held-out rows to judge by."""
    rows, design = evaluation.test.batch.rows, evaluation.test.design
    least, found = max(5, len(rows) // 200), []

    def add(codes: np.ndarray, names: Sequence[str]) -> None:
        counts = np.bincount(codes, minlength=len(names))
        squares, sums = (np.bincount(codes, each, len(names)) for each in (residuals**2, residuals))
        for at in np.flatnonzero((counts >= least) & (counts < len(rows))).tolist():
            found.append(
                Group(
                    names[at],
                    int(counts[at]),
                    math.sqrt(squares[at] / counts[at]),
                    sums[at] / counts[at],
                )
            )

    for term, codes, levels in zip(design.categories, rows.codes, rows.levels, strict=True):
        add(codes, [level_name(term.name, level) for level in levels.to_pylist()])
    reach = np.abs(evaluation.selected.estimates[: len(design.numbers)]) * (
        design.high - design.low
    )
    for at in np.argsort(-reach)[:5]:
        values, name = rows.numbers[:, at], design.numbers[at].name
        if reach[at] and not np.isnan(values).all():
            cuts = np.unique(np.nanquantile(values, [0.2, 0.4, 0.6, 0.8], method="lower"))
            is_date = any(each.name == name and each.kind == "date" for each in design.columns)
            ends = [dates.show(cut) if is_date else as_in_data(cut) for cut in cuts]
            spans = [f"{a} < {name} ≤ {b}" for a, b in pairwise(ends)]
            names = [f"{name} ≤ {ends[0]}", *spans, f"{name} > {ends[-1]}", f"{name}:missing"]
            add(np.where(np.isnan(values), len(names) - 1, np.searchsorted(cuts, values)), names)
    distinct = {group[1:]: group for group in reversed(found)}  # x and x^2 cut the rows alike
    return sorted(distinct.values(), key=lambda group: -group.rmse)[:8]
