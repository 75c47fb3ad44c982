"""How a workspace's processes find its running servers, and how a shared server finds its users.

Both rest on file locks, which the system frees however their holder ends, and which a copy of the
workspace does not have.
"""

import contextlib
import fcntl
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from linreg_tasks.workspace import Workspace

HOST = "127.0.0.1"
USUAL_PORTS = {"mlflow": 5000, "prefect": 4200}
# On either server, a path under one of these leads to wherever that UI is served now.
FORWARDS = {name: f"/linreg/{name}" for name in USUAL_PORTS}


def _file(workspace: Workspace, name: str) -> Path:
    """Machines or containers that share the folder do not share a loopback."""
    return workspace.root / ".linreg" / "locks" / f"{name}@{socket.gethostname()}"


@dataclass(frozen=True)
class Address:
    """The URL of a server, for as long as it runs."""

    workspace: Workspace
    name: str

    def read(self) -> str | None:
        with contextlib.suppress(OSError), _file(self.workspace, self.name).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
        return None

    def publish(self, url: str) -> IO[str]:
        """It stands until the file that this gives is closed."""
        draft = self.workspace.folder("locks") / f"{self.name}.{os.getpid()}"
        file = draft.open("w")
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(url)
        file.flush()
        draft.replace(_file(self.workspace, self.name))
        return file

    def withdraw(self) -> None:
        _file(self.workspace, self.name).unlink(missing_ok=True)


def as_user(workspace: Workspace) -> IO[str]:
    """Keeps the shared server running until the file that this gives is closed."""
    return _locked_users(workspace, fcntl.LOCK_SH)


def without_users(workspace: Workspace) -> IO[str]:
    """Waits until the last user has left, and keeps new ones waiting."""
    return _locked_users(workspace, fcntl.LOCK_EX)


def _locked_users(workspace: Workspace, how: int) -> IO[str]:
    file = _file(workspace, "prefect-users").open("a+")
    fcntl.flock(file, how)
    return file
