"""SGD and minibatch descent: θ ← θ − (η/|B|) Σ ∂l over the rows of a batch, in one loop.

Without a learning rate, a row's step is 1/t. In whitened coordinates that weighs every row of an
epoch alike, so that their noise cancels by its end. The clock t is set back whenever the gradient
shows that the distance left is larger than that noise.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.kernels import vector_kernel
from linreg.base.parallel import ordered_map
from linreg.base.settings import Tuning
from linreg.base.timing import cpu_seconds
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.problem import Pace, Problem, Progress, Solution, UnsupportedError
from linreg.terms.row_map import absorbed_codes
from linreg.terms.rows import Rows

_BLOCK_CELLS = 250_000
_KEPT_CELLS = 8_000_000  # a table this small is mapped once, not once an epoch
_LARGEST_COMMON_BATCH = 65_536

Block = tuple[Floats, Codes, Floats, Floats]  # dense coordinates, absorbed codes, targets, weights


def descend(problem: Problem, tuning: Tuning, name: str) -> Solution:
    [(solution, _)] = descend_together(problem, [(name, tuning)])
    return solution


def is_streamed(problem: Problem) -> bool:
    """Whether every epoch reads and maps the rows anew, which costs more than its steps."""
    return problem.moments.rows * (problem.factor.width + 3) > _KEPT_CELLS


def descend_together(
    problem: Problem, jobs: Sequence[tuple[str, Tuning]]
) -> list[tuple[Solution, float]]:
    """Solvers with one seed and one `precondition` step through the same blocks.

    Each gets its CPU time: its own, and that of readying the epochs that it took part in.
    """
    if problem.l1:
        raise UnsupportedError("noisy steps never leave a coefficient at exactly zero")
    if problem.design.linked:
        raise UnsupportedError("steps on single rows cannot untangle several large categories")
    tuning = jobs[0][1]
    space = Coordinates.of(tuning.precondition, problem.quadratic, problem.factor)
    descents = active = [_Descent(problem, space, *job) for job in jobs]
    feed = _Feed(problem, space, tuning.seed, [each.batch for each in descents])
    seconds = dict.fromkeys(descents, 0.0)
    while active:
        ready = cpu_seconds()
        for block, order in feed.epoch():
            shared = cpu_seconds() - ready
            for each in active:
                start = cpu_seconds()
                each.take(block, order)
                seconds[each] += shared + (ready := cpu_seconds()) - start
            if not (active := [each for each in active if each.progress.status != "diverged"]):
                break
        active = [each for each in active if each.goes_on()]
    return [(each.solution(), seconds[each]) for each in descents]


class _Feed:
    """The rows in the solvers' coordinates, in a new order each epoch."""

    def __init__(self, problem: Problem, space: Coordinates, seed: int, batches: list[int]) -> None:
        self._problem, self._space = problem, space
        self._shuffler, self._random = problem.shuffler(seed), np.random.default_rng(seed)
        self._kept: Block | None = None
        batch = common if (common := math.lcm(*batches)) <= _LARGEST_COMMON_BATCH else max(batches)
        self._block_rows = batch * max(1, max(512, _BLOCK_CELLS // (space.width + 1)) // batch)

    def epoch(self) -> Iterator[tuple[Block, Indices]]:
        if not is_streamed(self._problem):
            self._kept = self._kept or _joined(list(self._shuffler.map(self._mapped)))
            yield self._kept, self._random.permutation(len(self._kept[0]))
            return
        # The steps are sequential, but other cores can ready the next blocks meanwhile.
        pieces = (
            (rows, slice(start, stop) if order is None else order[start:stop])
            for rows, order in self._shuffler.epoch(self._random)
            for start in range(0, len(rows), self._block_rows)
            for stop in [start + self._block_rows]
        )
        for block in ordered_map(lambda piece: self._mapped(piece[0][piece[1]]), pieces):
            yield block, np.arange(len(block[0]))

    def _mapped(self, rows: Rows) -> Block:
        design, moments = self._problem.design, self._problem.moments
        return (
            self._space.row_map.dense(design, rows),
            absorbed_codes(design, rows),
            rows.target - self._space.target_origin,
            rows.weight_column() * (moments.rows / moments.weight),
        )


class _Descent:
    def __init__(self, problem: Problem, space: Coordinates, name: str, tuning: Tuning) -> None:
        self._problem, self._space, self._tuning = problem, space, tuning
        self._count, self._size = count, size = problem.moments.rows, max(problem.factor.rank, 1)
        usual = int(np.clip(count // (1000 * size), 32, 256))
        self.batch = 1 if name == "sgd" else min(tuning.batch_size or usual, count)
        self._rate, is_white = tuning.learning_rate or 0.0, tuning.precondition == "whiten"
        self._curvature = 1.0 if is_white else space.curvature(problem.factor)
        # The share of a span for which the penalty's gradient may be held fixed.
        self._hold = 1 / 8
        if is_white and self._rate and problem.ridge:
            self._hold = 0.5 / min(space.curvature(problem.ridge), 1.0)
        # Close enough that the coefficients are well within a standard error of the optimum.
        # A shape's many coefficients make another epoch dear, and are not read one by one.
        slack = 5 if problem.design.shape.bases else 1
        self.progress = Progress(problem, name, tolerance=slack * min(2e-5, 0.1 * size / count))
        self._theta, self._least_clock = (
            space.start(),
            1.5 * (self.batch * space.width + len(space.scales)),
        )
        self._epoch, self._caution, self._least, self._gained = 0, 1.0, np.inf, 0
        self.progress.record(self._point(), 0)
        self._begin()

    def _point(self) -> Floats:
        return self._space.point(self._theta)

    def solution(self) -> Solution:
        return self.progress.solution(Pace(self._rate or "1/t", self.batch))

    def _begin(self) -> None:
        self._before = before = max(self.progress.gap, 1e-300)
        # Noise leaves a gap of size / t within an epoch, and (count · size)² / t⁴ at its end.
        quiet = min(self._size / before, (self._count * self._size) ** 0.5 / before**0.25)
        self._clock = self._next_look = self._least_clock + self._caution * quiet
        self._done = 0

    def take(self, block: Block, order: Indices) -> None:
        """Steps through some of an epoch's rows, and looks at the gap now and then."""
        progress, count, size = self.progress, self._count, self._size
        for rows in self._steps(block, order):
            self._done = done = self._done + rows
            if self._next_look <= done < count and (self._epoch == 0 or progress.gap > 1):
                progress.record(self._point(), self._epoch + done / count)
                if progress.status == "diverged":
                    return
                if progress.gap > 20 * size / self._clock and done < count / 2:
                    self._clock = self._least_clock + size / progress.gap
                self._next_look = done + max(self._clock, done / 4)

    def goes_on(self) -> bool:
        """Ends an epoch."""
        progress, most = self.progress, self._tuning.max_epochs
        self._epoch += 1
        if progress.record(self._point(), self._epoch):
            return False
        if progress.gap < 0.999 * self._least:
            self._least, self._gained = progress.gap, self._epoch
        # A fixed step ends in a noise that no further epoch removes. Long epochs show it soon.
        if (
            self._rate
            and not most
            and self._epoch - self._gained >= np.clip(1e6 // self._count, 3, 15)
        ):
            return False
        is_worse = progress.gap > self._before
        self._caution = self._caution * 2 if is_worse else max(1, self._caution * 0.8)
        self._begin()
        return self._epoch < (most or int(np.clip(2e8 // self._count, 50, 5000)))

    def _steps(self, block: Block, order: Indices) -> Iterator[int]:
        """Pauses after each run of rows, to say how long it was."""
        problem, space, start = self._problem, self._space, 0
        is_penalised = bool(problem.ridge)
        while start < len(order):
            # The penalty's gradient is held fixed for a run, so a run must not move it far.
            span = self.batch / (self._rate * self._curvature) if self._rate else self._clock
            length = (
                span * self._hold
                if is_penalised
                else max(span, 256, self._done * bool(self._rate) / 4)
            )
            run = order[start : start + self.batch * max(1, int(min(length, 2**40) // self.batch))]
            pull = self._theta[:0]
            if is_penalised:
                pull = space.pull(problem.ridge.gradient(self._point()))
            pace = self.batch, self._rate, self._clock, self._curvature
            _descend(*block, run, space.scales, self._theta, pull, *pace)
            self._clock += len(run)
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
