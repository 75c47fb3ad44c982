"""From a problem to a fitted model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from linreg.base.arrays import Floats
from linreg.base.deferred import Deferred
from linreg.base.errors import Caution, InputError
from linreg.base.settings import Objective, Roles, Tuning
from linreg.base.timing import cpu_seconds
from linreg.features import Prepared, prepare
from linreg.grouping.fit import GroupFit, fit_groups
from linreg.inference.calibrating import calibration_of
from linreg.inference.clusters import few_clusters
from linreg.inference.coefficients import coefficient_table
from linreg.inference.explaining import explanation_of
from linreg.inference.joint_tests import JointTest, joint_tests
from linreg.inference.uncertainty import covariance_of, uncertainty_of
from linreg.inference.unseen_errors import sample_of
from linreg.inference.within import of_levels_alone
from linreg.model.fitted import Model
from linreg.model.groups import Groups, linear_predictions
from linreg.model.response import Response, in_units
from linreg.solvers.problem import Solution, Status, Step, UnsupportedError
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import ingest
from linreg.summaries.layout import TARGET
from linreg.summaries.stream import HeldRows
from linreg.terms.rows import Rows


@dataclass(eq=False)
class Fit:
    solver: str
    prepared: Prepared = field(repr=False)
    solution: Solution = field(repr=False)
    seconds: float  # CPU time, with the factor that it needs
    # Gives a fair sample of the training rows, also after the problem has forgotten them.
    sample: Callable[[], Rows] | None = field(default=None, repr=False)
    group_point: Floats | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"sample": None}

    def on(self, prepared: Prepared) -> "Fit":
        """Ties a fit that came back from another process to this one's problem."""
        self.prepared, self.sample = prepared, _sampler(prepared)
        return self

    @property
    def status(self) -> Status:
        return self.solution.status

    @property
    def is_student_t(self) -> bool:
        return "nu" in self.solution.details

    @property
    def last(self) -> Step:
        return self.solution.trace[-1]

    @cached_property
    def estimates(self) -> Floats:
        quadratic, solution = self.prepared.problem.quadratic, self.solution
        if solution.status == "diverged":
            return np.full(quadratic.design.size, np.nan)
        exact = solution.coefficients
        return quadratic.coefficients(solution.point) if exact is None else exact

    @cached_property
    def by_group(self) -> GroupFit | None:
        problem, point = self.prepared.groups, self.group_point
        return (
            None if problem is None or point is None else GroupFit(problem, self.estimates, point)
        )

    @cached_property
    def group_results(self) -> dict[str, dict[str, Any]]:
        """With bases, a logged target or robust errors, they need the rows."""
        robust = self.prepared.objective.robust_errors
        return self.by_group.by_level(self.model, robust=robust) if self.by_group else {}

    @property
    def groups(self) -> Groups | None:
        return self.by_group.groups if self.by_group else None

    @cached_property
    def model(self) -> Model:
        prepared, robust = self.prepared, self.prepared.objective.robust_errors
        known = uncertainty_of(
            prepared.problem,
            self.solution,
            self.estimates,
            robust=robust,
            cluster=prepared.schema.cluster,
        )
        design = prepared.problem.design
        model = Model(self.solver, design, self.estimates, known, prepared.split, self.response)
        explain = partial(explanation_of, prepared.problem, self.solution, self.estimates)
        model.explained = Deferred(None, explain)
        if self.by_group and self.status != "diverged":
            model, self.sample = self.by_group.completed(model, explain, self.sample), None
        if self.sample and self.status != "diverged":
            work = partial(
                calibration_of, replace(model), prepared.problem, self.solution, self.sample
            )
            model.calibration, self.sample = Deferred(None, work), None
        return model

    def linear(self, rows: Rows) -> Floats:
        return linear_predictions(self.prepared.problem.design, self.estimates, self.groups, rows)

    def predict(self, rows: Rows) -> Floats:
        return in_units(self.linear(rows), self.response, self.prepared.problem.design.floor)

    @property
    def response(self) -> Response | None:
        return self._in_units[0] if self.prepared.schema.shape.log_target else None

    @cached_property
    def _in_units(self) -> tuple[Response, float, float]:
        """For a logged target: the way back, the squared error in its units, and their variance."""
        problem, shape = self.prepared.problem, self.prepared.schema.shape
        assert problem.rows is not None and problem.probe is not None
        ceiling = float(problem.moments.high[TARGET]) + shape.headroom
        unit = problem.moments.target_mean()

        def products(rows: Rows) -> Floats:
            linear = np.minimum(self.linear(rows), ceiling)
            columns = np.exp(np.array([np.full(len(rows), unit), rows.target, linear]) - unit)
            return np.asarray((columns * rows.weight_column()) @ columns.T)

        # A run that is split has a fair sample, and must not go back to all its files.
        stream = HeldRows(problem.probe()) if self.prepared.split else problem.rows
        sums = np.sum(list(stream.map(products)), axis=0)
        means, factor = sums / sums[0, 0], sums[0, 1] / sums[0, 2]
        error = means[1, 1] - 2 * factor * means[1, 2] + factor**2 * means[2, 2]
        squares = np.exp(2 * unit) * np.array([max(error, 0), means[1, 1] - means[0, 1] ** 2])
        return Response(float(factor), ceiling, shape.log_offset), squares[0], squares[1]

    def table(self, level: float = 0.95) -> pa.Table:
        """The coefficients with their inference."""
        return coefficient_table(self.model, self.prepared.problem, level)

    @property
    def covariance(self) -> Floats | None:
        """Of the coefficients other than large categories' levels, where it is valid."""
        known = None if self.by_group else self.model.uncertainty
        return covariance_of(self.prepared.problem, known) if known else None

    @cached_property
    def tests(self) -> dict[str, JointTest]:
        if (covariance := self.covariance) is None:
            return {}
        return joint_tests(self.model, self.prepared.problem, covariance)

    @property
    def within_r2(self) -> float:
        """The share explained of what the categories leave, on the scale of the fit."""
        problem = self.prepared.problem
        if problem.penalised or self.by_group or not problem.design.in_effect:
            return math.nan
        left = of_levels_alone(problem).squared_error
        if left < 1e4 * problem.resolution or self.status == "diverged":
            return math.nan
        return 1 - problem.squared_error(self.solution.point) / left

    @cached_property
    def rmse(self) -> float:
        if self.status == "diverged":
            return math.nan
        if self.response:
            return math.sqrt(self._in_units[1])
        if self.by_group:
            return math.sqrt(self.by_group.squared_error)
        return math.sqrt(self.prepared.problem.squared_error(self.solution.point))

    @property
    def r2(self) -> float:
        """Without an intercept it is uncentred, as in R."""
        problem = self.prepared.problem
        spread = self._in_units[2] if self.response else problem.moments.target_variance()
        if not problem.design.intercept and not self.response:
            spread += problem.moments.target_mean() ** 2
        return 1 - self.rmse**2 / spread if spread else math.nan

    @property
    def adjusted_r2(self) -> float:
        problem = self.prepared.problem
        rows, rank = problem.moments.rows, problem.factor.rank
        if groups := self.prepared.groups:
            rank = rows if groups.is_penalised else int(groups.determined.sum())
        if problem.penalised or rows <= rank:
            return math.nan
        return 1 - (1 - self.r2) * (rows - problem.design.intercept) / (rows - rank)

    @property
    def notices(self) -> list[str]:
        remedy = {
            "diverged": "diverged; lower `learning_rate`, or leave it out to have one chosen",
            "not_converged": "stopped before it converged; raise `max_epochs`, or use the defaults",
        }
        own = [Caution(f"{self.solver} {remedy[self.status]}.")] if self.status in remedy else []
        return [*own, *map(Caution, self.solution.notices)]

    @property
    def all_notices(self) -> list[str]:
        return [*self.prepared.notices, *self.notices, *self.error_notices]

    @property
    def error_notices(self) -> list[str]:
        """What to know of the standard errors that were asked for."""
        if not self.prepared.schema.cluster:
            return []
        if known := self.model.uncertainty:
            return list(map(Caution, few_clusters(known.clusters)))
        return [
            "`cluster` has no effect, as this fit has no standard errors. They need a converged "
            "fit with `shape=linear`, no penalty, and more rows than coefficients."
        ]


def run_solver(name: str, prepared: Prepared, tuning: Tuning) -> Fit:
    """Raises `UnsupportedError` if the solver cannot minimise the objective."""
    solve, start = import_module(f"linreg.solvers.{name}").solve, cpu_seconds()
    with np.errstate(over="ignore", invalid="ignore"):  # diverging is a status
        solution = solve(prepared.problem, tuning)
        fit = Fit(name, prepared, solution, 0.0, _sampler(prepared))
        if prepared.groups:
            fit.group_point = fit_groups(name, prepared.groups, fit.estimates, solution, tuning)
    fit.seconds = prepared.problem.factor_seconds + cpu_seconds() - start
    return fit


def _sampler(prepared: Prepared) -> Callable[[], Rows] | None:
    problem = prepared.problem
    if prepared.split or problem.rows is None:  # a run that is split has a fair sample at hand
        return problem.probe
    return partial(sample_of, problem.rows, problem.moments.rows)


def run_only_solver(name: str, prepared: Prepared, tuning: Tuning) -> Fit:
    if prepared.objective.noise == "student-t" and name != "mle":
        raise InputError(f"{name} cannot fit student-t noise; only the mle solver can")
    try:
        return run_solver(name, prepared, tuning)
    except UnsupportedError as error:
        raise InputError(
            f"{name} cannot minimise this objective: {error}; use analytic or gd"
        ) from None


def fit_table(
    dataset: Dataset, roles: Roles, solver: str, objective: Objective, tuning: Tuning
) -> Fit:
    """One solver on all rows."""
    auto = roles.searches_shape(objective, by_default=False)
    ingested = ingest(dataset, roles, None, folds=objective.is_searched)
    return run_only_solver(solver, prepare(ingested, objective, roles.similar_levels, auto), tuning)
