"""The errors of any linear model on summarised rows, without going back to them."""

import numpy as np

from linreg.base.arrays import Floats
from linreg.summaries.layout import BIAS, FEATURES, TARGET
from linreg.summaries.moments import Moments
from linreg.terms.design import Design


def squared_errors(design: Design, coefficients: Floats, moments: Moments) -> Floats:
    """The mean squared residual for each column of coefficients. The terms must be the same."""
    count, shift = len(design.numbers), moments.shift
    slopes = coefficients[:count]
    indicators = np.zeros(slopes.shape)
    indicators[design.incomplete] = coefficients[count : design.bias]
    when_missing = slopes * (design.fills - shift[FEATURES])[:, None] + indicators
    constant = coefficients[design.bias] + shift[FEATURES] @ slopes - shift[TARGET]
    dense = np.vstack(
        [slopes, when_missing[moments.incomplete], constant, np.full(len(constant), -1.0)]
    )
    if not len(moments.level_sums):
        return np.asarray((dense * (moments.gram @ dense)).sum(axis=0).clip(0) / moments.weight)
    table, pairs = design.slot_table(coefficients), moments.pairs
    # Effects about their average keep a large reference effect from cancelling.
    averages = table[design.size - design.offsets[0] :][: len(design.levels)]
    effect = table[design.places(moments.levels)]
    effect[: len(moments.level_weights)] -= averages.repeat(list(map(len, moments.levels)), axis=0)
    dense[BIAS] += averages.sum(axis=0)
    total = (dense * (moments.gram @ dense)).sum(axis=0)
    total += (effect * (2 * moments.level_sums @ dense + moments.squares[:, None] * effect)).sum(
        axis=0
    )
    total += [2 * pairs.weights @ (each[pairs.first] * each[pairs.second]) for each in effect.T]
    return np.asarray(np.maximum(total, 0) / moments.weight)


def squared_error(design: Design, coefficients: Floats, moments: Moments) -> float:
    return float(squared_errors(design, coefficients[:, None], moments)[0])
