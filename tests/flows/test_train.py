import io
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from prefect import flow

import linreg_flows
from linreg import Model
from stack import mlflow_client, quick, read_prefect, train
from support import FLIGHTS, SOLVERS, fit, houses, ingested, linreg, save, write

pytestmark = pytest.mark.usefixtures("api")


def test_a_run_can_be_read_back_from_mlflow_and_prefect(api, monkeypatch):
    features = "dep_delay,distance,hour,carrier,origin"
    result = train(FLIGHTS, "--features", features, target="arr_delay").json
    assert (result["decision"], result["selected"], result["version"]) == (
        "promoted",
        "analytic",
        1,
    )
    assert result["rows"]["train"] + result["rows"]["test"] == result["rows"]["model"] == 11_688
    assert all(
        each["status"] == "converged" and each["gap"] < 1e-3 for each in result["solvers"].values()
    )

    client = mlflow_client()
    parent = client.get_run(result["run_id"])
    children = client.search_runs(
        [parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    )
    assert sorted(child.info.run_name for child in children) == sorted(SOLVERS)
    for child in children:
        losses = [step.value for step in client.get_metric_history(child.info.run_id, "loss")]
        assert child.info.status == parent.info.status == "FINISHED"
        assert losses[0] > losses[-1] == pytest.approx(child.data.metrics["train_rmse"] ** 2 / 2)
    assert parent.data.params["features"] == features
    assert parent.inputs.dataset_inputs[0].dataset.digest == parent.data.tags["data_fingerprint"]
    files = {each.path for each in client.list_artifacts(parent.info.run_id)}
    assert {"report.html", "coefficients.csv", "model"} <= files
    assert not list(Path("mlruns").rglob("*.pkl"))
    assert Path(result["report"]).stat().st_size < 10**6

    of_run = {"flow_runs": {"id": {"any_": [parent.data.tags["prefect.flow_run_id"]]}}}
    tasks = read_prefect(api, "task_runs", **of_run)
    assert {task["state_type"] for task in tasks + read_prefect(api, "flow_runs", **of_run)} == {
        "COMPLETED"
    }
    assert {"ingest", "build features", *(f"fit {name}" for name in SOLVERS)} <= {
        task["name"] for task in tasks
    }
    titles = {task["id"]: task["name"] for task in tasks}
    needs = {
        task["name"]: {titles[each["id"]] for some in task["task_inputs"].values() for each in some}
        for task in tasks
    }
    assert needs["check new data"] == {"ingest"}
    assert needs["build features"] == {"ingest", "check new data"}
    assert needs["fit gd"] == {"build features"}
    assert needs["evaluate on held-out rows"] >= {f"fit {name}" for name in SOLVERS}
    assert needs["compare with champion"] == {
        "build features",
        "evaluate on held-out rows",
        "refit on all rows",
    }
    assert needs["track and register in MLflow"] >= {"compare with champion", "write report"}
    assert "minibatch" in read_prefect(api, "artifacts", **of_run)[0]["data"]

    # The registered model takes raw rows, and is the least-squares fit to all of them.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    model = mlflow.pyfunc.load_model("models:/arr_delay@champion")
    whole = fit(FLIGHTS, "--features", features, target="arr_delay").json
    assert model.get_raw_model().coefficients == pytest.approx(whole["coefficients"])
    rows = ingested(FLIGHTS, "arr_delay").test.sample.table.to_pandas()
    rows = rows.astype({"hour": "Int64", "carrier": "category"})
    # The errors are those of the fit that is kept beside it.
    side = Model.load(next(Path("mlruns").rglob("training-side.json")))
    residuals, figures = side.predict(rows) - rows.arr_delay, result["solvers"]["analytic"]
    assert [np.mean(residuals**2) ** 0.5, residuals.abs().mean()] == pytest.approx(
        [figures["test_rmse"], figures["test_mae"]]
    )
    assert np.mean((model.predict(rows) - rows.arr_delay) ** 2) < np.mean(residuals**2)
    scored = pd.read_csv(io.StringIO(linreg("predict", "arr_delay", FLIGHTS).out))
    np.testing.assert_allclose(scored.prediction, model.predict(pd.read_csv(FLIGHTS)))


def test_solvers_that_diverge_or_cannot_do_not_fail_the_run():
    result = train(save(houses()), "--precondition", "none", "--learning-rate", "1").json
    assert [each["status"] for each in result["solvers"].values()] == [
        "converged",
        *["diverged"] * 3,
        "converged",
    ]
    assert result["solvers"]["sgd"]["test_rmse"] is None
    result = train("table.csv", "--l1", "auto").json
    assert list(result["solvers"]) == ["analytic", "gd"]
    assert "sgd was not run" in " ".join(result["notices"])
    assert "Penalty path" in Path(result["report"]).read_text()
    assert train("table.csv", "--noise", "student-t").json["selected"] == "mle"


def test_bad_input_is_one_message_and_is_not_retried(api):
    table = houses().astype({"price": object})
    table.loc[30, "price"] = "pending"
    message = train(save(table), "--name", "bad-input").error
    assert message.count("\n") == 1
    assert "table.csv, line 32: column 'price' holds 'pending'" in message
    [task] = read_prefect(api, "task_runs", flow_runs={"name": {"like_": "bad-input"}})
    assert (task["state_type"], task["run_count"]) == ("FAILED", 1)
    assert "too few rows" in train(save(houses(3))).error
    assert "no solver 'newton'" in train("table.csv", "--solvers", "newton").error
    assert [each.name for each in mlflow_client().search_experiments()] == ["Default"]


def test_the_flow_is_a_subflow_and_flags_beat_the_config():
    save(houses())

    @flow
    def nightly():
        return linreg_flows.train(Path("table.csv"), target="price", solvers=["gd"], l2=0.01)

    assert list(nightly()["solvers"]) == ["gd"]
    write(
        'data = "table.csv"\ntarget = "price"\nsolvers = ["mle"]\nname = "filed"\n', "linreg.toml"
    )
    shown = linreg("train", "--name", "flagged").out
    assert "flagged:" in shown
    assert "mle model was chosen" in shown
    write("solvrs = 1", "linreg.toml")
    assert "did you mean 'solvers'" in linreg("train").error


def test_a_moved_workspace_still_works(workspace, tmp_path_factory, monkeypatch):
    quick(save(houses()))
    moved = tmp_path_factory.mktemp("elsewhere") / "new home"
    shutil.move(workspace, moved)
    monkeypatch.chdir(moved)
    assert linreg("predict", "price/1", "table.csv").status == 0
    assert quick(save(houses(400))).json["version"] == 2
    assert not workspace.exists()


def test_the_report_command_adds_the_history():
    first = quick(save(houses())).json
    quick(save(houses(400)))
    page = Path(linreg("report", "price").out.strip()).read_text()
    assert "Across runs" in page
    assert "against champion" in page
    assert (
        "first model"
        in Path(linreg("report", "price", "--run", first["run_id"]).out.strip()).read_text()
    )
    assert "no run" in linreg("report", "other").error
