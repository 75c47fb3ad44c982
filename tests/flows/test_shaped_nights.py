"""The shape is remembered in MLflow, and is the same on Dask."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from linreg import Model
from stack import dask_cluster, mlflow_client, read_prefect, train
from support import bends, save

pytestmark = pytest.mark.usefixtures("api")


def night(*options):
    return train("days", "--solvers", "analytic", *options, target="y").json


def model_of(result):
    folder = mlflow_client().download_artifacts(result["run_id"], "model")
    return Model.load(next(Path(folder).rglob("model.json")))


def test_a_shape_replaces_a_linear_champion_and_is_then_frozen():
    save(bends(2000), "days/0.csv")
    night("--shape", "linear")
    shaped = night()
    assert (shaped["decision"], shaped["champion"]) == ("promoted", 2)
    assert "The new shape beats version 1" in shaped["reason"]
    save(bends(500, 1), "days/1.csv")
    refreshed = night()
    assert (refreshed["decision"], refreshed["files"]) == ("promoted", {"read": 1, "cached": 1})
    assert model_of(refreshed).design.shape == model_of(shaped).design.shape

    shutil.rmtree(".linreg/cache")
    again = night()
    assert (again["decision"], "search" in again["reason"]) == ("unchanged", False)
    [notes] = Path("mlruns").rglob("shapes/*")
    notes.write_bytes(b"damaged")
    assert "A shape was searched for" in night()["reason"]
    assert night()["reason"] == again["reason"]


@pytest.mark.slow
def test_dask_finds_the_same_shape(api):
    for day in range(3):  # more rows than the first pass keeps, so the search draws its own
        save(bends(10_000, day), f"days/{day}.csv")
    local = model_of(night("--name", "local"))
    shutil.rmtree(".linreg/cache")
    with dask_cluster(1) as cluster:
        remote = model_of(night("--name", "far", "--dask", cluster.scheduler_address))
    assert local.design.shape.bases
    assert remote.design.shape == local.design.shape
    np.testing.assert_allclose(remote.estimates, local.estimates, 1e-10, 1e-12)
    tasks = read_prefect(api, "task_runs", flow_runs={"name": {"like_": "far"}})
    # The first summary, the search's sample, and the summary with the shape.
    assert sum(task["name"] == "summarise 0.csv" for task in tasks) >= 3
