"""The child's side: serves an ASGI app on the inherited socket, to its own pages only."""

import contextlib
import gc
import os
import re
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import uvicorn
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from linreg_flows.servers.addresses import FORWARDS, HOST, Address
from linreg_tasks.environment import apply_defaults
from linreg_tasks.workspace import Workspace

App = Callable[[Any, Any, Any], Awaitable[None]]

_LOOPBACK = re.compile(rb"(?:127\.0\.0\.1|localhost):([1-9][0-9]{0,4})")


def follow_parent(linger: Callable[[], None] = lambda: None) -> SimpleQueue[str]:
    """The parent's orders. When it is gone, however it went, this process lingers and ends."""
    orders: SimpleQueue[str] = SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            orders.put(line.rstrip("\n"))
        try:
            linger()
        finally:
            os._exit(0)

    apply_defaults()
    gc.disable()  # collecting during the imports finds nothing, and costs a second
    threading.Thread(target=listen, daemon=True).start()
    return orders


def workspace() -> Workspace:
    return Workspace(Path(sys.argv[2]))


@contextlib.contextmanager
def reporting(log: Path, explain: Callable[[Exception], str] = str) -> Iterator[int]:
    """Sends all output to the log. Gives the pipe on which the parent waits for `ready`.

    A failure goes down that pipe too, since a full disk leaves no word in the log.
    """
    pipe = os.dup(1)
    try:
        mode = "w" if log.exists() and log.stat().st_size > 2**20 else "a"
        with log.open(mode) as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        yield pipe
    except Exception as error:
        os.write(pipe, f"{explain(error)}\n".encode(errors="replace"))
        raise


def own_pages_only(app: App, port: int) -> App:
    """Refuses another site's page by its Origin or, if its name was rebound to here, its Host."""
    refusal = PlainTextResponse("Only this server's own pages may call it.", 403)

    def is_own(host: bytes) -> bool:
        if not (match := _LOOPBACK.fullmatch(host)):
            return False
        relay = Address(workspace(), f"relay-{int(match[1])}")
        return int(match[1]) == port or relay.read() == f"http://{HOST}:{port}"

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope.get("headers", ()))
        host = headers.get(b"host", b"")
        origin = headers.get(b"origin", host).removeprefix(b"http://")
        if scope["type"] == "lifespan" or all(map(is_own, {host, origin})):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await refusal(scope, receive, send)

    return guarded


def forwarding(app: App) -> App:
    """Follows the links that runs have stored. A browser carries the part after # along."""

    async def forwarded(scope: Any, receive: Any, send: Any) -> None:
        for name, prefix in FORWARDS.items():
            if scope["type"] == "http" and scope["path"].startswith(f"{prefix}/"):
                answer: Response = PlainTextResponse(
                    f"Run `linreg ui` in {workspace().root}, then reload this page.", 503
                )
                if url := Address(workspace(), name).read():
                    answer = RedirectResponse(url + scope["path"].removeprefix(prefix))
                return await answer(scope, receive, send)
        return await app(scope, receive, send)

    return forwarded


def serve(app: App, pipe: int, on_ready: Callable[[str], None] = lambda url: None) -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    # Accepted sockets inherit this; without it, every small reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                on_ready(f"http://{HOST}:{listener.getsockname()[1]}")
                gc.freeze()
                gc.enable()
                os.write(pipe, b"ready\n")

    # Without Retry-After, Prefect's client sleeps 2 s whenever SQLite is briefly busy.
    config = uvicorn.Config(
        own_pages_only(forwarding(app), listener.getsockname()[1]),
        log_level="warning",
        headers=[("Retry-After", "0.1")],
        timeout_keep_alive=120,
    )
    Server(config).run([listener])
