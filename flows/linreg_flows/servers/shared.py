"""The one Prefect server of a workspace, which runs for as long as any command uses it."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

from linreg_flows.servers.addresses import HOST, USUAL_PORTS, Address, as_user
from linreg_flows.servers.child import ChildServer, listening
from linreg_tasks.workspace import Workspace


class SharedServer:
    """Inside its `with`, this process counts as a user."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._address = workspace, Address(workspace, "prefect")
        self._joining = workspace.lock("prefect-joining")
        self._started: ChildServer | None = None
        self.url: str | None = None

    def __enter__(self) -> "SharedServer":
        with self._joining:  # waits for one that is starting
            self._membership = as_user(self._workspace)
            self.url = self._address.read()
        return self

    def __exit__(self, *_: object) -> None:
        self._membership.close()

    def ensure(self, port: int | None = None) -> str:
        """Starts it unless it runs. One that was killed comes back where its clients expect it."""
        if url := self._address.read():
            self.url = self.url or url
            return url
        with self._joining:
            if (url := self._address.read()) is None:
                if self._started:
                    self._started.stop()
                port = urlsplit(self.url).port if self.url else port
                server = self._started = ChildServer("prefect_main", port, USUAL_PORTS["prefect"])
                server.start("shared")
                server.wait(self._workspace.folder("prefect") / "server.log")
                url = server.url
        self.url = url
        return url


@contextlib.contextmanager
def also_at(workspace: Workspace, url: str, port: int | None) -> Iterator[str]:
    """The server's URL at `port`, by way of this process if it was started at another."""
    target = urlsplit(url).port
    if not port or port == target:
        yield url
        return

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(OSError), socket.create_connection((HOST, target)) as server:
                threading.Thread(target=_pour, args=[self.request, server], daemon=True).start()
                _pour(server, self.request)

    relay = socketserver.ThreadingTCPServer((HOST, port), Relay, bind_and_activate=False)
    relay.socket.close()
    relay.socket, relay.daemon_threads = listening(port), True
    with relay, Address(workspace, f"relay-{port}").publish(url):
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{port}"
        finally:
            relay.shutdown()


def _pour(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(2**16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
