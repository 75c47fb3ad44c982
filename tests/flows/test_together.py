"""The features together, as a user would meet them, also when runs overlap or are stopped."""

import json
import os
import shutil
import signal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi

from postgres import execute, load
from stack import SECRET, ended, interrupt, process, read_prefect, start_run, wait_until
from support import fit, houses, linreg, save


def sales(first, last):
    """Each store has its own level and answer to the price. All are busy at weekends."""
    random = np.random.default_rng(first)
    day, store = np.divmod(np.arange(8 * first, 8 * last), 8)
    date, price = (
        pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
        random.uniform(2, 6, len(day)),
    )
    usual = 5 + store / 4 - (0.1 + store / 40) * price + 0.4 * (day % 7 > 4)
    units = np.exp(usual + random.normal(0, 0.05, len(day)))
    names = [f"St. Mary's {each}" for each in store]
    return pd.DataFrame({"day": date.date, "store": names, "price": price, "units": units})


def selected(url, query):
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetch_arrow_table().to_pandas()


@pytest.mark.slow
def test_a_scheduled_database_model_through_a_bad_night_and_a_rollback_to_sql(
    workspace, postgres_url, listener
):
    (notify, heard), coming = listener, sales(134, 141)
    load(postgres_url, "sales", pa.table(sales(0, 120)))
    load(postgres_url, "coming", pa.table(coming.drop(columns="units")))
    execute(
        postgres_url, f"CREATE USER bo PASSWORD '{SECRET}'; GRANT SELECT ON sales, coming TO bo"
    )
    url = postgres_url.replace("postgres@", "bo@")
    model = ("--table", "sales", "--target", "log(units)", "--time", "day", "--by", "store")
    scoring = ("--predict", url, "--predict-table", "coming", "--predict-output", "forecast.csv")
    when = ("--name", "units", "--cron", "0 0 29 2 *", "--notify", notify, "--json")

    with process("schedule", url, *model, *scoring, *when, PGPASSWORD=SECRET) as child:
        api = json.loads(child.stdout.readline() or pytest.fail(child.stderr.read()))["api"]

        def night():
            ended(api, start_run(api, "units"))
            return next(line for line in child.stderr if line.startswith("units "))

        assert ": promoted: " in night()
        first = pd.read_csv("forecast.csv")
        assert np.log(first.prediction / coming.units).abs().mean() < 0.06

        load(postgres_url, "sales", pa.table(sales(120, 127).eval("units = units * 100")))
        assert ": blocked: " in night()
        [message] = heard
        assert "blocked" in message["title"]
        assert "--accept" in message["message"]
        assert pd.read_csv("forecast.csv").equals(first)

        execute(postgres_url, "UPDATE sales SET units = units / 100 WHERE day >= '2024-04-30'")
        load(postgres_url, "sales", pa.table(sales(127, 134)))
        assert ": promoted: " in night()
        assert not pd.read_csv("forecast.csv").equals(first)
        assert SECRET not in str([read_prefect(api, each) for each in ("flow_runs", "logs")])
        interrupt(child)

    assert linreg("rollback", "units", "--reason", "Mary's week was odd").status == 0
    sql = linreg("export", "units", "--to", "sql", "--dialect", "postgres", "--table", "coming")
    assert sql.status == 0, sql.err
    in_database = selected(postgres_url, sql.out).sort_values(["day", "store"])
    assert list(in_database.prediction) == pytest.approx(list(first.prediction), rel=1e-9)
    assert len(heard) == 1
    kept = [each for each in Path("mlruns").rglob("*") if each.is_file()]
    assert not [each for each in kept if SECRET.encode() in each.read_bytes()]


@pytest.mark.slow
def test_two_runs_at_once_on_one_database_leave_one_model_and_a_whole_forecast(api):
    with duckdb.connect("shop.db") as database:
        database.from_df(sales(0, 60)).create("sales")
    run = ("train", "shop.db", "--table", "sales", "--target", "units", "--time", "day", "--json")
    run += ("--predict", "shop.db", "--predict-table", "sales", "--predict-output", "out.csv")
    with process(*run, PREFECT_API_URL=api) as one, process(*run, PREFECT_API_URL=api) as other:
        said = [child.communicate(timeout=250) for child in (one, other)]
    decisions = [json.loads(out or pytest.fail(err))["decision"] for out, err in said]
    assert sorted(decisions) == ["promoted", "unchanged"]
    assert pd.read_csv("out.csv").prediction.count() == 480


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_prediction_keeps_the_old_output_and_leaves_nothing_for_good(how):
    fit(save(houses()), "-o", "model.json")
    Path("many").mkdir()
    for at in range(2000):
        shutil.copy("table.csv", f"many/{at}.csv")
    Path("out.csv").write_text("old")
    with process("predict", "model.json", "many", "-o", "out.csv") as child:
        wait_until(lambda: any(each.stat().st_size for each in Path().glob(".*.tmp")), pause=0.01)
        interrupt(child, how)
    assert Path("out.csv").read_text() == "old"
    left = list(Path().glob(".*.tmp"))
    assert len(left) == (how == signal.SIGKILL)
    for each in left:
        os.utime(each, (0, 0))
    assert linreg("predict", "model.json", "table.csv", "-o", "out.csv").status == 0
    assert not list(Path().glob(".*.tmp"))
