"""Where a workspace keeps what."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from linreg.base.errors import ServiceError
from linreg.base.files import write_atomically


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def here(cls) -> "Workspace":
        return cls(Path.cwd().resolve())

    @property
    def mlruns(self) -> Path:
        return self.root / "mlruns"

    @property
    def database(self) -> Path:
        return self.mlruns / "mlflow.db"

    def folder(self, *parts: str) -> Path:
        """A folder under `.linreg/`, made on first use."""
        path = self.root.joinpath(".linreg", *parts)
        nearest = next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise ServiceError(
                f"cannot write in {nearest}: the working directory is the workspace, "
                "so run linreg in a folder that you may write in"
            )
        path.mkdir(parents=True, exist_ok=True)
        if not (ignore := self.root / ".linreg" / ".gitignore").exists():
            write_atomically(ignore, b"*\n")
        return path

    def lock(self, name: str) -> FileLock:
        """The system frees it when its holder dies."""
        return FileLock(self.folder("locks") / f"{name}.lock")


def owner(pid: int | None = None) -> str:
    """Names a process, so that a later run can tell that it is gone."""
    process = psutil.Process(pid or os.getpid())
    return f"{socket.gethostname()}:{process.pid}:{process.create_time():.0f}"


def is_dead(name: str) -> bool:
    host, pid, started = name.rsplit(":", 2)
    if host != socket.gethostname():
        return False
    try:
        process = psutil.Process(int(pid))
        is_another = abs(process.create_time() - float(started)) > 60
        return bool(is_another or process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
