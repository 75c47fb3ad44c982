"""Exports run in real engines, and are held against `predict`."""

import sqlite3
import sys
from pathlib import Path

import adbc_driver_postgresql.dbapi
import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import sqlglot
from msgspec.structs import replace

from linreg import Model
from linreg.model.export.formula import formula_of
from linreg.model.export.to_onnx import to_onnx
from linreg.model.export.to_sql import to_sql
from linreg.model.groups import Groups, own_places
from linreg.model.response import Response
from linreg.terms.bases import Basis, Curve, Levels, Line
from linreg.terms.nodes import Call, Crossing, Input, Product, Term
from support import ROOT, fit, houses, linreg, save

ODD = [
    "O'Hara",
    'say "no"',
    "a\\",
    "\\'; DROP TABLE t; --",
    "/* x */",
    "Zoë:É",
    "NA",
    "50%_",
    "$1 ?",
]
ODD_NAME = 'it\'s "z" \\ -- /*'
TERMS = [
    *("x", "x^2", "log(p)", "log1p(p)", "spline(x)", "spline(p)", "x*p", "count", "count:p", "on"),
    *("shop", "code", "half", "shop*x", "code:p", "shop*code", "kind:half", "kind*sold", "sold"),
    *("t", "month(t)", "weekday(t)", "hour(t)", "weekday(t)*kind", "day", "month(day):x"),
]


def table(random, rows, *, new=False):
    """New rows lie further out, and hold levels and spellings that training did not."""
    wide = 3 if new else 1
    start = pd.Timestamp("2022-11-01")
    frame = pd.DataFrame(
        {
            "x": random.normal(0, wide, rows),
            "p": random.lognormal(0, 0.4 * wide, rows),
            "count": pd.array(random.integers(0, 6 * wide, rows), "Int64"),
            ODD_NAME: random.normal(size=rows),
            "on": pd.array(random.random(rows) < 0.5, "boolean"),
            "sold": pd.array(random.random(rows) < 0.5, "boolean"),
            "shop": random.choice(ODD + ["new", "o'HARA", " NA ", ""] * new, rows),
            "kind": random.choice(["a", "B", *["A", "c"] * new], rows),
            "code": pd.array(random.integers(-1, 2 + wide, rows), "Int64"),
            "half": random.choice([0.5, 10.0, 1e-5, 0.1 + 0.2, *[100.0] * new], rows),
            "t": start + pd.to_timedelta(random.integers(0, wide * 4e13, rows), "us"),
            "day": (start + pd.to_timedelta(random.integers(0, wide * 99, rows), "D")).date,
        }
    )
    if new:  # some lie very far out
        frame.loc[::11, "x"] *= 1e4
        frame.loc[::13, "p"] *= 1e3
        frame.loc[::17, "t"] += pd.Timedelta(days=9000)
    signal = np.sin(2 * frame.x) + frame.x * frame.p / 3 + (frame.kind == "a") * frame.p
    frame = frame.mask(random.random(frame.shape) < 0.06)
    return frame if new else frame.assign(y=np.exp(signal / 2 + random.normal(0, 0.1, rows)))


def fitted(frame, *options, target="y"):
    result = fit(save(frame, "table.parquet"), "-o", "model.json", *options, target=target)
    assert result.status == 0, result.err
    return Model.load("model.json")


def in_duckdb(sql, rows):
    return duckdb.connect().register("my table", rows).sql(sql).to_arrow_table().to_pandas()


def in_sqlite(sql, rows):
    def stored(cell):
        return str(cell) if hasattr(cell, "isoformat") else cell

    database = sqlite3.connect(":memory:")
    names = ", ".join('"{}"'.format(name.replace('"', '""')) for name in rows.column_names)
    database.execute(f'CREATE TABLE "my table" ({names})')
    cells = [list(map(stored, row.values())) for row in rows.to_pylist()]
    database.executemany(f'INSERT INTO "my table" VALUES ({",".join("?" * len(cells[0]))})', cells)
    return pd.read_sql(sql, database)


def in_postgres(url, sql, rows):
    with adbc_driver_postgresql.dbapi.connect(url) as database, database.cursor() as cursor:
        cursor.execute("SET TIME ZONE 'Asia/Tokyo'")
        cursor.adbc_ingest("my table", rows, temporary=True)
        cursor.execute(sql)
        return cursor.fetch_arrow_table().to_pandas()


def in_onnx(graph, rows):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, inputs = onnxruntime.InferenceSession(graph, options), {}
    for port in session.get_inputs():
        cells = rows[port.name]
        if port.type == "tensor(string)":
            values = np.array(["" if c is None else str(c) for c in cells.to_pylist()], object)
        else:
            values = cells.cast(pa.float64()).to_numpy()
        inputs[port.name] = values.reshape(-1, 1)
    return session.run(["prediction"], inputs)[0][:, 0]


@pytest.fixture
def agree(postgres_url):
    def check(model, frame, expected=None):
        rows, formula = pa.Table.from_pandas(frame, preserve_index=False), formula_of(model)
        expected = model.predict(rows) if expected is None else expected
        rows = rows.append_column("row", pa.array(range(len(rows))))  # a join may reorder them
        engines = {"duckdb": in_duckdb, "sqlite": in_sqlite}
        engines["postgres"] = lambda *given: in_postgres(postgres_url, *given)
        for dialect, run in engines.items():
            result = run(to_sql(formula, dialect, "my table"), rows)
            assert list(result.columns) == [*frame.columns, "row", "prediction"]
            assert result.row.is_monotonic_increasing or dialect == "postgres"
            found = result.sort_values("row").prediction.to_numpy(float)
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9, err_msg=dialect)
        np.testing.assert_allclose(in_onnx(to_onnx(formula), rows), expected, rtol=1e-9, atol=1e-9)

    return check


@pytest.mark.parametrize("seed", range(12))
def test_random_models_predict_alike_everywhere(seed, agree):
    random = np.random.default_rng(seed)
    terms = [*TERMS[seed % 6 :: 6], *random.choice(TERMS, 2)]
    levels = [name for name in ("code", "half", "sold") if any(name in term for term in terms)]
    options = [f"--features={term}" for term in dict.fromkeys(terms)]
    options += [f"--categorical={name}" for name in levels]
    options += ["--no-intercept"] * (seed % 5 == 4) + ["--l2=0.01"] * (seed % 2)
    model = fitted(table(random, 500), *options, target="y" if seed % 3 else "log(y)")
    agree(model, table(random, 150, new=True))


@pytest.mark.parametrize(
    "options",
    [
        ["--shape=auto"],
        ["--shape=auto", "--time=t", "--by=kind"],
        ["--by=shop", "--features=x,log(p),kind,code", "--categorical=code"],
    ],
)
def test_found_shapes_and_groups(options, agree):
    random = np.random.default_rng(1)
    agree(fitted(table(random, 1500).dropna(subset="t"), *options), table(random, 150, new=True))


@pytest.mark.parametrize("options", [[], ["--by=kind"]])
def test_the_guards_of_an_automatic_shape(options, agree):
    random = np.random.default_rng(0)
    frame, new = (table(random, 800, new=new)[["x", "p", "kind"]] for new in (False, True))
    frame["p"], frame["q"], new["q"] = frame.p**3, -(frame.p.to_numpy()[::-1] ** 3), -new.p.shift()
    linear = 3 + frame.x + 0.2 * (frame.p + frame.q).fillna(0) + random.normal(0, 0.3, 800)
    model = fitted(frame.assign(y=linear.clip(0)), "--shape=auto", *options)
    assert np.isfinite(model.design.reach).any(axis=1).all()
    assert (model.predict(new) == model.design.floor).any()
    agree(model, new)


def invented(random):
    """Every kind of axis and calendar term, with coefficients that no search would give."""
    features = "--features=x,p,count,shop,kind,month(t)"
    design = fitted(table(random, 300), features).design
    holiday, rows = Call("holiday", Input("t")), len(design.numbers)
    numbers = [Call(name, Input("t")) for name in ("day_of_year", "day_off")]
    axes = [
        Curve(0, (-1.0, -0.2, 0.1, 2.0)),
        Curve(1, (0.5, 1.5)),
        Curve(2, (0.0, 1.0, 4.0), joined=False),
        Curve(rows, (1.0, 100.0, 366.0)),
        Line(1, 1.0, 0.3, 0.5, 2.0, 0.25),
        Line(rows + 1, 0.0, 1.0, -np.inf, np.inf, 0.5),
        *map(Levels, (0, 1, 3)),
    ]
    bases = [Basis((axis,), 1.0) for axis in axes[:6]] + [Basis((axes[4], axes[6]))]
    for count in (2, 2, 2, 2, 3):
        bases.append(Basis(tuple(axes[at] for at in random.choice(9, count, replace=False)), 1.0))
    design = replace(
        design,
        numbers=(*design.numbers, *(Term(each.name, Product((each,))) for each in numbers)),
        categories=(*design.categories, Term(holiday.name, Crossing((holiday,)))),
        levels=[*design.levels, pa.array(["(none)", "Dec 25", "Dec 27-30", "Jul 4", ""])],
        shares=np.append(design.shares, [0.6, 0.1, 0.1, 0.1, 0.1]),
        fills=np.append(design.fills, [180, 0.1]),
        low=np.append(design.low, [1, 0]),
        high=np.append(design.high, [366, 1]),
        shape=replace(design.shape, bases=tuple(bases), is_automatic=True),
        by=1,
    )
    estimates = random.normal(0, 0.3, design.size)
    deviations = random.normal(0, 0.1, (design.level_counts[1], len(own_places(design))))
    estimates[rows] = deviations[:, rows] = 0.001
    groups = Groups(deviations, np.zeros(len(deviations), bool))
    return Model("analytic", design, estimates, response=Response(1.1, 2.0, 0.5), groups=groups)


@pytest.mark.parametrize("seed", range(3))
def test_every_kind_of_basis(seed, agree):
    random = np.random.default_rng(seed)
    agree(invented(random), table(random, 400, new=True))


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_other_dialects_parse_with_levels_and_names_whole(dialect):
    formula = formula_of(invented(np.random.default_rng(0)))
    (select,) = sqlglot.parse(to_sql(formula, dialect, 'shop."a.b\'; --"'), dialect)
    texts = {each.this for each in select.find_all(sqlglot.exp.Literal) if each.is_string}
    assert texts >= {level.lower() for level in ODD}
    assert select.find(sqlglot.exp.Table).db in ("shop", "a")  # BigQuery splits at any point


def test_the_users_marks_truth_words_and_zones(agree):
    random = np.random.default_rng(0)
    zones = ["2024-03-31T23:30:00+02:00", "2024-04-01 00:10:00.25-05:30", "2024-12-25T08:00:00Z"]
    frame = pd.DataFrame(
        {
            "x": random.choice([1.5, -999, 3, 4], 200),
            "on": random.choice(["yes", "no"], 200),
            "shop": random.choice(["a", "A", "?", "1234"], 200),
            "t": random.choice([*zones, "2023-02-28", "1969-07-20 20:17:40"], 200),
            "y": random.normal(size=200),
        }
    )
    options = ["--missing=-999", "--missing=?", "--similar-levels=keep", "--l2=0.1"]
    model = fitted(frame, *options, "--features=x,on,shop,t,hour(t),weekday(t)")
    agree(model, frame.assign(on=random.choice(["yes", "No", "TRUE", "0"], 200)))


@pytest.mark.parametrize("options", [["--features=shop*x,shop*kind"], ["--by=shop"]])
def test_levels_that_were_merged(options, agree):
    random = np.random.default_rng(0)
    shops = ["007", "7", "07", "Acme Inc.", "ACME  inc", "acme inc", "Émile", "émile", "ÉMILE."]
    frame = table(random, 600)[["x", "kind", "y"]].assign(shop=random.choice(shops, 600))
    agree(fitted(frame, "--similar-levels=merge", *options), frame)


def test_rows_that_predict_refuses_get_no_prediction(agree):
    model = fitted(table(np.random.default_rng(0), 100), "--features=log(p),t", target="log(y)")
    frame = pd.DataFrame({"p": [1.0, 0.0, -2.0], "t": "2023-01-01"})
    agree(model, frame, [*model.predict(frame[:1]), np.nan, np.nan])
    sql, formula = to_sql(formula_of(model), "sqlite", "my table"), formula_of(model)
    rows = pa.table({"p": ["1", "NA", "$3", "1"], "t": ["2023-01-01", "", "", "03/04/2023"]})
    found = in_sqlite(sql, rows).prediction
    np.testing.assert_allclose(found, [*model.predict(rows[:2]), np.nan, np.nan])
    found = in_onnx(to_onnx(formula), rows.set_column(0, "p", pa.array([1.0] * 4)))
    assert np.isnan(found).tolist() == [False, False, False, True]
    assert in_onnx(to_onnx(formula), pa.table(frame)[:0]).shape == (0,)


def test_a_sum_past_sqlites_limit_on_depth():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(30, 601))).add_prefix("x")
    model, rows = fitted(frame, "--l2=1", target="x0"), pa.table(frame)
    found = in_sqlite(to_sql(formula_of(model), "sqlite", "my table"), rows)
    np.testing.assert_allclose(found.prediction, model.predict(rows), atol=1e-9)


@pytest.mark.parametrize("levels", [400, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_large_category_and_many_groups(levels, agree):
    random = np.random.default_rng(0)
    frame, new = table(random, 3 * levels), table(random, 300, new=True)
    for rows, unseen in ((frame, 0), (new, levels // 10)):
        codes = random.permutation(max(len(rows), levels + unseen))[: len(rows)] % (levels + unseen)
        rows["item"] = [f"{ODD[code % 9]} {code}" for code in codes]
        rows["store"], rows["aisle"] = codes // 10, [f"a{code % 250}" for code in codes]
    options = ["--categorical=item", "--categorical=store"]
    agree(fitted(frame, "--features=x,item,store,p:aisle", *options), new)
    agree(fitted(frame, "--features=x,p,kind", "--by=store", options[1]), new)


def test_a_model_of_the_first_release(agree):
    stored = ROOT / "tests" / "stored"
    model, frame = Model.load(stored / "v1" / "model.json"), pd.read_csv(stored / "table.csv")
    agree(model, frame, pd.read_csv(stored / "v1" / "predictions.csv").prediction)


def test_the_command(monkeypatch):
    frame = houses()
    model, rows = fitted(frame, target="price"), pa.table(frame)
    sql = ["export", "model.json", "--to", "sql", "--dialect", "duckdb", "--table", "my table"]
    assert linreg(*sql, "-o", "out.sql").status == 0
    assert linreg(*sql).out == Path("out.sql").read_text()
    np.testing.assert_allclose(in_duckdb(linreg(*sql).out, rows).prediction, model.predict(rows))
    result = linreg("export", "model.json", "--to", "onnx", "-o", "out.onnx", "--json")
    assert set(result.json["columns"]) == model.design.required
    np.testing.assert_allclose(in_onnx(Path("out.onnx").read_bytes(), rows), model.predict(rows))

    assert "is the model" in linreg(*sql, "-o", "model.json").error
    assert "needs --dialect" in linreg(*sql[:4]).error
    assert "no table's name" in linreg(*sql[:-1], "a..b").error
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    assert 'pip install ".[export]"' in linreg(*sql).error
