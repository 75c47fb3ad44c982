"""The training flow, as Prefect and its callers see it. Deployments name this module's `train`."""

import copy
import signal
import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import Flow, tags
from prefect.context import FlowRunContext, TaskRunContext
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner

from linreg.base.parallel import is_stopping, supervised
from linreg.sources import frames
from linreg.training.commands import train_command
from linreg.training.settings import Training, locations, model_name
from linreg_flows import form, housekeeping
from linreg_flows.cli.output import say
from linreg_flows.parameters import for_display, withdraw
from linreg_flows.pipeline import (
    FLOW_NAME,
    BlockedError,
    Progress,
    notifier_for,
    run_pipeline,
    tell_failure,
)
from linreg_flows.servers import prefect_api
from linreg_flows.servers.child import ChildServer
from linreg_tasks.declaring import failing_plainly
from linreg_tasks.environment import apply_defaults
from linreg_tasks.faults import CancelledError


def _run_name() -> str:
    options = flow_run.parameters | flow_run.parameters.get("options", {})
    return f"{model_name(options)} {datetime.now(UTC):%Y-%m-%d %H:%M:%S}"


def _print_scheduled_outcome(flow: Any, flow_run: Any, state: Any) -> None:
    if flow_run.deployment_id:
        outcome = state.result(raise_on_failure=False)
        if isinstance(outcome, dict):
            text = f"{outcome['decision']}: {outcome['reason']}"
        else:
            text = f"{'blocked' if isinstance(outcome, BlockedError) else 'failed'}: {outcome}"
        say(f"{flow_run.name}: {text}")


def _stay_cancelled(flow: Any, flow_run: Any, state: Any) -> None:
    if isinstance(state.result(raise_on_failure=False), CancelledError):
        housekeeping.mark_cancelled(flow_run.id)


class TrainingFlow(Flow[..., dict[str, Any]]):
    """Brings its own server when none is set, and stores no credentials with its parameters."""

    task_runs: set[UUID] | None = None  # given a set, the steps note their runs in it

    def __init__(self, function: Callable[..., dict[str, Any]]) -> None:
        super().__init__(
            failing_plainly(function, BlockedError),
            name=FLOW_NAME,
            flow_run_name=_run_name,
            task_runner=ThreadPoolTaskRunner(max_workers=8),
            persist_result=False,
            validate_parameters=False,
            on_completion=[_print_scheduled_outcome],
            on_failure=[_stay_cancelled, _print_scheduled_outcome],
        )

    def with_options(self, **options: Any) -> "TrainingFlow":
        """Prefect's own copy is a plain flow, which would store frames and credentials."""
        flow = copy.copy(self)
        vars(flow).update(vars(super().with_options(**options)))
        return flow

    def __call__(self, data: Any = None, target: Any = None, **options: Any) -> Any:  # type: ignore[override]
        with frames.located(data) as where:  # Prefect would send a frame whole to its server
            return self._start(where, target, options)

    def _start(self, data: Any, target: Any, options: dict[str, Any]) -> Any:
        if "no_intercept" in options:
            options["intercept"] = not options.pop("no_intercept")
        if FlowRunContext.get() or TaskRunContext.get():
            return super().__call__(locations(data), target, **options)
        how = {name: options.pop(name) for name in ("return_state", "wait_for") if name in options}
        options["target"] = target
        return run_alone(
            locations(data), Training.parse(options), options | how, Progress(), like=self
        )

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(for_display(super().serialize_parameters(parameters)))


@TrainingFlow
def train(
    data: str | list[str],
    target: str,
    *,
    features: Any = None,
    exclude: Any = None,
    categorical: Any = None,
    numeric: Any = None,
    weight: Any = None,
    key: Any = None,
    time: Any = None,
    by: Any = None,
    cluster: Any = None,
    reference: Any = None,
    intercept: Any = None,
    similar_levels: Any = None,
    shape: Any = None,
    half_life: Any = None,
    holdout: Any = None,
    window: Any = None,
    name: Any = None,
    solvers: Any = None,
    accept: Any = None,
    dask: Any = None,
    notify: Any = None,
    predict: Any = None,
    predict_output: Any = None,
    predict_table: Any = None,
    predict_query: Any = None,
    l2: Any = None,
    l1: Any = None,
    noise: Any = None,
    robust_errors: Any = None,
    learning_rate: Any = None,
    batch_size: Any = None,
    max_epochs: Any = None,
    precondition: Any = None,
    seed: Any = None,
    encoding: Any = None,
    decimal: Any = None,
    date_order: Any = None,
    totals: Any = None,
    missing: Any = None,
    sheet: Any = None,
    table: Any = None,
    query: Any = None,
) -> dict[str, Any]:
    """Trains, compares, tracks and registers linear models of `target`, as `linreg train` does."""
    # Prefect passes a deployment's parameters only to a function that names each of them.
    options = form.without_blanks(locals())
    where = withdraw(locations(options.pop("data")))
    # Cancelling interrupts this thread only, and Prefect then waits for the solvers' threads.
    with supervised(stop=(stop := threading.Event())):
        try:
            return run_pipeline(where, Training.parse(options), Progress())
        finally:
            stop.set()


def run_alone(
    data: list[str],
    settings: Training,
    shown: Mapping[str, Any],
    progress: Progress,
    server: ChildServer | None = None,
    like: TrainingFlow = train,
) -> Any:
    """Outside any flow, with its own server if none is set. Prefect displays `shown`."""
    apply_defaults()
    # MLflow imports Polars if it is installed, after which Ctrl-C would not end a wait.
    signal.siginterrupt(signal.SIGINT, True)
    flow = copy.copy(like)
    flow.fn = failing_plainly(
        lambda data, target, **options: run_pipeline(data, settings, progress), BlockedError
    )
    flow.task_runs = set()
    try:
        with (
            prefect_api.connected(server, progress.what_is_safe),
            tags(housekeeping.owner_tag()),
        ):
            try:
                return Flow.__call__(flow, data, **shown)
            finally:
                housekeeping.flush(
                    progress.flow_run_id, flow.task_runs, 2.5 if is_stopping() else 10
                )
    except Exception as error:
        if progress.flow_run_id is None:  # Prefect failed before the pipeline began
            tell_failure(error, notifier_for(settings), train_command(data, settings))
        if not progress.result:
            raise
        if progress.error:
            raise progress.error from None
        progress.result["notices"].append(f"The run finished, but Prefect may not know: {error}.")
        return progress.result
