"""Gives Prefect's client a server: the team's if one is set, else the workspace's own."""

import contextlib
import os
from collections.abc import Callable, Iterator

from linreg.base.errors import InputError, ServiceError, redact
from linreg_flows.servers import proxies
from linreg_flows.servers.child import ChildServer
from linreg_tasks.deadline import within
from linreg_tasks.workspace import Workspace

UI_PORT = 4200
_ANSWER_SECONDS, _OWN_ANSWER_SECONDS = 6, 60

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
        Workspace.here().folder("prefect")
        _early[0].start("api")


@contextlib.contextmanager
def connected(mode: str = "api", what_is_safe: Callable[[], str] = str) -> Iterator[str]:
    """The API's address, with Prefect's settings pointing at it and its refusals made plain."""
    team = team_url()
    with _teams(team) if team else _own(mode) as url:
        try:
            yield url
        except Exception as error:
            if fault := _refusal(url, error):
                raise ServiceError(fault + what_is_safe()) from None
            raise


@contextlib.contextmanager
def _teams(url: str) -> Iterator[str]:
    for unneeded in _early:
        unneeded.stop()
    if fault := unreachable(url):
        raise ServiceError(fault)
    yield url


@contextlib.contextmanager
def _own(mode: str) -> Iterator[str]:
    from prefect.settings import PREFECT_API_URL, temporary_settings

    log = Workspace.here().folder("prefect") / "server.log"
    server = _early.pop() if _early else ChildServer("prefect_main")
    _embedded.append(server)
    try:
        server.start(mode)
        server.wait(log)
        url = f"{server.url}/api"
        with proxies.bypassed_for(url), temporary_settings({PREFECT_API_URL: url}):
            if fault := unreachable(url, _OWN_ANSWER_SECONDS):  # such as an unusable proxy setting
                raise ServiceError(fault)
            yield url
    finally:
        _embedded.remove(server)
        server.stop()


def _refusal(url: str, error: BaseException | None) -> str | None:
    """What the server at `url` answered, if that is behind the error."""
    import httpx

    if error is None or isinstance(error, InputError | ServiceError):
        return None
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (_refusal(url, each) for each in error.exceptions)), None)
    if not isinstance(error, httpx.HTTPStatusError):
        return _refusal(url, error.__cause__)
    response = error.response
    if response.url.netloc != httpx.URL(url).netloc:
        return None
    message = (
        f"the Prefect server at {url} answered {response.status_code} {response.reason_phrase}"
    )
    if response.status_code in (401, 403):
        message += "; check PREFECT_API_KEY or PREFECT_API_AUTH_STRING, and what it is allowed"
    else:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            message += f": {response.json()['exception_message']}"
    return redact(message)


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
    if refusal := _refusal(url, fault):
        return refusal
    cause = str(fault).partition("\n")[0] or f"no answer in {seconds:g} s"
    return redact(f"the Prefect server at {url} cannot be reached: {cause}")
