"""The sweep flow: every combination of some options, compared and tracked. It registers nothing."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from uuid import UUID

from msgspec import structs
from prefect import Flow, tags
from prefect.context import TagsContext
from prefect.utilities.annotations import opaque

from linreg.report import results
from linreg.summaries.dataset import Dataset
from linreg.training.commands import train_command
from linreg.training.grid import Grid
from linreg.training.sweep import Sweep
from linreg_flows import housekeeping, links
from linreg_flows.parameters import for_display
from linreg_flows.servers import prefect_api
from linreg_flows.servers.child import ChildServer
from linreg_tasks import sweep_steps
from linreg_tasks.declaring import failing_plainly, whole
from linreg_tasks.environment import team_uri
from linreg_tasks.experiment import Experiment
from linreg_tasks.store import open_store
from linreg_tasks.workspace import Workspace

FLOW_NAME = "linreg-sweep"


def run_sweep(
    data: list[str], grid: Grid, shown: Mapping[str, Any], server: ChildServer | None
) -> tuple[Sweep, dict[str, Any]]:
    """With its own server if none is set. Prefect displays `shown`."""
    flow_runs: list[UUID] = []

    def sweep(**options: Any) -> Any:
        with TagsContext(current_tags=set()):  # a tagged task must ask the server to start
            flow_runs.append(housekeeping.claim_run())
            housekeeping.close_abandoned(FLOW_NAME)
            return opaque(_sweep(data, grid))

    flow: Any = Flow(
        failing_plainly(sweep),
        name=FLOW_NAME,
        flow_run_name=f"sweep of {grid.name}",
        persist_result=False,
        validate_parameters=False,
    )
    flow.task_runs = set()
    with prefect_api.connected(server), tags(housekeeping.owner_tag()):
        try:
            swept, result = flow(**for_display({"data": data, **shown})).unwrap()
        finally:
            housekeeping.flush(next(iter(flow_runs), None), flow.task_runs, 2.5)
    return swept, result


def _sweep(data: list[str], grid: Grid) -> tuple[Sweep, dict[str, Any]]:
    workspace, settings = Workspace.here(), grid.combinations[0].settings
    params = {"data": data} | settings.flattened() | grid.axes
    origin = links.origin_of(FLOW_NAME, grid.name, params)
    store = open_store(workspace) if team_uri() else None  # a team's should fail before the work
    locate = partial(Dataset.open, data, settings.reading, workspace.folder("cache"))
    swept, command = sweep_steps.sweep(locate, whole(grid)), ""
    if best := swept.best:
        chosen = best.combination.settings
        running = structs.replace(chosen.running, solvers=(best.solver,))
        command = train_command(data, structs.replace(chosen, running=running))
    experiment = Experiment(store or open_store(workspace), grid.name)
    tracked = sweep_steps.track(whole(swept), experiment, origin, command)
    links.publish(sweep_steps.summary_of(swept), "sweep", "Sweep", experiment, tracked.run_id)
    return swept, results.swept(swept, tracked.run_id, tracked.trial_ids, tracked.report, command)
