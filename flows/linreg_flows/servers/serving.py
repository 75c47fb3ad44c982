"""The child's side: serves an ASGI app on the inherited socket, to its own pages only."""

import gc
import os
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import uvicorn

from linreg_tasks.workspace import Workspace

App = Callable[[Any, Any, Any], Awaitable[None]]


def follow_parent() -> SimpleQueue[str]:
    """The parent's orders. When it is gone, however it went, this process ends."""
    orders: SimpleQueue[str] = SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            orders.put(line.rstrip("\n"))
        os._exit(0)

    gc.disable()  # collecting during the imports finds nothing, and costs a second
    threading.Thread(target=listen, daemon=True).start()
    return orders


def workspace() -> Workspace:
    return Workspace(Path(sys.argv[2]))


def log_to(path: Path) -> int:
    """Sends all output to a file. Returns the pipe on which the parent waits for the word."""
    pipe = os.dup(1)
    mode = "w" if path.exists() and path.stat().st_size > 2**20 else "a"
    with path.open(mode) as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    return pipe


def own_pages_only(app: App, port: int) -> App:
    """Refuses another site's page by its Origin or, if its name was rebound to here, its Host."""
    hosts = {f"{name}:{port}".encode() for name in ("127.0.0.1", "localhost")}

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope.get("headers", ()))
        own = (
            headers.get(b"host") in hosts
            and headers.get(b"origin", b"http://" + headers[b"host"]).removeprefix(b"http://")
            in hosts
        )
        if own or scope["type"] == "lifespan":
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403, "headers": []})
            await send(
                {"type": "http.response.body", "body": b"Only this server's own pages may call it."}
            )

    return guarded


def serve(app: App, pipe: int, on_ready: Callable[[str], None] = lambda url: None) -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    # Accepted sockets inherit this; without it, every small reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                on_ready(f"http://127.0.0.1:{listener.getsockname()[1]}")
                gc.freeze()
                gc.enable()
                os.write(pipe, b"ready\n")

    # Without Retry-After, Prefect's client sleeps 2 s whenever SQLite is briefly busy.
    config = uvicorn.Config(
        own_pages_only(app, listener.getsockname()[1]),
        log_level="warning",
        headers=[("Retry-After", "0.1")],
        timeout_keep_alive=120,
    )
    Server(config).run([listener])
