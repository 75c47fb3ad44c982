"""The tasks of a training run: retries and logging around calls to the library and the store."""

import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import get_run_logger

from linreg.base.errors import ServiceError
from linreg.base.parallel import checkpoint
from linreg.base.storage import writing
from linreg.fitting import Fit
from linreg.report import formatting, pages, story
from linreg.summaries import ingest as ingestion
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import Ingested
from linreg.training import gate, holdout, reshaping
from linreg.training import refit as refitting
from linreg.training.ledger import digests_of
from linreg.training.reshaping import Choice
from linreg.training.review import Review, review
from linreg.training.run import Run
from linreg.training.settings import Training
from linreg_tasks import pyfunc, shape_notes, tracking
from linreg_tasks.declaring import step
from linreg_tasks.memory import recall
from linreg_tasks.registry import Registry
from linreg_tasks.workspace import Workspace


def _say(message: str) -> None:
    get_run_logger().info("%s", message)


@step("ingest", "ingest", reads=True)
def ingest(locate: Callable[[], Dataset], settings: Training, volatile: Sequence[str]) -> Ingested:
    checkpoint("Reading the data")
    ingested = ingestion.ingest(
        locate(), settings.roles, settings.holdout, volatile=volatile, is_checked=True
    )
    _say(f"Read {ingested.files_read} of {len(ingested.sources)} files; the others were cached.")
    return ingested


@step("summarise", "summarise {label}")
def summarise(label: str, work: Callable[[], list[Any]]) -> list[Any]:
    return work()


@step("check", "check new data", reads=True)
def check(ingested: Ingested, registry: Registry, settings: Training) -> Review:
    checkpoint("Checking new data")
    memory = recall(registry, digests_of(ingested), settings.running.accept)
    return review(ingested, memory, settings.roles.similar_levels)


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
    fates = story.column_fates(ingested.schema, prepared.problem.design)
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
    evaluation: holdout.Evaluation, registry: Registry, identity: gate.Identity, choice: Choice
) -> gate.Decision:
    with registry.experiment.store.failing_clearly():
        registry.finish_interrupted()
        champion, identical = registry.champion(), registry.identical_version(identity.signature)
        deleted = None if champion else registry.champion_version()
    decision = gate.decide(evaluation, identity.specification, champion, identical, deleted)
    decision = replace(decision, reason=f"{decision.reason} {choice.remark}".strip())
    if evaluation.seasonal and evaluation.seasonal.wins:
        decision = replace(decision, reason=f"{decision.reason} {evaluation.seasonal}")
    _say(f"{decision.outcome}: {decision.reason}")
    return decision


@step("report", "write report")
def report(run: Run, folder: Path) -> Path:
    checkpoint("Writing the report")
    with writing(folder):
        (path := folder / "report.html").write_text(pages.run_page(run), "utf-8")
        tracking.write_tables(run, folder)
    return path


@dataclass(frozen=True)
class Origin:
    """Where a run came from, as MLflow records it."""

    started: float
    when: str
    title: str
    folder: Path  # holds its artifacts until MLflow has them
    params: Mapping[str, Any]
    tags: Mapping[str, str]

    @classmethod
    def now(
        cls, name: str, workspace: Workspace, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> "Origin":
        now = datetime.now(UTC)
        folder = workspace.folder() / "runs" / name / f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        title = f"{name} {now:%Y-%m-%d %H:%M:%S}"
        return cls(now.timestamp(), f"{now:%Y-%m-%d %H:%M} UTC", title, folder, params, tags)


@step("track", "track and register in MLflow")
def track(
    run: Run,
    registry: Registry,
    origin: Origin,
    identity: gate.Identity,
    checked: Review,
    choice: Choice,
) -> tuple[str, int, int | None]:
    """The MLflow run's id, the model's version and the champion's."""
    checkpoint("Tracking in MLflow")
    experiment, folder = registry.experiment, origin.folder
    decision, is_carried_out = run.decision, False
    tags = {**origin.tags, **identity._asdict(), **tracking.run_tags(run)}
    try:
        with (
            experiment.store.failing_clearly(),
            tracking.open_run(experiment, origin.title, tags, origin.started) as parent,
        ):
            tracking.log_run(experiment, parent, run, origin.params, folder)
            if ledger := checked.next_ledger(run):
                experiment.keep_ledger(parent.run_id, ledger, run.ingested.schema.volatile)
            before = registry.champion_version()
            version = registry.carry_out(run, identity, parent)
            is_carried_out = True
            if choice.notes:  # only now, so that a run cut short searches again
                shape_notes.write(experiment, choice.asked, choice.notes)
            tracking.log_decision(
                experiment, parent.run_id, decision.outcome, decision.reason, version
            )
    except ServiceError as error:
        if not is_carried_out:
            raise
        run.notices.append(f"The decision was carried out, but its run was left open: {error}.")
    shutil.rmtree(folder / "model", ignore_errors=True)  # MLflow has it now
    return parent.run_id, version, version if decision.outcome == "promoted" else before


@step("track", "record the block in MLflow")
def track_block(checked: Review, registry: Registry, origin: Origin) -> tuple[str, Path]:
    """The MLflow run's id, and the report."""
    experiment, folder, reason = registry.experiment, origin.folder, checked.reason
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        page = pages.blocked_page(experiment.name, origin.when, checked.findings)
        (path := folder / "report.html").write_text(page, "utf-8")
    description = f"**{story.HEADLINES['blocked']}.** {formatting.markdown(reason)}"
    tags = {**origin.tags, tracking.DESCRIPTION: description}
    with (
        experiment.store.failing_clearly(),
        tracking.open_run(experiment, origin.title, tags, origin.started, "FAILED") as run,
    ):
        tracking.log_values(experiment, run.run_id, origin.params, [])
        experiment.store.artifacts(run.artifact_uri).upload(folder)
        tracking.log_decision(experiment, run.run_id, "blocked", reason, None)
    return run.run_id, path
