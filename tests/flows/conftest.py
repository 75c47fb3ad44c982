import contextlib
import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from prefect.settings import PREFECT_API_URL, temporary_settings

from linreg_flows.servers import prefect_api
from linreg_flows.servers.child import ChildServer
from linreg_tasks.store import open_store
from linreg_tasks.workspace import Workspace
from stack import SECRET, answering

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)


@pytest.fixture(scope="session")
def empty_stores(tmp_path_factory):
    """A workspace with migrated stores, to copy: creating them takes longer than most tests."""
    root = tmp_path_factory.mktemp("template")
    with contextlib.chdir(root):
        server = ChildServer("prefect_main")
        server.start("api")
        open_store(Workspace(root))
        server.wait(root)
        server.stop()
    return root


@pytest.fixture
def workspace(empty_stores, tmp_path):
    shutil.copytree(empty_stores, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture(scope="session")
def shared_server(empty_stores, tmp_path_factory):
    root = shutil.copytree(empty_stores, tmp_path_factory.mktemp("server") / "workspace")
    with contextlib.chdir(root):
        server = ChildServer("prefect_main")
    server.start("shared")
    server.wait(root)
    yield f"{server.url}/api"
    server.stop()


@pytest.fixture
def api(shared_server, workspace, monkeypatch):
    """A running Prefect server, set as a team's would be."""
    monkeypatch.setenv("PREFECT_API_URL", shared_server)
    with temporary_settings({PREFECT_API_URL: shared_server}):
        yield shared_server


@pytest.fixture
def embedded_api():
    """Opens the current workspace's own Prefect server, to read its runs back."""
    return prefect_api.connected


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("no Chromium on the PATH")
    # Nothing but loopback resolves, so the UIs' own look-ups go nowhere.
    flags = [
        "--disable-background-networking",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        expect.set_options(timeout=60_000)
        context = browser.new_context(viewport={"width": 1500, "height": 1600})
        context.set_default_timeout(90_000)
        yield context.new_page()
        browser.close()


@pytest.fixture
def listener():
    """A `notify` URL with a secret in it, and the messages that arrive there."""
    heard = []

    def hear(_path, body):
        heard.append(json.loads(body))
        return 200

    with answering(hear) as address:
        yield f"json://{address}/{SECRET}", heard
