"""The workspace's Prefect server. Its order is `api` for one run, or `shared` for all commands."""

import asyncio
import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import httpx
from starlette.responses import JSONResponse

from linreg_flows.servers import serving
from linreg_flows.servers.addresses import Address, without_users
from linreg_flows.servers.patience import patient

# What automations need, and one run does not: it would start later, and nobody could see them.
_FOR_AUTOMATIONS: tuple[Any, ...] = (
    "server.services.triggers.enabled",
    "server.services.event_persister.enabled",
    "server.register_blocks_on_start",
    "server.memoize_block_auto_registration",
)


def main() -> None:
    workspace = serving.workspace()
    held: list[IO[str]] = []
    address = Address(workspace, "prefect")

    def outlast_other_users() -> None:
        if held:
            held.append(without_users(workspace))
            address.withdraw()  # an ending process frees its locks in no set order

    orders = serving.follow_parent(outlast_other_users)
    home = workspace.root / ".linreg" / "prefect"
    os.environ |= {
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": os.devnull,
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_DATABASE_TIMEOUT": "30",
        "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "3",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    from prefect.server.api.server import create_app
    from prefect.settings import temporary_settings

    is_shared = orders.get() == "shared"
    explain = partial(_explained, home)
    with (
        serving.reporting(workspace.folder("prefect") / "server.log", explain) as pipe,
        temporary_settings(dict.fromkeys(_FOR_AUTOMATIONS, is_shared)),
    ):
        # Held until the server is up: two that start at once lock each other out of SQLite.
        lock = workspace.lock("prefect")
        lock.acquire()
        _prepare_database(home)

        def on_ready(url: str) -> None:
            lock.release()
            if is_shared:
                held.append(address.publish(url))
            threading.Thread(target=_warm_up, args=[url], daemon=True).start()

        app = create_app(ephemeral=not is_shared)
        _tell_database_faults(app.api_app, explain)  # type: ignore[attr-defined]
        serving.serve(patient(app) if is_shared else app, pipe, on_ready)


def _prepare_database(home: Path) -> None:
    from prefect.server.database import provide_database_interface

    migrated, database = home / f"migrated-{version('prefect')}", home / "prefect.db"
    if not (migrated.exists() and database.exists()):
        if not any(home.glob("migrated-*")):
            for unfinished in home.glob("prefect.db*"):
                unfinished.unlink()
        asyncio.run(provide_database_interface().create_db())
        migrated.touch()
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection:
        connection.execute("SELECT id FROM flow_run LIMIT 1")


def _tell_database_faults(api: Any, explain: Callable[[Exception], str]) -> None:
    """Prefect itself would answer only "Service Unavailable"."""
    usual = api.exception_handlers[Exception]

    async def answer(request: Any, error: Exception) -> Any:
        response = await usual(request, error)
        if response.status_code >= 500 and _database_fault(error):
            return JSONResponse({"exception_message": explain(error)}, response.status_code)
        return response

    api.add_exception_handler(Exception, answer)


def _database_fault(error: Exception) -> sqlite3.Error | None:
    cause = getattr(error, "orig", error)  # SQLAlchemy wraps it
    return cause if isinstance(cause, sqlite3.Error) else None


def _explained(home: Path, error: Exception) -> str:
    if (fault := _database_fault(error)) is None:
        return str(error)
    return (
        f"Prefect's database {home / 'prefect.db'} cannot be used: {fault}. Check that its disk "
        f"has room and is writable or, if it is damaged, move {home} away: that folder holds "
        "Prefect's record of runs, and no model"
    )


def _warm_up(url: str) -> None:
    """A route's first request is slow, and the parent is still busy with its imports."""
    with contextlib.suppress(httpx.HTTPError), httpx.Client(trust_env=False) as client:
        for kind in ("flows", "flow_runs", "task_runs", "artifacts"):
            client.post(f"{url}/api/{kind}/filter", json={"limit": 1})


if __name__ == "__main__":
    main()
