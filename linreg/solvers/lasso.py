"""The minimum under an L1 penalty: coordinate descent on the cross-products."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from linreg.base.arrays import Floats, Indices
from linreg.base.kernels import kernel
from linreg.base.parallel import checkpoint
from linreg.solvers.quadratic import Quadratic
from linreg.solvers.ridge import Ridge

_SWEEPS_PER_ROUND = 20
_MOST_ROUNDS = 500


def minimum(
    quadratic: Quadratic, l1: float, l2: float, start: Floats | None = None, accuracy: float = 1e-12
) -> Floats:
    point = np.zeros(quadratic.size) if start is None else start.copy()
    thresholds, ridge = l1 * quadratic.penalty_scales, Ridge.of(quadratic, l2).diagonal
    if quadratic.smoothing:
        smoothed = Ridge(0 * ridge, quadratic.smoothing).added_to(quadratic.gram)
        quadratic = replace(quadratic, gram=smoothed)
    enough = accuracy * np.sqrt(quadratic.target_spread)
    products = (quadratic.gram, quadratic.cross, quadratic.shares, _neighbours(quadratic))
    for _ in range(_MOST_ROUNDS):
        if _sweep(*products, thresholds, ridge, point, _SWEEPS_PER_ROUND, enough) <= enough:
            break
        checkpoint()
        if quadratic.links:
            _recentre(quadratic, thresholds, ridge, point)
        else:
            _jump(quadratic, thresholds, ridge, point)
    return point


def _neighbours(quadratic: Quadratic) -> tuple[Indices, Indices, Floats]:
    """For each absorbed level, where its links start; and each link's other level and weight."""
    if not quadratic.links:
        return np.zeros(len(quadratic.shares) + 1, np.intp), np.zeros(0, np.intp), np.zeros(0)
    matrix = quadratic.links.matrix
    return matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data


def _recentre(quadratic: Quadratic, thresholds: Floats, ridge: Floats, point: Floats) -> None:
    """Moves a constant from each large category to the bias, where that lowers the penalty.

    No fitted value changes, so sweeps would only creep that way.
    """
    assert quadratic.links
    (bias,) = np.flatnonzero(quadratic.dense == quadratic.design.bias)
    start = quadratic.width
    for count in quadratic.links.counts:
        levels, l1, l2 = point[start : start + count], thresholds[start], ridge[start]
        shift = min(
            (0.0, float(np.median(levels)), float(levels.mean())),
            key=lambda by: l1 * np.abs(levels - by).sum() + l2 / 2 * np.square(levels - by).sum(),
        )
        levels -= shift
        point[bias] += shift * quadratic.scale[bias]
        start += count


def _jump(quadratic: Quadratic, thresholds: Floats, ridge: Floats, point: Floats) -> None:
    """Solves for the non-zero coordinates at once, which sweeps do slowly when columns correlate.

    It stops where one of them reaches zero, and goes on without that one.
    """
    width = quadratic.width
    for _ in range(50):
        curvature = quadratic.shares + ridge[width:]
        active = (point != 0) | (thresholds == 0)
        dense = np.flatnonzero(active[:width])
        absorbed = np.flatnonzero(active[width:] & (curvature > 0))
        if not len(dense):
            return
        extended = np.append(point[:width], -1)
        gradient = np.append(
            (quadratic.gram @ extended + point[width:] @ quadratic.cross)[:-1],
            quadratic.cross @ extended + quadratic.shares * point[width:],
        )
        gradient += ridge * point + thresholds * np.sign(point)
        cross = quadratic.cross[np.ix_(absorbed, dense)]
        means = cross / curvature[absorbed, None]
        # The damping keeps the system solvable when active columns depend on each other.
        schur = (
            quadratic.gram[np.ix_(dense, dense)] - cross.T @ means + np.diag(ridge[dense] + 1e-12)
        )
        _, move, failed = lapack.dposv(schur, gradient[width + absorbed] @ means - gradient[dense])
        if failed:
            return
        step = np.zeros(len(point))
        step[dense] = move
        step[width + absorbed] = -gradient[width + absorbed] / curvature[absorbed] - means @ move
        crossing = np.flatnonzero((point * (point + step) < 0) & (thresholds > 0))
        if not len(crossing):
            point += step
            return
        lengths = -point[crossing] / step[crossing]
        point += lengths.min() * step
        point[crossing[lengths.argmin()]] = 0


@kernel
def _sweep(
    gram: Floats,
    cross: Floats,
    shares: Floats,
    neighbours: tuple[Indices, Indices, Floats],
    thresholds: Floats,
    ridge: Floats,
    point: Floats,
    sweeps: int,
    enough: float,
) -> float:
    """Returns the largest change to the fitted values that a coordinate made in the last sweep."""
    width, largest = len(gram) - 1, 0.0
    starts, others, weights = neighbours
    for _ in range(sweeps):
        largest = 0.0
        slope = -gram[width].copy()
        for level in range(len(shares)):
            at, pull = width + level, cross[level, width]
            for column in range(width):
                pull -= cross[level, column] * point[column]
            for link in range(starts[level], starts[level + 1]):
                pull -= weights[link] * point[width + others[link]]
            if shares[level] > 0:
                shrunk = np.sign(pull) * max(abs(pull) - thresholds[at], 0.0)
                value = shrunk / (shares[level] + ridge[at])
                largest = max(largest, abs(value - point[at]) * np.sqrt(shares[level]))
                point[at] = value
            for column in range(width):
                slope[column] += cross[level, column] * point[at]
        for at in range(width):
            if point[at]:
                for column in range(width):
                    slope[column] += gram[at, column] * point[at]
        for at in range(width):
            pull = gram[at, at] * point[at] - slope[at]
            shrunk = np.sign(pull) * max(abs(pull) - thresholds[at], 0.0)
            value = shrunk / (gram[at, at] + ridge[at])
            change, point[at] = value - point[at], value
            if change:
                largest = max(largest, abs(change))
                for column in range(width):
                    slope[column] += gram[at, column] * change
        if largest <= enough:
            break
    return largest
