"""Chooses among the solvers by their training rows, then measures them on the held-out ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linreg.base.arrays import Floats
from linreg.base.errors import InputError
from linreg.fitting import Fit
from linreg.summaries.errors import squared_error
from linreg.summaries.ingest import Ingested
from linreg.summaries.summary import Slice
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.terms.schema import Batch, Schema

TIE = 1e-3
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

    def __init__(self, piece: Slice, schema: Schema, design: Design) -> None:
        assert piece.sample is not None
        self.design, self.moments = design, piece.moments()
        self.batch: Batch = schema.read_typed(piece.sample.ordered())
        self.rows: Rows = design.align(self.batch.rows)
        self.is_sampled = len(self.rows) < self.moments.rows

    def residuals(self, coefficients: Floats) -> Floats:
        return self.rows.target - self.design.apply(self.rows, coefficients)

    def errors(self, coefficients: Floats) -> Errors:
        if np.isnan(coefficients).any():
            return Errors(*[math.nan] * 5)
        residuals, weights = self.residuals(coefficients), self.rows.weight_column()
        mse = in_sample = float(np.average(residuals**2, weights=weights))
        variance, count = self.moments.target_variance(), len(self.design.numbers)
        if self.is_sampled:
            overall = squared_error(self.design, coefficients, self.moments)
            terms = (
                coefficients[:count] ** 2
                @ self.moments.gram.diagonal()[:count]
                / self.moments.weight
            )
            # Where the moments cancel to rounding, the sample is the more exact.
            mse = overall if overall > 1e-11 * (variance + terms) else in_sample
        scatter = float(np.std(weights / weights.mean() * (residuals**2 - in_sample))) / (
            in_sample or 1
        )
        margin = math.exp(min(1.96 * scatter / math.sqrt(self.moments.rows) / 2, 50))
        rmse, mae = math.sqrt(mse), float(np.average(np.abs(residuals), weights=weights))
        if not self.design.intercept:  # uncentred, as for the training rows
            variance += float(self.moments.means()[-1]) ** 2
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

    @property
    def selected_errors(self) -> SplitErrors:
        return self.errors[self.selected.solver]


def select(fits: Sequence[Fit]) -> tuple[Fit, list[str], str]:
    """The fit to register, those tied with it, and the reason. Held-out rows play no part."""
    standing = [fit for fit in fits if fit.status != "diverged"]
    if not standing:
        raise InputError("every solver diverged; lower `learning_rate`, or leave it out")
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


def evaluate(fits: Sequence[Fit], ingested: Ingested) -> Evaluation:
    assert ingested.test is not None
    selected, tied, why = select(fits)
    design = selected.prepared.problem.design
    train, test = (
        Side(piece, ingested.schema, design) for piece in (ingested.train, ingested.test)
    )
    mean = np.zeros(design.size)
    mean[design.bias] = train.moments.means()[-1]
    return Evaluation(
        {fit.solver: fit for fit in fits},
        {
            fit.solver: SplitErrors(train.errors(fit.estimates), test.errors(fit.estimates))
            for fit in fits
        },
        SplitErrors(train.errors(mean), test.errors(mean)),
        selected,
        tied,
        why,
        train,
        test,
    )
