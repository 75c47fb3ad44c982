"""Proxies, refusals, damaged databases and the limits of Prefect's server."""

import contextlib
import json
import os
import socket
import sqlite3
from pathlib import Path
from urllib.request import proxy_bypass

import httpx
import pytest
from prefect import get_client
from prefect.client.schemas.objects import StateType
from prefect.states import Running, Scheduled

from linreg.training.settings import Training
from linreg_flows import housekeeping, parameters, scheduling, searches, train
from linreg_flows.options import Scheduling
from linreg_flows.servers import proxies
from stack import answering, interrupt, process, read_prefect
from support import houses, linreg, save

OPTIONS = ("--target", "price", "--solvers", "analytic", "--json")
TRAIN = ("train", "table.csv", *OPTIONS)


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@contextlib.contextmanager
def refusing(status, healthy=False):
    """A server or proxy that refuses all it is asked, and the list of what that was."""
    asked = []

    def refuse(path, _body):
        asked.append(path)
        return 200 if healthy and path.endswith("/health") else status

    with answering(refuse) as address:
        yield f"http://{address}", asked


def outcome(*arguments, **variables):
    with process(*arguments, **variables) as child:
        out, err = child.communicate(timeout=200)
    assert "Traceback" not in err, err
    return child.returncode, out, err


@pytest.mark.parametrize("more", [(), pytest.param(("--dask", "local"), marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_workspaces_server_is_not_called_through_a_proxy(workspace, embedded_api, more):
    save(houses())
    with refusing(502) as (proxy, asked):
        socks = proxy.replace("http", "socks5")
        status, _, err = outcome(
            *TRAIN, *more, HTTP_PROXY=proxy, https_proxy=proxy, all_proxy=socks, NO_PROXY="a.test"
        )
    assert (status, asked) == (0, []), err
    with embedded_api() as api:  # the states of tasks travel by websocket
        assert {task["state_type"] for task in read_prefect(api, "task_runs")} == {"COMPLETED"}


def test_only_that_server_is_exempt_and_only_for_the_run(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "a.test")
    before = dict(os.environ)
    with proxies.bypassed_for("http://127.0.0.1:2/api"):
        hosts = ("127.0.0.1:2", "a.test", "127.0.0.1:3")
        assert [bool(proxy_bypass(host)) for host in hosts] == [True, True, False]
    assert dict(os.environ) == before


def test_a_teams_server_is_called_through_the_proxy():
    save(houses())
    with refusing(403) as (proxy, asked), refusing(404) as (team, direct):
        status, _, err = outcome(*TRAIN, ALL_PROXY=proxy, PREFECT_API_URL=f"{team}/api")
    assert f"{team}/api/health" in asked
    assert (status, direct) == (1, [])
    assert "403 Forbidden" in err


@pytest.mark.parametrize(
    ("refusal", "command"),
    [(401, TRAIN), (403, ("schedule", *TRAIN[1:], "--cron", "0 2 * * *"))],
)
def test_a_refusal_names_the_credentials(refusal, command):
    save(houses())
    with refusing(refusal, healthy=True) as (team, _):
        status, _, err = outcome(*command, PREFECT_API_URL=f"{team}/api")
    assert status == 1
    assert f"{team}/api answered {refusal}" in err
    assert "PREFECT_API_KEY" in err


@pytest.mark.parametrize("part", ["whole", "one table"])
@pytest.mark.slow
def test_a_damaged_database_is_named(workspace, part):
    save(houses())
    database = Path(".linreg/prefect/prefect.db")
    with contextlib.closing(sqlite3.connect(database)) as connection:
        [[size]] = connection.execute("PRAGMA page_size")
        [[page]] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'flow'")
    with database.open("r+b") as file:
        file.seek(0 if part == "whole" else (page - 1) * size)
        file.write(b"x" * size)
    status, _, err = outcome(*TRAIN)
    assert status == 1
    assert f"{workspace / database} cannot be used" in err


def long_names():
    """Over 512 kB of paths, without the time that 10,000 files take."""
    folder = "/".join(["d" * 200] * 15)
    return [save(houses(20, seed), f"{folder}/{seed}.csv") for seed in range(200)]


def test_a_run_takes_more_paths_than_prefect_stores(api):
    assert linreg("train", *long_names(), *OPTIONS).json["files"]["read"] == 200


def test_a_long_list_is_deposited_once_and_comes_back_whole(api):
    paths = [f"deliveries/{at:060}.csv" for at in range(12_000)]
    reference = parameters.deposit(paths)
    assert parameters.deposit(paths) == reference
    assert parameters.withdraw(reference) == paths
    key = {"key": {"any_": [reference[0].partition("://")[2]]}}
    assert len(read_prefect(api, "artifacts", artifacts=key)) == 1


@pytest.mark.slow
def test_a_schedule_takes_many_paths_behind_a_proxy(workspace):
    command = ("schedule", *long_names(), *OPTIONS, "--cron", "* * * * * */4")
    with refusing(502) as (proxy, asked), process(*command, http_proxy=proxy) as child:
        assert ": promoted: " in next(line for line in child.stderr if line.startswith("price "))
        interrupt(child)
    assert not asked


@pytest.mark.slow
def test_the_uis_start_behind_a_proxy(workspace):
    command = ("ui", "--mlflow-port", 0, "--prefect-port", 0, "--json")
    with refusing(502) as (proxy, asked), process(*command, HTTP_PROXY=proxy) as child:
        assert all(
            httpx.get(url).is_success for url in json.loads(child.stdout.readline()).values()
        )
        interrupt(child)
    assert not asked


@pytest.mark.parametrize("cron", ["0 0 30 2 *", "0 0 31 4,6 *"])
def test_a_date_that_never_comes_is_refused(cron):
    assert "never comes" in linreg("schedule", save(houses()), *OPTIONS, "--cron", cron).error


@pytest.mark.slow
def test_searches_go_past_the_first_page(workspace, embedded_api):
    options = {"target": "price"}
    deployment = scheduling.deployment_for(
        ["table.csv"], Training.parse(options), options, Scheduling("0 0 29 2 *")
    )
    dead = f"owner:{socket.gethostname()}:{os.getpid()}:0"
    with embedded_api(), get_client(sync_client=True) as client:
        deployment_id = deployment.apply()
        first, *_ = (
            client.create_flow_run(train, tags=[dead], state=Running()) for _ in range(201)
        )
        for at in range(201):
            client.create_flow_run_from_deployment(deployment_id, state=Scheduled())
            task = {"flow_run_id": str(first.id), "task_key": "t", "dynamic_key": str(at)}
            client.request("POST", "/task_runs/", json=task)
        assert scheduling._cancel_missed("price")
        housekeeping.close_abandoned(train.name)
        for state in (StateType.CANCELLED, StateType.CRASHED):
            assert len(searches.flow_runs(client, [state])) == 201
        states = [task.state_type for task in searches.task_runs(client, first.id)]
        assert states == [StateType.CRASHED] * 201
