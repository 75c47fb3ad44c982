"""Wires the steps: ingest → check → features → five fits → evaluate → gate → report → track."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast
from uuid import UUID

from prefect import get_client
from prefect.context import FlowRunContext, TagsContext
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.task_runners import TaskRunner
from prefect.utilities.annotations import opaque

from linreg.base.errors import ServiceError, redact
from linreg.base.parallel import checkpoint, single_threaded_blas
from linreg.base.storage import writing
from linreg.fitting import Fit, Prepared, run_solver
from linreg.summaries.cache import Cache
from linreg.summaries.dataset import Dataset
from linreg.training import gate
from linreg.training.run import Run
from linreg_flows import housekeeping, results
from linreg_flows.options import Training
from linreg_flows.runners import task_runner
from linreg_flows.servers import prefect_api
from linreg_tasks import steps
from linreg_tasks.experiment import Experiment
from linreg_tasks.pyfunc import MODEL_FILE
from linreg_tasks.registry import Registry
from linreg_tasks.store import open_store, team_uri
from linreg_tasks.workspace import Workspace

T = TypeVar("T")

FLOW_NAME = "linreg-train"


class BlockedError(RuntimeError):
    """A data check stopped the run. `result` is what `train` would have returned."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return str(self.result["reason"])


@dataclass
class Witness:
    """What a caller in this process learns of a run, even if Prefect's server is lost."""

    flow_run_id: UUID | None = None
    model_file: Path | None = None  # set while MLflow does not have the model yet
    run: Run | None = None
    result: dict[str, Any] = field(default_factory=dict)

    def what_is_safe(self) -> str:
        """For the end of a message about a server."""
        if self.result:
            return (
                f"; the run itself finished ({self.result['decision']}), "
                f"and is in MLflow as {self.result['run_id']}"
            )
        return f"; the trained model is safe in {self.model_file}" if self.model_file else ""


_witness: ContextVar[Witness | None] = ContextVar("witness", default=None)


@contextmanager
def witnessed() -> Iterator[Witness]:
    seen = _witness.get() or Witness()
    token = _witness.set(seen)
    try:
        yield seen
    finally:
        _witness.reset(token)


def run_pipeline(settings: Training) -> dict[str, Any]:
    # Tasks inherit tags, and a tagged task cannot start without asking the server.
    tags = TagsContext.get().current_tags - {housekeeping.owner_tag()}
    with witnessed() as seen, TagsContext(current_tags=tags):
        _announce(seen)
        try:
            return _run(settings, Workspace.here(), seen)
        except ServiceError as error:
            raise ServiceError(f"{error}{seen.what_is_safe()}") from None


def _whole(value: T) -> T:
    """Keeps Prefect from searching a large argument for futures."""
    return cast(T, opaque(value))


def _run(settings: Training, workspace: Workspace, seen: Witness) -> dict[str, Any]:
    origin = steps.Origin.now(settings.name, workspace, settings.flattened(), _prefect_link())
    cache, similar = workspace.folder("cache"), settings.roles.similar_levels
    # A team's store should fail before the work; a new one should not be made for a bad file.
    store = open_store(workspace) if team_uri() or workspace.database.exists() else None
    with store.failing_clearly() if store else nullcontext():
        volatile = Experiment(store, settings.name).volatile_columns() if store else []
    with task_runner(settings.running.dask) as (runner, executor):
        locate = partial(Dataset.open, settings.data, settings.reading, cache, executor)
        ingest = partial(steps.ingest, locate, settings.roles, settings.holdout)
        ingested = ingest(volatile)
        registry = Registry(store or open_store(workspace), settings.name)
        checked = steps.check(_whole(ingested), registry, settings.running.accept, similar)
        if checked.findings:
            reason = results.block_reason(checked.findings)
            with writing(origin.folder):
                run_id = steps.track_block(checked.findings, reason, registry, _whole(origin))
            seen.result = results.blocked(
                settings.name, run_id, ingested, reason, checked.findings, origin.folder
            )
            raise BlockedError(seen.result)
        if checked.volatile:
            ingested = ingest(volatile + checked.volatile)
        similar = similar or ("merge" if "respelled levels" in checked.habits else None)
        prepared = steps.features(_whole(ingested), settings.objective, similar)
        fits, unable = _fit_side_by_side(runner, prepared, settings)
    with writing(origin.folder):
        evaluation = steps.evaluate(list(map(_whole, fits)), _whole(ingested), origin.folder)
    prepared.problem.forget_rows()
    seen.model_file = origin.folder / "model" / MODEL_FILE
    notices = [
        *prepared.notices,
        *checked.notices,
        *unable,
        *(n for fit in fits for n in fit.notices),
    ]
    identity = gate.identity(evaluation.selected, ingested, settings.holdout, settings.tuning)
    with registry.lock():
        decision = steps.decide(_whole(evaluation), registry, identity)
        seen.run = run = Run(settings.name, origin.when, ingested, evaluation, decision, notices)
        with writing(origin.folder):
            report = steps.report(_whole(run), origin.folder)
        run_id, version, champion = steps.track(
            _whole(run), registry, _whole(origin), identity, checked
        )
    seen.model_file, seen.result = None, results.trained(run, run_id, version, champion, report)
    steps.publish_comparison(run)
    Cache(cache).prune()
    return seen.result


def _fit_side_by_side(
    runner: TaskRunner[Any], prepared: Prepared, settings: Training
) -> tuple[list[Fit], list[str]]:
    """The fits, and why any solver could not make one."""
    solvers = settings.running.chosen()
    checkpoint(f"Fitting {', '.join(solvers)}")
    solve = partial(run_solver, prepared=prepared, tuning=settings.tuning)
    with single_threaded_blas():
        futures = [runner.submit(steps.fit, {"solver": name, "solve": solve}) for name in solvers]
        outcomes = [future.result() for future in futures]
    fits = [each.on(prepared) for each in outcomes if isinstance(each, Fit)]
    return fits, [each for each in outcomes if isinstance(each, str)]


def _announce(seen: Witness) -> None:
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    run = context.flow_run
    seen.flow_run_id = run.id
    if housekeeping.owner_tag() not in run.tags:
        with get_client(sync_client=True) as client:
            client.update_flow_run(run.id, tags=[*run.tags, housekeeping.owner_tag()])
    housekeeping.end_with_scheduler(run.tags)
    housekeeping.close_abandoned(FLOW_NAME)


def _prefect_link() -> dict[str, str]:
    ui = (
        f"http://127.0.0.1:{prefect_api.UI_PORT}"
        if prefect_api.is_embedded()
        else get_current_settings().ui_url
    )
    url = redact(f"{ui}/runs/flow-run/{flow_run.id}").replace("***@", "")
    return {
        "prefect.flow_run_id": str(flow_run.id),
        "prefect.flow_run_url": url,
        "mlflow.source.name": FLOW_NAME,
    }
