"""SGD and minibatch descent: θ ← θ − (η/|B|) Σ ∂l over the rows of a batch, in one loop.

Without a learning rate, a row's step is 1/t. In whitened coordinates that weighs every row of an
epoch alike, so that their noise cancels by its end. The clock t is set back whenever the gradient
shows that the distance left is larger than that noise.
"""

from collections.abc import Iterator

import numpy as np

from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.kernels import vector_kernel
from linreg.base.parallel import ordered_map
from linreg.base.settings import Tuning
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.problem import Pace, Problem, Progress, Solution, UnsupportedError
from linreg.terms.row_map import absorbed_codes
from linreg.terms.rows import Rows

_BLOCK_CELLS = 250_000
_KEPT_CELLS = 8_000_000  # a table this small is mapped once, not once an epoch
_PATIENCE = 15  # epochs without a gain

Block = tuple[Floats, Codes, Floats, Floats]  # dense coordinates, absorbed codes, targets, weights


def descend(problem: Problem, tuning: Tuning, name: str, batch_size: int | None) -> Solution:
    if problem.l1:
        raise UnsupportedError("noisy steps never leave a coefficient at exactly zero")
    if problem.design.linked:
        raise UnsupportedError("steps on single rows cannot untangle several large categories")
    count, size = problem.moments.rows, max(problem.factor.rank, 1)
    # Close enough that the coefficients are well within a standard error of the optimum.
    # A shape's many coefficients make another epoch dear, and are not read one by one.
    slack = 5 if problem.design.shape.bases else 1
    progress = Progress(problem, name, tolerance=slack * min(2e-5, 0.1 * size / count))
    batch = batch_size or int(np.clip(count // (1000 * size), 32, 256))
    descent = _Descent(problem, tuning, min(batch, count))
    pace = Pace(tuning.learning_rate or "1/t", min(batch, count))
    random = np.random.default_rng(tuning.seed)
    progress.record(descent.point(), 0)
    caution, least, gained = 1.0, np.inf, 0
    for epoch in range(tuning.max_epochs or int(np.clip(2e8 // count, 50, 5000))):
        before = max(progress.gap, 1e-300)
        # Noise leaves a gap of size / t within an epoch, and (count · size)² / t⁴ at its end.
        quiet = min(size / before, (count * size) ** 0.5 / before**0.25)
        descent.clock = descent.least_clock + caution * quiet
        done, next_look = 0, descent.clock
        for rows in descent.epoch(random):
            done += rows
            if next_look <= done < count and (epoch == 0 or progress.gap > 1):
                progress.record(descent.point(), epoch + done / count)
                if progress.status == "diverged":
                    return progress.solution(pace)
                if progress.gap > 20 * size / descent.clock and done < count / 2:
                    descent.clock = descent.least_clock + size / progress.gap
                next_look = done + max(descent.clock, done / 4)
        if progress.record(descent.point(), epoch + 1):
            break
        if progress.gap < 0.999 * least:
            least, gained = progress.gap, epoch
        # A fixed step ends in a noise that no further epoch removes.
        if tuning.learning_rate and not tuning.max_epochs and epoch > gained + _PATIENCE:
            break
        caution = caution * 2 if progress.gap > before else max(1, caution * 0.8)
    return progress.solution(pace)


class _Descent:
    def __init__(self, problem: Problem, tuning: Tuning, batch: int) -> None:
        self._problem, self._batch, self._rate = problem, batch, tuning.learning_rate or 0.0
        self._space = space = Coordinates.of(tuning.precondition, problem.quadratic, problem.factor)
        self._shuffler = problem.shuffler(tuning.seed)
        self._curvature = (
            1.0 if tuning.precondition == "whiten" else space.curvature(problem.factor)
        )
        self._theta = space.start()
        self._kept: Block | None = None
        self._small = problem.moments.rows * (space.width + 3) <= _KEPT_CELLS
        self._block_rows = batch * max(1, max(512, _BLOCK_CELLS // (space.width + 1)) // batch)
        self.clock = self.least_clock = 1.5 * (batch * space.width + len(space.scales))

    def point(self) -> Floats:
        return self._space.point(self._theta)

    def epoch(self, random: np.random.Generator) -> Iterator[int]:
        """Steps through all rows, pausing after each run of them to say how long it was."""
        if self._small:
            self._kept = self._kept or _joined(list(self._shuffler.map(self._mapped)))
            yield from self._steps(self._kept, random.permutation(len(self._kept[0])))
            return
        # The steps are sequential, but other cores can ready the next blocks meanwhile.
        pieces = (
            (rows, slice(start, stop) if order is None else order[start:stop])
            for rows, order in self._shuffler.epoch(random)
            for start in range(0, len(rows), self._block_rows)
            for stop in [start + self._block_rows]
        )
        for block in ordered_map(lambda piece: self._mapped(piece[0][piece[1]]), pieces):
            yield from self._steps(block, np.arange(len(block[0])))

    def _mapped(self, rows: Rows) -> Block:
        design, moments = self._problem.design, self._problem.moments
        return (
            self._space.row_map.dense(design, rows),
            absorbed_codes(design, rows),
            rows.target - self._space.target_origin,
            rows.weight_column() * (moments.rows / moments.weight),
        )

    def _steps(self, block: Block, order: Indices) -> Iterator[int]:
        problem, space, start = self._problem, self._space, 0
        is_penalised = bool(problem.ridge)
        while start < len(order):
            # The penalty's gradient is held fixed for a run, so a run must not move far.
            span = self._batch / (self._rate * self._curvature) if self._rate else self.clock
            length = span / 8 if is_penalised else max(span, 256)
            run = order[
                start : start + self._batch * max(1, int(min(length, 2**40) // self._batch))
            ]
            pull = self._theta[:0]
            if is_penalised:
                pull = space.pull(problem.ridge.gradient(self.point()))
            pace = self._batch, self._rate, self.clock, self._curvature
            _descend(*block, run, space.scales, self._theta, pull, *pace)
            self.clock += len(run)
            start += len(run)
            yield len(run)


def _joined(blocks: list[Block]) -> Block:
    dense, code, target, weights = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    return dense, code, target, weights


@vector_kernel
def _descend(
    dense: Floats,
    code: Codes,
    target: Floats,
    weights: Floats,
    order: Indices,
    scales: Floats,
    theta: Floats,
    pull: Floats,
    batch: int,
    rate: float,
    clock: float,
    curvature: float,
) -> None:
    """`pull` is the penalty's gradient, or empty. A `rate` of zero follows the clock."""
    width = dense.shape[1]
    slopes, levels, residuals = theta[:width], theta[width:], np.empty(batch)
    # The penalty reaches an absorbed level only when that is next used, to keep steps sparse.
    travelled, caught_up = 0.0, np.zeros(len(levels) if len(pull) else 0)
    for start in range(0, len(order), batch):
        count = min(batch, len(order) - start)
        length, rarest = 0.0, 0.0
        for at in range(count):
            row = np.uint64(order[start + at])  # unsigned, which spares each use a check
            own = code[row]
            if len(pull):
                levels[own] -= pull[width + own] * (travelled - caught_up[own])
                caught_up[own] = travelled
            fitted, squares = scales[own] * levels[own], 0.0
            for column in range(width):
                fitted += dense[row, column] * slopes[column]
                squares += dense[row, column] * dense[row, column]
            residuals[at] = weights[row] * (fitted - target[row])
            length += weights[row] * (squares + 1)
            rarest = max(rarest, weights[row] * scales[own] ** 2)
        # However rare or extreme its rows are, a batch must not overshoot their own fit.
        step = rate / count if rate else 1 / max(curvature * (clock + start), length + rarest)
        for at in range(count):
            row, push = np.uint64(order[start + at]), step * residuals[at]
            for column in range(width):
                slopes[column] -= push * dense[row, column]
            levels[code[row]] -= push * scales[code[row]]
        if len(pull):
            travelled += step * count
            for column in range(width):
                slopes[column] -= step * count * pull[column]
    for own in range(len(caught_up)):
        levels[own] -= pull[width + own] * (travelled - caught_up[own])
