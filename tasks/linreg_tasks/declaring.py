"""How a step becomes a Prefect task, and how an expected error looks there."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import State, Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.states import Failed
from prefect.utilities.annotations import opaque
from prefect.utilities.engine import link_state_to_task_run_result

from linreg.base.errors import InputError, ServiceError, redact

P = ParamSpec("P")
R = TypeVar("R")


def failing_plainly(function: Callable[P, R], *also: type[Exception]) -> Callable[P, R]:
    """Prefect shows a raised error with its traceback, and a failed state as its message."""
    expected: tuple[type[Exception], ...] = (InputError, ServiceError, *also)

    @wraps(function)
    def plain(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except expected as error:
            if not (FlowRunContext.get() or TaskRunContext.get()):
                raise
            return cast(R, Failed(message=redact(str(error)), data=error))

    return plain


def whole(value: R) -> R:
    """Keeps Prefect from searching a large argument for futures."""
    return cast(R, opaque(value))


class _Step(Task[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Raises the error of a failed state. A later step may `wait_for` that error."""
        state: State[Any] = super().__call__(*args, return_state=True, **kwargs)
        if state.is_failed():
            link_state_to_task_run_result(state, state.result(raise_on_failure=False))
        return state.result()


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

        return _Step(
            failing_plainly(noted),
            name=name,
            task_run_name=title,
            # Prefect would otherwise hash every argument and pickle every result.
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=2,  # with none, Prefect would log a traceback for a failed state too
            retry_delay_seconds=[0.5, 2],
            retry_condition_fn=_connection_dropped if reads else lambda *_: False,
        )

    return declare


def _connection_dropped(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.result(raise_on_failure=False), ConnectionError)
