"""Finds targets that belong to other rows.

Large misses alone prove little, as real errors have long tails. What gives a shuffle away is that
they fit together: each such target is what another missed row should have had. So the likelihood
of the rows as they came is set against that of all other ways to deal the same targets.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from linreg.base.arrays import Floats, Mask
from linreg.training.normal import LEAST_ROWS, UsualErrors

_ODDS = 20  # the likelihood ratio that blocks
_MOST_DEALT = 200
# Errors are taken for a mixture of normal curves. The wide ones have a side, as tails can differ.
_SIDES = np.array([0, 0, *[-1, 1] * 12])
_WIDTHS = 2.0 ** np.array([0, 1, *np.arange(2, 14).repeat(2)])
_TONIGHTS_SAY = 40  # on how long the tails are, against 100 for the accepted rows


def misplaced(
    target: Floats, predictions: Floats, times: Floats | None, usual: UsualErrors
) -> str | None:
    """What is wrong with the target column, if anything."""
    if (count := len(target)) < LEAST_ROWS or not np.ptp(target):
        return None
    errors = target - predictions
    low, high = np.percentile(predictions, [25, 75])
    if min(high - low, np.abs(errors - np.median(errors)).mean()) > 1.5 * usual.mean_size:
        ranks = [each.argsort().argsort().astype(float) for each in (target, predictions)]
        if np.corrcoef(ranks[0], ranks[1])[0, 1] < 0.5 - 2 / math.sqrt(count):
            return (
                "no longer follows the champion's predictions, "
                "as if a column had been sorted or shifted on its own"
            )
    evidence, moved = _dealt_anew(target, _for_tonight(target, predictions, times), usual)
    if evidence > math.log(_ODDS):
        return f"seems to hold other rows' values in at least {max(moved, 2) / count:.1%} of rows"
    return None


def _for_tonight(target: Floats, predictions: Floats, times: Floats | None) -> Floats:
    """The predictions, moved by the error that rows of a like size or time share."""
    expected = predictions + np.median(target - predictions)
    for along, reach in ((predictions, 5), (times, 2)):
        if along is not None and len(target) > 3 * reach:
            order, errors = np.argsort(along, kind="stable"), target - expected
            windows = sliding_window_view(np.pad(errors[order], reach, "reflect"), 2 * reach + 1)
            shared = np.median(np.delete(windows, reach, axis=1), axis=1)[order.argsort()]
            if np.median(np.abs(errors - shared)) < 0.8 * np.median(np.abs(errors)):
                expected = expected + shared
    return expected


def _dealt_anew(target: Floats, expected: Floats, usual: UsualErrors) -> tuple[float, int]:
    """The log of the likelihood ratio, and how many targets have more likely moved than not."""
    errors, least = target - expected, usual.mean_size / 10
    telling = np.flatnonzero(~_is_commonplace(target))
    worst = telling[np.argsort(-np.abs(errors[telling]))[:_MOST_DEALT]]
    if len(worst) < 2:
        return 0, 0
    unit = max(np.median(np.abs(errors)), least, np.diff(np.unique(target)).min() / 2)
    earlier = usual.spread.at(np.arange(0.5, 100)) - usual.spread.median
    shares = _mixture(errors / unit, earlier / max(np.median(np.abs(earlier)), least))
    grid = np.sinh(np.linspace(-12, 12, 401))
    fits = np.interp((target[worst, None] - expected[worst]) / unit, grid, _curves(grid) @ shares)
    odds = fits / fits.diagonal() / len(target)  # a target that moved could have gone to any row
    np.fill_diagonal(odds, 1)
    evidence, chances = _over_all_dealings(odds)
    return evidence, int((chances.diagonal() < 0.5).sum())


def _is_commonplace(target: Floats) -> Mask:
    """Such as the zero of a closed shop. That it would fit another row is no coincidence."""
    values, codes, counts = np.unique(target, return_inverse=True, return_counts=True)
    is_a_bound = np.isin(values, values[[0, -1]]) & (counts > 1)
    return np.asarray((is_a_bound | (counts > max(2, len(target) / 8)))[codes])


def _curves(errors: Floats) -> Floats:
    sizes = errors[:, None] / _WIDTHS
    return np.asarray(np.exp(-0.5 * sizes**2) * (1 + np.sign(sizes * _SIDES)) / _WIDTHS + 1e-15)


def _mixture(tonight: Floats, earlier: Floats) -> Floats:
    """The share of each width, by EM. The prior leaves some to widths that no row has needed."""
    weights = np.repeat([min(1, _TONIGHTS_SAY / len(tonight)), 1], [len(tonight), len(earlier)])
    curves = _curves(np.append(tonight, earlier))
    shares = prior = 0.3 / _WIDTHS / (1 + np.abs(_SIDES))
    for _ in range(30):
        shares = shares * (curves.T @ (weights / (curves @ shares))) + prior
        shares /= shares.sum()
    return np.asarray(shares)


def _over_all_dealings(odds: Floats) -> tuple[float, Floats]:
    """The log of the permanent, and each cell's chance, by belief propagation.

    That gives the Bethe approximation, which errs towards too little evidence.
    """

    def others(values: Floats, axis: int) -> Floats:
        total = values.sum(axis, keepdims=True)
        return np.asarray(np.maximum(total - values, 1e-15 * total))

    free = np.ones_like(odds)
    for _ in range(25):
        free = 1 / others(odds / others(odds * free, 1), 0)
    chances = odds * free
    chances = (chances / chances.sum(1, keepdims=True)).clip(1e-200, 1 - 1e-15)
    terms = chances * np.log(odds / chances) + (1 - chances) * np.log1p(-chances)
    return float(terms.sum()), chances
