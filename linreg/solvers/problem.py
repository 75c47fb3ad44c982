"""What a solver is given, and what it gives back."""

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from linreg.base.arrays import Floats
from linreg.base.parallel import checkpoint
from linreg.base.timing import cpu_seconds, uncounted
from linreg.solvers.accuracy import factorise
from linreg.solvers.quadratic import Quadratic
from linreg.solvers.ridge import Ridge
from linreg.solvers.shuffling import Shuffler, shuffler_for
from linreg.summaries.moments import Moments
from linreg.summaries.stream import RowStream
from linreg.terms.design import Design
from linreg.terms.rows import Rows

T = TypeVar("T")

Status = Literal["converged", "not_converged", "diverged"]

# A loss below this share of the target's variance is a perfect fit.
_RESOLUTION = 1e-16
_TRACE_POINTS = 100


class Problem:
    """The training summary and the training rows. Held-out rows cannot be reached from here."""

    def __init__(
        self,
        design: Design,
        moments: Moments,
        rows: RowStream | None = None,
        probe: Callable[[], Rows] | None = None,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        noise: str = "normal",
    ) -> None:
        """`probe` gives some of the rows cheaply. Without rows, only the summary is used."""
        self.design, self.moments, self.rows, self.probe = design, moments, rows, probe
        self.l1, self.l2, self.noise = l1, l2, noise
        start = cpu_seconds()
        self.quadratic = Quadratic.of(design, moments, penalised=bool(l1 or l2))
        self.ridge = Ridge.of(self.quadratic, l2)
        self.factor = factorise(self.quadratic, l2, rows, probe)
        # Every solver needs the factor, to solve or to precondition, so each is charged for it.
        self.factor_seconds = cpu_seconds() - start
        self._lock = threading.RLock()
        self._shared: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_lock": None, "_shared": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_lock": threading.RLock()}

    def forget_rows(self) -> None:
        self.rows, self.probe, self._shared = None, None, {}

    @property
    def penalised(self) -> bool:
        return bool(self.l1 or self.l2 or self.ridge)

    @cached_property
    def resolution(self) -> float:
        quadratic = self.quadratic
        return _RESOLUTION * (quadratic.target_spread or quadratic.target_centre**2) + 1e-300

    @property
    def is_perfect(self) -> bool:
        return self.factor.floor < 1e4 * self.resolution

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """A copy of the rows, made once for the solvers that pass over them again and again."""
        with self._lock:
            if key not in self._shared:
                self._shared[key] = make()
            found: T = self._shared[key]
            return found

    def shuffler(self, seed: int) -> Shuffler:
        assert self.rows is not None
        layout = self.moments.rows, len(self.design.numbers), self.design.levels
        with uncounted():
            return self.shared(seed, partial(shuffler_for, self.rows, *layout, seed))

    def loss(self, point: Floats) -> float:
        """The objective: half the mean squared residual, plus the penalties."""
        return self.measure(point)[0]

    def squared_error(self, point: Floats) -> float:
        smooth = self.factor.floor + 2 * self.factor.decrement(point)
        return max(smooth - float(point @ self.ridge.gradient(point)), 0.0)

    def measure(self, point: Floats) -> tuple[float, float]:
        """The loss, and a bound on its relative excess over the least possible.

        The bound comes from the gradient at this point, not from any solver's answer.
        """
        excess = self.factor.decrement(point)
        least = self.factor.floor / 2
        loss = least + excess
        if self.l1:
            loss += self.l1 * float(self.quadratic.penalty_scales @ np.abs(point))
            excess = self._duality_gap(point, excess)
            least = max(loss - excess, least)
        return loss, excess / max(least, self.resolution)

    def _duality_gap(self, point: Floats, decrement: float) -> float:
        thresholds, gradient = self.l1 * self.quadratic.penalty_scales, self.factor.gradient(point)
        held = thresholds > 0
        shrink = 1 / max(1.0, float((np.abs(gradient[held]) / thresholds[held]).max(initial=0)))
        gap = (1 - shrink) ** 2 * decrement + thresholds @ np.abs(point) + shrink * gradient @ point
        return float(abs(gap) + gradient[~held] @ gradient[~held])


class Step(NamedTuple):
    passes: float
    seconds: float
    loss: float
    gap: float


class Pace(NamedTuple):
    """How a solver stepped, whether it was told to or chose so."""

    learning_rate: float | str | None = None  # or the name of its schedule
    batch_size: int | None = None


@dataclass
class Solution:
    status: Status
    point: Floats
    trace: list[Step]
    coefficients: Floats | None = None  # where they are more exact than the point can hold
    details: dict[str, float] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    pace: Pace = field(default_factory=Pace)


def information_criteria(log_likelihood: float, parameters: float, rows: int) -> dict[str, float]:
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": parameters * math.log(rows) - 2 * log_likelihood,
    }


class UnsupportedError(Exception):
    """The solver cannot minimise this objective."""


class Progress:
    """Follows a solver's points: keeps its trace, and says when it has arrived or run away."""

    def __init__(self, problem: Problem, name: str, tolerance: float) -> None:
        self._problem, self._name, self._tolerance = problem, name, tolerance
        self._start = cpu_seconds()
        self._steps: list[Step] = []
        self._point = np.zeros(0)
        self.gap = np.inf
        self.status: Status = "not_converged"

    def record(self, point: Floats, passes: float) -> bool:
        """Says whether to stop."""
        with np.errstate(all="ignore"):
            loss, self.gap = self._problem.measure(point)
        self._point = point
        seconds = self._problem.factor_seconds + cpu_seconds() - self._start
        self._steps.append(Step(passes, seconds, loss, self.gap))
        if not loss <= 1e8 * self._steps[0].loss + self._problem.resolution:
            self.status = "diverged"
        else:
            self.status = "converged" if self.gap <= self._tolerance else "not_converged"
        doing = f"{self._name}: pass {passes:,.1f}, gap {self.gap:.1e}" if seconds > 0.3 else None
        checkpoint(doing)
        return self.status != "not_converged"

    def solution(self, pace: Pace | None = None) -> Solution:
        steps = self._steps
        if len(steps) > _TRACE_POINTS:
            kept = np.unique(np.geomspace(1, len(steps), _TRACE_POINTS).round().astype(int) - 1)
            steps = [steps[at] for at in kept]
        return Solution(self.status, self._point, steps, pace=pace or Pace())
