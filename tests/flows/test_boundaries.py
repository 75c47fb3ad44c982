"""Where the flow meets the library, its caller's process, and what earlier releases stored."""

import contextlib
import inspect
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config
from prefect import get_client
from prefect.flow_engine import load_flow_and_flow_run, run_flow

import linreg
import linreg_flows
from linreg.training.settings import TRAINING, Training
from linreg_flows import scheduling
from linreg_flows.options import Scheduling
from linreg_tasks import pyfunc
from stack import mlflow_client, process, quick, train
from support import houses, save


@pytest.mark.parametrize("options", [{}, {"time": "date", "l2": "auto"}])
def test_compare_and_train_give_the_same_figures(api, options):
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    tracked = train(save(houses(1000)), *flags).json
    plain = linreg.compare("table.csv", target="price", **options).to_dict()
    for result in (tracked, plain):
        for figures in result["solvers"].values():
            del figures["seconds"]
    assert plain == {key: tracked.pop(key) for key in plain}
    registry = {"run_id", "decision", "reason", "version", "champion", "report"}
    assert set(tracked) == registry | {"live", "stale", "stale_reason"}


def test_the_flow_names_every_option():
    options = {name for group in TRAINING for name in group.__struct_fields__}
    assert set(inspect.signature(linreg_flows.train.fn).parameters) == {"data", *options}


def test_a_deployment_keeps_its_options_by_name(api):
    options = {"target": "price", "name": "by-name", "solvers": ["gd"], "l2": "auto"}
    deployment = scheduling.deployment_for(
        [save(houses())], Training.parse(options), options, Scheduling("0 0 29 2 *")
    )
    assert deployment.entrypoint == "linreg_flows.training.train"
    assert deployment.parameters == {"data": ["table.csv"], **options}
    with get_client(sync_client=True) as client:
        run = client.create_flow_run_from_deployment(deployment.apply(), parameters={"seed": 3})
        run, flow = load_flow_and_flow_run(run.id)
        assert list(run_flow(flow, run)["solvers"]) == ["gd"]
        assert client.read_flow_run(run.id).name.startswith("by-name 2")


def test_nothing_fails_a_run_once_the_champion_has_moved(api, monkeypatch):
    def broken(*_):
        raise OSError("no disk")

    monkeypatch.setattr("linreg.summaries.cache.Cache.prune", broken)
    monkeypatch.setattr("linreg_flows.links.create_markdown_artifact", broken)
    assert quick(save(houses())).json["champion"] == 1
    monkeypatch.setattr("linreg_flows.housekeeping.flush", broken)
    result = linreg_flows.train(save(houses(400)), target="price", solvers="analytic")
    assert (result["champion"], "no disk" in result["notices"][-1]) == (2, True)


def test_imports_change_no_variable_and_no_logger():
    pyfunc.save(linreg.compare(houses(), "price", solvers="analytic").model, Path("model"))
    code = """
import importlib, logging, os, pkgutil
import mlflow.pyfunc, prefect.runner, prefect.flow_engine, sklearn.base

def levels():
    loggers = logging.root.manager.loggerDict.items()
    ours = ("mlflow", "prefect", "linreg")  # other libraries set up their own as they load
    return {n: at.level for n, at in loggers if n.startswith(ours) and getattr(at, "level", 0)}

before = dict(os.environ), levels()
mlflow.pyfunc.load_model("model")
from linreg_flows import train
for root in ("linreg", "linreg_tasks", "linreg_flows"):
    for module in pkgutil.walk_packages(importlib.import_module(root).__path__, f"{root}."):
        importlib.import_module(module.name)
assert (dict(os.environ), levels()) == before, levels().items() ^ before[1].items()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_run_switches_telemetry_and_long_retries_off(monkeypatch):
    def stop(*_):
        raise InterruptedError

    monkeypatch.setattr("linreg_flows.servers.prefect_api.connected", stop)
    names = ("DO_NOT_TRACK", "MLFLOW_DISABLE_TELEMETRY", "MLFLOW_HTTP_REQUEST_MAX_RETRIES")
    flow = linreg_flows.train
    for name in names:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InterruptedError):
        flow("table.csv", target="price")
    assert [os.environ[name] for name in names] == ["1", "true", "1"]


def test_an_older_mlflow_database_is_upgraded_and_a_copy_kept(api):
    def revision(path):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            return connection.execute("SELECT version_num FROM alembic_version").fetchone()

    first, database = quick(save(houses())).json, Path("mlruns/mlflow.db").resolve()
    newest, note = revision(database), Path("mlruns/workspace.json")
    command.downgrade(_get_alembic_config(f"sqlite:///{database}"), "-1")
    older = revision(database)
    note.write_text(json.dumps(json.loads(note.read_text()) | {"mlflow": "3.0.0"}))
    options = ("--target", "price", "--solvers", "analytic", "--json")
    with process("train", save(houses(400)), *options, PREFECT_API_URL=api) as child:
        assert json.loads(child.communicate(timeout=120)[0])["champion"] == 2
    assert revision(database) == newest != older == revision("mlruns/mlflow.before-upgrade.db")
    copy = mlflow_client(f"sqlite:///{shutil.copy(database, database.with_name('read.db'))}")
    assert copy.get_run(first["run_id"]).data.tags["decision"] == "promoted"
