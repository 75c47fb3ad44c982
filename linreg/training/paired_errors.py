"""Compares a new model with the champion, on rows that neither trained on."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from linreg.base.arrays import Floats, Indices
from linreg.base.errors import number
from linreg.model.fitted import Model
from linreg.schema.chunk import matching
from linreg.schema.columns import to_floats, typed
from linreg.training.holdout import Evaluation

_LEAST_ROWS = 5


class Comparison(NamedTuple):
    """The challenger's error relative to the champion's, on rows that neither trained on."""

    measure: str
    rows: int
    periods: int | None
    champion: float
    challenger: float
    low: float  # of the 95% interval of `change`
    high: float

    @property
    def change(self) -> float:
        return self.challenger / self.champion - 1 if self.champion else 0.0

    @property
    def margin(self) -> str:
        return (
            f"{self.measure} {self.change:+.1%}; 95% interval {self.low:+.1%} to {self.high:+.1%}"
        )

    def __str__(self) -> str:
        periods = f" in {self.periods} periods" if self.periods else ""
        return (
            f"{self.measure} {number(self.challenger)} against the "
            f"champion's {number(self.champion)} "
            f"({self.change:+.1%}; 95% interval {self.low:+.1%} to {self.high:+.1%}) "
            f"on {self.rows:,} rows{periods} that neither trained on"
        )


def compare(evaluation: Evaluation, champion: Model) -> Comparison | None:
    test, split = evaluation.test, champion.split
    chunk = test.batch.chunk
    theirs = test.rows.target - champion.predict_rows(champion.design.read(chunk))
    names = [column.name for column in split.columns] if split else []
    volatile = evaluation.selected.prepared.schema.volatile
    if split is None or matching(names, volatile) or any(chunk.find(n) is None for n in names):
        return None  # its training rows can no longer be told
    table = {column.name: typed(chunk, column, strict=False) for column in split.columns}
    unseen = np.flatnonzero(~split.trains(split.positions(table)))
    if len(unseen) < _LEAST_ROWS:
        return None
    power = 1 if evaluation.selected.is_student_t else 2
    weights = test.rows.weight_column()[unseen]
    weights = weights / weights.sum()
    old, new = (
        np.abs(each[unseen]) ** power for each in (theirs, test.residuals(evaluation.selected))
    )
    # Errors at the level of rounding are equal.
    floor = (1e-7 * math.sqrt(test.moments.target_variance())) ** power + 1e-300
    before, after = max(float(weights @ old), floor), max(float(weights @ new), floor)
    time = evaluation.selected.prepared.schema.time
    clusters = (
        _periods(to_floats(test.batch.table[time])[unseen]) if time else np.arange(len(unseen))
    )
    # On the log of the ratio, so that the two models are treated alike. On the ratio itself, the
    # margin grows with the challenger's error, and the worst models would be the least surely so.
    totals = np.bincount(clusters, weights * (new / after - old / before))
    count = len(totals)
    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(totals @ totals * count / (count - 1))
    low, high = ((after / before * math.exp(side * margin)) ** (1 / power) - 1 for side in (-1, 1))
    measure = "MAE" if power == 1 else "RMSE"
    periods = count if count < len(unseen) else None
    if before == after == floor:
        before, after, low, high = 0, 0, 0, 0
    return Comparison(
        measure, len(unseen), periods, before ** (1 / power), after ** (1 / power), low, high
    )


def _periods(times: Floats) -> Indices:
    """Rows of one day share its weather, so days are the units of evidence, if there are a few."""
    for units in (np.floor(times), np.floor(times * 24), times):
        distinct, periods = np.unique(units, return_inverse=True)
        if len(distinct) >= 3:
            return periods * min(len(distinct), 400) // len(distinct)
    return np.arange(len(times))
