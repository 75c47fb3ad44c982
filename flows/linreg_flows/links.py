"""Links between a run's pages in Prefect and in MLflow."""

import contextlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from linreg_flows.servers import prefect_api
from linreg_flows.servers.addresses import FORWARDS, HOST, USUAL_PORTS, Address
from linreg_tasks import tracking
from linreg_tasks.experiment import Experiment
from linreg_tasks.origin import Origin
from linreg_tasks.store import is_own_store
from linreg_tasks.workspace import Workspace


def _to_flow_run(*, is_for_own_mlflow: bool = False) -> str:
    """The workspace's own UIs forward to each other, since their ports may change."""
    root = _public(get_current_settings().ui_url or "")
    if is_for_own_mlflow and prefect_api.is_own():
        root = FORWARDS["prefect"]
    return f"{root}/runs/flow-run/{flow_run.id}"


def origin_of(flow_name: str, name: str, params: Mapping[str, Any]) -> Origin:
    """For the MLflow run of the current flow run."""
    workspace = Workspace.here()
    tags = {
        "prefect.flow_run_id": str(flow_run.id),
        "prefect.flow_run_url": _to_flow_run(),
        "mlflow.source.name": flow_name,
    }
    page = _to_flow_run(is_for_own_mlflow=is_own_store(workspace))
    return Origin.now(name, workspace, params, tags, page)


def publish(summary: str, key: str, title: str, experiment: Experiment, run_id: str) -> None:
    """Gives the flow run an artifact that leads to MLflow. That is worth no failure."""
    with contextlib.suppress(Exception):
        lead = f"Its MLflow run is {run_id}."
        if root := _mlflow_root(experiment):
            page = f"{root}/{tracking.page_of(experiment, run_id)}"
            lead = f"[Report]({page}{tracking.REPORT_PAGE}) · [MLflow run]({page})"
        create_markdown_artifact(f"{lead}\n\n{summary}", key, title)


def _mlflow_root(experiment: Experiment) -> str | None:
    """None for a team's database, whose UI could be anywhere."""
    store = experiment.store
    if not store.is_embedded:
        return _public(store.uri) if store.uri.startswith(("http://", "https://")) else None
    if prefect_api.is_own():
        return FORWARDS["mlflow"]
    return Address(store.workspace, "mlflow").read() or f"http://{HOST}:{USUAL_PORTS['mlflow']}"


def _public(url: str) -> str:
    """Without credentials, and without anything that would end a Markdown link."""
    parts = urlsplit(url)
    root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return quote(root.rstrip("/"), safe=":/[]%")
