"""Quick scores for curves and interactions that might explain the residuals.

Each column is summed up by a few smooth modes. A candidate's score is the log evidence that it
would bring if its modes were independent. Variances come from the residuals themselves, so a few
wild rows cannot make a score.
"""

from collections.abc import Mapping

import numpy as np

from linreg.base.arrays import Floats
from linreg.search.components import Component, SearchRows
from linreg.search.kernels import combine, cross_products, project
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


def score_curve(sample: SearchRows, number: int, residuals: Floats) -> float:
    """The score of a curve, beyond what the number's slope can do."""
    basis = sample.basis((number,), CURVE_SEGMENTS)
    (axis,) = basis.axes
    assert basis.rotation is not None and isinstance(axis, Curve)
    modes, weights = basis.rotation[:, 1:], sample.weights
    squares = _row_variances(weights * residuals)
    hat_squares = project(basis.index, basis.value**2, squares, basis.size)
    overlaps = np.bincount(basis.index[0], basis.value.prod(axis=0) * squares, basis.size - 1)
    spread = np.diag(hat_squares) + np.diag(overlaps, 1) + np.diag(overlaps, -1)
    standard = (np.array(axis.knots) - sample.centres[number]) / sample.scales[number]
    line = np.column_stack([np.ones(basis.size), standard])
    modes = modes - line @ np.linalg.lstsq(line.T @ spread @ line, line.T @ spread @ modes)[0]
    variances, turn = np.linalg.eigh(modes.T @ spread @ modes)
    variances = np.maximum(variances, 1e-12 * squares.sum())
    scores = project(basis.index, basis.value, weights * residuals, basis.size) @ modes @ turn
    signals = np.outer(SIGNALS, variances / variances[-1])
    return float(_gains(signals, scores**2 / variances).sum(axis=1).max())


def score_bends(sample: SearchRows, residuals: Floats) -> Floats:
    """For all numbers at once, the squared z-score of a V, which a slope cannot show."""
    sizes, weighted = np.abs(sample.standard), sample.weights * residuals
    sizes -= (sizes @ sample.weights / sample.rows)[:, None]
    variances = np.einsum("ji,ji,i->j", sizes, sizes, _row_variances(weighted))
    return np.asarray((sizes @ weighted) ** 2 / (variances + 1e-20))


def score_code(sample: SearchRows, number: int, residuals: Floats) -> float:
    """The score of an effect for each of a number's values."""
    code = sample.basis((sample.first_code + number,), 1)
    weighted = sample.weights * residuals
    sums = project(code.index, code.value, weighted, code.size)
    sizes = project(code.index, code.value, sample.weights, code.size)
    variances = project(code.index, code.value, _row_variances(weighted), code.size)
    signals = np.outer((0.1, *SIGNALS), sizes / sizes.mean())
    return float(_gains(signals, sums**2 / variances).sum(axis=1).max())


def explained(basis: Component, weights: Floats, residuals: Floats) -> float:
    """The squares that a basis alone could take from the residuals, in units of their variance."""
    gram = np.zeros((basis.size, basis.size))
    cross_products(basis.index, basis.value, weights, 0, gram)
    sums = project(basis.index, basis.value, weights * residuals, basis.size)
    taken = sums @ np.linalg.solve(gram + gram.T + 0.1 * np.eye(basis.size), sums)
    return float(taken / np.average(residuals**2, weights=weights))


def column_modes(sample: SearchRows, column: int) -> Floats:
    """A column's modes, centred, each as large as the prior expects it to be."""
    if column >= sample.first_code:
        number = column - sample.first_code
        modes = (sample.ladder(number)[0][:, None] == sample.numbers[number]).astype(float)
    elif column >= sample.number_count:
        codes = sample.codes[column - sample.number_count]
        modes = (np.unique(codes)[:, None] == codes).astype(float)
    else:
        basis = sample.basis((column,), 8)
        shapes = np.eye(1) if basis.rotation is None else basis.rotation.T[1 : PAIR_MODES + 1]
        modes = np.array([combine(basis.index, basis.value, shape.copy()) for shape in shapes])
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
