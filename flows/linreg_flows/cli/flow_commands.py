"""The commands that run Prefect: train, schedule and ui."""

import contextlib
import contextvars
import importlib
import os
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

from filelock import Timeout

from linreg.base.errors import InputError, ServiceError, redact
from linreg.sources.databases.addresses import address_of
from linreg.training.grid import Grid
from linreg.training.settings import Training, locations
from linreg_flows.cli import process
from linreg_flows.cli.outcome import show_outcome, show_sweep
from linreg_flows.cli.output import progress, say, show_json
from linreg_flows.options import Scheduling, parse
from linreg_flows.servers import prefect_api
from linreg_flows.servers.addresses import USUAL_PORTS, Address
from linreg_flows.servers.child import ChildServer
from linreg_flows.servers.shared import SharedServer, also_at
from linreg_tasks.environment import quieten_mlflow, team_uri
from linreg_tasks.workspace import Workspace

_STORES = [f"mlflow.store.{part}.sqlalchemy_store" for part in ("tracking", "model_registry")]


def _start(
    this: process.Process, data: list[str], flow: str, *, is_told: bool
) -> ChildServer | None:
    """Loads a flow's module while its server loads its own code. That may turn out unneeded."""
    is_served = os.environ.get("PREFECT_API_URL") or Address(Workspace.here(), "prefect").read()
    server = None if is_served else ChildServer("prefect_main")
    this.cleanups += [server.stop] if server else []
    with process.importing():
        from linreg.sources.discovery import discover

        local = [each for each in data if "://" not in each and not address_of(each)]
        if local and not is_told:
            discover(local)  # with nobody to tell, a missing file needs no server or store
        if server and prefect_api.team_url():
            server.stop()
        elif server:
            server.start("api")
        # The others are needed later, and free to load while the server starts.
        stores = [] if team_uri() else _STORES
        for module in [f"linreg_flows.{flow}", "numba", *stores]:
            importlib.import_module(module)
    return server


def sweep(this: process.Process, options: dict[str, Any], as_json: bool) -> None:
    data = locations(options.pop("data", None))
    grid = Grid.parse(options)
    with progress("Starting"):
        server = _start(this, data, "sweeping", is_told=False)
        from linreg_flows.sweeping import run_sweep

        swept, result = run_sweep(data, grid, options, server)
    if as_json:
        show_json(result)
    else:
        show_sweep(swept, result)


def train(this: process.Process, options: dict[str, Any], as_json: bool) -> int:
    data = options.pop("data", None)
    settings, data = Training.parse(options), locations(data)
    has_record = team_uri() or Workspace.here().database.exists()
    with progress("Starting"):
        server = _start(
            this, data, "training", is_told=bool(has_record or settings.afterwards.notify)
        )
        from linreg_flows import pipeline, training

        team = prefect_api.team_url()
        reached, over = pipeline.Progress(), threading.Lock()

        def leave_if_server_is_lost(url: str) -> None:
            """Prefect would wait for minutes. Training needs no server, so it finishes first."""
            while not over.locked():
                time.sleep(2)
                fault = reached.is_over and prefect_api.unreachable(url)
                if fault and over.acquire(blocking=False):
                    say(f"The run finished, but {fault}")
                    status = 1
                    try:
                        status = show_outcome(reached, as_json)
                    finally:
                        this.leave(status)

        if team:
            watch = partial(contextvars.copy_context().run, leave_if_server_is_lost, team)
            threading.Thread(target=watch, daemon=True).start()
        try:
            training.run_alone(data, settings, options, reached, server)
        except Exception:
            if not reached.result:
                raise
        finally:
            over.acquire()  # only one thread tells the outcome
    return show_outcome(reached, as_json)


def schedule(this: process.Process, options: dict[str, Any], as_json: bool) -> None:
    when = parse(Scheduling, options)
    if options.get("accept"):
        raise InputError(
            "--accept on a schedule would wave through whatever the file comes to hold; "
            "run `linreg train` with it once instead"
        )
    data = options.pop("data", None)
    options = {name: options[name] for name in options if name not in when.__struct_fields__}
    settings, data = Training.parse(options), locations(data)
    with process.importing():
        from linreg.sources.discovery import discover
        from linreg.summaries.dataset import Dataset
        from linreg.summaries.survey import Survey
        from linreg_flows import scheduling
        from linreg_tasks.store import open_store

    deployment = scheduling.deployment_for(data, settings, options, when)
    facts = {
        "deployment": f"{deployment.flow_name}/{settings.name}",
        "cron": when.cron,
        "timezone": when.timezone,
    }
    if when.work_pool:
        if not prefect_api.team_url():
            raise InputError("--work-pool needs your team's server: set PREFECT_API_URL")
        with prefect_api.connected():
            scheduling.send_to_pool(deployment)
        _report(facts, f"Deployed {facts['deployment']} to work pool {when.work_pool}.", as_json)
        return
    # A slip should show now, not at two in the morning. An empty folder may yet be filled.
    if present := [each for each in data if not Path(each).is_dir() or any(Path(each).iterdir())]:
        Survey(Dataset(discover(present, settings.reading), settings.reading), settings.roles)
    workspace = Workspace.here()
    if team_uri():
        open_store(workspace)
    try:
        with (
            workspace.lock(f"schedule-{settings.name}").acquire(timeout=0),
            contextlib.nullcontext()
            if prefect_api.team_url()
            else SharedServer(workspace) as server,
            prefect_api.connected(server) as api,
        ):
            message = (
                f"Training {settings.name} at '{when.cron}' ({when.timezone}), through {api}. "
                "Ctrl-C stops."
            )
            this.cleanups.insert(0, process.end_children)
            on_ready = partial(_report, facts | {"api": api}, message, as_json)
            scheduling.serve(deployment, api, server, on_ready)
    except Timeout:
        raise InputError(
            f"a schedule for {settings.name} is already running in this workspace"
        ) from None


def _report(facts: dict[str, str], message: str, as_json: bool) -> None:
    say(message)
    if as_json:
        show_json({name: redact(value) for name, value in facts.items()})


def ui(
    this: process.Process, mlflow_port: int | None, prefect_port: int | None, as_json: bool
) -> None:
    workspace = Workspace.here()
    mlflow = ChildServer("mlflow_main", mlflow_port, USUAL_PORTS["mlflow"])
    this.cleanups.append(mlflow.stop)
    with contextlib.ExitStack() as stack:
        with progress("Starting the UIs"):
            prefect = stack.enter_context(SharedServer(workspace))
            url = stack.enter_context(
                also_at(workspace, prefect.ensure(prefect_port), prefect_port)
            )
            with process.importing():
                from linreg_tasks.database import embedded_uri
            quieten_mlflow()
            mlflow.start(embedded_uri(workspace, create=True))
            mlflow.wait(log := workspace.folder() / "mlflow-ui.log")
        address = Address(workspace, "mlflow")
        stack.enter_context(address.publish(mlflow.url))
        if as_json:
            show_json({"mlflow": mlflow.url, "prefect": url})
        else:
            print(f"MLflow:  {mlflow.url}\nPrefect: {url}", flush=True)
        say("Ctrl-C stops them. Prefect's stays for as long as a schedule or a run needs it.")
        with contextlib.suppress(KeyboardInterrupt):
            while mlflow.is_running:
                time.sleep(0.5)
                prefect.ensure()
                if not address.read():  # a later `linreg ui` has come and gone
                    stack.enter_context(address.publish(mlflow.url))
            raise ServiceError(f"MLflow's server ended; see {log}")
