"""How a step becomes a Prefect task."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

P = ParamSpec("P")
R = TypeVar("R")

# The task runs of each flow run, so that it can tell when the server has heard of them all.
started: dict[UUID | None, set[UUID]] = {}


def step(name: str, title: str, *, reads: bool = False) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A step that `reads` the data is tried again if a connection drops."""

    def declare(function: Callable[P, R]) -> Task[P, R]:
        @wraps(function)
        def noted(*args: P.args, **kwargs: P.kwargs) -> R:
            _note_start()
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


def _note_start() -> None:
    if context := TaskRunContext.get():
        started.setdefault(context.task_run.flow_run_id, set()).add(context.task_run.id)


def _connection_dropped(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), ConnectionError)
