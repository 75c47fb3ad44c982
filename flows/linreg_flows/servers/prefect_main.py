"""The workspace's Prefect server. Its order is `api` for one run, or `full` for the rest."""

import contextlib
import os
import threading
from importlib.metadata import version

import httpx

from linreg_flows.servers import serving


def main() -> None:
    orders, workspace = serving.follow_parent(), serving.workspace()
    home = workspace.root / ".linreg" / "prefect"
    os.environ |= {
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": os.devnull,
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_DATABASE_TIMEOUT": "30",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    import asyncio

    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface

    full = orders.get() == "full"
    pipe = serving.log_to(workspace.folder("prefect") / "server.log")
    # Held until the server is up: two that start at once lock each other out of SQLite.
    lock = workspace.lock("prefect")
    lock.acquire()
    migrated = home / f"migrated-{version('prefect')}"
    if not (migrated.exists() and (home / "prefect.db").exists()):
        if not any(home.glob("migrated-*")):
            for unfinished in home.glob("prefect.db*"):
                unfinished.unlink()
        asyncio.run(provide_database_interface().create_db())
        migrated.touch()

    def on_ready(url: str) -> None:
        lock.release()
        threading.Thread(target=_warm_up, args=[url], daemon=True).start()

    serving.serve(create_app(ephemeral=not full), pipe, on_ready)


def _warm_up(url: str) -> None:
    """A route's first request is slow, and the parent is still busy with its imports."""
    with contextlib.suppress(httpx.HTTPError), httpx.Client(trust_env=False) as client:
        for kind in ("flows", "flow_runs", "task_runs", "artifacts"):
            client.post(f"{url}/api/{kind}/filter", json={"limit": 1})


if __name__ == "__main__":
    main()
