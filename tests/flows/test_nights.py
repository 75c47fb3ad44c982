"""What a night tells, what it forecasts, and how people and other workspaces overrule it."""

import json
import logging
import shlex
from pathlib import Path

import pandas as pd
import pytest
from prefect import get_client
from prefect.flow_engine import load_flow_and_flow_run, run_flow
from prefect.runtime import flow_run
from prefect.states import Cancelling

from linreg.training.settings import Training
from linreg_flows import scheduling
from linreg_flows.options import Scheduling
from linreg_tasks import tracking
from stack import SECRET, deliver, mlflow_client, quick, read_prefect, train
from support import SOLVERS, free_port, houses, linreg, save

pytestmark = pytest.mark.usefixtures("api")


def night(day=None, *options):
    if day is not None:
        deliver(day)
    return quick("days", "--exclude", "date", "--shape", "linear", *options)


def history():
    return linreg("history", "price", "--json").json


def stored_anywhere(api):
    files = [each for each in Path().rglob("*") if each.is_file()]
    records = [read_prefect(api, kind) for kind in ("flow_runs", "deployments", "logs")]
    return SECRET in str(records) or any(SECRET.encode() in each.read_bytes() for each in files)


def test_each_cause_is_told_once_with_its_command(api, listener, caplog):
    caplog.set_level(logging.DEBUG, "apprise"), caplog.set_level(logging.DEBUG, "urllib3")
    url, heard = listener
    save(houses(7).drop(columns="price"), "next.csv")
    options = ("--notify", url, "--predict", "next.csv", "--predict-output", "out.csv")
    night(0)
    for day in (1, 2):
        deliver(day, lambda table: table.assign(city=table.city.str.lower()))
    dead = ("--notify", f"json://127.0.0.1:{free_port()}/{SECRET}")
    first, again = night(None, *options, *dead), night(None, *options)
    assert (first.status, again.status, len(heard), Path("out.csv").exists()) == (3, 3, 1, False)
    assert "URL 2 of --notify could not be sent" in first.json["notices"][-1]
    command = first.err.splitlines()[-1]
    assert command in heard[0]["message"]
    assert "Report: mlruns/" in first.err
    accepted = linreg(*shlex.split(command)[1:], "--json").json
    assert len(pd.read_csv("out.csv").prediction) == accepted["predictions"]["rows"] == 7

    deliver(3, lambda table: table.drop(columns="price"))
    assert [night(None, *options).status for _ in range(2)] == [2, 2]
    assert (len(heard), "003.csv" in heard[1]["message"]) == (2, True)
    client = mlflow_client()
    [last] = client.search_runs(
        [client.get_experiment_by_name("price").experiment_id], max_results=1
    )
    assert (last.info.status, last.data.tags["decision"]) == ("FAILED", "failed")
    assert SECRET not in first.out + first.err + caplog.text + str(heard)
    assert not stored_anywhere(api)


def test_a_schedule_keeps_its_urls_in_a_block_and_runs_the_quick_solvers(api, listener):
    url, heard = listener
    deliver(0)
    options = {"target": "price", "name": "timed", "exclude": "date", "notify": url}
    when = Scheduling("0 0 29 2 *")
    deployment = scheduling.deployment_for(["days"], Training.parse(options), options, when)
    scheduling._store_parameters(deployment)
    deployed = deployment.apply()

    def fire():
        with get_client(sync_client=True) as client:
            run, flow = load_flow_and_flow_run(client.create_flow_run_from_deployment(deployed).id)
        return run_flow(flow, run)

    assert list(fire()["solvers"]) == SOLVERS
    deliver(1, rows=50)
    result = fire()
    assert list(result["solvers"]) == ["analytic", "gd", "mle"]
    Path("days/002.csv").write_text("")
    with pytest.raises(ValueError, match="002"):
        fire()
    assert (len(heard), stored_anywhere(api)) == (1, False)


def test_live_error_is_recorded_and_a_held_champion_goes_stale(listener, monkeypatch):
    monkeypatch.setattr("linreg.training.staleness._MOST_DELIVERIES", 2)
    url, heard = listener
    night(0)
    result = night(1).json
    scored = linreg("predict", "price/1", "days/001.csv", "--json").json["prediction"]
    rmse = ((pd.read_csv("days/001.csv").price - scored) ** 2).mean() ** 0.5
    assert (result["live"]["rmse"], result["stale"]) == (pytest.approx(rmse), False)
    metrics = mlflow_client().get_run(result["run_id"]).data.metrics
    assert metrics["live_rmse"] == pytest.approx(rmse)
    linreg("rollback", "price")
    assert [night(day, "--notify", url).json["stale"] for day in (2, 3, 4)] == [False, True, True]
    assert ["linreg promote price 4" in each["message"] for each in heard] == [True]
    assert (history()["stale"], len(history()["live"])) == (True, 4)
    assert "city=" in linreg("history", "price").out


def test_moving_the_alias_holds_and_a_deleted_champion_is_followed():
    for day in range(3):
        night(day)
    client = mlflow_client()
    client.set_registered_model_alias("price", "champion", "2")
    assert history()["held"]
    assert (night(3).json["decision"], history()["champion"]) == ("kept", 2)
    assert [each["action"] for each in history()["events"][3:]] == ["moved", "kept"]
    assert linreg("rollback", "price", "--json").json["champion"] == 1
    linreg("promote", "price", 4)
    client.delete_model_version("price", "4")
    result = night(None, "--features", "rooms").json
    assert (result["decision"], result["champion"]) == ("kept", 1)
    assert "version 4, was deleted" in " ".join(result["notices"])


@pytest.mark.parametrize("has_moved_the_alias", [True, False])
def test_a_lost_race_is_noticed(has_moved_the_alias, monkeypatch):
    first, log_run, client = night(0).json, tracking.log_run, mlflow_client()

    def meanwhile(*args):
        source = client.get_model_version("price", "1").source
        client.create_model_version("price", source, first["run_id"], {"decision": "promoted"})
        if has_moved_the_alias:
            client.set_registered_model_alias("price", "champion", "2")
        log_run(*args)

    monkeypatch.setattr(tracking, "log_run", meanwhile)
    result = night(1).json
    assert (result["decision"], result["champion"]) == ("kept", 1 + has_moved_the_alias)
    assert "lost a race" in Path(result["report"]).read_text()
    assert history()["versions"][-1]["decision"] == "kept"


def test_a_cancelled_run_promotes_nothing(api, monkeypatch):
    log_run = tracking.log_run

    def meanwhile(*args):
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(flow_run.id, Cancelling())
        log_run(*args)

    monkeypatch.setattr(tracking, "log_run", meanwhile)
    outcome = night(0, "--name", "called-off")
    assert (outcome.status, "was cancelled" in outcome.err) == (1, True), outcome.err
    assert not mlflow_client().search_model_versions()
    [run] = read_prefect(api, "flow_runs", flow_runs={"name": {"like_": "called-off"}})
    assert run["state_type"] == "CANCELLED"


def test_solvers_that_do_not_converge_leave_a_record_and_no_champion():
    options = (save(houses()), "--solvers", "gd", "--precondition", "none")
    outcome = train(*options, "--learning-rate", "1")
    result = json.loads(outcome.out)
    assert ("diverged" in outcome.error, result["decision"]) == (True, "failed")
    assert mlflow_client().get_run(result["run_id"]).info.status == "FAILED"
    assert "diverged" in Path(result["report"]).read_text()
    assert train(*options, "--max-epochs", "2").json["champion"] is None
    assert quick().json["decision"] == "promoted"
    assert quick().json["decision"] == "unchanged"
    assert len(list(Path().rglob("model.json"))) == 2
    assert len(list(Path().rglob("report.html"))) == 4
