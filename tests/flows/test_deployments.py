"""Schedules and Dask, both real."""

import json
import signal
import threading
from itertools import pairwise
from pathlib import Path

import httpx
import psutil
import pytest
from distributed import Client
from filelock import FileLock

from linreg_flows.servers.child import ChildServer
from stack import (
    dask_cluster,
    deliver,
    interrupt,
    mlflow_client,
    process,
    quick,
    read_prefect,
    train,
    wait_until,
)
from support import houses, linreg, save

SCHEDULE = (
    "schedule",
    "days",
    "--target",
    "price",
    "--exclude",
    "date",
    "--solvers",
    "analytic",
    "--json",
)
EVERY_FEW_SECONDS = ("--cron", "* * * * * */4", "--timezone", "Europe/Paris")


def next_outcome(child, *expected):
    line = next(line for line in child.stderr if line.startswith("price "))
    assert any(f": {word}: " in line for word in expected), line
    return line


def until(child, word):
    while f": {word}: " not in next_outcome(child, word, "unchanged", "failed"):
        pass


@pytest.mark.slow
def test_a_schedule_fires_again_picks_up_new_files_and_survives_a_bad_night(workspace):
    deliver(0)
    with process(*SCHEDULE, *EVERY_FEW_SECONDS) as child:
        api = json.loads(child.stdout.readline())["api"]
        next_outcome(child, "promoted")
        Path("days/001.csv").write_text("")
        until(child, "failed")
        deliver(1)
        until(child, "promoted")
        ran = [
            run
            for run in read_prefect(api, "flow_runs", sort="START_TIME_ASC")
            if run["state_type"] in ("COMPLETED", "FAILED")
        ]
        assert all(a["end_time"] <= b["start_time"] for a, b in pairwise(ran))
        interrupt(child)
    rows = [
        each.tags["train_rows"]
        for each in sorted(mlflow_client().search_model_versions(), key=lambda v: v.version)
    ]
    assert int(rows[0]) < 200 < int(rows[1])


@pytest.mark.slow
def test_missed_runs_collapse_into_one(api):
    deliver(0)
    yearly = (*SCHEDULE, "--cron", "0 0 29 2 *")
    with process(*yearly, PREFECT_API_URL=api) as child:
        child.stdout.readline()
        interrupt(child, signal.SIGKILL)
    [deployment] = read_prefect(api, "deployments", deployments={"name": {"any_": ["price"]}})
    for day in (1, 2, 3):
        late = {
            "type": "SCHEDULED",
            "state_details": {"scheduled_time": f"2020-01-0{day}T00:00:00Z"},
        }
        httpx.post(
            f"{api}/deployments/{deployment['id']}/create_flow_run", json={"state": late}
        ).raise_for_status()
    with process(*yearly, PREFECT_API_URL=api) as child:
        next_outcome(child, "promoted")
        interrupt(child)
    states = [
        run["state_type"]
        for run in read_prefect(api, "flow_runs", deployments={"id": {"any_": [deployment["id"]]}})
    ]
    assert sorted(state for state in states if state != "SCHEDULED") == [
        *["CANCELLED"] * 3,
        "COMPLETED",
    ]


@pytest.mark.slow
def test_a_scheduler_killed_during_a_run_trains_again_when_restarted(workspace):
    deliver(0)
    holding_up = FileLock(workspace / ".linreg/locks/model-price.lock")
    with holding_up, process(*SCHEDULE, *EVERY_FEW_SECONDS) as child:
        api = json.loads(child.stdout.readline())["api"]
        wait_until(lambda: any("check" in run["name"] for run in read_prefect(api, "task_runs")))
        wait_until(lambda: "fell due during another" in str(read_prefect(api, "flow_runs")))
        interrupt(child, signal.SIGKILL)
    with process(*SCHEDULE, *EVERY_FEW_SECONDS) as child:
        next_outcome(child, "promoted")
        interrupt(child)


def test_a_schedule_is_checked_before_it_starts():
    deliver(0)
    assert "not a schedule" in linreg(*SCHEDULE, "--cron", "nightly").error
    assert "not a schedule" in linreg(*SCHEDULE, "--cron", "0 2 * * *", "--timezone", "Mars").error
    assert "no column" in linreg(*SCHEDULE, "--cron", "0 2 * * *", "--features", "size").error
    assert (
        "hunter2"
        not in linreg(
            "schedule", "s3://me:hunter2@b/k", "--target", "y", "--cron", "0 2 * * *"
        ).error
    )


@pytest.mark.slow
def test_a_prefect_server_lost_mid_run_does_not_lose_the_model(workspace):
    save(houses())
    server = ChildServer("prefect_main")
    server.start("api")
    server.wait(workspace)
    slow = (
        "--solvers",
        "analytic,gd",
        "--precondition",
        "none",
        "--learning-rate",
        "1e-30",
        "--max-epochs",
        200_000,
    )
    with process(
        "train", "table.csv", "--target", "price", *slow, PREFECT_API_URL=f"{server.url}/api"
    ) as child:
        assert any(line.startswith("gd: pass") for line in child.stderr)
        server.stop()
        message = child.stderr.read()
    assert "cannot be reached" in message
    assert "Traceback" not in message
    assert linreg("predict", "price", "table.csv").status == 0


@pytest.mark.slow
def test_workers_share_a_file_and_its_checks_and_report_to_each_runs_own_server(api):
    with dask_cluster(2, threads=1) as cluster:
        options = ("--dask", cluster.scheduler_address, "--shape", "linear", "--name", "shared")
        first = ("train", save(houses(300_000)), "--target", "price", "--solvers", "analytic")
        with process(*first, *options) as child:  # with a server of its own
            _, err = child.communicate(timeout=200)
        assert child.returncode == 0, err
        wrong = houses(3000, 1).eval("price = price * 100")
        wrong.to_csv("table.csv", mode="a", header=False, index=False)
        assert quick("table.csv", *options).json["decision"] == "blocked"
    tasks = read_prefect(api, "task_runs", flow_runs={"name": {"like_": "shared"}})
    assert sum(task["name"] == "summarise table.csv, share 2 of 2" for task in tasks) >= 2


@pytest.mark.slow
def test_dask_gives_the_local_result_even_when_a_worker_dies(api):
    for day in range(60):
        deliver(day, rows=2000)
    local = train("days", "--name", "local").json
    with (
        dask_cluster(2, threads=1) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        pids = {worker.worker_address: worker.pid for worker in cluster.workers.values()}
        killed = []

        def kill_a_busy_worker():
            busy = wait_until(
                lambda: [address for address, tasks in client.processing().items() if tasks]
            )
            psutil.Process(pids[busy[0]]).kill()
            killed.append(busy[0])

        Path(".linreg/cache").rename("old-cache")
        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        remote = train("days", "--name", "remote", "--dask", cluster.scheduler_address).json
    assert killed
    assert remote["files"]["read"] == 60
    for name, figures in local["solvers"].items():
        assert remote["solvers"][name]["test_rmse"] == pytest.approx(
            figures["test_rmse"], rel=1e-12
        )
    tasks = read_prefect(api, "task_runs", flow_runs={"name": {"like_": "remote"}})
    assert any(task["name"].startswith("summarise") for task in tasks)
    assert {task["state_type"] for task in tasks} <= {"COMPLETED", "CRASHED"}


@pytest.mark.slow
def test_dask_local(workspace):
    deliver(0)
    with process("train", "days", "--target", "price", "--dask", "local", "--json") as child:
        out, err = child.communicate(timeout=200)
    assert json.loads(out or "{}").get("decision") == "promoted", err
