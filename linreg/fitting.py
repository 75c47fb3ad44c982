"""From summarised rows to a problem, and from a problem to a fitted model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Floats
from linreg.base.errors import InputError
from linreg.base.settings import Objective, Roles, Tuning
from linreg.base.timing import cpu_seconds
from linreg.inference.coefficients import coefficient_table
from linreg.inference.uncertainty import uncertainty_of
from linreg.model.fitted import Model
from linreg.solvers import degeneracy
from linreg.solvers.penalties import PenaltyPath, choose_penalties
from linreg.solvers.problem import Problem, Solution, Status, Step, UnsupportedError
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import Ingested, ingest
from linreg.summaries.learning import learn_design
from linreg.summaries.moments import Moments
from linreg.summaries.notices import similar_levels
from linreg.summaries.split import Split
from linreg.summaries.stream import HeldRows, RowStream, SourceRows
from linreg.summaries.summary import Sample
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.terms.schema import Schema


@dataclass(frozen=True, eq=False)
class Prepared:
    """The outcome of the feature step."""

    schema: Schema
    problem: Problem
    objective: Objective
    learn: Callable[[Moments], Design]  # the same design rules, for other rows
    path: PenaltyPath | None = None
    split: Split | None = None
    remarks: Sequence[str] = ()

    @cached_property
    def notices(self) -> list[str]:
        return [*self.remarks, *degeneracy.notices(self.problem)]


@dataclass(eq=False)
class Fit:
    solver: str
    prepared: Prepared = field(repr=False)
    solution: Solution = field(repr=False)
    seconds: float  # CPU time, with the factor that it needs

    def on(self, prepared: Prepared) -> "Fit":
        """Ties a fit that came back from another process to this one's problem."""
        self.prepared = prepared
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
    def model(self) -> Model:
        prepared, robust = self.prepared, self.prepared.objective.robust_errors
        known = uncertainty_of(prepared.problem, self.solution, self.estimates, robust=robust)
        return Model(self.solver, prepared.problem.design, self.estimates, known, prepared.split)

    def table(self, level: float = 0.95) -> pa.Table:
        """The coefficients with their inference."""
        return coefficient_table(self.model, self.prepared.problem, level)

    @cached_property
    def rmse(self) -> float:
        if self.status == "diverged":
            return math.nan
        return math.sqrt(self.prepared.problem.squared_error(self.solution.point))

    @property
    def r2(self) -> float:
        """Without an intercept it is uncentred, as in R."""
        problem = self.prepared.problem
        spread = problem.moments.target_variance()
        if not problem.design.intercept:
            spread += problem.moments.target_mean() ** 2
        return 1 - self.rmse**2 / spread if spread else math.nan

    @property
    def adjusted_r2(self) -> float:
        problem = self.prepared.problem
        rows, rank = problem.moments.rows, problem.factor.rank
        if problem.penalised or rows <= rank:
            return math.nan
        return 1 - (1 - self.r2) * (rows - problem.design.intercept) / (rows - rank)

    @property
    def notices(self) -> list[str]:
        remedy = {
            "diverged": "diverged; lower `learning_rate`, or leave it out to have one chosen",
            "not_converged": "stopped before it converged; raise `max_epochs`, or use the defaults",
        }
        own = [f"{self.solver} {remedy[self.status]}."] if self.status in remedy else []
        return own + self.solution.notices


def prepare(ingested: Ingested, objective: Objective, similar: str | None) -> Prepared:
    """The feature step. All that it fits comes from the training rows."""
    schema, train = ingested.schema, ingested.train
    remarks = [*ingested.notices, *similar_levels(schema, ingested.everything, similar)]
    if not schema.numbers and not schema.categories:
        raise InputError(" ".join(["no column can serve as a feature.", *ingested.notices]))

    def rows_for(design: Design) -> tuple[RowStream, Callable[[], Rows]]:
        if train.sample is None:
            stream = SourceRows(ingested.sources, schema, design, ingested.split)
            return stream, partial(_first_batch, stream)
        probe = partial(_sampled_rows, schema, design, train.sample)
        if len(train.sample.hashes) == train.rows:
            return HeldRows(probe()), probe
        return SourceRows(ingested.sources, schema, design, ingested.split), probe

    return prepare_moments(
        schema, train.each_fold(), objective, rows_for, similar, ingested.split, remarks
    )


def prepare_moments(
    schema: Schema,
    folds: Sequence[Moments],
    objective: Objective,
    rows_for: Callable[[Design], tuple[RowStream, Callable[[], Rows]]] | None,
    similar: str | None = None,
    split: Split | None = None,
    remarks: Sequence[str] = (),
) -> Prepared:
    if objective.noise == "student-t" and (objective.l1 or objective.l2):
        raise InputError("`noise=student-t` cannot be combined with `l1` or `l2`")
    learn = partial(learn_design, schema, similar_levels=similar)
    moments = Moments.merge(folds)
    design = learn(moments)
    l1, l2, path = choose_penalties(objective, folds, learn)
    rows, probe = rows_for(design) if rows_for else (None, None)
    problem = Problem(design, moments, rows, probe, l1=l1, l2=l2, noise=objective.noise)
    return Prepared(schema, problem, objective, learn, path, split, remarks)


def _sampled_rows(schema: Schema, design: Design, sample: Sample) -> Rows:
    return design.align(schema.read_typed(sample.ordered()).rows)


def _first_batch(stream: RowStream) -> Rows:
    return next(stream.map(lambda rows: rows))[:10_000]


def run_solver(name: str, prepared: Prepared, tuning: Tuning) -> Fit:
    """Raises `UnsupportedError` if the solver cannot minimise the objective."""
    solve, start = import_module(f"linreg.solvers.{name}").solve, cpu_seconds()
    with np.errstate(over="ignore", invalid="ignore"):  # diverging is a status
        solution = solve(prepared.problem, tuning)
    seconds = prepared.problem.factor_seconds + cpu_seconds() - start
    return Fit(name, prepared, solution, seconds)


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
    ingested = ingest(dataset, roles, None, folds=objective.is_searched)
    return run_only_solver(solver, prepare(ingested, objective, roles.similar_levels), tuning)
