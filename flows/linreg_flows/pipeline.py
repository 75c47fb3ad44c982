"""The pipeline: ingest, check, features with the bias column, fits, evaluate, decide, track."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from uuid import UUID

from prefect.context import TagsContext
from prefect.runtime import deployment
from prefect.task_runners import TaskRunner
from prefect.utilities.engine import collect_task_run_inputs_sync

from linreg.base.errors import Caution, InputError, ServiceError, redact
from linreg.base.parallel import checkpoint, single_threaded_blas
from linreg.fitting import Fit
from linreg.report import results, story
from linreg.summaries.cache import Cache
from linreg.summaries.dataset import Dataset, Executor
from linreg.summaries.ingest import Ingested
from linreg.training import gate
from linreg.training.commands import train_command
from linreg.training.forecast import refuse_output_among
from linreg.training.holdout import ALL_DIVERGED, Evaluation
from linreg.training.reshaping import Choice
from linreg.training.review import Review
from linreg.training.run import Run, fits_among, solver_notices, try_solver
from linreg.training.settings import Training
from linreg.training.staleness import Night
from linreg_flows import alerts, housekeeping, links, parameters
from linreg_flows.cli.output import say
from linreg_flows.runners import task_runner, within_allowance
from linreg_tasks import steps
from linreg_tasks.declaring import whole
from linreg_tasks.environment import apply_defaults, team_uri
from linreg_tasks.faults import CancelledError
from linreg_tasks.notifying import Notifier
from linreg_tasks.origin import Origin
from linreg_tasks.pyfunc import MODEL_FILE
from linreg_tasks.registry import Registry
from linreg_tasks.store import open_store
from linreg_tasks.workspace import Workspace

FLOW_NAME = "linreg-train"


class BlockedError(RuntimeError):
    """A data check stopped the run. `result` is what `train` would have returned."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return str(self.result["reason"])


@dataclass
class Progress:
    """How far a run has come. Its caller knows this even if Prefect's server is lost."""

    flow_run_id: UUID | None = None
    model_file: Path | None = None  # set while MLflow does not have the model yet
    run: Run | None = None
    is_over: bool = False  # nothing is left but to tell Prefect
    error: Exception | None = None  # set where there is a result in spite of it
    result: dict[str, Any] = field(default_factory=dict)

    def what_is_safe(self) -> str:
        """For the end of a message about a server."""
        return f"; the trained model is safe in {self.model_file}" if self.model_file else ""


def run_pipeline(data: Sequence[str], settings: Training, progress: Progress) -> dict[str, Any]:
    apply_defaults()
    # Tasks inherit tags, and a tagged task cannot start without asking the server.
    with TagsContext(current_tags=TagsContext.get().current_tags - {housekeeping.owner_tag()}):
        progress.flow_run_id = housekeeping.claim_run()
        housekeeping.close_abandoned(FLOW_NAME)
        try:
            return _Night(data, settings, progress).run()
        finally:
            progress.is_over = bool(progress.result)


def notifier_for(settings: Training) -> Notifier:
    urls = settings.afterwards.notify
    return Notifier(settings.name, partial(parameters.unlocked, urls) if urls else None)


def tell_failure(error: Exception, notifier: Notifier, command: str) -> None:
    for notice in notifier.update("run", alerts.failed(notifier.name, _worded(error), command)):
        say(notice)


class _Night:
    """One run: it trains or stops, and either way leaves a record and tells whom it should."""

    def __init__(self, data: Sequence[str], settings: Training, progress: Progress) -> None:
        self.data, self.settings, self.progress = data, settings, progress
        self.workspace, self.notifier = Workspace.here(), notifier_for(settings)
        self.command = train_command(data, settings)
        self.registry: Registry | None = None
        self.origin: Origin | None = None
        self.live: Night | None = None
        self.tracked: object = None  # what the step that wrote to MLflow gave

    def run(self) -> dict[str, Any]:
        progress = self.progress
        try:
            self._train()
        except Exception as error:
            progress.error = error if progress.result else None
            if not isinstance(error, BlockedError | CancelledError):
                if not (progress.result or isinstance(error, ServiceError)):
                    with suppress(Exception):  # the first fault is the one to tell
                        self._record_failure(error)
                tell_failure(error, self.notifier, self.command)
            if isinstance(error, ServiceError) and progress.model_file:
                raise type(error)(f"{error}{progress.what_is_safe()}") from None
            raise
        self.notifier.update("run", None)
        return progress.result

    def _open_registry(self) -> Registry:
        if self.registry is None:
            self.registry = Registry(open_store(self.workspace), self.settings.name)
            self.notifier.experiment = self.registry.experiment
        return self.registry

    def _train(self) -> None:
        settings, afterwards = self.settings, self.settings.afterwards
        if afterwards.predict_output:
            refuse_output_among([*self.data, *afterwards.predict], afterwards.predict_output)
        params = {"data": self.data} | settings.flattened()
        self.origin = origin = links.origin_of(FLOW_NAME, settings.name, params)
        volatile = self._volatile_columns()

        with task_runner(settings.running.dask, settings.reading) as (runner, executor):
            ingested, checked, champion = self._read_and_check(executor, volatile, origin)
            registry = self._open_registry()
            choice = steps.features(whole(ingested), whole(checked), registry, settings)
            if choice.rival:  # a new shape that does not win gives way to a refresh of the old one
                choice = steps.contest(whole(choice), whole(ingested))
            is_routine = bool(deployment.id and champion and not choice.notes)
            solvers = settings.running.chosen(is_routine=is_routine)
            self.origin = origin = replace(origin, params=params | {"solvers": solvers})
            evaluation, remarks = self._fit(runner, solvers, choice, ingested, origin)
        choice.prepared.problem.forget_rows()
        notices = [*choice.prepared.notices, *map(Caution, checked.notices), *remarks]
        tracked = self._register(evaluation, ingested, checked, choice, notices, origin)
        self._conclude(results.trained(*tracked))

        # The champion may have moved, so only a forecast that was asked for may fail the run now.
        summary, experiment = story.as_markdown(tracked.run), registry.experiment
        links.publish(summary, "solver-comparison", "Solver comparison", experiment, tracked.run_id)
        with suppress(Exception):
            Cache(self.workspace.folder("cache")).prune()
        self._predict(ingested)

    def _volatile_columns(self) -> list[str]:
        """A team's store should fail before the work; a new one is not made for a bad file."""
        if not (team_uri() or self.workspace.database.exists()):
            return []
        experiment = self._open_registry().experiment
        with experiment.store.failing_clearly():
            return experiment.volatile_columns()

    def _read_and_check(
        self, executor: Executor, volatile: list[str], origin: Origin
    ) -> tuple[Ingested, Review, int | None]:
        """Also gives the champion's version."""
        settings, cache = self.settings, self.workspace.folder("cache")
        locate = partial(Dataset.open, self.data, settings.reading, cache, executor)
        ingested = steps.ingest(locate, settings, volatile)
        registry, failure = self._open_registry(), None
        try:
            checked = steps.check(whole(ingested), registry, settings)
        except steps.FailedCheckError as error:
            failure, checked = error, error.checked
        with registry.experiment.store.failing_clearly():
            champion = registry.champion_version()
        if checked.live and champion:
            self.live = Night(origin.started, champion, checked.live, bool(checked.findings))
        if failure:
            self._block(ingested, failure, origin)
        if checked.volatile:  # once for each such column: the rows' sides must not rest on it
            dataset = ingested.dataset  # the rows that were checked, and no newer ones
            ingested = steps.ingest(
                lambda: dataset, settings, volatile + checked.volatile, wait_for=[whole(checked)]
            )
        return ingested, checked, champion

    def _fit(
        self,
        runner: TaskRunner[Any],
        solvers: Sequence[str],
        choice: Choice,
        ingested: Ingested,
        origin: Origin,
    ) -> tuple[Evaluation, list[str]]:
        """Also gives the solvers' notices."""
        checkpoint(f"Fitting {', '.join(solvers)}")
        # Bound to a function, the problem travels whole, so Prefect is told its source.
        attempt = partial(try_solver, prepared=choice.prepared, tuning=self.settings.tuning)
        solve = partial(within_allowance, attempt)
        source = collect_task_run_inputs_sync(choice, max_depth=0)
        submit = partial(runner.submit, steps.fit, dependencies={"solve": source})
        with single_threaded_blas():
            futures = [submit({"solver": each, "solve": solve}) for each in solvers]
            attempts = [future.result() for future in futures]
        fits = fits_among(attempts, choice.prepared)
        if all(fit.status == "diverged" for fit in fits):
            self._give_up(ingested, fits, origin)
        evaluation = steps.evaluate(list(map(whole, fits)), whole(ingested), wait_for=futures)
        return evaluation, solver_notices(attempts)

    def _register(
        self,
        evaluation: Evaluation,
        ingested: Ingested,
        checked: Review,
        choice: Choice,
        notices: list[str],
        origin: Origin,
    ) -> steps.Tracked:
        """Refits on all rows, and then decides, reports and tracks."""
        settings, progress, registry = self.settings, self.progress, self._open_registry()
        refitted = steps.refit(
            whole(evaluation), whole(ingested), settings, checked.similar_levels, origin.folder
        )
        progress.model_file = origin.folder / "model" / MODEL_FILE
        identity = gate.identity(evaluation.selected, ingested, settings, choice.specification)
        assert progress.flow_run_id is not None
        with registry.lock():
            decision = steps.decide(
                whole(evaluation), whole(refitted), registry, identity, whole(choice)
            )
            run = Run(settings.name, origin.when, ingested, evaluation, decision, notices, refitted)
            report = steps.report(whole(run), whole(origin), wait_for=[decision])
            if decision.outcome == "unchanged":
                progress.model_file = None
            self.tracked = tracked = steps.track(
                whole(run),
                registry,
                whole(origin),
                identity,
                whole(checked),
                whole(choice),
                partial(housekeeping.refuse_cancelled, progress.flow_run_id),
                wait_for=[decision, report],
            )
        progress.model_file, progress.run = None, tracked.run
        return tracked

    def _block(
        self, ingested: Ingested, failure: steps.FailedCheckError, origin: Origin
    ) -> NoReturn:
        checked = failure.checked
        files = [finding.file for finding in checked.findings]
        command = train_command(self.data, self.settings, files)
        self.tracked = run_id, report = steps.track_block(
            whole(checked), self._open_registry(), whole(origin), command, wait_for=[failure]
        )
        advice = f"If the data are right, accept them with:\n\n{textwrap.indent(command, 4 * ' ')}"
        self._publish_stop("blocked", checked.reason, run_id, advice)
        result = results.blocked(self.settings.name, run_id, ingested, checked, report, command)
        self._conclude(result)
        result["notices"] += self.notifier.update("run", alerts.blocked(result, checked.findings))
        raise BlockedError(result)

    def _give_up(self, ingested: Ingested, fits: list[Fit], origin: Origin) -> NoReturn:
        reason = ALL_DIVERGED
        self.tracked = run_id, report = steps.track_failure(
            reason, self._open_registry(), whole(origin)
        )
        self._publish_stop("failed", reason, run_id)
        self._conclude(results.diverged(self.settings.name, run_id, ingested, fits, reason, report))
        with suppress(InputError):
            self._predict(ingested)
        raise InputError(reason)

    def _record_failure(self, error: Exception) -> None:
        """Only for a model that has a history, so that a typo leaves no experiment behind."""
        if self.origin and self.registry and self.registry.experiment.exists():
            reason, origin = _worded(error), whole(self.origin)
            run_id, _ = steps.track_failure(reason, self.registry, origin, wait_for=[error])
            self._publish_stop("failed", reason, run_id)

    def _publish_stop(self, outcome: str, reason: str, run_id: str, advice: str = "") -> None:
        headline = story.HEADLINES[outcome]
        summary = f"{story.verdict_as_markdown(outcome, reason)}\n\n{advice}"
        links.publish(summary, f"{outcome}-run", headline, self._open_registry().experiment, run_id)

    def _conclude(self, result: dict[str, Any]) -> None:
        """Adds how the champion is doing, which is worth no failure."""
        result |= {"live": self.live and results.live(self.live), **results.staleness(None)}
        self.progress.result = result
        with suppress(Exception):
            stale = steps.watch(self._open_registry(), result["run_id"], whole(self.live))
            result |= results.staleness(stale)
            alert = alerts.stale(result, result.get("command", self.command)) if stale else None
            result["notices"] += self.notifier.update("stale", alert)

    def _predict(self, ingested: Ingested) -> None:
        if self.settings.afterwards.predict:
            labels = [source.label for source in ingested.dataset.sources]
            found = steps.predict(
                self._open_registry(),
                self.settings,
                whole(labels),
                wait_for=[whole(self.tracked)],
            )
            self.progress.result["predictions"] = found


def _worded(error: Exception) -> str:
    is_plain = isinstance(error, InputError | ServiceError)
    return redact(str(error) if is_plain else f"{type(error).__name__}: {error}")
