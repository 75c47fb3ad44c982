"""The five solvers on the groups' objective. Each gives a stream of points, one for each pass."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.kernels import vector_kernel
from linreg.base.parallel import checkpoint
from linreg.base.settings import Tuning
from linreg.grouping.algebra import diagonals, inner, solved, times
from linreg.grouping.problem import GroupProblem
from linreg.model.groups import group_codes, own_columns
from linreg.solvers.problem import Status
from linreg.terms.row_map import blocks

_MOST_PASSES = 2000
_NOISY_GAP, _EXACT_GAP, _CLOSE_GAP = 1e-4, 1e-13, 1e-5


class Descent(NamedTuple):
    point: Floats
    status: Status
    passes: int
    gap: float


def solve(name: str, problem: GroupProblem, pulls: Floats, least: float, tuning: Tuning) -> Descent:
    """`least` is the least sum of squares, which a gap is a share of."""
    is_noisy = name in ("sgd", "minibatch")
    if problem.thresholds is not None:
        points = _by_coordinates(problem, pulls, problem.thresholds)
    elif is_noisy:
        points = _by_rows(problem, pulls, 1 if name == "sgd" else tuning.batch_size or 32, tuning)
    else:  # the Fisher information is the curvature, so a step of mle is a whole one
        rate = (tuning.learning_rate or 0.5) if name == "gd" else 1.0
        points = _by_gradient(problem, pulls, rate)
    most = _MOST_PASSES if name == "analytic" else tuning.max_epochs or _MOST_PASSES
    goal, first = _NOISY_GAP if is_noisy else _EXACT_GAP, None
    for passes, point in enumerate(islice(points, most), 1):
        gap = _excess(problem, point, pulls) / least
        first = first or gap
        checkpoint(f"{name}: pass {passes:,} over the groups" if is_noisy else None)
        if not gap <= 1e8 * first + 1:
            return Descent(point, "diverged", passes, gap)
        if gap <= goal or (name == "analytic" and problem.thresholds is None):
            break
    return Descent(
        point, "converged" if gap <= max(goal, _CLOSE_GAP) else "not_converged", passes, gap
    )


def _excess(problem: GroupProblem, point: Floats, pulls: Floats) -> float:
    """How far the sum of squares can still fall, judged by the gradient."""
    gradient = problem.gradient(point, pulls)
    if (limit := problem.thresholds) is not None:
        gradient += np.where(point == 0, -gradient.clip(-limit, limit), limit * np.sign(point))
    return float((times(problem.whitening.transpose(0, 2, 1), gradient) ** 2).sum())


def _by_gradient(problem: GroupProblem, pulls: Floats, rate: float) -> Iterator[Floats]:
    point = rate * solved(problem.whitening, pulls)
    while True:
        yield point
        point = point - rate * solved(problem.whitening, problem.gradient(point, pulls))


def _by_coordinates(problem: GroupProblem, pulls: Floats, thresholds: Floats) -> Iterator[Floats]:
    """Soft-thresholded steps along each coefficient in turn, with the intercept following."""
    bias, ones = problem.design.bias, problem.gram[:, problem.design.bias]
    means = ones / ones[:, bias, None] * problem.has_constant
    gram = problem.gram - means[:, :, None] * ones[:, None]
    centred, point = pulls - means * pulls[:, bias, None], np.zeros(pulls.shape)
    curvature = diagonals(gram) + problem.ridges
    moves = (curvature > 1e-11 * diagonals(problem.gram)) & ~problem.is_small[:, None]
    reach = moves / np.where(moves, curvature, 1)
    while True:
        point[:, bias] = 0
        for at in problem.order[problem.order != bias]:
            point[:, at] = 0
            pull = centred[:, at] - inner(gram[:, at], point)
            point[:, at] = (pull - pull.clip(-thresholds[:, at], thresholds[:, at])) * reach[:, at]
        if problem.has_constant:
            point[:, bias] = pulls[:, bias] / ones[:, bias] - inner(means, point)
        yield point


def _by_rows(problem: GroupProblem, pulls: Floats, batch: int, tuning: Tuning) -> Iterator[Floats]:
    """Variance-reduced steps: a group has too few rows for the noise of plain ones to cancel.

    A row's gradient counts by how it changed since the epoch began, when the whole one was known.
    """
    design, random = problem.design, np.random.default_rng(tuning.seed)
    shuffler, point = problem.pooled.shuffler(tuning.seed), np.zeros(pulls.shape)
    if problem.has_constant:  # each group starts at its mean
        level = pulls[:, design.bias] / diagonals(problem.gram)[:, design.bias]
        point[:, design.bias] = level * ~problem.is_small
    inverse = problem.whitening @ problem.whitening.transpose(0, 2, 1)
    batches, ridges = np.clip(problem.rows // 8, 1, batch), problem.ridges.copy()
    while True:
        moves, pending = np.zeros(point.shape), np.zeros(point.shape)
        fixed = inverse, problem.gradient(point, pulls), ridges, problem.rows, batches
        seen = np.zeros(len(point), np.intp)
        for buffer, order in shuffler.epoch(random):
            for rows in blocks(buffer if order is None else buffer[order], len(problem.places)):
                columns = own_columns(design, rows, problem.centres)
                codes = np.ascontiguousarray(group_codes(design, rows))
                weights = rows.weight_column() / problem.unit
                _step(columns, codes, weights, *fixed, seen, pending, moves)
        point = point + moves
        yield point


@vector_kernel
def _step(
    columns: Floats,
    codes: Codes,
    weights: Floats,
    inverse: Floats,
    gradient: Floats,
    ridges: Floats,
    rows: Indices,
    batches: Indices,
    seen: Indices,
    pending: Floats,
    moves: Floats,
) -> None:
    """A group steps whenever it has seen a batch of its own rows, and at its last row."""
    size = columns.shape[1]
    for row in range(len(columns)):
        group, change = np.uint64(codes[row]), 0.0
        for at in range(size):
            change += columns[row, at] * moves[group, at]
        change, share = change * weights[row], 1 / rows[group]
        for at in range(size):
            whole = gradient[group, at] + ridges[group, at] * moves[group, at]
            pending[group, at] += change * columns[row, at] + share * whole
        seen[group] += 1
        if seen[group] % batches[group] == 0 or seen[group] == rows[group]:
            for at in range(size):
                step = 0.0
                for other in range(size):
                    step += inverse[group, at, other] * pending[group, other]
                moves[group, at] -= step
            for at in range(size):
                pending[group, at] = 0.0
