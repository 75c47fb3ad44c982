"""Quick scores for curves and interactions that might explain the residuals.

Each column is summed up by a few smooth modes. A candidate's score is the log evidence that it
would bring if its modes were independent. Variances come from the residuals themselves, so a few
wild rows cannot make a score.
"""

from collections.abc import Mapping

import numpy as np

from linreg.base.arrays import Floats
from linreg.search.kernels import combine, project
from linreg.search.terms import Sample
from linreg.terms.bases import Curve

# Prior variances to try, in units of a candidate's sampling variance.
SIGNALS = (0.5, 3.0, 20.0, 200.0)
CURVE_SEGMENTS, PAIR_MODES = 32, 3


def _gains(signal: Floats, squared_scores: Floats) -> Floats:
    gains: Floats = (squared_scores * signal / (1 + signal) - np.log1p(signal)) / 2
    return gains


def _row_variances(residuals: Floats) -> Floats:
    """Mostly each row's own square; the mean keeps a few lucky rows from looking exact."""
    variances: Floats = 0.8 * residuals**2 + 0.2 * np.mean(residuals**2)
    return variances


def score_curve(sample: Sample, number: int, residuals: Floats) -> float:
    """The score of a curve, beyond what the number's slope can do."""
    term = sample.basis((number,), CURVE_SEGMENTS)
    (axis,) = term.axes
    assert term.rotation is not None and isinstance(axis, Curve)
    modes, weights = term.rotation[:, 1:], sample.weights
    squares = _row_variances(weights * residuals)
    hat_squares = project(term.index, term.value**2, squares, term.size)
    overlaps = np.bincount(term.index[0], term.value.prod(axis=0) * squares, term.size - 1)
    spread = np.diag(hat_squares) + np.diag(overlaps, 1) + np.diag(overlaps, -1)
    standard = (np.array(axis.knots) - sample.centres[number]) / sample.scales[number]
    line = np.column_stack([np.ones(term.size), standard])
    modes = modes - line @ np.linalg.lstsq(line.T @ spread @ line, line.T @ spread @ modes)[0]
    variances, turn = np.linalg.eigh(modes.T @ spread @ modes)
    variances = np.maximum(variances, 1e-12 * squares.sum())
    scores = project(term.index, term.value, weights * residuals, term.size) @ modes @ turn
    signals = np.outer(SIGNALS, variances / variances[-1])
    return float(_gains(signals, scores**2 / variances).sum(axis=1).max())


def column_modes(sample: Sample, column: int) -> Floats:
    """A column's modes, centred, each as large as the prior expects it to be."""
    if column >= sample.number_count:
        codes = sample.codes[column - sample.number_count]
        modes = (np.unique(codes)[:, None] == codes).astype(float)
    else:
        term = sample.basis((column,), 8)
        assert term.rotation is not None
        shapes = term.rotation.T[1 : PAIR_MODES + 1] if term.size > 1 else term.rotation
        modes = np.array([combine(term.index, term.value, shape.copy()) for shape in shapes])
    centred: Floats = modes - (modes @ sample.weights)[:, None] / sample.rows
    return centred


def score_products(
    left: Mapping[tuple[int, ...], Floats],
    right: Mapping[tuple[int, ...], Floats],
    weighted_residuals: Floats,
) -> dict[tuple[int, ...], float]:
    """The score of each product of a left and a right factor that share no column."""
    residuals = (weighted_residuals / np.sqrt(np.mean(weighted_residuals**2))).astype(np.float32)
    first, second = (np.vstack(list(side.values()), dtype=np.float32) for side in (left, right))
    sums = (first * residuals) @ second.T
    variances = (first**2 * _row_variances(residuals)) @ (second**2).T + 1e-20
    heights, widths = [len(m) for m in left.values()], [len(m) for m in right.values()]

    def blocks(ufunc: np.ufunc, matrix: Floats) -> Floats:
        rows = ufunc.reduceat(matrix, np.cumsum([0, *heights[:-1]]), axis=0)
        reduced: Floats = ufunc.reduceat(rows, np.cumsum([0, *widths[:-1]]), axis=1)
        return reduced

    relative = variances / blocks(np.maximum, variances).repeat(heights, 0).repeat(widths, 1)
    squared = sums**2 / variances
    best = np.max([blocks(np.add, _gains(s * relative, squared)) for s in SIGNALS], axis=0)
    lefts, rights = list(left), list(right)
    scores: dict[tuple[int, ...], float] = {}
    for i, j in np.argwhere(best > 0):
        if not set(lefts[i]) & set(rights[j]):
            columns = tuple(sorted(lefts[i] + rights[j]))
            scores[columns] = max(scores.get(columns, 0.0), float(best[i, j]))
    return scores
