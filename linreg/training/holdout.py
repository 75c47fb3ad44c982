"""Chooses among the solvers by their training rows, then measures them on the held-out ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linreg.base.arrays import Floats
from linreg.base.errors import InputError
from linreg.features import Prepared
from linreg.fitting import Fit
from linreg.grouping.problem import change_in_squares
from linreg.model.groups import Groups
from linreg.summaries.errors import squared_error
from linreg.summaries.ingest import Ingested
from linreg.summaries.summary import Slice
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.terms.schema import Batch, Schema
from linreg.training.least_squares import is_within_reach
from linreg.training.seasonal import Seasonal, seasonal_baseline

TIE = 1e-3
ALL_DIVERGED = "every solver diverged; lower `learning_rate`, or leave it out"
_PREFERENCE = ("analytic", "mle", "gd", "minibatch", "sgd")


@dataclass(frozen=True)
class Errors:
    rmse: float
    mae: float
    r2: float
    rmse_low: float  # of a 95% interval
    rmse_high: float


class Side:
    """One side of the split: the moments of all its rows, and a sample of them."""

    def __init__(self, piece: Slice, shaped: Slice | None, schema: Schema, design: Design) -> None:
        assert piece.sample is not None
        self.design, self.moments = design, piece.moments()
        # Moments say nothing of errors in a logged target's own units, or with a number held.
        is_linear = not design.shape.log_target and is_within_reach(design, self.moments)
        self._shaped = shaped.moments() if shaped and is_linear else None
        self.group_sums = shaped.groups if shaped and self._shaped else None
        self.batch: Batch = schema.read_typed(piece.sample.ordered())
        self.rows: Rows = design.align(self.batch.rows)
        self.is_sampled = len(self.rows) < self.moments.rows

    def residuals(self, fit: Fit) -> Floats:
        return self.rows.target - fit.predict(self.rows)

    def errors(self, fit: Fit) -> Errors:
        if fit.status == "diverged":
            return Errors(*[math.nan] * 5)
        residuals, saved = self.residuals(fit), 0.0
        if self.design.floor is not None:  # the moments know nothing of it
            below = self.rows.target - fit.linear(self.rows)
            saved = float(np.average(below**2 - residuals**2, weights=self.rows.weight_column()))
        return self._errors(residuals, fit.estimates, fit.groups, saved)

    def errors_of_constant(self, value: float) -> Errors:
        coefficients = np.zeros(self.design.size)
        coefficients[self.design.bias] = value
        return self._errors(self.rows.target - value, coefficients)

    def _errors(
        self,
        residuals: Floats,
        coefficients: Floats,
        groups: Groups | None = None,
        saved: float = 0.0,
    ) -> Errors:
        weights, count = self.rows.weight_column(), len(self.design.numbers)
        mse = in_sample = float(np.average(residuals**2, weights=weights))
        variance, rows = self.moments.target_variance(), len(self.rows)
        if self.is_sampled and (shaped := self._shaped):
            overall = squared_error(self.design, coefficients, shaped) - saved
            if groups and (sums := self.group_sums):
                change = change_in_squares(self.design, coefficients, groups, sums)
                overall += float(change.sum()) / shaped.weight
            terms = coefficients[:count] ** 2 @ shaped.gram.diagonal()[:count] / shaped.weight
            # Where the moments cancel to rounding, the sample is the more exact.
            mse, rows = overall if overall > 1e-11 * (variance + terms) else in_sample, shaped.rows
        elif self.is_sampled:
            variance = float(np.cov(self.rows.target, aweights=weights, bias=True))
        scatter = float(np.std(weights / weights.mean() * (residuals**2 - in_sample))) / (
            in_sample or 1
        )
        margin = math.exp(min(1.96 * scatter / math.sqrt(rows) / 2, 50))
        rmse, mae = math.sqrt(mse), float(np.average(np.abs(residuals), weights=weights))
        if not self.design.intercept:  # uncentred, as for the training rows
            variance += self.moments.target_mean() ** 2
        return Errors(
            rmse, mae, 1 - mse / variance if variance else math.nan, rmse / margin, rmse * margin
        )


@dataclass(frozen=True)
class SplitErrors:
    train: Errors
    test: Errors


@dataclass(frozen=True, eq=False)
class Evaluation:
    fits: dict[str, Fit]
    errors: dict[str, SplitErrors]
    baseline: SplitErrors
    selected: Fit
    tied: list[str]  # the solvers that share the selected one's optimum
    why: str
    train: Side
    test: Side
    seasonal: Seasonal | None = None

    @property
    def selected_errors(self) -> SplitErrors:
        return self.errors[self.selected.solver]


def select(fits: Sequence[Fit]) -> tuple[Fit, list[str], str]:
    """The fit to register, those tied with it, and the reason. Held-out rows play no part."""
    standing = [fit for fit in fits if fit.status != "diverged"]
    if not standing:
        raise InputError(ALL_DIVERGED)
    for fit in standing:
        if fit.is_student_t:
            return fit, [], "it is the robust Student-t fit that was asked for"
    least = min(fit.last.gap for fit in standing)
    tied = [fit for fit in standing if 1 + fit.last.gap <= (1 + least) * (1 + TIE)]
    chosen = min(tied, key=lambda fit: (fit.status != "converged", _rank(fit.solver)))
    others = [fit.solver for fit in tied if fit is not chosen]
    if others:
        why = f"it is the most exact of the {len(tied)} solvers that tie on training loss"
    else:
        why = "it has the lowest training loss" if fits[1:] else "it is the only solver that ran"
    return chosen, others, why


def _rank(solver: str) -> int:
    return _PREFERENCE.index(solver) if solver in _PREFERENCE else len(_PREFERENCE)


def sides_of(prepared: Prepared, ingested: Ingested) -> tuple[Side, Side]:
    assert ingested.test is not None
    shaped, design = prepared.undecayed or (prepared.train, prepared.test), prepared.problem.design
    return (
        Side(ingested.train, shaped[0], ingested.schema, design),
        Side(ingested.test, shaped[1], ingested.schema, design),
    )


def baseline_of(train: Side, test: Side) -> SplitErrors:
    mean = train.moments.target_mean()
    return SplitErrors(train.errors_of_constant(mean), test.errors_of_constant(mean))


def evaluate(fits: Sequence[Fit], ingested: Ingested) -> Evaluation:
    selected, tied, why = select(fits)
    schema, (train, test) = ingested.schema, sides_of(selected.prepared, ingested)
    known, misses = ingested.train.recent, test.residuals(selected)
    return Evaluation(
        {fit.solver: fit for fit in fits},
        {fit.solver: SplitErrors(train.errors(fit), test.errors(fit)) for fit in fits},
        baseline_of(train, test),
        selected,
        tied,
        why,
        train,
        test,
        seasonal_baseline(schema, known, test.batch, misses) if known else None,
    )
