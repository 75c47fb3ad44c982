"""The tasks of a training run: retries and logging around calls to the library and the store."""

import contextlib
import os
import secrets
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
from mlflow.entities import RunInfo
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from linreg import fitting
from linreg.base.errors import InputError, ServiceError, quoted, redact
from linreg.base.parallel import checkpoint
from linreg.base.settings import Holdout, Objective, Roles
from linreg.fitting import Fit, Prepared
from linreg.report import story
from linreg.solvers.problem import UnsupportedError
from linreg.summaries import ingest as ingestion
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import Ingested
from linreg.training import checks, gate, holdout
from linreg.training.ledger import Habit, Ledger
from linreg.training.run import Run
from linreg.training.volatility import newly_volatile
from linreg_tasks import pyfunc, tracking
from linreg_tasks.declaring import step
from linreg_tasks.experiment import Experiment, LostLedgerError
from linreg_tasks.registry import Registry
from linreg_tasks.workspace import Workspace


def _say(message: str) -> None:
    get_run_logger().info("%s", message)


@step("ingest", "ingest", reads=True)
def ingest(
    locate: Callable[[], Dataset], roles: Roles, split: Holdout, volatile: Sequence[str]
) -> Ingested:
    checkpoint("Reading the data")
    ingested = ingestion.ingest(locate(), roles, split, volatile=volatile)
    _say(f"Read {ingested.files_read} of {len(ingested.sources)} files; the others were cached.")
    return ingested


@step("summarise", "summarise {label}")
def summarise(label: str, work: Callable[[], list[Any]]) -> list[Any]:
    return work()


@dataclass(frozen=True)
class Checked:
    findings: list[checks.Finding]  # those that block the run
    notices: list[str]
    habits: set[Habit]
    is_new: bool  # whether the files differ from the last accepted run's
    volatile: list[str]  # columns that have now turned out to change between deliveries


@step("check", "check new data", reads=True)
def check(
    ingested: Ingested,
    registry: Registry,
    accept: Sequence[str],
    similar: str | None,
) -> Checked:
    checkpoint("Checking new data")
    experiment = registry.experiment
    files = {source.label: ingested.digests[source.label] for source in ingested.sources}
    named = [label for text in accept for label in _files_named(text, list(files))]
    with experiment.store.failing_clearly():
        notices = experiment.open()
        experiment.accept((label, files[label]) for label in named)
        with registry.lock():
            registry.finish_interrupted()
            ledger, champion = _ledger(experiment, files, notices), registry.champion()
            if champion is None and (purged := registry.champion_version()):
                notices.append(
                    f"The champion, version {purged}, was deleted with its MLflow run, "
                    "so this model is judged as a first one."
                )
    findings = checks.check(ingested, ledger, champion, similar)
    with experiment.store.failing_clearly():
        accepted = experiment.accepted({each.file: files[each.file] for each in findings})
    waived = [finding for finding in findings if finding.file in accepted]
    is_new = not (ledger and ledger.files == files and ledger.covers(ingested.schema))
    return Checked(
        [finding for finding in findings if finding.file not in accepted],
        notices + [f"Accepted despite a data check: {finding}." for finding in waived],
        {*(ledger.habits if ledger else ()), *(each.habit for each in waived if each.habit)},
        is_new,
        newly_volatile(ledger.cells, ingested) if ledger and is_new else [],
    )


def _ledger(experiment: Experiment, files: dict[str, str], notices: list[str]) -> Ledger | None:
    """A lost history stops training, until someone vouches for all of the data."""
    try:
        return experiment.ledger()
    except LostLedgerError as error:
        if experiment.accepted(files) == set(files):
            notices.append(f"The accepted files start a new history, as {redact(str(error))}.")
            return None
        common = os.path.commonprefix(list(files))  # noqa: RUF071  (they may be URLs)
        everything = common if len(files) == 1 else common[: common.rfind("/") + 1] or "."
        raise ServiceError(
            redact(
                f"{error}, so new rows cannot be checked; restore it or, if all the data are "
                f"right, start a new one: train once with --accept {shlex.quote(everything)}"
            )
        ) from None


def _files_named(text: str, labels: Sequence[str]) -> list[str]:
    path = Path(text).absolute()
    exact = [
        label
        for label in labels
        if label == text.partition("?")[0] or Path(label).absolute().is_relative_to(path)
    ]
    if found := exact or [label for label in labels if label.endswith(f"/{text}")]:
        return found
    raise InputError(f"--accept {quoted(text)} is not one of the data's files")


@step("features", "build features", reads=True)
def features(ingested: Ingested, objective: Objective, similar: str | None) -> Prepared:
    checkpoint("Building features")
    prepared = fitting.prepare(ingested, objective, similar)
    fates = story.column_fates(ingested.schema, prepared.problem.design)
    _say("\n".join([*(f"{name}: {fate}" for name, fate in fates[:200]), *prepared.notices]))
    return prepared


@step("fit", "fit {solver}", reads=True)
def fit(solver: str, solve: Callable[[str], Fit]) -> Fit | str:
    """The fit, or the reason why this solver cannot make one."""
    try:
        result = solve(solver)
    except UnsupportedError as error:
        return f"{solver} was not run: {error}."
    _say(
        f"{result.status} after {result.last.passes:g} passes, with a gap of {result.last.gap:.1e}."
    )
    return result


@step("evaluate", "evaluate on held-out rows")
def evaluate(fits: Sequence[Fit], ingested: Ingested, folder: Path) -> holdout.Evaluation:
    """Also saves the chosen model, so that no later fault can lose it."""
    checkpoint("Evaluating")
    evaluation = holdout.evaluate(fits, ingested)
    folder.mkdir(parents=True, exist_ok=True)
    pyfunc.save(evaluation.selected.model, folder / "model")
    return evaluation


@step("gate", "compare with champion")
def decide(
    evaluation: holdout.Evaluation,
    registry: Registry,
    identity: gate.Identity,
) -> gate.Decision:
    with registry.experiment.store.failing_clearly():
        registry.finish_interrupted()
        champion, twin = registry.champion(), registry.twin(identity.signature)
        if champion is None and registry.champion_version():
            twin = None  # the champion is gone, so an earlier version may have to take its place
    decision = gate.decide(evaluation, identity.specification, champion, twin)
    _say(f"{decision.outcome}: {decision.reason}")
    return decision


@step("report", "write report")
def report(run: Run, folder: Path) -> Path:
    from linreg.report.pages import run_page

    checkpoint("Writing the report")
    (path := folder / "report.html").write_text(run_page(run), "utf-8")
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
    checked: Checked,
) -> tuple[str, int | None, int | None]:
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
            if checked.is_new and not decision.has_shrunk:
                ledger = Ledger.of(run.ingested, checked.habits)
                experiment.keep_ledger(parent.run_id, ledger, run.ingested.schema.volatile)
            before = registry.champion_version()
            version = _carry_out(run, registry, identity, parent)
            is_carried_out = True
            tracking.log_decision(
                experiment, parent.run_id, decision.outcome, decision.reason, version
            )
    except ServiceError as error:
        if not is_carried_out:
            raise
        run.notices.append(f"The decision was carried out, but its run was left open: {error}.")
    shutil.rmtree(folder / "model", ignore_errors=True)  # MLflow has it now
    return parent.run_id, version, version if decision.outcome == "promoted" else before


def _carry_out(run: Run, registry: Registry, identity: gate.Identity, parent: RunInfo) -> int:
    """Gives the model's version."""
    if twin := registry.twin(identity.signature):
        if run.decision.outcome == "promoted":
            registry.reinstate(twin, run.decision.reason)
        return twin
    evaluation = run.evaluation
    facts = {
        **identity._asdict(),
        "solver": evaluation.selected.solver,
        "train_rmse": evaluation.score.train.rmse,
        "test_rmse": evaluation.score.test.rmse,
        "train_rows": evaluation.train.moments.rows,
    }
    return registry.register(parent.run_id, f"{parent.artifact_uri}/model", run.decision, facts)


@step("track", "record the block in MLflow")
def track_block(
    findings: Sequence[checks.Finding],
    reason: str,
    registry: Registry,
    origin: Origin,
) -> str:
    from linreg.report.formatting import markdown
    from linreg.report.pages import blocked_page

    experiment, folder = registry.experiment, origin.folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.html").write_text(
        blocked_page(experiment.name, origin.when, findings), "utf-8"
    )
    tags = {
        **origin.tags,
        tracking.DESCRIPTION: f"**{story.HEADLINES['blocked']}.** {markdown(reason)}",
    }
    with (
        experiment.store.failing_clearly(),
        tracking.open_run(experiment, origin.title, tags, origin.started, "FAILED") as run,
    ):
        tracking.log_values(experiment, run.run_id, origin.params, [])
        experiment.store.artifacts(run.artifact_uri).upload(folder)
        tracking.log_decision(experiment, run.run_id, "blocked", reason, None)
    return str(run.run_id)


def publish_comparison(run: Run) -> None:
    """The champion may have moved by now, so a refusal must not fail the run."""
    with contextlib.suppress(httpx.HTTPError):
        create_markdown_artifact(
            story.as_markdown(run), key="solver-comparison", description="Solver comparison"
        )
