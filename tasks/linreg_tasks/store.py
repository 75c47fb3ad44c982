"""Opens MLflow: a team's servers, or the workspace's own store."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.store.entities import PagedList

from linreg.base.errors import InputError, redact
from linreg_tasks.artifacts import Artifacts
from linreg_tasks.database import embedded_uri
from linreg_tasks.deadline import within
from linreg_tasks.environment import apply_defaults, quieten_mlflow, team_uri
from linreg_tasks.faults import failing_clearly, unless_missing
from linreg_tasks.workspace import Workspace

T = TypeVar("T")

_ANSWER_SECONDS = 10
_PAGE = 1000
_SERVERS = ("http://", "https://")


@dataclass(frozen=True)
class Store:
    uri: str
    registry_uri: str
    client: MlflowClient
    workspace: Workspace
    is_embedded: bool

    def __repr__(self) -> str:
        return f"Store({redact(self.uri)})"

    def failing_clearly(self) -> AbstractContextManager[None]:
        return failing_clearly(_shown(self.uri, self.registry_uri))

    def artifacts(self, location: str) -> Artifacts:
        return Artifacts(location, self.uri, self.registry_uri)

    def run(self, run_id: str) -> Run | None:
        """None once it is deleted for good, as by `mlflow gc`."""
        return unless_missing(self.client.get_run, run_id)


def all_pages(search: Callable[..., PagedList[T]], *arguments: Any, **options: Any) -> list[T]:
    found: list[T] = []
    token = None
    while True:
        page = search(*arguments, max_results=_PAGE, page_token=token, **options)
        found += page
        if not (token := page.token):
            return found


def is_own_store(workspace: Workspace) -> bool:
    return (team_uri() or "") in _own_uris(workspace)


def _own_uris(workspace: Workspace) -> tuple[str, ...]:
    return "", f"sqlite:///{workspace.database}", "sqlite:///mlruns/mlflow.db"


def worker_variables() -> dict[str, str]:
    """What leads a worker to the same stores. One with credentials is the worker's to set."""
    uris = {name: os.environ.get(name) for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")}
    return {name: uri for name, uri in uris.items() if uri and redact(uri) == uri}


def open_store(workspace: Workspace, *, create: bool = True) -> Store:
    """With `create`, it is opened for training."""
    apply_defaults()
    quieten_mlflow()
    own = _own_uris(workspace)
    uri = team_uri() or ""
    registry = os.environ.get("MLFLOW_REGISTRY_URI") or uri
    for each in (uri, registry):
        if each.partition(":")[0] in ("databricks", "databricks-uc", "uc"):
            raise InputError(
                f"MLflow at {redact(each)} is not supported: Databricks' workspace registry has no "
                "aliases, and Unity Catalog cannot search a model's versions by tag; "
                "use an open-source MLflow server"
            )
    if create and uri in own and registry.startswith(_SERVERS):
        raise InputError(
            "MLFLOW_REGISTRY_URI names a server, which cannot register model files that stay in "
            "this workspace; set MLFLOW_TRACKING_URI too"
        )
    is_embedded = uri in own
    uri, registry = (
        embedded_uri(workspace, create=create) if each in own else each for each in (uri, registry)
    )
    # A mistyped URI or a missing driver can raise anything.
    with failing_clearly(_shown(uri, registry), (Exception,)):
        is_ready = is_embedded and uri == registry
        client = MlflowClient(uri, registry) if is_ready else _connect(uri, registry, workspace)
    return Store(uri, registry, client, workspace, is_embedded)


def _connect(uri: str, registry: str, workspace: Workspace) -> MlflowClient:
    def connect() -> MlflowClient:
        client = MlflowClient(uri, registry)
        client.search_experiments(max_results=1)
        client.search_registered_models(max_results=1)
        return client

    seconds = float(os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT") or _ANSWER_SECONDS)
    is_file = uri.startswith("sqlite") or registry.startswith("sqlite")
    with workspace.lock("mlflow") if is_file else nullcontext():  # a new one is slow to create
        client = within(max(seconds, 60) if is_file else seconds, connect)
    if uri.startswith(_SERVERS) or registry.startswith(_SERVERS):
        return cast(MlflowClient, _Impatient(client, seconds))
    return client


class _Impatient:
    """A client whose calls have a deadline. MLflow's one timeout would cut uploads short too."""

    def __init__(self, client: MlflowClient, seconds: float) -> None:
        self._client, self._seconds = client, seconds

    def __getattr__(self, name: str) -> Callable[..., Any]:
        call = getattr(self._client, name)
        return lambda *args, **options: within(self._seconds, partial(call, *args, **options))


def _shown(*uris: str) -> str:
    return " with its registry at ".join(
        uri.removeprefix("sqlite:///") for uri in dict.fromkeys(uris)
    )
