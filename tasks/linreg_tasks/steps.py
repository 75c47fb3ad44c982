"""The tasks of a training run: retries and logging around calls to the library and the store."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from prefect import get_run_logger

from linreg.base.errors import Caution, InputError, ServiceError, quoted
from linreg.base.files import writing
from linreg.base.parallel import checkpoint
from linreg.fitting import Fit
from linreg.report import pages, story
from linreg.report.fates import column_fates
from linreg.summaries import ingest as ingestion
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import Ingested
from linreg.training import gate, holdout, reshaping
from linreg.training import refit as refitting
from linreg.training.forecast import forecast
from linreg.training.ledger import digests_of
from linreg.training.reshaping import Choice
from linreg.training.review import Review, review
from linreg.training.run import Run
from linreg.training.settings import Training
from linreg.training.staleness import Night
from linreg_tasks import pyfunc, shape_notes, tracking, watching
from linreg_tasks.declaring import step
from linreg_tasks.memory import recall
from linreg_tasks.origin import Origin
from linreg_tasks.registry import Registry


def _say(message: str) -> None:
    get_run_logger().info("%s", message)


@step("ingest", "ingest", reads=True)
def ingest(locate: Callable[[], Dataset], settings: Training, volatile: Sequence[str]) -> Ingested:
    checkpoint("Reading the data")
    ingested = ingestion.ingest(
        locate(),
        settings.roles,
        settings.holdout,
        folds=settings.objective.is_searched,
        volatile=volatile,
        is_checked=True,
    )
    _say(f"Read {ingested.files_read} of {len(ingested.sources)} files; the others were cached.")
    return ingested


@step("summarise", "summarise {label}")
def summarise(label: str, work: Callable[[], list[Any]]) -> list[Any]:
    return work()


class FailedCheckError(InputError):
    def __init__(self, checked: Review) -> None:
        super().__init__(checked)
        self.checked = checked

    def __str__(self) -> str:
        return self.checked.reason


@step("check", "check new data", reads=True)
def check(ingested: Ingested, registry: Registry, settings: Training) -> Review:
    checkpoint("Checking new data")
    memory = recall(registry, digests_of(ingested), settings.running.accept)
    checked = review(ingested, memory, settings.roles.similar_levels)
    if checked.findings:
        raise FailedCheckError(checked)
    return checked


@step("features", "build features", reads=True)
def features(ingested: Ingested, checked: Review, registry: Registry, settings: Training) -> Choice:
    checkpoint("Building features")
    experiment, champion, notes = registry.experiment, None, None
    if reshaping.is_remembered(ingested, settings):
        with experiment.store.failing_clearly(), registry.lock():
            champion = registry.champion()
            notes = shape_notes.read(experiment, gate.specification(ingested.schema, settings))
    choice = reshaping.propose(ingested, settings, checked.similar_levels, champion, notes)
    prepared = choice.prepared
    fates = column_fates(ingested.schema, prepared.problem.design)
    _say("\n".join([*(f"{name}: {fate}" for name, fate in fates[:200]), *prepared.notices]))
    return choice


@step("contest", "compare the new shape with the old", reads=True)
def contest(choice: Choice, ingested: Ingested) -> Choice:
    checkpoint("Comparing shapes")
    choice = reshaping.contest(choice, ingested)
    _say(choice.remark)
    return choice


@step("fit", "fit {solver}", reads=True)
def fit(solver: str, solve: Callable[[str], Fit | str]) -> Fit | str:
    if isinstance(result := solve(solver), Fit):
        last = result.last
        _say(f"{result.status} after {last.passes:g} passes, with a gap of {last.gap:.1e}.")
    return result


@step("evaluate", "evaluate on held-out rows")
def evaluate(fits: Sequence[Fit], ingested: Ingested) -> holdout.Evaluation:
    checkpoint("Evaluating")
    return holdout.evaluate(fits, ingested)


@step("refit", "refit on all rows", reads=True)
def refit(
    evaluation: holdout.Evaluation,
    ingested: Ingested,
    settings: Training,
    similar: str | None,
    folder: Path,
) -> Fit:
    """Also saves the model, so that no later fault can lose it."""
    checkpoint("Refitting on all rows")
    refitted = refitting.refit(evaluation.selected, ingested, settings, similar)
    with writing(folder):
        pyfunc.save(refitted.model, folder / "model")
        scored = refitting.for_comparison(evaluation.selected)
        scored.save(folder / "model" / pyfunc.TRAINING_SIDE_FILE)
    return refitted


@step("gate", "compare with champion")
def decide(
    evaluation: holdout.Evaluation,
    refitted: Fit,
    registry: Registry,
    identity: gate.Identity,
    choice: Choice,
) -> gate.Decision:
    with registry.experiment.store.failing_clearly():
        registry.catch_up()
        basis = registry.basis()
        champion, identical = registry.champion(), registry.identical_version(identity.signature)
        deleted = None if champion else registry.champion_version()
    decision = gate.decide(
        evaluation, identity.specification, champion, identical, deleted, refitted
    )
    reason = f"{decision.reason} {choice.remark}".strip()
    if evaluation.seasonal and evaluation.seasonal.wins:
        reason += f" {evaluation.seasonal}"
    decision = replace(decision, reason=reason, basis=basis, version=identical or basis.newest + 1)
    _say(f"{decision.outcome}: {decision.reason}")
    return decision


@step("report", "write report")
def report(run: Run, origin: Origin) -> Path:
    checkpoint("Writing the report")
    return _write_report(run, origin)


def _write_report(run: Run, origin: Origin) -> Path:
    path = origin.write_report(pages.run_page(run))
    with writing(origin.folder):
        tracking.write_tables(run, origin.folder)
    return path


class Tracked(NamedTuple):
    run: Run  # with the decision that was carried out
    run_id: str
    version: int
    champion: int | None
    report: Path


@step("track", "track and register in MLflow")
def track(
    run: Run,
    registry: Registry,
    origin: Origin,
    identity: gate.Identity,
    checked: Review,
    choice: Choice,
    refuse_cancelled: Callable[[], None],
) -> Tracked:
    checkpoint("Tracking in MLflow")
    experiment, folder, is_carried_out = registry.experiment, origin.folder, False
    tags = {**origin.tags, **identity._asdict(), **tracking.run_tags(run)}
    if run.decision.outcome == "unchanged":  # MLflow has this model already
        shutil.rmtree(folder / "model", ignore_errors=True)
    try:
        with (
            experiment.store.failing_clearly(),
            tracking.open_run(experiment, origin.title, tags, origin.started) as parent,
        ):
            files = experiment.store.artifacts(parent.artifact_uri)
            tracking.log_run(experiment, parent, run, origin.params, folder)
            refuse_cancelled()
            if ledger := checked.next_ledger(run):
                experiment.keep_ledger(parent.run_id, ledger, run.ingested.schema.volatile)
            champion = registry.champion_version()
            version, decision = registry.carry_out(run, identity, parent)
            is_carried_out, champion = True, version if decision.outcome == "promoted" else champion
            has_lost = decision is not run.decision
            if has_lost or version != decision.version:
                run = replace(run, decision=replace(decision, version=version))
                champion = registry.champion_version()
                _write_report(run, origin)
                files.upload(folder)
            # Only now, so that a search whose model had no fair chance is made again.
            if (
                not has_lost
                and choice.notes
                and gate.have_converged(run.evaluation.selected, run.refitted)
            ):
                shape_notes.write(experiment, choice.asked, choice.notes)
            tracking.describe(experiment, parent, story.as_markdown(run), origin.flow_run_page)
            tracking.log_decision(
                experiment, parent.run_id, decision.outcome, decision.reason, version
            )
    except ServiceError as error:
        if not is_carried_out:
            raise
        run.notices.append(
            Caution(f"The decision was carried out, but its run was left open: {error}.")
        )
    return Tracked(run, parent.run_id, version, champion, origin.tidy(files))


@step("track", "record the block in MLflow")
def track_block(
    checked: Review, registry: Registry, origin: Origin, command: str
) -> tuple[str, Path]:
    page = pages.blocked_page(registry.name, origin.when, checked, command)
    return _track_stop(registry, origin, "blocked", checked.reason, page)


@step("track", "record the failure in MLflow")
def track_failure(reason: str, registry: Registry, origin: Origin) -> tuple[str, Path]:
    page = pages.failed_page(registry.name, origin.when, reason)
    return _track_stop(registry, origin, "failed", reason, page)


def _track_stop(
    registry: Registry, origin: Origin, outcome: str, reason: str, page: str
) -> tuple[str, Path]:
    """The MLflow run's id, and the report."""
    experiment = registry.experiment
    origin.write_report(page)
    description = story.verdict_as_markdown(outcome, reason)
    with (
        experiment.store.failing_clearly(),
        tracking.open_run(experiment, origin.title, origin.tags, origin.started, "FAILED") as run,
    ):
        tracking.log_values(experiment, run.run_id, origin.params, [])
        (files := experiment.store.artifacts(run.artifact_uri)).upload(origin.folder)
        tracking.describe(experiment, run, description, origin.flow_run_page)
        tracking.log_decision(experiment, run.run_id, outcome, reason, None)
    return run.run_id, origin.tidy(files)


@step("watch", "watch the champion")
def watch(registry: Registry, run_id: str, night: Night | None) -> str | None:
    """Records the live error, and says why the champion is stale, if it is."""
    experiment = registry.experiment
    with experiment.store.failing_clearly():
        if night:
            watching.record(experiment, run_id, night)
        if stale := watching.staleness(registry, watching.nights(experiment, latest_only=True)):
            experiment.store.client.set_tag(run_id, "stale", stale)
            _say(stale)
    return stale


@step("predict", "predict with the champion", reads=True)
def predict(registry: Registry, settings: Training, trained_on: Sequence[str]) -> dict[str, Any]:
    checkpoint("Predicting")
    with registry.experiment.store.failing_clearly():
        if (number := registry.champion_version()) is None:
            raise InputError(f"model {quoted(registry.name)} has no champion to predict with")
        model = registry.load(registry.version(number))
    return forecast(model, settings, trained_on) | {"version": number}
