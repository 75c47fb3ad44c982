"""The training flow, as Prefect and its callers see it."""

import inspect
import signal
import sys
from datetime import UTC, datetime
from typing import Any

from prefect import Flow, tags
from prefect.context import FlowRunContext, TaskRunContext
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner

from linreg.base.errors import redact
from linreg.base.parallel import stop_requested
from linreg.report.formatting import printable
from linreg_flows import housekeeping
from linreg_flows.options import TRAINING, Training, locations, model_name
from linreg_flows.parameters import for_display, withdraw
from linreg_flows.pipeline import FLOW_NAME, BlockedError, run_pipeline, witnessed
from linreg_flows.servers import prefect_api


def _train(data: str | list[str], target: str, **options: Any) -> dict[str, Any]:
    """Trains, compares, tracks and registers linear models of `target`.

    Args:
        data: Files, folders, globs or object-store URLs.
        target: The column to predict.
        options: Any option of `linreg train`, such as `features=["a", "b"]` or `l2="auto"`.
    """
    return run_pipeline(Training.parse(withdraw(data), {"target": target, **options}))


def _run_name() -> str:
    return f"{model_name(flow_run.parameters)} {datetime.now(UTC):%Y-%m-%d %H:%M:%S}"


def _print_scheduled_outcome(flow: Any, flow_run: Any, state: Any) -> None:
    if flow_run.deployment_id:
        outcome = state.result(raise_on_failure=False)
        if isinstance(outcome, dict):
            text = f"{outcome['decision']}: {outcome['reason']}"
        else:
            text = f"{'blocked' if isinstance(outcome, BlockedError) else 'failed'}: {outcome}"
        print(printable(redact(f"{flow_run.name}: {text}")), file=sys.stderr, flush=True)


class TrainingFlow(Flow[..., dict[str, Any]]):
    """Brings its own server when none is set, and stores no credentials with its parameters."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (list(locations(args[0])), *args[1:])
        elif "data" in kwargs:
            kwargs["data"] = list(locations(kwargs["data"]))
        if "no_intercept" in kwargs:
            kwargs["intercept"] = not kwargs.pop("no_intercept")
        # MLflow imports Polars if it is installed, after which Ctrl-C would not end a wait.
        signal.siginterrupt(signal.SIGINT, True)
        if FlowRunContext.get() or TaskRunContext.get():
            return super().__call__(*args, **kwargs)
        with (
            witnessed() as seen,
            prefect_api.connected(what_is_safe=seen.what_is_safe),
            tags(housekeeping.owner_tag()),
        ):
            try:
                return super().__call__(*args, **kwargs)
            finally:
                housekeeping.flush(seen.flow_run_id, 2.5 if stop_requested.is_set() else 10)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(for_display(super().serialize_parameters(parameters)))


def _spell_out_options() -> None:
    """Deployments take only named parameters, and find the flow by its function's name."""
    data, target, _ = inspect.signature(_train).parameters.values()
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for group in TRAINING
        for name in group.__struct_fields__
        if name != target.name
    ]
    _train.__signature__ = inspect.Signature([data, target, *options])  # type: ignore[attr-defined]
    _train.__name__ = _train.__qualname__ = "train"


_spell_out_options()
train = TrainingFlow(
    _train,
    name=FLOW_NAME,
    flow_run_name=_run_name,
    task_runner=ThreadPoolTaskRunner(max_workers=8),
    persist_result=False,
    validate_parameters=False,
    on_completion=[_print_scheduled_outcome],
    on_failure=[_print_scheduled_outcome],
)
