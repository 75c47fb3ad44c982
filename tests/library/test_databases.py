"""Real PostgreSQL, SQLite and DuckDB databases as sources."""

import pickle
import sqlite3
import sys
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from linreg.base.settings import Reading
from linreg.schema.chunk import Request
from linreg.sources.databases import snapshot
from linreg.sources.discovery import discover
from postgres import execute, load
from support import fit, free_port, houses, linreg, save, write

TABLE = houses().assign(
    date=lambda rows: pd.to_datetime(rows.date).dt.date,
    area=lambda rows: rows.area.where(rows.index % 17 > 0),
    city=lambda rows: rows.city.where(rows.index % 23 > 0),
    lift=lambda rows: (rows.rooms % 2 > 0).astype("boolean").where(rows.index % 19 > 0),
)
ODD_NAME = 'a "b".c; DROP TABLE x --'


def in_sqlite(rows, name):
    with closing(sqlite3.connect("shop.db")) as connection:
        rows = rows.assign(date=rows.date.astype(str))
        rows.to_sql(name, connection, index=False, dtype={"lift": "BOOLEAN"})
    return "shop.db"


def in_duckdb(rows, name):
    with duckdb.connect("shop.duckdb") as connection:
        connection.register("given", pa.table(rows))
        connection.execute(f"""CREATE TABLE "{name.replace('"', '""')}" AS FROM given""")
    return "shop.duckdb"


@pytest.fixture
def server(postgres_url):
    """An empty database."""
    name = f"d{uuid.uuid4().hex}"
    execute(postgres_url, f"CREATE DATABASE {name}")
    return f"{postgres_url.rpartition('/')[0]}/{name}"


@pytest.fixture(params=["postgres", "sqlite", "duckdb"])
def store(request):
    if request.param == "postgres":
        url = request.getfixturevalue("server")
        return lambda rows, name: load(url, name, pa.table(rows))
    return {"sqlite": in_sqlite, "duckdb": in_duckdb}[request.param]


def rows_of(source):
    return pa.concat_tables(pending().table for pending in source.chunks(Request(())))


def read(location, **options):
    [source] = discover([location], Reading(**options))
    return rows_of(source)


def test_a_table_gives_the_model_and_predictions_of_the_same_rows_in_parquet(store):
    data = store(TABLE, ODD_NAME)
    expected = fit(save(TABLE, "t.parquet"), "-o", "model.json").json
    found = fit(data, "--table", ODD_NAME).json
    assert found["coefficients"] == pytest.approx(expected["coefficients"], rel=1e-12)
    scored = linreg("predict", "model.json", data, "--table", ODD_NAME, "--json").json
    assert scored == linreg("predict", "model.json", "t.parquet", "--json").json


def test_a_query_chooses_rows_and_columns(store):
    data = store(TABLE, "sales")
    query = "SELECT rooms, price FROM sales WHERE rooms > 2 -- large ones\n; -- the end"
    expected = fit(save(TABLE[TABLE.rooms > 2][["rooms", "price"]], "t.parquet")).json
    assert fit(data, "--query", query).json["coefficients"] == expected["coefficients"]
    assert "no rows" in fit(data, "--query", "SELECT * FROM sales WHERE rooms > 9").error


def test_mistakes_are_named_and_nothing_is_written(store):
    data = store(TABLE, "sales")
    assert "'sales'" in fit(data).error
    assert "did you mean 'sales'" in fit(data, "--table", "sale").error
    assert "no table" in fit(data, "--table", "sales; DROP TABLE sales").error
    assert "not both" in fit(data, "--table", "sales", "--query", "SELECT 1").error
    assert "prize" in fit(data, "--query", "SELECT prize FROM sales").error
    assert "repeats" in fit(data, "--query", "SELECT price, price FROM sales").error
    for query in (
        "DELETE FROM sales RETURNING *",
        "SELECT 1; COMMIT; DROP TABLE sales",
        "COPY sales TO 'copy.out'",
        "VACUUM INTO 'copy.out'",
    ):
        assert fit(data, "--query", query).error
    assert not Path("copy.out").exists()
    assert fit(data, "--table", "SALES").json["rows"] == 300


def test_options_for_a_database_are_not_lost_on_a_file():
    assert "for a database" in fit(save(TABLE), "--query", "SELECT 1").error
    write(f'data = "sqlite:///{in_sqlite(TABLE, "sales")}"\ntable = "sales"', "linreg.toml")
    assert linreg("fit", "--target", "price", "-o", "m.json", "--json").json["rows"] == 300
    assert linreg("predict", "m.json", "table.csv", "--json").json["rows"] == 300
    assert fit("shop.db", "--query", "SELECT * FROM sales LIMIT 99").json["rows"] == 99
    assert "inputs" in linreg("predict", "m.json", "shop.db", "-o", "shop.db").error
    assert "matches no file" in fit("sqlite:///absent.db").error


def test_every_pass_and_every_worker_sees_one_snapshot(server):
    options = Reading(table="sales")
    [first] = discover([load(server, "sales", pa.table(TABLE))], options)
    assert discover([server], options)[0].version == first.version
    execute(server, "DELETE FROM sales WHERE rooms = 1")
    assert len(rows_of(first)) == len(rows_of(pickle.loads(pickle.dumps(first)))) == 300
    assert discover([server], options)[0].version != first.version


def test_postgres_types_arrive_right(server):
    execute(
        server,
        """CREATE SCHEMA "Odd.One"; CREATE TYPE mood AS ENUM ('sad', 'fine');
        CREATE TABLE "Odd.One".t (exact numeric(12, 3), free numeric, id numeric, at timestamptz,
            day date, mood mood, code char(4), paid money, span interval, key uuid, ok boolean);
        INSERT INTO "Odd.One".t VALUES
            (-1.234, 0.0000001, 9007199254740993, '2024-03-31 02:30+05:30', '2024-02-29', 'fine',
             'ab', 12.5, '1 day 2 hours', '00000000-0000-0000-0000-00000000000a', true),
            ('NaN', NULL, NULL, 'infinity', '-infinity', NULL, NULL, NULL, NULL, NULL, NULL)""",
    )
    filled, empty = read(server, table='"Odd.One".t').to_pylist()
    assert filled == {
        "exact": Decimal("-1.234"),
        "free": 1e-7,
        "id": 9007199254740993,
        "at": datetime(2024, 3, 30, 21, tzinfo=UTC),
        "day": date(2024, 2, 29),
        "mood": "fine",
        "code": "ab",
        "paid": 12.5,
        "span": timedelta(hours=26),
        "key": str(uuid.UUID(int=10)),
        "ok": True,
    }
    assert set(empty.values()) == {None}


def test_any_numeric_is_the_number_that_the_server_holds(server):
    random = np.random.default_rng(0)
    digits = random.integers(-(10**6), 10**6, 2000) // 10 ** random.integers(0, 7, 2000)
    texts = [f"{a}e{b}" for a, b in zip(digits, random.integers(-20, 20, 2000), strict=True)]
    query = f"SELECT unnest('{{{','.join(texts)}}}'::numeric[]) AS x"
    assert read(server, query=query)["x"].to_pylist() == list(map(float, texts))


def test_duckdb_types_arrive_right():
    query = """SELECT 1.25::DECIMAL(9, 2) AS exact, TIMESTAMPTZ '2024-03-31 02:30:00+05:30' AS "at",
        INTERVAL '1 month 2 hours' AS span, 'b'::ENUM('a', 'b') AS kind, NULL::BOOLEAN AS ok"""
    found = read(in_duckdb(TABLE, "t"), query=query)
    assert found["at"].type.tz == "UTC"
    at, span = datetime(2024, 3, 30, 21, tzinfo=UTC), timedelta(30, hours=2)
    assert list(found.to_pylist()[0].values()) == [Decimal("1.25"), at, span, "b", None]


@pytest.mark.parametrize("cells_at_once", [1, 7, 10_000])
def test_sqlite_columns_that_change_type_are_widened(monkeypatch, cells_at_once):
    monkeypatch.setattr("linreg.sources.databases.sqlite._CELLS_AT_ONCE", cells_at_once)
    with closing(sqlite3.connect("a.db")) as connection, connection:
        connection.execute("CREATE TABLE t (a, b, c, d BOOLEAN, e BOOLEAN)")
        rows = [(1, 1, None, 1, 1), (2, 2.0, None, 0, 0), (2.5, "NA", "x", None, 2)]
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    assert read("a.db", table="t").to_pydict() == {
        "a": [1, 2, 2.5],
        "b": ["1", "2", "NA"],
        "c": [None, None, "x"],
        "d": [True, False, None],
        "e": [1, 0, 2],
    }


def test_the_transaction_is_read_only(server):
    execute(server, "CREATE SEQUENCE ids")
    assert "read-only" in fit(server, "--query", "SELECT nextval('ids') AS price").error


def test_a_password_comes_from_the_environment_and_is_never_shown(server, monkeypatch):
    user = f"u{uuid.uuid4().hex}"
    load(server, "sales", pa.table(TABLE))
    execute(server, f"CREATE USER {user} PASSWORD 'hunter2'; GRANT SELECT ON sales TO {user}")

    def fit_as(login, tail=""):
        url = server.replace("postgres@", f"{login}@") + tail
        outcome = fit(url, "--table", "sales", "-o", "model.json")
        assert "hunter" not in outcome.out + outcome.err
        return outcome

    assert "PGPASSWORD" in fit_as(user).error
    assert "authentication failed" in fit_as(f"{user}:hunter3").error
    for malformed in ("x hunter", "x@hunter", "hunter%zz", "1/hunter"):
        assert "percent-encoded" in fit_as(f"{user}:{malformed}").error
    keywords = fit("host=127.0.0.1 user=ann password=hunter2").error
    assert "as a URL" in keywords and "hunter" not in keywords
    assert fit_as(user, "?password=hunter2").status == fit_as(f"{user}:hunter2").status == 0
    assert "hunter" not in Path("model.json").read_text()
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    assert fit_as(user).status == 0


@pytest.mark.parametrize("losses", [1, 2])
def test_a_connection_lost_midway_is_tried_again(server, monkeypatch, losses):
    batches, left = snapshot._READERS["PostgreSQL"], [losses]
    others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"

    def interrupted(*arguments):
        for at, batch in enumerate(batches(*arguments)):
            if at == 1 and left[0]:
                left[0] -= 1
                execute(server, f"SELECT pg_terminate_backend(pid) FROM {others}")
            yield batch

    monkeypatch.setitem(snapshot._READERS, "PostgreSQL", interrupted)
    query = "SELECT x, repeat('a', 1000) AS note FROM generate_series(1, 60000) AS x"
    if losses == 1:
        assert read(server, query=query)["x"].to_pylist() == list(range(1, 60_001))
    else:
        with pytest.raises(ConnectionError, match="the connection to postgresql://"):
            read(server, query=query)
    assert left == [0]


def test_a_server_that_is_down_is_named():
    outcome = fit(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/shop", "--table", "sales")
    assert outcome.status == 1
    assert "Connection refused" in outcome.err
    assert "hunter2" not in outcome.err
    assert "Traceback" not in outcome.err


def test_a_missing_driver_is_named_with_its_command(monkeypatch):
    data = in_duckdb(TABLE, "t")
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    assert 'pip install ".[duckdb]"' in fit(data, "--table", "t").error
    assert 'pip install ".[postgres]"' in fit("postgresql://127.0.0.1/a", "--table", "t").error


def test_a_backtest_replays_a_table():
    options = ("--target", "price", "--time", "date", "--shape", "linear", "--json")
    pq.write_table(pa.table(TABLE), "t.parquet")
    found = linreg("backtest", in_duckdb(TABLE, "t"), "--table", "t", *options).json
    assert found == linreg("backtest", "t.parquet", *options).json
