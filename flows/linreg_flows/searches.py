"""Whole answers to searches of Prefect, whose server gives one page at a time."""

from collections.abc import Callable, Sequence
from typing import TypeVar
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, StateType, TaskRun
from prefect.client.schemas.sorting import FlowRunSort, TaskRunSort

T = TypeVar("T")


def flow_runs(
    client: SyncPrefectClient,
    states: Sequence[StateType],
    *,
    flow: str | None = None,
    deployment: UUID | None = None,
) -> list[FlowRun]:
    state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(states)))
    of_deployment = filters.FlowRunFilterDeploymentId(any_=[deployment]) if deployment else None
    of_flow = filters.FlowFilter(name=filters.FlowFilterName(any_=[flow])) if flow else None
    of_run = filters.FlowRunFilter(state=state, deployment_id=of_deployment)
    return _all_pages(
        client.read_flow_runs, flow_filter=of_flow, flow_run_filter=of_run, sort=FlowRunSort.ID_DESC
    )


def task_runs(client: SyncPrefectClient, flow_run_id: UUID) -> list[TaskRun]:
    of_run = filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[flow_run_id]))
    return _all_pages(client.read_task_runs, flow_run_filter=of_run, sort=TaskRunSort.ID_DESC)


def _all_pages(read: Callable[..., list[T]], **search: object) -> list[T]:
    """The size of a page is the server's own setting, so only an empty one marks the end."""
    found: list[T] = []
    while page := read(offset=len(found), **search):
        found += page
    return found
