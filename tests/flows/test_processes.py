"""The command as a real process, with its embedded servers, under signals and outages."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from stack import BIN, interrupt, mlflow_client, process, read_prefect
from support import ROOT, free_port, houses, linreg, save, write

TRAIN = ("train", "table.csv", "--target", "price", "--json")
ENDLESS = (
    "--solvers",
    "gd",
    "--precondition",
    "none",
    "--learning-rate",
    "1e-30",
    "--max-epochs",
    10**9,
)


def finished(child):
    out, err = child.communicate(timeout=300)
    assert child.returncode == 0, err
    return json.loads(out)


def until_fitting(child):
    assert any(line.startswith("gd: pass") for line in child.stderr)


@pytest.mark.slow
def test_ctrl_c_and_kill_leave_nothing_running(workspace, embedded_api):
    save(houses())
    for how in (signal.SIGKILL, signal.SIGINT):
        with process(*TRAIN, *ENDLESS) as child:
            until_fitting(child)
            interrupt(child, how)
            assert child.returncode == (130 if how == signal.SIGINT else -9)
            assert "Traceback" not in child.stderr.read()
    with embedded_api() as api:
        assert [run["state_type"] for run in read_prefect(api, "flow_runs")] == ["CRASHED"] * 2
        assert {task["state_type"] for task in read_prefect(api, "task_runs")} <= {
            "COMPLETED",
            "FAILED",
            "CRASHED",
        }


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "PREFECT_API_URL"])
@pytest.mark.parametrize("fault", ["refusing", pytest.param("silent", marks=pytest.mark.slow)])
def test_an_unreachable_server_is_a_clear_error_without_its_password(api, variable, fault):
    save(houses())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if fault == "silent" else free_port()
        settings = {"PREFECT_API_URL": api, variable: f"http://me:hunter2@127.0.0.1:{port}"}
        with process(*TRAIN, **settings) as child:
            _, message = child.communicate(timeout=60)
    assert child.returncode == 1
    assert f"127.0.0.1:{port}" in message
    assert "Traceback" not in message
    assert "hunter2" not in message + json.dumps(
        read_prefect(api, "flow_runs") + read_prefect(api, "logs", sort="TIMESTAMP_DESC")
    )


@pytest.mark.slow
def test_four_runs_at_once_in_a_new_workspace(embedded_api):
    save(houses())
    with process(*TRAIN) as a, process(*TRAIN) as b, process(*TRAIN) as c, process(*TRAIN) as d:
        results = [finished(child) for child in (a, b, c, d)]
    assert sorted(result["decision"] for result in results) == ["promoted", *["unchanged"] * 3]
    with embedded_api() as api:
        assert [task["state_type"] for task in read_prefect(api, "task_runs")] == ["COMPLETED"] * 56


# A process that kills itself as the named function returns.
KILLED_AFTER = """
import os, pkgutil, signal, sys
from linreg_flows.cli.main import main

home, _, name = sys.argv.pop(1).rpartition(".")
owner = pkgutil.resolve_name(home)
function = getattr(owner, name)

def fatal(*arguments, **options):
    function(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, fatal)
main()
"""
WHILE_STORES_ARE_MADE = [
    "linreg_flows.servers.child.ChildServer.start",
    "linreg_flows.servers.child.ChildServer.wait",
    "linreg_flows.housekeeping.claim_run",
    "mlflow.store.db.utils._initialize_tables",
    "linreg_tasks.database._migrate",
]
DURING_A_RUN = [
    "linreg.summaries.cache.Cache.put",
    "linreg_tasks.experiment.Experiment.open",
    "linreg_tasks.registry.Registry.champion",
    "linreg.training.reshaping.propose",
    "linreg.training.run.run_solver",
    "linreg_tasks.pyfunc.save",
    "linreg_tasks.tracking.write_tables",
    "mlflow.MlflowClient.create_run",
    "linreg_tasks.artifacts.Artifacts.upload",
    "linreg_tasks.artifacts.Artifacts.write",
    "mlflow.MlflowClient.set_experiment_tag",
    "mlflow.MlflowClient.create_model_version",
    "mlflow.MlflowClient.set_model_version_tag",
    "mlflow.MlflowClient.set_registered_model_alias",
    "linreg_tasks.tracking.log_decision",
]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_kill_at_any_of_twenty_moments_harms_nothing(embedded_api, tmp_path_factory, monkeypatch):
    table = houses(5000)
    for moment, event in enumerate(WHILE_STORES_ARE_MADE + DURING_A_RUN):
        if event in WHILE_STORES_ARE_MADE:
            monkeypatch.chdir(tmp_path_factory.mktemp("new"))
        save(table[: 3000 + 100 * moment])
        with process("-c", KILLED_AFTER, event, *TRAIN, program="python") as child:
            assert child.wait(300) == -signal.SIGKILL, event
        with process(*TRAIN) as child:
            result = finished(child)
        assert result["version"] == result["champion"] == max(1, moment - 3)
        assert linreg("predict", "price", "table.csv").status == 0
    client = mlflow_client()
    assert not client.search_runs(
        [client.get_experiment_by_name("price").experiment_id], "attributes.status = 'RUNNING'"
    )
    with embedded_api() as api:
        assert {run["state_type"] for run in read_prefect(api, "flow_runs")} == {
            "COMPLETED",
            "CRASHED",
        }
        assert not read_prefect(
            api, "task_runs", task_runs={"state": {"type": {"any_": ["RUNNING", "PENDING"]}}}
        )


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_beside_an_unrelated_tasks_module(origin, workspace):
    if origin == "wheel":
        subprocess.run(
            [BIN / "hatchling", "build", "-t", "wheel", "-d", workspace / "dist"],
            cwd=ROOT,
            check=True,
        )
    source = next(Path("dist").glob("*.whl")) if origin == "wheel" else f"git+{ROOT.as_uri()}"
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "site",
    ]
    subprocess.run([*install, source], check=True, capture_output=True)
    for name in ("tasks.py", "flows.py"):
        write("raise SystemExit('the wrong module')", name)
    save(houses())
    with process(
        *TRAIN, program=workspace / "site/bin/linreg", PYTHONPATH=str(workspace / "site")
    ) as child:
        assert finished(child)["decision"] == "promoted"
    assert list(Path("site/linreg").rglob("*.nbi")), "the installed copy's kernels ran"


@pytest.mark.slow
def test_the_flow_brings_its_own_server_to_a_script(workspace, embedded_api):
    save(houses())
    code = (
        "import json; from linreg_flows import train; print(json.dumps(train('table.csv', "
        "'price')))"
    )
    with process("-c", code, program="python") as child:
        assert finished(child)["version"] == 1
    with embedded_api() as api:
        assert [task["state_type"] for task in read_prefect(api, "task_runs")] == ["COMPLETED"] * 14


@pytest.mark.parametrize("module", ["servers.prefect_main", "servers.mlflow_main", "cli.main"])
def test_a_process_starts_without_the_numerical_libraries(module):
    """A server has no use for them, and the command sets up Arrow's allocator before it loads."""
    code = (
        f"import sys, linreg_flows.{module}; assert not {{'numpy', 'pyarrow'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
