"""Gives Prefect's client a server: the team's if one is set, else the workspace's own."""

import contextlib
import os
from collections.abc import Iterator

from linreg.base.errors import ServiceError, redact
from linreg_flows.servers.child import ChildServer
from linreg_tasks.deadline import within
from linreg_tasks.workspace import Workspace

UI_PORT = 4200
_ANSWER_SECONDS = 6

_early: list[ChildServer] = []
_embedded: list[ChildServer] = []


def load_early() -> None:
    """Lets the server load its code while this process loads its own. It may turn out unneeded."""
    if not os.environ.get("PREFECT_API_URL"):
        _early.append(ChildServer("prefect_main"))


def stop_all() -> None:
    for server in (*_early, *_embedded):
        server.stop()


def is_embedded() -> bool:
    return bool(_embedded)


def team_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def start_early() -> None:
    """To be called once the input looks sound: this is when the server first writes anything."""
    if _early and not team_url():
        _early[0].start("api")


@contextlib.contextmanager
def connected(mode: str = "api") -> Iterator[str]:
    """The API's address, with Prefect's settings pointing at it."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    if url := team_url():
        for unneeded in _early:
            unneeded.stop()
        if fault := unreachable(url):
            raise ServiceError(fault)
        yield url
        return
    server = _early.pop() if _early else ChildServer("prefect_main")
    _embedded.append(server)
    try:
        server.start(mode)
        server.wait(Workspace.here().root / ".linreg" / "prefect" / "server.log")
        with temporary_settings({PREFECT_API_URL: f"{server.url}/api"}):
            yield f"{server.url}/api"
    finally:
        _embedded.remove(server)
        server.stop()


def unreachable(url: str, seconds: float = _ANSWER_SECONDS) -> str | None:
    """What is wrong, if the server does not answer."""
    from prefect import get_client

    def ask() -> Exception | None:
        with get_client(sync_client=True) as client:
            return client.api_healthcheck()

    try:
        fault = within(seconds, ask)
    except Exception as error:
        fault = error
    if fault is None:
        return None
    cause = str(fault).partition("\n")[0] or f"no answer in {seconds:g} s"
    return redact(f"the Prefect server at {url} cannot be reached: {cause}")
