"""Starts a server as a child process that cannot outlive those who use it."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

from linreg.base.errors import InputError, ServiceError
from linreg_flows.servers.addresses import HOST


class ChildServer:
    """The child loads its code at once, touches nothing until `start`, and ends with its stdin.

    Only the shared server then stays, for its other users.
    """

    def __init__(self, module: str, port: int | None = None, usual_port: int = 0) -> None:
        with listening(port, usual_port) as listener:
            self.url = f"http://{HOST}:{listener.getsockname()[1]}"
            inherited = {
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("PREFECT_", "MLFLOW_"))
            }
            # -P keeps the user's own modules out of the server's imports.
            program = [sys.executable, "-P", "-m", f"{__package__}.{module}"]
            self._process = subprocess.Popen(
                [*program, str(listener.fileno()), str(Path.cwd().resolve())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                env=inherited,
                cwd="/",
                start_new_session=True,  # Ctrl-C must reach the run first, so that it can report
            )
        self._started = self._ready = False

    def start(self, argument: str = "") -> None:
        assert self._process.stdin is not None
        if not self._started:
            with contextlib.suppress(BrokenPipeError):  # `wait` says why it has ended
                os.write(self._process.stdin.fileno(), f"{argument}\n".encode())
        self._started = True

    def wait(self, log: Path) -> None:
        assert self._process.stdout is not None
        if not self._ready and (word := self._process.stdout.readline()) != b"ready\n":
            reason = word.decode(errors="replace").strip() or f"see {log}"
            raise ServiceError(f"the workspace's server did not start: {reason}")
        self._ready = True

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        """SQLite has committed all that was acknowledged, so there is nothing to wait for."""
        with self._process:
            self._process.kill()


def listening(port: int | None, usual_port: int = 0) -> socket.socket:
    try:
        return socket.create_server((HOST, usual_port if port is None else port))
    except OSError as error:
        if port is not None:
            raise InputError(f"cannot listen on port {port}: {error.strerror}") from None
        return socket.create_server((HOST, 0))
