"""Where the per-file work and the solvers run: on this process's threads, or on Dask."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from prefect.context import FlowRunContext
from prefect.task_runners import TaskRunner

from linreg.base.errors import ServiceError, redact
from linreg.base.extras import require
from linreg.base.parallel import CORES, checkpoint
from linreg.summaries.dataset import Executor, on_threads
from linreg_tasks import steps

_FILES_PER_TASK = 32  # a Prefect task on Dask costs as much as reading ten small files
_CONNECT_SECONDS = 8


@contextlib.contextmanager
def task_runner(dask: str | None) -> Iterator[tuple[TaskRunner[Any], Executor]]:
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
        except (OSError, ValueError) as error:
            raise ServiceError(redact(f"Dask at {dask} cannot be reached: {error}")) from None
        # Submitted as from the flow: a task's context holds its arguments, which cannot travel.
        submit = partial(contextvars.copy_context().run, partial(runner.submit, steps.summarise))
        yield runner, partial(_on_workers, submit, max(slots, 1))


def _on_workers(
    submit: Callable[..., Any], slots: int, calls: Sequence[Callable[[], Any]]
) -> Iterator[Any]:
    size = min(_FILES_PER_TASK, len(calls) // (2 * slots) + 1)
    works = {at: partial(_run_all, calls[at : at + size]) for at in range(0, len(calls), size)}
    futures = [submit({"label": f"files from {at + 1}", "work": works[at]}) for at in works]
    while futures:
        checkpoint(f"Waiting for {len(futures)} Dask tasks")
        yield from futures.pop(0).result()


def _run_all(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    return list(on_threads(calls))
