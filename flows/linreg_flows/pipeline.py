"""The pipeline: ingest, check, features with the bias column, fits, evaluate, decide, track."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast
from uuid import UUID

from prefect.artifacts import create_markdown_artifact
from prefect.context import TagsContext
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.utilities.annotations import opaque
from prefect.utilities.engine import collect_task_run_inputs_sync

from linreg.base.errors import ServiceError, redact
from linreg.base.parallel import checkpoint, single_threaded_blas
from linreg.report import results, story
from linreg.summaries.cache import Cache
from linreg.summaries.dataset import Dataset
from linreg.training import gate
from linreg.training.run import Run, fits_among, solver_notices, try_solver
from linreg.training.settings import Training
from linreg_flows import housekeeping
from linreg_flows.runners import task_runner
from linreg_tasks import steps
from linreg_tasks.environment import apply_defaults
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
class Progress:
    """How far a run has come. Its caller knows this even if Prefect's server is lost."""

    flow_run_id: UUID | None = None
    model_file: Path | None = None  # set while MLflow does not have the model yet
    run: Run | None = None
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
            return _pipeline(data, settings, progress)
        except ServiceError as error:
            raise ServiceError(f"{error}{progress.what_is_safe()}") from None


def _pipeline(data: Sequence[str], settings: Training, progress: Progress) -> dict[str, Any]:
    name, solvers, workspace = settings.name, settings.running.chosen(), Workspace.here()
    origin = steps.Origin.now(name, workspace, {"data": data} | settings.flattened(), _links())
    cache = workspace.folder("cache")
    # A team's store should fail before the work; a new one should not be made for a bad file.
    store = open_store(workspace) if team_uri() or workspace.database.exists() else None
    with store.failing_clearly() if store else nullcontext():
        volatile = Experiment(store, name).volatile_columns() if store else []

    with task_runner(settings.running.dask) as (runner, executor):
        locate = partial(Dataset.open, data, settings.reading, cache, executor)
        ingested = steps.ingest(locate, settings, volatile)

        registry = Registry(store or open_store(workspace), name)
        checked = steps.check(_whole(ingested), registry, settings)
        if checked.findings:
            run_id, report = steps.track_block(_whole(checked), registry, _whole(origin))
            progress.result = results.blocked(name, run_id, ingested, checked, report)
            raise BlockedError(progress.result)
        if checked.volatile:  # once for each such column, as the rows' sides must not rest on it
            ingested = steps.ingest(locate, settings, volatile + checked.volatile)

        choice = steps.features(_whole(ingested), _whole(checked), registry, settings)
        if choice.rival:  # a new shape that does not win gives way to a refresh of the old one
            choice = steps.contest(_whole(choice), _whole(ingested))
        prepared = choice.prepared

        checkpoint(f"Fitting {', '.join(solvers)}")
        # Bound to a function, the problem travels whole, so Prefect is told its source.
        solve = partial(try_solver, prepared=prepared, tuning=settings.tuning)
        source = collect_task_run_inputs_sync(choice, max_depth=0)
        submit = partial(runner.submit, steps.fit, dependencies={"solve": source})
        with single_threaded_blas():
            futures = [submit({"solver": each, "solve": solve}) for each in solvers]
            attempts = [future.result() for future in futures]

        fits = list(map(_whole, fits_among(attempts, prepared)))
        evaluation = steps.evaluate(fits, _whole(ingested), wait_for=futures)
    prepared.problem.forget_rows()
    refitted = steps.refit(
        _whole(evaluation), _whole(ingested), settings, checked.similar_levels, origin.folder
    )
    progress.model_file = origin.folder / "model" / MODEL_FILE

    notices = [*prepared.notices, *checked.notices, *solver_notices(attempts)]
    identity = gate.identity(evaluation.selected, ingested, settings, choice.specification)
    with registry.lock():
        decision = steps.decide(_whole(evaluation), registry, identity, _whole(choice))
        progress.run = run = Run(
            name, origin.when, ingested, evaluation, decision, notices, refitted
        )
        report = steps.report(_whole(run), origin.folder, wait_for=[decision, refitted])
        tracked = steps.track(
            _whole(run),
            registry,
            _whole(origin),
            identity,
            _whole(checked),
            _whole(choice),
            wait_for=[decision, report],
        )
    progress.model_file, progress.result = None, results.trained(run, *tracked, report)

    # The champion may have moved, so nothing from here on may fail the run.
    with suppress(Exception):
        create_markdown_artifact(story.as_markdown(run), "solver-comparison", "Solver comparison")
    with suppress(Exception):
        Cache(cache).prune()
    return progress.result


def _whole(value: T) -> T:
    """Keeps Prefect from searching a large argument for futures."""
    return cast(T, opaque(value))


def _links() -> dict[str, str]:
    url = redact(f"{get_current_settings().ui_url}/runs/flow-run/{flow_run.id}")
    return {
        "prefect.flow_run_id": str(flow_run.id),
        "prefect.flow_run_url": url.replace("***@", ""),
        "mlflow.source.name": FLOW_NAME,
    }
