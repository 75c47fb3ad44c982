"""Leaves no Prefect run looking alive that is not."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogWorker
from prefect.states import Cancelled, Crashed

from linreg_flows import searches
from linreg_tasks.deadline import within
from linreg_tasks.faults import CancelledError
from linreg_tasks.workspace import is_dead, owner

_SCHEDULER, _SCHEDULER_VARIABLE = "scheduler:", "LINREG_SCHEDULER"
_OPEN = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


def owner_tag(attempt: int = 1) -> str:
    return _owner_prefix(attempt) + owner()


def _owner_prefix(attempt: int) -> str:
    """A retry keeps the run's tags, and must not be judged by the process of an earlier attempt."""
    return "owner:" if attempt <= 1 else f"owner-{attempt}:"


def scheduler_tag() -> str:
    """Marks a served deployment, so that its runs have an owner before they start."""
    return _SCHEDULER + owner()


def adopt_runs() -> None:
    """The runs that this process starts will end with it."""
    os.environ[_SCHEDULER_VARIABLE] = owner()


def _named(tags: Iterable[str], prefix: str) -> list[str]:
    return [tag.removeprefix(prefix) for tag in tags if tag.startswith(prefix)]


def claim_run() -> UUID:
    """Names this process as the owner of the current flow run."""
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    run = context.flow_run
    if (tag := owner_tag(run.run_count)) not in run.tags:
        with get_client(sync_client=True) as client:
            client.update_flow_run(run.id, tags=[*run.tags, tag])
    _end_with_scheduler()
    return run.id


def refuse_cancelled(flow_run_id: UUID) -> None:
    """Prefect stops only a deployment's process, and that not at once. Silence is no cancelling."""

    def is_cancelled() -> bool:
        with get_client(sync_client=True) as client:
            state = client.read_flow_run(flow_run_id).state
        return bool(state and (state.is_cancelling() or state.is_cancelled()))

    try:
        if not within(5, is_cancelled):
            return
    except Exception:
        return
    mark_cancelled(flow_run_id)  # from Cancelling, Prefect would not let the flow end
    raise CancelledError("the run was cancelled in Prefect, so nothing was registered")


def mark_cancelled(flow_run_id: UUID) -> None:
    with contextlib.suppress(Exception), get_client(sync_client=True) as client:
        client.set_flow_run_state(flow_run_id, Cancelled(), force=True)


def _end_with_scheduler() -> None:
    """Left behind by a killed scheduler, a run would wait for its server and keep the one slot."""

    def watch(scheduler: str) -> None:
        while not is_dead(scheduler):
            time.sleep(0.5)
        os._exit(1)

    if scheduler := os.environ.get(_SCHEDULER_VARIABLE):
        threading.Thread(target=watch, args=[scheduler], daemon=True).start()


def close_abandoned(flow_name: str) -> None:
    """Closes the runs, and their tasks, whose process on this machine is gone."""
    with get_client(sync_client=True) as client:
        for run in searches.flow_runs(client, _OPEN, flow=flow_name):
            if (owners := _owners(client, run)) and all(map(is_dead, owners)):
                _crash_tasks(client, run.id)
                ending = Cancelled if run.state_type == StateType.CANCELLING else Crashed
                client.set_flow_run_state(
                    run.id, ending(message="Its process was killed."), force=True
                )


def _owners(client: SyncPrefectClient, run: FlowRun) -> list[str]:
    """The process of this attempt or, until it has one, whichever now serves the deployment."""
    attempt = run.run_count + (run.state_type == StateType.PENDING)
    if (owners := _named(run.tags, _owner_prefix(attempt))) or not run.deployment_id:
        return owners
    try:
        return _named(client.read_deployment(run.deployment_id).tags, _SCHEDULER)
    except ObjectNotFound:
        return _named(run.tags, _SCHEDULER)


def flush(flow_run_id: UUID | None, started: set[UUID], seconds: float) -> None:
    """Task states travel as events. Waits until the server has them, before it may be stopped."""

    def wait() -> None:
        deadline = time.monotonic() + seconds - 0.7
        EventsWorker.drain_all()
        APILogWorker.drain_all()
        if flow_run_id is None:
            return
        with get_client(sync_client=True) as client:
            while time.monotonic() < deadline:
                runs = searches.task_runs(client, flow_run_id)
                final = {run.id for run in runs if run.state and run.state.is_final()}
                if len(final) == len(runs) and final >= started:
                    return
                time.sleep(0.02)
            _crash_tasks(client, flow_run_id)

    with contextlib.suppress(Exception):  # a lost server must not hide the run's own outcome
        within(seconds, wait)


def _crash_tasks(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    for run in searches.task_runs(client, flow_run_id):
        if not (run.state and run.state.is_final()):
            client.set_task_run_state(
                run.id, Crashed(message="Its process ended first."), force=True
            )
