"""How a step becomes a Prefect task."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext

P = ParamSpec("P")
R = TypeVar("R")


def step(name: str, title: str, *, reads: bool = False) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A step that `reads` the data is tried again if a connection drops."""

    def declare(function: Callable[P, R]) -> Task[P, R]:
        @wraps(function)
        def noted(*args: P.args, **kwargs: P.kwargs) -> R:
            # The server hears of a task later, so a flow may ask to know which to wait for.
            flow, task = FlowRunContext.get(), TaskRunContext.get()
            if task and (seen := getattr(flow and flow.flow, "task_runs", None)) is not None:
                seen.add(task.task_run.id)
            return function(*args, **kwargs)

        return Task(
            noted,
            name=name,
            task_run_name=title,
            # Prefect would otherwise hash every argument and pickle every result.
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=2 * reads,
            retry_delay_seconds=[0.5, 2],
            retry_condition_fn=_connection_dropped,
        )

    return declare


def _connection_dropped(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), ConnectionError)
