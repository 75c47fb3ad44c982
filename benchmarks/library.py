"""The estimator and the reader beside their peers, in one process."""

import time

import numpy as np
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn import linear_model
from sklearn.model_selection import cross_val_score

from harness import about, frame, note, numbers, race, show, span, write_parquet
from linreg import LinearRegression
from linreg.base.settings import Holdout, Reading, Roles
from linreg.base.storage import pack
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import ingest


def glum(**options):
    return GeneralizedLinearRegressor(family="normal", alpha=0, **options)


def exact_shape(rows, columns, target, rounds, only_ridge=False):
    X, y = numbers(about(rows), columns)
    entrants = {
        "linreg": lambda: LinearRegression().fit(X, y).coef_,
        "Ridge (Cholesky)": lambda: linear_model.Ridge(0, solver="cholesky").fit(X, y).coef_,
        "XᵀX": lambda: X.T @ X,
    }
    seconds, found = race(entrants, rounds)
    product, _ = seconds.pop("XᵀX"), found.pop("XᵀX")
    if rows > 1000 and not only_ridge:
        with_bias = sm.add_constant(X, prepend=False, has_constant="add")
        slower = {
            "glum": lambda: glum().fit(X, y).coef_,
            "statsmodels": lambda: sm.OLS(y, with_bias).fit(method="qr").params[:-1],
            "LinearRegression": lambda: linear_model.LinearRegression().fit(X, y).coef_,
        }
        more_seconds, more_found = race(slower, 3 if columns <= 20 else 0)
        seconds, found = seconds | more_seconds, found | more_found
    for coefficients in found.values():
        np.testing.assert_allclose(coefficients, found["linreg"], atol=1e-6)
    ours = seconds.pop("linreg")
    fastest = min(seconds, key=seconds.get)
    show(f"Exact fit, {rows:,} × {columns:,}", ours, fastest, seconds[fastest], target)
    note(f"XᵀX alone, by BLAS: {span(product)}")
    if rows >= 10**6 and not only_ridge:
        show(
            "The same", ours, "scikit-learn's LinearRegression", seconds["LinearRegression"], "15×"
        )


def exact():
    exact_shape(2_000_000, 20, "2×", 7)
    exact_shape(1_000_000, 100, "2×", 5)
    exact_shape(100_000, 1000, "1.2×", 3)
    exact_shape(1000, 10, "1×", 500)
    exact_shape(1_700_000, 24, "3×", 7, only_ridge=True)
    exact_shape(700_000, 90, "2.5×", 5, only_ridge=True)
    exact_shape(70_000, 900, "1.3×", 3, only_ridge=True)
    exact_shape(800, 7, "1.5×", 500, only_ridge=True)


def categories():
    table = frame(about(2_000_000))
    X, y = table.drop(columns="y"), table.y
    seconds, models = race(
        {
            "linreg": lambda: LinearRegression().fit(X, y),
            "glum": lambda: glum(drop_first=True).fit(X, y),
        },
        3,
    )
    np.testing.assert_allclose(*(model.predict(X[:1000]) for model in models.values()), atol=1e-4)
    show(
        "2M rows, 20 numbers and 3 categories, from pandas",
        seconds["linreg"],
        "glum",
        seconds["glum"],
        "8×",
    )


def sgd():
    X, y = numbers(about(2_000_000), 20)
    entrants = {
        "linreg": lambda: LinearRegression("sgd").fit(X, y),
        "SGDRegressor": lambda: linear_model.SGDRegressor().fit(X, y),
        "SGDRegressor, averaged": lambda: linear_model.SGDRegressor(
            average=True, n_iter_no_change=1
        ).fit(X, y),
    }
    seconds, models = race(entrants, 3)
    loss = {
        name: np.mean((model.predict(X) - y) ** 2)
        for name, model in (models | {"": LinearRegression().fit(X, y)}).items()
    }
    for name in list(entrants)[1:]:
        show("`sgd` to convergence, 2M × 20", seconds["linreg"], name, seconds[name], "4×")
    note("gaps: " + ", ".join(f"{name} {loss[name] / loss[''] - 1:.1e}" for name in entrants))


def cross_validation():
    X, y = numbers(about(1_000_000), 100)
    alphas = np.geomspace(1e3, 1e-9, 50) * len(y)
    tiled = np.tile(y[:, None], 50)  # one factorisation-free pass per fold serves every penalty
    entrants = {
        "linreg": lambda: LinearRegression(l2="auto").fit(X, y).coef_,
        "RidgeCV": lambda: linear_model.RidgeCV(alphas).fit(X, y).coef_,
        "Ridge per fold": lambda: cross_val_score(
            linear_model.Ridge(alphas, solver="cholesky"), X, tiled, cv=5
        ),
    }
    seconds, found = race(entrants, 1)
    np.testing.assert_allclose(found["linreg"], found["RidgeCV"], atol=2e-3)
    ours = seconds.pop("linreg")
    fastest = min(seconds, key=seconds.get)
    show("Cross-validating 50 ridge penalties, 1M × 100", ours, fastest, seconds[fastest], "10×")


def reading():
    write_parquet("table.parquet", about(2_000_000))
    pacsv.write_csv(
        pq.read_table("table.parquet"), "table.csv", pacsv.WriteOptions(quoting_style="none")
    )
    for path, read in (("table.csv", pacsv.read_csv), ("table.parquet", pq.read_table)):
        entrants = {
            "linreg": lambda path=path: (
                ingest(Dataset.open([path], Reading()), Roles("y"), None).train.rows
            ),
            "pyarrow": lambda path=path, read=read: len(read(path)),
        }
        seconds, rows = race(entrants)
        assert rows["linreg"] == rows["pyarrow"]
        show(
            f"Summarising 2M × 24, {path[6:]}",
            seconds["linreg"],
            "pyarrow, only reading it",
            seconds["pyarrow"],
            "0.67×",
        )


def calls():
    """Every library call, on a small and a large table."""
    for rows in (1000, 2_000_000):
        table = frame(about(rows), levels=(12,))
        X, y = table.drop(columns="y"), table.y
        model = LinearRegression().fit(X, y)
        entrants = {
            solver: lambda s=solver, X=X, y=y: LinearRegression(s).fit(X, y)
            for solver in ("analytic", "gd", "sgd", "minibatch", "mle")
        }
        entrants |= {
            "lasso auto": lambda X=X, y=y: LinearRegression(l1="auto").fit(X, y),
            "student-t": lambda X=X, y=y: LinearRegression("mle", noise="student-t").fit(X, y),
            "robust errors": lambda X=X, y=y: LinearRegression(robust_errors=True).fit(X, y),
            "predict": lambda X=X, model=model: model.predict(X),
            "predict_interval": lambda X=X, model=model: model.predict_interval(X),
            "Model.predict": lambda X=X, model=model: model.model_.predict(X),
            "summary": model.summary,
            "partial_fit": lambda X=X, y=y, model=model: model.partial_fit(X, y),
        }
        note(
            f"{rows:,} rows: "
            + ", ".join(f"{name} {span(time)}" for name, time in race(entrants, 1)[0].items())
        )


def summary_cost():
    """What one Dask worker would do for one file, and what it would send back."""
    path, rows = "table.parquet", about(2_000_000)
    write_parquet(path, rows)

    def summarise():
        return ingest(Dataset.open([path], Reading()), Roles("y"), Holdout())

    data, start = summarise(), time.process_time()
    summarise()
    cost = (time.process_time() - start) / rows
    note(
        f"{cost * 1e9:.0f} ns of CPU a row; "
        f"{len(pack([data.train, data.test, data.traces])) / 1e6:.1f} MB a summary"
    )
