"""SGD and minibatch descent: θ ← θ − (η/|B|) Σ ∂l over the rows of a batch, in one loop.

Without a learning rate, a row's step is 1/t. In whitened coordinates that weighs every row of an
epoch alike, so that their noise cancels by its end. The clock t is set back whenever the gradient
shows that the distance left is larger than that noise.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from linreg.base.arrays import Codes, Floats, Indices
from linreg.base.kernels import kernel_helper, vector_kernel
from linreg.base.settings import Tuning
from linreg.base.timing import charge, cpu_seconds
from linreg.solvers.coordinates import Coordinates
from linreg.solvers.feed import Block, Feed
from linreg.solvers.problem import Pace, Problem, Progress, Solution, UnsupportedError

_MANY_COEFFICIENTS = 200  # with fewer, a table is either quick or converges in a few epochs


def descend(problem: Problem, tuning: Tuning, name: str) -> Solution:
    [(solution, _)] = descend_together(problem, [(name, tuning)])
    return solution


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
    feed = Feed(problem, space, tuning, [each.batch for each in descents])
    charge(feed.seconds)
    seconds = dict.fromkeys(descents, feed.seconds)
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


def _tolerance(problem: Problem, size: int) -> float:
    """Close enough that the coefficients are well within a standard error of the optimum."""
    noise = size / problem.moments.rows  # the gap at one standard error
    close = max(min(2e-5, 0.1 * noise), 1e-3 * noise if size > _MANY_COEFFICIENTS else 0)
    # A shape's many coefficients make another epoch dear, and are not read one by one.
    return min(close * (5 if problem.design.shape.bases else 1), 1e-4)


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
        self.progress = Progress(problem, name, _tolerance(problem, size))
        self._theta = space.start()
        self._least_clock = 1.5 * (len(self._theta) + 2 * (self.batch - 1))
        self._pull, self._held = self._theta[:0], 0  # the penalty's gradient, and for how many rows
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
        self._done = self._held = 0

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
                    self._clock, self._held = self._least_clock + size / progress.gap, 0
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
            if self._held <= 0 or not is_penalised:
                self._held = self.batch * max(1, int(min(length, 2**40) // self.batch))
                if is_penalised:
                    self._pull = space.pull(problem.ridge.gradient(self._point()))
            run = order[start : start + self._held]
            pace = self.batch, self._rate, self._clock, self._curvature
            _descend(*block, run, space.scales, self._theta, self._pull, *pace)
            self._clock += len(run)
            self._held -= len(run)
            start += len(run)
            yield len(run)


@kernel_helper
def _squared_sum(dense: Floats, rows: Indices, factors: Floats, total: Floats) -> float:
    """The squared length of a sum of multiples of rows. `total` is room for that sum."""
    total[:] = 0.0
    for at in range(len(rows)):
        row, factor = dense[rows[at]], factors[at]
        for column in range(len(total)):
            total[column] += factor * row[column]
    squares = 0.0
    for column in range(len(total)):
        squares += total[column] * total[column]
    return squares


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
    total = np.empty(width)
    # The penalty reaches an absorbed level only when that is next used, to keep steps sparse.
    travelled, caught_up = 0.0, np.zeros(len(levels) if len(pull) else 0)
    for start in range(0, len(order), batch):
        count = min(batch, len(order) - start)
        length, weight, rarest, misfit = 0.0, 0.0, 0.0, 1e-300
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
            length += weights[row] * squares
            weight += weights[row]
            misfit += residuals[at] * (fitted - target[row])
            rarest = max(rarest, weights[row] * scales[own] ** 2)
        # However rare or extreme its rows are, a batch must not overshoot their own fit.
        # Rows in many dimensions hardly align, so their summed length is only a quick bound.
        slowness = curvature * (clock + start)
        if count > 1 and not rate and length + weight + rarest > slowness:
            length = _squared_sum(dense, order[start : start + count], residuals, total) / misfit
        step = rate / count if rate else 1 / max(slowness, length + weight + rarest)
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
