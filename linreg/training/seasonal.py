"""The baseline that repeats the last season of the training rows, series by series."""

import math
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats, Hashes
from linreg.base.errors import number
from linreg.summaries.recent import Recent, labels, series_of, times_of
from linreg.terms.schema import Batch, Schema

_DAY, _WEEK, _YEAR = 24, 7 * 24, 365.25 * 24  # in hours


class Seasonal(NamedTuple):
    season: str
    rmse: float
    mae: float
    model_rmse: float  # on the same rows

    @property
    def name(self) -> str:
        return f"repeating the last {self.season}"

    @property
    def wins(self) -> bool:
        return self.rmse < self.model_rmse * (1 - 1e-9)

    def __str__(self) -> str:
        return (
            f"The model {'loses to' if self.wins else 'does no worse than'} {self.name} of the "
            f"training rows: held-out RMSE {number(self.model_rmse)} against {number(self.rmse)}."
        )


def seasonal_baseline(schema: Schema, known: Recent, test: Batch, misses: Floats) -> Seasonal:
    """`misses` are the model's. Like it, the baseline knows nothing of the held-out rows."""
    series, times = series_of(schema, test), times_of(schema, test)
    season, length, step = _season(schema, np.unique(known.times))

    def phase(times: Floats) -> Floats:
        return np.round(times / step) % round(length / step)

    # A series that lacks this part of the season repeats its last value, and a new one that of all.
    guesses = np.full(len(times), np.nan)
    for theirs, ours in (
        (labels(known.series, phase(known.times)), labels(series, phase(times))),
        (known.series, series),
        (known.series * np.uint64(0), series * np.uint64(0)),
    ):
        guesses = np.where(np.isnan(guesses), _latest(known, theirs, ours), guesses)
    errors, weights = test.rows.target - guesses, test.rows.weight_column()
    rmse, model_rmse = (math.sqrt(np.average(e**2, weights=weights)) for e in (errors, misses))
    return Seasonal(season, rmse, float(np.average(np.abs(errors), weights=weights)), model_rmse)


def _season(schema: Schema, times: Floats) -> tuple[str, float, float]:
    """Its name, its length, and the step between its parts."""
    if schema.column(str(schema.time)).kind != "date" or len(times) < 2:
        return "value", 1, 1
    step, span = float(np.median(np.diff(times))), times[-1] - times[0]
    if step < _WEEK - 1 and span + step >= _WEEK:
        return "week", _WEEK, 1 if step < _DAY - 1 else _DAY
    if step < _DAY - 1:
        return "day", _DAY, 1
    if span + 1.1 * step >= _YEAR > 1.5 * step:
        return "year", _YEAR, _WEEK if step < 2 * _WEEK else _YEAR / round(_YEAR / step)
    return "value", 1, 1


def _latest(known: Recent, theirs: Hashes, ours: Hashes) -> Floats:
    """For each of our labels, the mean target at the last time that had it."""
    names, same = np.unique(theirs, return_inverse=True)
    last = np.full(len(names), -np.inf)
    np.maximum.at(last, same, known.times)
    counts = known.times == last[same]
    means = np.bincount(same, known.totals * counts) / np.bincount(same, known.weights * counts)
    places = names.searchsorted(ours).clip(max=len(names) - 1)
    return np.where(names[places] == ours, means[places], np.nan)
