import shlex
from pathlib import Path

import pytest

from stack import mlflow_client, quick, read_prefect
from support import houses, linreg, save, write

OVER = ("--over", "learning-rate=0.01,50", "--over", "batch-size=8,32")


def sweep(*options):
    return linreg("sweep", save(houses()), "--target", "price", "--max-epochs", 30, *options)


def test_a_sweep_is_tracked_as_nested_runs_and_registers_nothing(api):
    result = sweep(*OVER, "--solvers", "gd,minibatch", "--json").json
    assert [
        (run["solver"], run["options"], run["status"] == "diverged") for run in result["runs"]
    ] == [
        (solver, {"learning_rate": rate, "batch_size": size}, rate == 50)
        for rate in (0.01, 50)
        for size in (8, 32)
        for solver in ("gd", "minibatch")
    ]
    client = mlflow_client()
    for run in result["runs"]:
        child = client.get_run(run["run_id"])
        assert child.info.status == "FINISHED"
        assert child.data.tags["mlflow.parentRunId"] == result["run_id"]
        assert float(child.data.params["learning_rate"]) == run["options"]["learning_rate"]
        assert child.data.metrics.get("test_rmse") == run["test_rmse"]
        assert client.get_metric_history(run["run_id"], "loss")
    assert not client.search_registered_models()
    assert "Loss of minibatch" in Path(result["report"]).read_text()
    flow_run = client.get_run(result["run_id"]).data.tags["prefect.flow_run_id"]
    [found] = read_prefect(api, "flow_runs", flow_runs={"id": {"any_": [flow_run]}})
    assert found["state_type"] == "COMPLETED"

    trained = linreg(*shlex.split(result["command"])[1:], "--json").json
    best = result["best"]
    assert trained["solvers"][best["solver"]]["test_rmse"] == pytest.approx(best["test_rmse"])
    assert quick().status == 0
    assert linreg("report", "price", "--json").json["runs"] == 2  # a sweep is none of its nights


def test_it_reads_the_config_and_speaks_plainly(api):
    write('over = ["l2=0,100"]\nsolvers = ["analytic"]\ncron = "0 2 * * *"', "linreg.toml")
    assert "Best: analytic with l2 0." in sweep().out
    assert "Every setting diverged" in sweep("--over", "learning-rate=50", "--solvers", "gd").out
    assert "no column" in sweep("--features", "nothing").error
    assert "--learning-rate cannot be 'x'" in sweep("--over", "learning-rate=x").error
