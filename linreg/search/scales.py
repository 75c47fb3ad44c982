"""Whether to fit the target or its logarithm, judged by left-out errors in its own units."""

from collections.abc import Mapping
from itertools import pairwise
from math import sqrt

import numpy as np

from linreg.base.arrays import Floats
from linreg.search.growth import Growth

# Predictions of a logged target level off this far above the highest, or at one of the highest few.
LOG_MARGIN, CEILINGS = 0.1, 20
# The share of the squared error that the log must take off.
LOG_EDGE = 0.02


def standardise(values: Floats, weights: Floats) -> tuple[Floats, float]:
    centred = values - np.average(values, weights=weights)
    scale = float(np.sqrt(np.average(centred**2, weights=weights))) or 1.0
    return centred / scale, scale


def worth_trying(target: Floats, weights: Floats, log_target: bool | None) -> list[bool]:
    """The log is, if the target is positive and leans to the right."""
    if log_target is not None:
        return [log_target]
    skew = np.average(standardise(target, weights)[0] ** 3, weights=weights)
    leans = skew > max(0.2, sqrt(6 / len(target)))
    return [False, True] if leans and target.min() > 0 else [False]


def errors_by_scale(growths: Mapping[bool, Growth], target: Floats) -> dict[bool, float]:
    """Root mean squared errors, with a handicap for the log.

    It cannot follow a row beyond the highest, and a few large rows can hand it a win by luck. So
    it must lead by a standard error.
    """
    squares = {logged: in_units(each, target, logged)[0] for logged, each in growths.items()}
    means = {logged: float(each.mean()) for logged, each in squares.items()}
    if len(squares) > 1:
        doubt = float(np.std(squares[True] - squares[False])) / sqrt(len(target))
        means[True] += max(doubt, LOG_EDGE * means[False])
    return {logged: sqrt(mean) for logged, mean in means.items()}


def in_units(growth: Growth, target: Floats, logged: bool) -> tuple[Floats, float]:
    """Each row's weighted squared error had it been left out, and the predictions' headroom."""
    values, weights = np.log(target) if logged else target, growth.sample.weights
    errors = growth.left_out * standardise(values, weights)[1]
    if not logged:
        return weights * errors**2, LOG_MARGIN

    def below(ceiling: float, without_row: float, margin: float = 0.0) -> tuple[Floats, float]:
        ceilings = np.where(values < ceiling, ceiling, without_row) + margin
        predicted = np.exp(np.minimum(values - errors, ceilings))
        misses = target - predicted * (weights @ target) / (weights @ predicted)
        return weights * misses**2, float(ceiling - highest[0] + margin)

    # Effects that multiply overshoot in rows that are extreme in several columns at once.
    highest = -np.sort(-values)[: min(CEILINGS, 2 + len(values) // 100)]
    choices = [below(highest[0], highest[1], LOG_MARGIN)]
    choices += [below(*pair) for pair in pairwise(highest)]
    return min(choices, key=lambda choice: choice[0].sum())
