"""Tries every combination of some options with every solver, doing no piece of work twice."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import TypeVar

import numpy as np
from msgspec import structs

from linreg.base.errors import InputError
from linreg.base.parallel import checkpoint, ordered_map, single_threaded_blas
from linreg.base.settings import Roles, Tuning
from linreg.features import Prepared, prepare, with_objective
from linreg.fitting import Fit
from linreg.solvers.feed import is_streamed
from linreg.solvers.problem import Solution, Status, Step, UnsupportedError
from linreg.solvers.stochastic import descend_together
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import Ingested, ingest
from linreg.training.grid import Combination, Grid
from linreg.training.holdout import TIE, Side, SplitErrors, baseline_of, sides_of
from linreg.training.run import try_solver
from linreg.training.settings import SUMMARY_SOLVERS

T = TypeVar("T")
Job = tuple[str, Tuning]  # a solver, and only what it makes use of

# Combinations that differ only in these share one fit.
_IGNORED = {
    "analytic": Tuning.__struct_fields__,
    "mle": ("learning_rate", "batch_size", "precondition", "seed"),
    "gd": ("batch_size", "seed"),
    "sgd": ("batch_size",),
}


@dataclass(frozen=True, eq=False)
class Trial:
    """One solver with one combination. It keeps no problem, which can be large."""

    combination: Combination
    solver: str
    solution: Solution
    seconds: float
    errors: SplitErrors

    @property
    def status(self) -> Status:
        return self.solution.status

    @property
    def last(self) -> Step:
        return self.solution.trace[-1]

    @property
    def label(self) -> str:
        return f"{self.solver} {self.combination.label}".strip()


@dataclass(frozen=True, eq=False)
class Sweep:
    grid: Grid
    ingested: Ingested
    trials: list[Trial]  # in the grid's order
    baseline: SplitErrors
    notices: list[str]

    def bearing_on(self, solver: str) -> list[str]:
        return [name for name in self.grid.axes if name not in _IGNORED.get(solver, ())]

    @cached_property
    def best(self) -> Trial | None:
        """Of those that tie for the least held-out error, the first to converge.

        A solver that ignores all the options is only there to compare with.
        """
        asked = [each for each in self.trials if self.bearing_on(each.solver)] or self.trials
        standing = [each for each in asked if math.isfinite(each.errors.test.rmse)]
        least = min((each.errors.test.rmse for each in standing), default=0)
        tied = [each for each in standing if each.errors.test.rmse <= least * (1 + TIE)]
        if converged := [each for each in tied if each.status == "converged"]:
            return min(converged, key=lambda each: (each.last.passes, each.errors.test.rmse))
        return min(tied, key=lambda each: each.errors.test.rmse, default=None)


def sweep(dataset: Dataset, grid: Grid) -> Sweep:
    trials: list[Trial] = []
    notices: list[str] = []
    for alike in _grouped(grid.combinations, _what_is_read):
        settings = alike[0].settings
        folds = any(each.settings.objective.is_searched for each in alike)
        ingested = ingest(dataset, settings.roles, settings.holdout, folds=folds)
        for shaped in _grouped(alike, lambda each: each.settings.searches_shape):
            for prepared, combinations in _problems(ingested, shaped):
                sides = sides_of(prepared, ingested)
                baseline = baseline_of(*sides)
                notices += prepared.notices
                found = list(_tried(prepared, sides, combinations))
                notices += [each for each in found if isinstance(each, str)]
                trials += [each for each in found if isinstance(each, Trial)]
    if not trials:
        raise InputError(" ".join(dict.fromkeys(["no solver could be run.", *notices])))
    places = {each.label: at for at, each in enumerate(grid.combinations)}
    trials.sort(key=lambda trial: places[trial.combination.label])
    return Sweep(grid, ingested, trials, baseline, list(dict.fromkeys(notices)))


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for each in items:
        groups[key(each)].append(each)
    return list(groups.values())


def _what_is_read(combination: Combination) -> Roles:
    """Only with time does the shape decide what is summarised."""
    roles = combination.settings.roles
    return roles if roles.time else structs.replace(roles, shape=None)


def _problems(
    ingested: Ingested, combinations: Sequence[Combination]
) -> Iterator[tuple[Prepared, list[Combination]]]:
    """One for each objective. All share one shape, one summary and one copy of the rows."""
    # An objective that needs folds comes first, so that the summary has them.
    groups = _grouped(combinations, lambda each: each.settings.objective)
    groups.sort(key=lambda group: not group[0].settings.objective.is_searched)
    settings = groups[0][0].settings
    similar = settings.roles.similar_levels
    first = prepare(ingested, settings.objective, similar, settings.searches_shape)
    if set(settings.running.chosen()) - set(SUMMARY_SOLVERS):
        checkpoint("Shuffling the rows")
        first.problem.rows = first.problem.shuffler(settings.tuning.seed)
    yield first, groups[0]
    for group in groups[1:]:
        yield with_objective(first, group[0].settings.objective, similar), group


def _tried(
    prepared: Prepared, sides: tuple[Side, Side], combinations: Sequence[Combination]
) -> Iterator[Trial | str]:
    """Text says why a solver could not be run."""

    def job(solver: str, tuning: Tuning) -> Job:
        unused = {name: getattr(Tuning(), name) for name in _IGNORED.get(solver, ())}
        return solver, structs.replace(tuning, **unused)

    def work(jobs: list[Job]) -> Sequence[tuple[Solution, float, SplitErrors] | str]:
        with np.errstate(over="ignore", invalid="ignore"):  # diverging is a status
            return [
                fit
                if isinstance(fit, str)
                else (fit.solution, fit.seconds, SplitErrors(*(side.errors(fit) for side in sides)))
                for fit in _fits(prepared, jobs)
            ]

    asked = [
        (each, job(solver, each.settings.tuning))
        for each in combinations
        for solver in each.settings.running.chosen()
    ]
    teams = _grouped(dict.fromkeys(key for _, key in asked), partial(_team, prepared))
    with single_threaded_blas():
        done = dict(zip(chain(*teams), chain(*ordered_map(work, teams)), strict=True))
    for combination, key in asked:
        found = done[key]
        yield found if isinstance(found, str) else Trial(combination, key[0], *found)


def _team(prepared: Prepared, job: Job) -> Hashable:
    """Solvers that stream the same rows go together, so that each epoch is readied once."""
    solver, tuning = job
    is_shared = solver in ("sgd", "minibatch") and is_streamed(prepared.problem)
    return (tuning.seed, tuning.precondition) if is_shared and not prepared.groups else job


def _fits(prepared: Prepared, jobs: Sequence[Job]) -> Sequence[Fit | str]:
    if jobs[1:]:
        with suppress(UnsupportedError):  # then each says so below
            solved = zip(jobs, descend_together(prepared.problem, jobs), strict=True)
            factor = prepared.problem.factor_seconds
            return [
                Fit(job[0], prepared, found, factor + seconds) for job, (found, seconds) in solved
            ]
    return [try_solver(solver, prepared, tuning) for solver, tuning in jobs]
