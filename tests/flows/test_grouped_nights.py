"""A model for each store, through the command line, the cache, the registry and Dask."""

import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from linreg import Model
from stack import dask_cluster, mlflow_client, train

pytestmark = pytest.mark.usefixtures("api")


def write_day(day, rows=1500):
    random = np.random.default_rng(day)
    store, price = random.integers(0, 20, rows), random.uniform(1, 5, rows)
    sales = 50 + store - (store % 5) * price + random.normal(size=rows)
    table = pd.DataFrame({"store": store, "price": price, "sales": sales})
    Path("days").mkdir(exist_ok=True)
    table.to_csv(f"days/{day}.csv", index=False)
    return table


def night(*options):
    return train("days", "--solvers", "analytic,sgd", *options, target="sales").json


def artifact(result, name):
    return Path(mlflow_client().download_artifacts(result["run_id"], name))


def model_of(result):
    return Model.load(next(artifact(result, "model").rglob("model.json")))


def test_groups_win_at_the_gate_and_are_refreshed_from_new_files_alone():
    table = write_day(0)
    night("--shape", "linear")
    grouped = night("--shape", "linear", "--by", "store")
    assert (grouped["decision"], grouped["champion"]) == ("promoted", 2)
    assert "specification changed" in grouped["reason"]
    write_day(1)
    refreshed = night("--shape", "linear", "--by", "store")
    assert (refreshed["decision"], refreshed["files"]) == ("promoted", {"read": 1, "cached": 1})
    assert "routine refresh" in refreshed["reason"]

    slopes = pd.read_csv(artifact(refreshed, "groups.csv")).query("term == 'price'")
    assert slopes.rows.sum() == 3000
    assert slopes.coefficient.to_numpy() == pytest.approx(-(slopes.group % 5), abs=0.3)
    served = mlflow.pyfunc.load_model(str(artifact(refreshed, "model")))
    assert np.std(np.ravel(served.predict(table[["store", "price"]])) - table.sales) < 1.1

    write_day(2).eval("price = price * 100").to_csv("days/2.csv", index=False)
    assert night("--shape", "linear", "--by", "store")["decision"] == "blocked"


@pytest.mark.slow
def test_dask_gives_the_same_groups():
    table, *_ = (write_day(day) for day in range(3))
    local = model_of(night("--name", "local", "--by", "store"))
    shutil.rmtree(".linreg/cache")
    with dask_cluster(1) as cluster:
        far = night("--name", "far", "--by", "store", "--dask", cluster.scheduler_address)
    assert far["solvers"]["sgd"]["test_rmse"] < 1.1
    assert model_of(far).predict(table) == pytest.approx(local.predict(table))
