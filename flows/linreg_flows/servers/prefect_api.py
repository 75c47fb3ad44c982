"""Gives Prefect's client a server: the team's if one is set, else the workspace's own."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from linreg.base.errors import InputError, ServiceError, redact
from linreg_flows.servers import proxies
from linreg_flows.servers.addresses import HOST, USUAL_PORTS, Address
from linreg_flows.servers.child import ChildServer
from linreg_flows.servers.shared import SharedServer
from linreg_tasks.deadline import within
from linreg_tasks.workspace import Workspace

_ANSWER_SECONDS, _OWN_ANSWER_SECONDS = 6, 60
_own_url: ContextVar[str | None] = ContextVar("own_url", default=None)


def team_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def is_own() -> bool:
    """A scheduled run is given the workspace's server as it would be a team's."""
    return team_url() in (_own_url.get(), f"{Address(Workspace.here(), 'prefect').read()}/api")


@contextlib.contextmanager
def connected(
    server: ChildServer | SharedServer | None = None, what_is_safe: Callable[[], str] = str
) -> Iterator[str]:
    """The API's address, with Prefect's settings pointing at it and its faults made plain.

    `server` is the workspace's own, if the caller has let it start loading, or has joined it.
    """
    team = team_url()
    with contextlib.nullcontext(team) if team else _own(server) as url:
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
def _own(server: ChildServer | SharedServer | None) -> Iterator[str]:
    from prefect.settings import temporary_settings

    workspace = Workspace.here()
    with contextlib.ExitStack() as stack:
        if isinstance(server, SharedServer):
            pages = root = server.ensure()
        elif shared := _join(workspace, stack):
            pages = root = shared
            if server:
                server.stop()
        else:
            server = server or ChildServer("prefect_main")
            stack.callback(server.stop)
            server.start("api")
            server.wait(workspace.folder("prefect") / "server.log")
            # A server for one run has no pages, so links lead to where `linreg ui` will be.
            root, pages = server.url, f"http://{HOST}:{USUAL_PORTS['prefect']}"
        url = f"{root}/api"
        stack.callback(_own_url.reset, _own_url.set(url))
        with proxies.bypassed_for(url), temporary_settings({"api.url": url, "ui_url": pages}):
            yield url


def _join(workspace: Workspace, stack: contextlib.ExitStack) -> str | None:
    """The shared server, if it runs. One that starts later does not wait for this process."""
    with contextlib.ExitStack() as joined:
        if url := joined.enter_context(SharedServer(workspace)).url:
            stack.push(joined.pop_all())
        return url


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
