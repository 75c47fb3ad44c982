"""A team's own Prefect server, worker and MLflow server, as their makers' commands start them."""

import contextlib
import shutil
from pathlib import Path

import httpx
import pytest
from prefect.settings import temporary_settings
from prefect.workers.process import ProcessWorker

from stack import (
    deliver,
    ended,
    mlflow_client,
    mlflow_server,
    of_run,
    process,
    quick,
    respelled,
    start_run,
    task_graph,
    tracked_as,
    wait_until,
)
from support import free_port, linreg

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

OPTIONS = ("days", "--target", "price", "--exclude", "date", "--solvers", "analytic")


@pytest.fixture
def team(empty_stores, tmp_path_factory):
    """The addresses of Prefect's API and of MLflow, and the folder of MLflow's artifact store."""
    folder, port = tmp_path_factory.mktemp("team"), free_port()
    api = f"http://127.0.0.1:{port}/api"
    home = {
        "PREFECT_HOME": str(shutil.copytree(empty_stores / ".linreg/prefect", folder / "prefect")),
        "PREFECT_LOGGING_LEVEL": "ERROR",  # nobody reads their pipes
    }
    server = ("server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui")
    worker = ("worker", "start", "--pool", "nightly", "--install-policy", "never")
    with contextlib.ExitStack() as stack:
        stack.enter_context(process(*server, program="prefect", **home))
        uri, _ = stack.enter_context(mlflow_server(folder))
        wait_until(lambda: httpx.get(f"{api}/health").is_success, 240)
        template = ProcessWorker.get_default_base_job_template()
        pool = {"name": "nightly", "type": "process", "base_job_template": template}
        httpx.post(f"{api}/work_pools/", json=pool, timeout=60).raise_for_status()
        with contextlib.chdir(folder):  # the worker is told neither the workspace nor MLflow
            variables = {"PREFECT_API_URL": api, "PREFECT_WORKER_QUERY_SECONDS": "1", **home}
            stack.enter_context(process(*worker, program="prefect", **variables))
        yield api, uri, folder / "files"


def test_a_work_pool_trains_into_a_teams_mlflow_through_a_blocked_night(team, monkeypatch):
    api, uri, files = team
    deliver(0)
    command = ("schedule", *OPTIONS, "--cron", "0 0 29 2 *", "--work-pool", "nightly")
    with process(*command, PREFECT_API_URL=api, MLFLOW_TRACKING_URI=uri) as child:
        assert child.wait(240) == 0, child.stderr.read()
    client = mlflow_client(uri)

    def night(**parameters):
        run = ended(api, start_run(api, "price", **parameters))
        [tracked] = tracked_as(client, "price", run["id"])
        [artifact] = of_run(api, "artifacts", run["id"])
        page = f"#/experiments/{tracked.info.experiment_id}/runs/{tracked.info.run_id}"
        assert f"[MLflow run]({uri}/{page})" in artifact["data"]
        assert f"[Report]({uri}/{page}/artifacts/report.html)" in artifact["data"]
        there = f"[Prefect run]({api.removesuffix('/api')}/runs/flow-run/{run['id']})"
        assert there in tracked.data.tags["mlflow.note.content"]
        [report] = files.rglob(f"{tracked.info.run_id}/artifacts/report.html")
        champion = int(client.get_registered_model("price").aliases["champion"])
        return run, (run["state_type"], tracked.data.tags["decision"], champion), report

    assert night()[1] == ("COMPLETED", "promoted", 1)

    bad = deliver(1, respelled)
    shutil.rmtree(".linreg")  # as on a new worker: the checks' history is in the artifact store
    run, outcome, report = night()
    assert outcome == ("FAILED", "blocked", 1)
    assert run["state"]["message"].startswith("days/001.csv: column 'city'")
    assert task_graph(api, run["id"], "watch the champion")["check new data"][0] == "FAILED"
    assert "days/001.csv" in report.read_text()

    Path(bad).unlink()
    deliver(2)
    assert night()[1] == ("COMPLETED", "promoted", 2)
    assert not Path("mlruns").exists()
    assert not Path(".linreg/prefect").exists()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.replace("://", "://me:hunter2@"))
    monkeypatch.setenv("PREFECT_API_URL", api)
    with temporary_settings({"api.url": api}):
        result = quick("days", "--exclude", "date").json
    assert (result["decision"], result["champion"]) == ("unchanged", 2)
    assert linreg("rollback", "price", "--json").json["champion"] == 1
    assert linreg("predict", "price", "days").status == 0
    tracked = client.get_run(result["run_id"])
    artifacts = of_run(api, "artifacts", tracked.data.tags["prefect.flow_run_id"])
    assert uri in artifacts[0]["data"]
    assert "hunter2" not in f"{tracked.to_dictionary()} {artifacts}"
