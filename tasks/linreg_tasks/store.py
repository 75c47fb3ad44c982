"""Opens MLflow: a team's server, or the workspace's own store, which it keeps sound."""

import contextlib
import json
import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from linreg.base.errors import InputError, ServiceError, redact
from linreg.base.storage import write_atomically
from linreg_tasks.deadline import within
from linreg_tasks.workspace import Workspace

_ANSWER_SECONDS = 6
_LOCATION_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}

logging.getLogger("mlflow.store").setLevel(logging.WARNING)


@dataclass(frozen=True)
class Store:
    uri: str
    client: MlflowClient
    workspace: Workspace
    is_embedded: bool

    def __repr__(self) -> str:
        return f"Store({redact(self.uri)})"

    @contextlib.contextmanager
    def failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, OSError) as error:
            raise ServiceError(_trouble(self.uri, error)) from None

    def download(self, run_id: str, path: str) -> bytes | None:
        """An artifact's bytes, or None if the run has no such artifact."""
        folder = path.rpartition("/")[0] or None
        if path not in [each.path for each in self.client.list_artifacts(run_id, folder)]:
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self.client.download_artifacts(run_id, path, scratch)).read_bytes()


def team_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def worker_variables() -> dict[str, str]:
    """What leads a worker to the same stores. One with credentials is the worker's to set."""
    uris = {name: os.environ.get(name) for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")}
    return {name: uri for name, uri in uris.items() if uri and redact(uri) == uri}


def is_missing(error: MlflowException) -> bool:
    """Only the store's own word counts: a proxy's 404 or an outage is not an absence."""
    return bool(error.error_code == "RESOURCE_DOES_NOT_EXIST")


def open_store(workspace: Workspace, *, create: bool = True) -> Store:
    uri = team_uri()
    if uri is None or uri.removeprefix("sqlite:///") in (
        str(workspace.database),
        "mlruns/mlflow.db",
    ):
        uri = embedded_uri(workspace, create=create)
        return Store(uri, MlflowClient(uri, uri), workspace, is_embedded=True)

    def connect() -> MlflowClient:
        client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
        client.search_experiments(max_results=1)
        return client

    try:
        if uri.startswith("sqlite"):  # a new one takes a while to create
            with workspace.lock("mlflow"):
                return Store(uri, connect(), workspace, is_embedded=False)
        return Store(uri, within(_ANSWER_SECONDS, connect), workspace, is_embedded=False)
    except Exception as error:
        raise ServiceError(_trouble(uri, error)) from None


def _trouble(uri: str, error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0] or f"no answer in {_ANSWER_SECONDS} s"
    if "Max retries exceeded" in cause:
        cause = "it cannot be reached"
    return redact(f"MLflow at {uri} failed: {cause[:300]}")


def embedded_uri(workspace: Workspace, *, create: bool) -> str:
    database, note = workspace.database, workspace.mlruns / "workspace.json"
    if not create and not database.exists():
        raise InputError(
            f"nothing has been trained in {workspace.root}, and MLFLOW_TRACKING_URI is not set"
        )
    state = {"root": str(workspace.mlruns), "mlflow": mlflow.__version__}
    with workspace.lock("mlflow"):
        workspace.mlruns.mkdir(exist_ok=True)
        known = json.loads(note.read_text()) if note.exists() and database.exists() else {}
        if known.get("mlflow") != state["mlflow"]:
            _migrate(database)
        if known.get("root", state["root"]) != state["root"]:
            _relocate(database, known["root"], state["root"])
        if known != state:
            write_atomically(note, json.dumps(state).encode())
    return _sqlite_uri(database)


def _sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database)) if set(str(database)) & set('?%') else database}"


def _migrate(database: Path) -> None:
    """Creates or upgrades a copy, which then takes the store's place: a kill cannot break it."""
    from mlflow.store.db.utils import _initialize_tables, _upgrade_db
    from sqlalchemy import URL, create_engine

    scratch = database.with_name("mlflow.building.db")
    for leftover in database.parent.glob("mlflow.building.db*"):
        leftover.unlink()
    if exists := database.exists():
        with contextlib.closing(sqlite3.connect(database)) as source:
            source.execute("VACUUM INTO ?", (str(scratch),))
        shutil.copyfile(scratch, database.with_name("mlflow.before-upgrade.db"))
    engine = create_engine(URL.create("sqlite", database=str(scratch)))
    if exists:
        _upgrade_db(engine)
    else:
        _initialize_tables(engine)
    engine.dispose()
    scratch.replace(database)
    # Opening it once adds the default experiment, which is not safe to do from two processes.
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(_sqlite_uri(database), database.parent.as_uri())


def _relocate(database: Path, old: str, new: str) -> None:
    """MLflow stores absolute locations, and would quietly write to the old folder."""
    before, after = Path(old).as_uri() + "/", Path(new).as_uri() + "/"
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for table, columns in _LOCATION_COLUMNS.items():
            for column in columns:
                connection.execute(
                    f"UPDATE {table} SET {column} = :after || substr({column}, "
                    "length(:before) + 1) "
                    f"WHERE substr({column}, 1, length(:before)) = :before",
                    {"before": before, "after": after},
                )
