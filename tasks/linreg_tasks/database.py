"""The workspace's own MLflow database, kept sound through upgrades and moves."""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path
from urllib.parse import quote

import mlflow

from linreg.base.errors import InputError, ServiceError
from linreg.base.files import write_atomically
from linreg_tasks.faults import DAMAGED, failing_clearly
from linreg_tasks.workspace import Workspace

_LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def embedded_uri(workspace: Workspace, *, create: bool) -> str:
    database, note = workspace.database, workspace.mlruns / "workspace.json"
    if not create and not database.exists():
        raise InputError(
            f"nothing has been trained in {workspace.root}, and MLFLOW_TRACKING_URI is not set"
        )
    state = {"root": str(workspace.mlruns), "mlflow": mlflow.__version__}
    with workspace.lock("mlflow"), failing_clearly(str(database)):
        workspace.mlruns.mkdir(exist_ok=True)
        known: dict[str, str] = {}
        if database.exists():
            _require_usable(database, to_write=create)
            with failing_clearly(str(note), (ValueError,)):
                known = json.loads(note.read_text()) if note.exists() else {}
        if known.get("mlflow") != state["mlflow"]:
            _migrate(database)
        if known.get("root", state["root"]) != state["root"]:
            _relocate(database, known["root"], state["root"])
        if known != state:
            write_atomically(note, json.dumps(state).encode())
    return _sqlite_uri(database)


def _require_usable(database: Path, *, to_write: bool) -> None:
    """MLflow would try for minutes to open a locked-away file, and start anew in an emptied one."""
    if to_write and not all(os.access(each, os.W_OK) for each in (database, database.parent)):
        raise ServiceError(f"MLflow's database {database}, or its folder, is read-only")
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection:
        if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            raise ServiceError(f"MLflow's database {database} is empty; {DAMAGED}")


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
        for table, column in _LOCATION_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :after || substr({column}, length(:before) + 1) "
                f"WHERE substr({column}, 1, length(:before)) = :before",
                {"before": before, "after": after},
            )
