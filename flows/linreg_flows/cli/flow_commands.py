"""The commands that run Prefect: train, schedule and ui."""

import contextlib
import contextvars
import importlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import Timeout

from linreg.base.errors import InputError, ServiceError, redact
from linreg_flows.cli import process
from linreg_flows.cli.output import progress, say, show, show_json
from linreg_flows.options import Scheduling, Training, parse
from linreg_flows.servers import prefect_api
from linreg_flows.servers.child import ChildServer
from linreg_tasks.workspace import Workspace

if TYPE_CHECKING:
    from linreg.training.run import Run
    from linreg_flows.pipeline import Witness

BLOCKED = 3
_MLFLOW_PORT = 5000


def train(options: dict[str, Any], as_json: bool) -> int:
    data = options.pop("data", None)
    settings = Training.parse(data, options)
    prefect_api.load_early()
    process.cleanups.append(prefect_api.stop_all)
    with progress("Starting"):
        with process.importing():
            _look_at(settings)
            prefect_api.start_early()
            from linreg_flows import pipeline, training

            _load_while_the_server_starts()
        with (
            pipeline.witnessed() as seen,
            _watching_team_server(seen),
            contextlib.suppress(pipeline.BlockedError),
        ):
            training.train(list(settings.data), **options)
    result = seen.result
    if as_json:
        show_json(result)
    elif seen.run:
        _show_run(seen.run, result)
    if result["decision"] == "blocked":
        say(f"Blocked: {result['reason']}")
        return BLOCKED
    return 0


def _load_while_the_server_starts() -> None:
    modules = ["linreg.report.pages", "numba"]
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        modules += [
            f"mlflow.store.{part}.sqlalchemy_store" for part in ("tracking", "model_registry")
        ]
    for module in modules:
        importlib.import_module(module)


def _look_at(settings: Training) -> None:
    """Catches a missing file before any server or store is touched."""
    from linreg.sources.files import discover

    if local := [location for location in settings.data if "://" not in location]:
        discover(local)


@contextlib.contextmanager
def _watching_team_server(seen: "Witness") -> Iterator[None]:
    """Prefect waits for minutes on a lost server. Training needs none, so it finishes first."""
    url, over = prefect_api.team_url(), threading.Event()

    def watch() -> None:
        while not over.wait(2):
            if (
                url
                and seen.result
                and (fault := prefect_api.unreachable(url))
                and not over.is_set()
            ):
                say(f"Error: {fault}{seen.what_is_safe()}")
                process.leave(1)

    threading.Thread(target=contextvars.copy_context().run, args=[watch], daemon=True).start()
    try:
        yield
    except (InputError, ServiceError):
        raise
    except Exception:
        if url and (fault := prefect_api.unreachable(url, 2)):
            raise ServiceError(fault + seen.what_is_safe()) from None
        raise
    finally:
        over.set()


def _show_run(run: "Run", result: dict[str, Any]) -> None:
    from linreg.report import story, terminal

    rows, files, evaluation = result["rows"], result["files"], run.evaluation
    line = terminal.line
    version = (
        f" Registered as version {result['version']}." if result["decision"] != "unchanged" else ""
    )
    show(
        line(
            f"{run.name}: {rows['train']:,} training rows, {rows['test']:,} held out; "
            f"files: {files['read']:,} read, {files['cached']:,} cached",
            "bold",
        ),
        *terminal.columns_view(list(result["columns"].items())),
        "",
        terminal.table(
            story.COMPARISON_HEADER,
            story.comparison_rows(evaluation),
            left=2,
            bold=evaluation.selected.solver,
        ),
        "",
        *terminal.notes(run.notices),
        line(story.verdict(run)[0]),
        line(f"{story.HEADLINES[run.decision.outcome]}. {run.decision.reason}{version}", "bold"),
        line(f"Report: {os.path.relpath(result['report'], Path.cwd())}"),
    )


def schedule(options: dict[str, Any], as_json: bool) -> None:
    when = parse(Scheduling, options)
    if options.get("accept"):
        raise InputError(
            "--accept on a schedule would wave through whatever the file comes to hold; "
            "run `linreg train` with it once instead"
        )
    data = options.pop("data", None)
    options = {
        name: value for name, value in options.items() if name not in Scheduling.__struct_fields__
    }
    settings = Training.parse(data, options)
    with process.importing():
        from linreg.sources.files import discover
        from linreg.summaries.dataset import Dataset
        from linreg.summaries.survey import Survey
        from linreg_flows import scheduling
        from linreg_tasks.store import open_store, team_uri

    deployment, workspace = scheduling.deployment_for(settings, options, when), Workspace.here()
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
    if present := [
        each
        for each in settings.data
        if not (Path(each).is_dir() and not any(Path(each).iterdir()))
    ]:
        Survey(Dataset(discover(present), settings.reading), settings.roles)
    if team_uri():
        open_store(workspace)
    process.cleanups.append(prefect_api.stop_all)
    try:
        with (
            workspace.lock(f"schedule-{settings.name}").acquire(timeout=0),
            prefect_api.connected(mode="full") as api,
        ):
            message = (
                f"Training {settings.name} at '{when.cron}' ({when.timezone}), through {api}. "
                "Ctrl-C stops."
            )
            process.cleanups.insert(0, process.end_children)
            scheduling.serve(
                deployment, api, lambda: _report(facts | {"api": api}, message, as_json)
            )
    except Timeout:
        raise InputError(
            f"a schedule for {settings.name} is already running in this workspace"
        ) from None


def _report(facts: dict[str, str], message: str, as_json: bool) -> None:
    say(message)
    if as_json:
        show_json({name: redact(value) for name, value in facts.items()})


def ui(mlflow_port: int | None, prefect_port: int | None, as_json: bool) -> None:
    workspace = Workspace.here()
    servers = {
        "mlflow": ChildServer(
            "mlflow_main",
            port=_MLFLOW_PORT if mlflow_port is None else mlflow_port,
            any_port=mlflow_port is None,
        ),
        "prefect": ChildServer(
            "prefect_main",
            port=prefect_api.UI_PORT if prefect_port is None else prefect_port,
            any_port=prefect_port is None,
        ),
    }
    process.cleanups.extend(server.stop for server in servers.values())
    with progress("Starting the UIs"):
        workspace.folder("prefect")
        servers["prefect"].start("full")
        with process.importing():
            from linreg_tasks.store import embedded_uri
        servers["mlflow"].start(embedded_uri(workspace, create=True))
        servers["mlflow"].wait(workspace.folder() / "mlflow-ui.log")
        servers["prefect"].wait(workspace.folder("prefect") / "server.log")
    if as_json:
        show_json({name: server.url for name, server in servers.items()})
    else:
        print(f"MLflow:  {servers['mlflow'].url}\nPrefect: {servers['prefect'].url}", flush=True)
    say("Ctrl-C stops both.")
    with contextlib.suppress(KeyboardInterrupt):
        while all(server.is_running for server in servers.values()):
            time.sleep(0.5)
        raise ServiceError(f"a UI server ended; see the logs in {workspace.folder()}")
