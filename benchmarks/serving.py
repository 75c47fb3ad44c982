"""A trained model at work: one row, explanations, requests, and its exports."""

import contextlib
import io
import sqlite3
from functools import partial
from pathlib import Path

import duckdb
import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import onnxruntime
import pyarrow as pa
from mlflow.pyfunc.scoring_server import invocations
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from harness import about, frame, note, race, show, span
from linreg import LinearRegression
from linreg.model.export.formula import formula_of
from linreg.model.export.to_onnx import to_onnx
from linreg.model.export.to_sql import to_sql
from linreg_tasks import pyfunc

SHAPES = ("linear", "auto")


def rows_of(count, columns):
    table = frame(count, columns, levels=(12, 40), bent=3).astype({"c0": str, "c1": str})
    return table.drop(columns="y"), table.y


def trained(columns):
    """linreg's model for each shape, and a scikit-learn pipeline."""
    X, y = rows_of(about(20_000), columns)
    steps = (StandardScaler(), list(X)[:columns]), (OneHotEncoder(), ["c0", "c1"])
    pipeline = make_pipeline(make_column_transformer(*steps), Ridge()).fit(X, y)
    return {shape: LinearRegression(shape=shape).fit(X, y).model_ for shape in SHAPES}, pipeline


def one_row():
    for columns in (4, 20):
        (models, pipeline), row = trained(columns), rows_of(1, columns)[0]
        for shape, model in models.items():
            entrants = {
                "frame": partial(model.predict, row),
                "dict": partial(model.predict, row.iloc[0].to_dict()),
                "pipeline": partial(pipeline.predict, row),
            }
            seconds, found = race(entrants, 300)
            assert found["frame"] == found["dict"]
            work = f"`Model.predict`, one row of {columns + 2} columns, shape {shape}"
            show(work, seconds["frame"], "a scikit-learn pipeline", seconds["pipeline"], "0.3 ms")
            note(f"from a dict {span(seconds['dict'])}")


def explanation():
    model, rows = trained(20)[0]["auto"], rows_of(about(500_000), 20)[0]
    entrants = {name: partial(getattr(model, name), rows) for name in ("explain", "predict")}
    seconds, found = race(entrants, 3)
    assert np.allclose(found["explain"].to_pandas().sum(axis=1), found["predict"])
    show("`Model.explain`, 500k × 22", seconds["explain"], "`predict`", seconds["predict"], "")


def requests():
    """What MLflow's server does for a request, less the HTTP."""
    models, pipeline = trained(20)
    pyfunc.save(models["auto"], Path("ours"))
    signature = mlflow.models.infer_signature(rows_of(1, 20)[0])
    with contextlib.redirect_stderr(io.StringIO()):
        options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
        mlflow.sklearn.save_model(pipeline, "theirs", signature=signature, **options)
    loaded = {name: mlflow.pyfunc.load_model(name) for name in ("ours", "theirs")}
    for count in (1, 1000):
        body = f'{{"dataframe_split": {rows_of(count, 20)[0].to_json(orient="split")}}}'
        entrants = {
            name: partial(
                invocations, body, "application/json", model, model.metadata.get_input_schema()
            )
            for name, model in loaded.items()
        }
        seconds, found = race(entrants, 30)
        assert {each.status for each in found.values()} == {200}
        work = f"A JSON request with {count:,} × 22, shaped"
        show(work, seconds["ours"], "a served linear pipeline", seconds["theirs"], "")


def exports():
    model, rows = trained(20)[0]["auto"], rows_of(about(200_000), 20)[0]
    formula, lite = formula_of(model), sqlite3.connect(":memory:")
    rows.to_sql("new", lite)
    duck = duckdb.connect().register("new", pa.table(rows))
    session = onnxruntime.InferenceSession(to_onnx(formula))
    inputs = {port.name: rows[[port.name]].to_numpy() for port in session.get_inputs()}

    def mean_in(database, dialect):
        sql = f"SELECT AVG(prediction) FROM ({to_sql(formula, dialect, 'new')})"
        return lambda: database.execute(sql).fetchone()[0]

    entrants = {
        "predict": lambda: model.predict(rows).mean(),
        "DuckDB": mean_in(duck, "duckdb"),
        "SQLite": mean_in(lite, "sqlite"),
        "onnxruntime": lambda: session.run(None, inputs)[0].mean(),
    }
    seconds, found = race(entrants, 3)
    assert np.allclose(list(found.values()), found["predict"])
    note("200k × 22, shaped: " + ", ".join(f"{name} {span(at)}" for name, at in seconds.items()))
