"""The training flow as a Prefect deployment: served by this process, or sent to a work pool."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect._vendor.croniter.croniter import CroniterBadDateError, croniter
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import (
    ConcurrencyLimitConfig,
    ConcurrencyLimitStrategy,
    FlowRun,
    StateType,
)
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound, PrefectException
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Cancelled
from prefect.types.entrypoint import EntrypointType

from linreg.base.errors import InputError, ServiceError, quoted, redact
from linreg.training.forecast import refuse_output_among
from linreg.training.settings import Training
from linreg_flows import form, housekeeping, parameters, searches
from linreg_flows.options import Scheduling
from linreg_flows.pipeline import FLOW_NAME
from linreg_flows.servers.shared import SharedServer
from linreg_flows.training import train
from linreg_tasks.environment import team_uri
from linreg_tasks.notifying import refuse_unusable
from linreg_tasks.store import worker_variables

_POLL_SECONDS, _TEND_SECONDS = 3, 15


def deployment_for(
    data: list[str], settings: Training, options: Mapping[str, Any], when: Scheduling
) -> RunnerDeployment:
    afterwards = settings.afterwards
    if afterwards.notify:
        refuse_unusable(afterwards.notify)
    if afterwards.predict_output:
        refuse_output_among([*data, *afterwards.predict], afterwards.predict_output)
    for location in (*data, *afterwards.predict, settings.running.dask or ""):
        if redact(location) != location:
            raise InputError(
                f"{redact(location)} holds credentials, which Prefect would store; "
                "put them in the environment, such as PGPASSWORD, "
                "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
    try:
        CronSchedule(cron=when.cron, timezone=when.timezone)
        croniter(when.cron, datetime.now()).get_next()  # as the server will ask
    except CroniterBadDateError:
        raise InputError(
            f"--cron {quoted(when.cron)} names a date that never comes; "
            "its fields are minute, hour, day, month and weekday"
        ) from None
    except ValueError:
        raise InputError(
            f"--cron {quoted(when.cron)} with --timezone "
            f"{quoted(when.timezone)} is not a schedule; "
            "write one like --cron '0 2 * * *' --timezone Europe/Paris"
        ) from None
    # `serve` itself cancels the schedule's own runs, and lets the others wait.
    on_overlap = ConcurrencyLimitStrategy("CANCEL_NEW" if when.work_pool else "ENQUEUE")
    deployment = RunnerDeployment.from_flow(
        train,
        name=settings.name,
        schedule=Cron(when.cron, timezone=when.timezone),
        parameters={"data": data, **form.filled_in(options)},
        enforce_parameter_schema=False,  # a caller may also spell an option as its flag does
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=on_overlap),
        work_pool_name=when.work_pool,
        tags=[] if when.work_pool else [housekeeping.scheduler_tag()],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    deployment._parameter_openapi_schema = form.schema()  # Prefect's own knows only the names
    return deployment


def _store_parameters(deployment: RunnerDeployment) -> None:
    """Those that are too long or too secret to stand in the deployment."""
    given = deployment.parameters
    given["data"] = parameters.deposit(given["data"])
    if urls := given.get("notify"):
        given["notify"] = parameters.lock_away(urls, deployment.name)


def send_to_pool(deployment: RunnerDeployment) -> UUID:
    with get_client(sync_client=True) as client:
        try:
            pool = client.read_work_pool(deployment.work_pool_name or "")
        except ObjectNotFound:
            raise InputError(f"there is no work pool {quoted(deployment.work_pool_name)}") from None
    deployment.job_variables = {"env": worker_variables()}
    if pool.type == "process":
        deployment.job_variables["working_dir"] = str(Path.cwd())
    elif not team_uri():
        raise InputError(
            "a worker's own folder does not last; set MLFLOW_TRACKING_URI to your team's server"
        )
    _store_parameters(deployment)
    return UUID(str(deployment.apply()))


def serve(
    deployment: RunnerDeployment,
    api: str,
    server: SharedServer | None,
    on_ready: Callable[[], None],
) -> None:
    """Runs one run at a time, each in a process of its own, until interrupted."""
    os.environ["PREFECT_API_URL"] = api
    os.environ["PYTHONSAFEPATH"] = "1"  # keeps the workspace's own modules out of the runs' imports
    housekeeping.adopt_runs()
    housekeeping.close_abandoned(FLOW_NAME)
    missed = _cancel_missed(deployment.name)
    _store_parameters(deployment)
    runner = Runner(query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=1)

    def skip_overlap() -> None:
        """The runner would queue these too, as it does the runs that a person asks for."""
        if not runner.has_slots_available():
            with get_client(sync_client=True) as client:
                stored = client.read_deployment_by_name(f"{FLOW_NAME}/{deployment.name}")
                if searches.flow_runs(client, [StateType.RUNNING], deployment=stored.id):
                    waiting = _overdue(client, stored, StateType.SCHEDULED)
                    due = [run for run in waiting if run.auto_scheduled]
                    _cancel(client, due, "It fell due during another run.")

    chores: list[tuple[float, Callable[[], object]]] = [
        (_POLL_SECONDS, skip_overlap),
        # A run that outlives an earlier scheduler for a moment must not keep the slot for good.
        (_TEND_SECONDS, partial(housekeeping.close_abandoned, FLOW_NAME)),
        *([(1, server.ensure)] if server else []),
    ]

    async def run() -> None:
        deployment_id = await runner.aadd_deployment(deployment)
        if missed:  # one run, with today's parameters, makes up for them all
            async with get_client() as client:
                await client.create_flow_run_from_deployment(deployment_id)
        on_ready()
        tending = [asyncio.create_task(_repeat(*chore)) for chore in chores]
        try:
            await runner.start()
        finally:
            for task in tending:
                task.cancel()

    asyncio.run(run())


async def _repeat(seconds: float, chore: Callable[[], object]) -> None:
    while True:
        await asyncio.sleep(seconds)
        with contextlib.suppress(httpx.HTTPError, PrefectException, InputError, ServiceError):
            await asyncio.to_thread(chore)


def _cancel_missed(name: str) -> bool:
    """Spares a retry, and a run with options of its own. Frees the slot, if its run is gone."""
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(f"{FLOW_NAME}/{name}")
        except ObjectNotFound:
            return False
        missed = [
            run
            for run in _overdue(client, deployment, StateType.SCHEDULED, StateType.PENDING)
            if run.auto_scheduled or (run.parameters == deployment.parameters and not run.run_count)
        ]
        _cancel(client, missed, "Missed; one later run makes up for it.")
        running = searches.flow_runs(client, [StateType.RUNNING], deployment=deployment.id)
        if deployment.global_concurrency_limit and not running:
            freed = GlobalConcurrencyLimitUpdate(active_slots=0)
            client.update_global_concurrency_limit(deployment.global_concurrency_limit.name, freed)
    return bool(missed)


def _overdue(
    client: SyncPrefectClient, deployment: DeploymentResponse, *states: StateType
) -> list[FlowRun]:
    now, runs = datetime.now(UTC), searches.flow_runs(client, states, deployment=deployment.id)
    return [run for run in runs if run.expected_start_time and run.expected_start_time < now]


def _cancel(client: SyncPrefectClient, runs: list[FlowRun], why: str) -> None:
    for run in runs:
        client.set_flow_run_state(run.id, Cancelled(message=why), force=True)
