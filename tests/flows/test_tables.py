"""Runs of the flow on tables that are not files."""

from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from prefect import flow
from prefect.logging.handlers import APILogWorker

from linreg_flows import BlockedError, train
from postgres import execute, load
from stack import SECRET, mlflow_client, quick, read_prefect
from support import houses, linreg, save


def test_nights_on_postgres_check_new_rows_and_keep_the_password(api, postgres_url):
    load(postgres_url, "nights", pa.table(houses(600)))
    load(postgres_url, "offers", pa.table(houses(7, 5).drop(columns="price")))
    execute(
        postgres_url, "CREATE USER ann PASSWORD 'hunter2'; GRANT SELECT ON nights, offers TO ann"
    )
    url = postgres_url.replace("postgres@", "ann:hunter2@")
    options = ("--table", "nights", "--shape", "linear")
    scoring = ("--predict", url, "--predict-table", "offers", "--predict-output", "out.csv")
    first = quick(url, *options, *scoring)
    assert first.json["predictions"]["rows"] == 7
    assert (
        "/postgres/nights at 2"
        in mlflow_client().get_run(first.json["run_id"]).data.tags["data_snapshot"]
    )

    load(postgres_url, "nights", pa.table(houses(200, 1).eval("price = price * 100")))
    blocked = quick(url, *options)
    assert blocked.json["decision"] == "blocked"
    assert "Correct the rows" in blocked.json["reason"]
    assert "remove" not in blocked.json["reason"] + Path(blocked.json["report"]).read_text()
    accepted = quick(url, *options, "--accept", blocked.json["command"].split()[-1])
    assert accepted.json["rows"]["model"] == 800

    refused = linreg("schedule", url, "--target", "price", "--cron", "0 2 * * *", *options)
    assert "PGPASSWORD" in refused.error
    kept = [read_prefect(api, what) for what in ("flow_runs", "task_runs", "logs", "artifacts")]
    assert "hunter2" not in str([first, blocked, accepted, refused, kept])
    assert not [p for p in Path().rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]


def test_a_frame_trains_as_its_file_does_and_stays_out_of_prefect(api):
    rows, options = houses(), {"target": "price", "solvers": "analytic", "shape": "linear"}
    assert train(save(rows, "t.parquet"), **options)["decision"] == "promoted"
    for frame in (rows, pl.from_pandas(rows), pa.table(rows)):
        assert train(frame, **options)["decision"] == "unchanged"
    assert "Porto" not in str([run["parameters"] for run in read_prefect(api, "flow_runs")])
    with pytest.raises(BlockedError, match="Correct the rows"):
        train(houses(300, 1).eval("price = price * 100"), **options)


def test_a_delta_table_is_read_only_where_it_is_new(api):
    for seed in range(2):
        write_deltalake("lake", houses(300, seed), mode="append")
        result = quick("lake", "--shape", "linear").json
    assert (result["files"]["read"], result["files"]["cached"]) == (1, 1)
    tags = mlflow_client().get_run(result["run_id"]).data.tags
    assert tags["data_snapshot"] == "lake, Delta version 1"


def test_a_copy_of_the_flow_keeps_its_options_and_stores_no_frame_or_secret(api, listener):
    mine = train.with_options(flow_run_name="my own", timeout_seconds=600)
    options = {"target": "price", "solvers": "analytic", "shape": "linear", "notify": listener[0]}
    assert mine(houses(), **options)["decision"] == "promoted"
    assert flow(lambda: mine(houses(), **options))()["decision"] == "unchanged"
    APILogWorker.drain_all()  # while the server is up
    runs = read_prefect(api, "flow_runs", flow_runs={"name": {"any_": ["my own"]}})
    assert len(runs) == 2
    assert "Porto" not in str(runs)
    assert SECRET not in str(runs)
