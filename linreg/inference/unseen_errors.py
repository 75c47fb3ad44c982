"""The error that each of some training rows would have had, had the fit not seen it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.factor import Factor
from linreg.solvers.problem import Problem
from linreg.summaries.stream import RowStream
from linreg.summaries.summary import sample_size
from linreg.terms.row_map import blocks
from linreg.terms.rows import Rows
from linreg.terms.shape import Shape

_SURELY_KEPT = 100


class UnseenErrors(NamedTuple):
    rows: Rows
    errors: Floats
    leverage: Floats
    fitted: Floats

    @property
    def predictions(self) -> Floats:
        """Rows that hardly move the fit keep their fitted value.

        Leaving them out would part equal predictions in the order of their errors.
        """
        return np.where(self.leverage < 0.02, self.fitted, self.rows.target - self.errors)


def unseen_errors(problem: Problem, point: Floats, estimates: Floats, rows: Rows) -> UnseenErrors:
    """Exact for a quadratic objective, and for a lasso while the same coefficients stay zero.

    A row that alone settles a coefficient has no such error, and is left out.
    """
    design, quadratic, factor = problem.design, problem.quadratic, problem.factor
    if problem.l1:
        held_at_zero = (point == 0) & (quadratic.penalty_scales > 0)
        quadratic = replace(quadratic, ridges=quadratic.ridges + 1e12 * held_at_zero)
        factor = Factor.cholesky(quadratic, problem.l2)
    whitening = Coordinates.of("whiten", quadratic, factor).row_map
    pieces = blocks(rows, whitening.matrix.shape[1])
    weight = problem.moments.weight
    leverage = np.concatenate(
        [[], *(whitening.pull(design, each, each.weight_column() / weight) for each in pieces)]
    )
    kept = np.flatnonzero(leverage < 1 - 1e-6)
    rows, leverage = rows[kept], leverage[kept]
    fitted = design.apply(rows, estimates)
    return UnseenErrors(rows, (rows.target - fitted) / (1 - leverage), leverage, fitted)


def error_size(errors: Floats, weights: Floats | None = None) -> float:
    """What nine in ten stay within, as for the usual interval."""
    return float(np.quantile(np.abs(errors), 0.9, weights=weights, method="inverted_cdf"))


def as_forecasts(unseen: UnseenErrors, shape: Shape) -> UnseenErrors:
    """Rows drawn by their weights, with errors as much larger as those of later rows were."""
    weights, kept = unseen.rows.weight_column(), np.arange(len(unseen.rows))
    if shape.half_life:
        certain = np.sort(weights)[-_SURELY_KEPT:][0]
        kept = np.flatnonzero(np.random.default_rng(0).random(len(weights)) * certain <= weights)
    errors, leverage = unseen.errors[kept], unseen.leverage[kept]
    forecast = shape.forecast_ratio * error_size(errors * (1 - leverage))
    stretch = max(1.0, forecast / (error_size(errors) or 1))
    return UnseenErrors(unseen.rows[kept], errors * stretch, leverage, unseen.fitted[kept])


def sample_places(rows: int, columns: int, total: int | None = None) -> Indices:
    """The rows that calibration needs, of a table or of one batch of its `total` rows."""
    share = sample_size(columns + 1) / (total or rows)
    if share >= 1:
        return np.arange(rows)
    # One row from each of equal stretches, so that no order or period of the rows can mislead.
    count = max(round(share * rows), 1)
    places = (np.arange(count) + np.random.default_rng(0).random(count)) * (rows / count)
    return places.astype(np.intp)


def sample_of(stream: RowStream, total: int) -> Rows:
    """A fair sample of a stream of `total` rows, in one pass."""

    def pick(rows: Rows) -> Rows:
        return rows[sample_places(len(rows), len(rows.columns) + len(rows.codes), total)]

    parts = list(stream.map(pick))
    return Rows(
        np.concatenate([part.numbers for part in parts]),
        np.concatenate([part.codes for part in parts], axis=1),
        parts[0].levels,
        np.concatenate([part.target for part in parts]),
        np.concatenate([part.weight_column() for part in parts]),
    )
