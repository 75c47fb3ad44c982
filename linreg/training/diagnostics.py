"""How well the selected model generalises, and where it errs most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from linreg.base import limits
from linreg.base.arrays import Floats, Indices
from linreg.base.errors import as_in_data
from linreg.base.parallel import single_threaded_blas
from linreg.schema import dates
from linreg.summaries.errors import squared_error
from linreg.summaries.moments import Moments
from linreg.summaries.split import fold_of
from linreg.terms.nodes import level_name
from linreg.terms.rows import Rows
from linreg.training.holdout import Evaluation
from linreg.training.least_squares import LeastSquares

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
    is_too_wide: bool  # for folds and a learning curve


def diagnose(evaluation: Evaluation) -> Diagnostics:
    model, test = evaluation.selected.model, evaluation.test
    residuals = test.residuals(evaluation.selected)
    problem = evaluation.selected.prepared.problem
    width = max(problem.factor.width, len(problem.design.numbers))
    is_too_wide = width > limits.REFITTED_COEFFICIENTS
    # Groups are not summarised by fold.
    refits = None if model.groups or is_too_wide else _Refits(evaluation)
    fold_rmse, learning = refits.errors() if refits else ([], [])
    coverage = {}
    for level in LEVELS if model.has_intervals else ():
        lower, upper = model.bounds(test.rows, level).T
        coverage[level] = float(np.mean((lower <= test.rows.target) & (test.rows.target <= upper)))
    return Diagnostics(
        fold_rmse, learning, coverage, residuals, _worst_groups(evaluation, residuals), is_too_wide
    )


class _Refits:
    """Fits to some folds of the training rows, and their errors in the target's units."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, self._prepared = evaluation, evaluation.selected.prepared
        self.folds: dict[int, Moments] = self._prepared.train.by("fold")

    @single_threaded_blas()  # on such small matrices, threads mostly wait for each other
    def errors(self) -> tuple[list[float], list[LearningPoint]]:
        """Each fold's, and the learning curve."""
        folds = list(self.folds)
        fold_rmse = [
            self.rmse([other for other in folds if other != fold], [fold])[0]
            for fold in (folds if folds[1:] else ())
        ]
        learning = [
            LearningPoint(sum(self.folds[fold].rows for fold in seen), *self.rmse(seen, seen, None))
            for seen in (folds[: count + 1] for count in range(len(folds)))
        ]
        return fold_rmse, learning

    def rmse(self, training: list[int], *scored: list[int] | None) -> list[float]:
        """On each list of folds. None stands for the held-out rows."""
        problem, seen = self._prepared.problem, self._moments(training)
        model = LeastSquares.of(self._prepared.learn(seen), seen, problem.l1, problem.l2)
        if response := self._evaluation.selected.response:
            model = model.with_response(response, self._rows(training))

        def error(folds: list[int] | None) -> float:
            if model.is_linear_on(moments := seen if folds == training else self._moments(folds)):
                return math.sqrt(squared_error(model.design, model.coefficients, moments))
            rows = self._rows(folds)
            return (
                math.sqrt(model.squares(rows) / rows.weight_column().sum())
                if len(rows)
                else math.nan
            )

        return list(map(error, scored))

    def _moments(self, folds: list[int] | None) -> Moments:
        if folds is None:
            assert self._prepared.test is not None
            return self._prepared.test.moments()
        return Moments.merge([self.folds[fold] for fold in folds])

    def _rows(self, folds: list[int] | None) -> Rows:
        if folds is None:
            return self._evaluation.test.batch.rows
        return self._evaluation.train.batch.rows[np.flatnonzero(np.isin(self._dealt, folds))]

    @cached_property
    def _dealt(self) -> Indices:
        _, keys = self._prepared.schema.hashes(self._evaluation.train.batch)
        return fold_of(keys)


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
