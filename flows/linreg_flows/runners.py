"""Where the per-file work and the solvers run: on this process's threads, or on Dask."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from prefect.context import FlowRunContext
from prefect.task_runners import TaskRunner

from linreg.base.errors import ServiceError, redact
from linreg.base.extras import require
from linreg.base.parallel import CORES, checkpoint, single_threaded_blas, supervised
from linreg.base.settings import Reading
from linreg.summaries.dataset import Executor, on_threads
from linreg.summaries.spreading import on_workers
from linreg_tasks import steps

T = TypeVar("T")

_CONNECT_SECONDS = 8


@contextlib.contextmanager
def task_runner(dask: str | None, options: Reading) -> Iterator[tuple[TaskRunner[Any], Executor]]:
    if dask is None:
        context = FlowRunContext.get()
        assert context is not None
        yield context.task_runner, on_threads
        return
    on_dask = require("prefect_dask.task_runners", "dask", "`dask`").DaskTaskRunner
    if dask == "local":
        cluster = {
            "n_workers": CORES,
            "threads_per_worker": 1,
            "host": "127.0.0.1",
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
            "silence_logs": 50,
        }
        runner = on_dask(cluster_kwargs=cluster)
    else:
        runner = on_dask(address=dask, client_kwargs={"timeout": _CONNECT_SECONDS})
    with runner:
        try:
            slots = sum(runner.client.nthreads().values())
            _leave_server(runner.client)
        except (OSError, ValueError) as error:
            raise ServiceError(redact(f"Dask at {dask} cannot be reached: {error}")) from None
        # Submitted as from the flow: a task's context holds its arguments, which cannot travel.
        start = partial(contextvars.copy_context().run, partial(runner.submit, steps.summarise))
        yield runner, partial(on_workers, partial(_submit, start), max(slots, 1), options)
        _leave_server(runner.client)


def _leave_server(client: Any) -> None:
    """A worker would send every later run's task states to the first Prefect server that it met."""

    async def leave() -> None:  # travels by value, so that a new worker imports nothing for it
        if events := sys.modules.get("prefect.events.worker"):
            await events.EventsWorker.drain_all(timeout=0, at_exit=False)

    client.run(leave, on_error="ignore")


def _submit(start: Callable[..., Any], label: str, work: Callable[[], T]) -> Callable[[], T]:
    future = start({"label": label, "work": partial(within_allowance, work)})

    def result() -> Any:
        checkpoint(f"Waiting for Dask to read {label}")
        return future.result()

    return result


def within_allowance(work: Callable[..., T], *arguments: Any) -> T:
    """On a Dask worker, it uses no more threads than that was given."""
    try:
        allowed = sys.modules["distributed"].get_worker().state.nthreads
    except (KeyError, ValueError):
        return work(*arguments)
    with supervised(threads=min(allowed, CORES)), single_threaded_blas():
        return work(*arguments)
