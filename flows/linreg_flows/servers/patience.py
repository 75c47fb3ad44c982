"""Prefect answers 503 when SQLite is briefly busy. Its client asks again, but its pages do not."""

import asyncio
import time
from typing import Any

from linreg_flows.servers.serving import App

_SECONDS, _PAUSE_SECONDS = 5, 0.05


def patient(app: App) -> App:
    """Asks again on the caller's behalf. The refused attempt was rolled back."""

    async def asked(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        deadline = time.monotonic() + _SECONDS
        while not await _is_answered(app, scope, list(request), receive, send, deadline):
            await asyncio.sleep(_PAUSE_SECONDS)

    return asked


async def _is_answered(
    app: App, scope: Any, unread: list[Any], receive: Any, send: Any, deadline: float
) -> bool:
    is_busy = False

    async def replay() -> Any:
        return unread.pop(0) if unread else await receive()

    async def send_unless_busy(message: Any) -> None:
        nonlocal is_busy
        is_busy = is_busy or (message.get("status") == 503 and time.monotonic() < deadline)
        if not is_busy:
            await send(message)

    try:
        await app(dict(scope), replay, send_unless_busy)
    except Exception:  # Starlette raises an error again once it has answered for it
        if not is_busy:
            raise
    return not is_busy
