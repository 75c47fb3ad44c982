"""One Prefect server for a workspace, whichever command starts or stops first."""

import contextlib
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from linreg_flows.servers.addresses import Address
from linreg_tasks.workspace import Workspace
from stack import (
    deliver,
    ended,
    flow_run,
    mlflow_client,
    process,
    read_prefect,
    start_run,
    tracked_as,
    wait_until,
)

OPTIONS = ("days", "--target", "price", "--features", "area", "--solvers", "analytic", "--json")
SCHEDULE = ("schedule", *OPTIONS, "--cron", "0 0 29 2 *")


def prefect_servers(workspace):
    found = []
    for each in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = each.cmdline()
            if "linreg_flows.servers.prefect_main" in words and words[-1] == str(workspace):
                found.append(each)
    return found


def test_an_address_lasts_as_long_as_its_server_and_is_not_copied(tmp_path):
    address = Address(Workspace(tmp_path / "a"), "mlflow")
    assert address.read() is None
    with address.publish("http://127.0.0.1:1"):
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        assert address.read() == "http://127.0.0.1:1"
        assert Address(Workspace(tmp_path / "b"), "mlflow").read() is None
    assert address.read() is None


def test_pages_that_write_at_once_are_all_served(shared_server):
    """Each of these reads before it writes, which SQLite refuses if another wrote in between."""
    with httpx.Client(base_url=shared_server, timeout=60) as client, ThreadPoolExecutor(6) as pool:
        flow = client.post("/flows/", json={"name": "busy"}).json()["id"]
        deployment = client.post("/deployments/", json={"name": "busy", "flow_id": flow}).json()
        start = f"/deployments/{deployment['id']}/create_flow_run"
        statuses = set(pool.map(lambda _: client.post(start, json={}).status_code, range(12)))
    assert statuses == {201}
    assert len(read_prefect(shared_server, "flow_runs", flows={"id": {"any_": [flow]}})) == 12


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_one_server_outlasts_its_starter_and_ends_with_its_last_user(workspace):
    deliver(0)
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(process(*SCHEDULE))
        ui = stack.enter_context(process("ui", "--mlflow-port", 0, "--prefect-port", 0, "--json"))
        api = json.loads(first.stdout.readline())["api"]
        assert api == json.loads(ui.stdout.readline())["prefect"] + "/api"
        [server] = prefect_servers(workspace)

        # Whoever started it, the next one is started by a command that then leaves.
        ui.send_signal(signal.SIGSTOP)
        server.kill()
        wait_until(lambda: httpx.get(f"{api}/health", timeout=60).is_success)
        ui.send_signal(signal.SIGCONT)
        [server] = prefect_servers(workspace)
        assert server.ppid() == first.pid
        first.send_signal(signal.SIGINT)
        first.wait(10)

        by_hand = start_run(api, "price", name="by-hand", seed=5)
        with process("train", *OPTIONS) as train:

            def has_trained():
                assert prefect_servers(workspace) == [server]
                return train.poll() is not None

            wait_until(has_trained, 240, 0.3)
            run = mlflow_client().get_run(json.loads(train.stdout.read())["run_id"])
        assert run.data.tags["prefect.flow_run_url"].startswith(api.removesuffix("api"))
        assert flow_run(api, by_hand)["state_type"] == "SCHEDULED"

        second = stack.enter_context(process(*SCHEDULE))
        assert json.loads(second.stdout.readline())["api"] == api
        ui.kill()
        assert ended(api, by_hand)["state_type"] == "COMPLETED"
        assert tracked_as(mlflow_client(), "by-hand", by_hand)[0].data.params["seed"] == "5"
        assert prefect_servers(workspace) == [server]
        second.kill()
        wait_until(lambda: not prefect_servers(workspace), 5)
