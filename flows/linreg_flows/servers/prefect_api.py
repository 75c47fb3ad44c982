"""Gives Prefect's client a server: the team's if one is set, else the workspace's own."""

import contextlib
from collections.abc import Callable, Iterator

from linreg.base.errors import InputError, ServiceError, redact
from linreg_flows.servers import proxies
from linreg_flows.servers.child import HOST, ChildServer
from linreg_tasks.deadline import within
from linreg_tasks.workspace import Workspace

UI_PORT = 4200
_ANSWER_SECONDS, _OWN_ANSWER_SECONDS = 6, 60


def team_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


@contextlib.contextmanager
def connected(
    mode: str = "api", server: ChildServer | None = None, what_is_safe: Callable[[], str] = str
) -> Iterator[str]:
    """The API's address, with Prefect's settings pointing at it and its faults made plain.

    `server` is the workspace's own, if the caller has let it start loading already.
    """
    team = team_url()
    with contextlib.nullcontext(team) if team else _own(mode, server) as url:
        if fault := unreachable(url, _ANSWER_SECONDS if team else _OWN_ANSWER_SECONDS):
            raise ServiceError(fault)
        try:
            yield url
        except (InputError, ServiceError):
            raise
        except Exception as error:
            if fault := _refusal(url, error) or (team and unreachable(url, 2)):
                raise ServiceError(fault + what_is_safe()) from None
            raise


@contextlib.contextmanager
def _own(mode: str, server: ChildServer | None) -> Iterator[str]:
    from prefect.settings import temporary_settings

    log = Workspace.here().folder("prefect") / "server.log"
    server = server or ChildServer("prefect_main")
    try:
        server.start(mode)
        server.wait(log)
        # A server for one run has no pages, so links lead to where `linreg ui` will be.
        url, ui = f"{server.url}/api", f"http://{HOST}:{UI_PORT}" if mode == "api" else server.url
        with proxies.bypassed_for(url), temporary_settings({"api.url": url, "ui_url": ui}):
            yield url
    finally:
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
    answer = f"{response.status_code} {response.reason_phrase}"
    if response.status_code in (401, 403):
        answer += "; check PREFECT_API_KEY or PREFECT_API_AUTH_STRING, and what it is allowed"
    else:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            answer += f": {response.json()['exception_message']}"
    return redact(f"the Prefect server at {url} answered {answer}")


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
