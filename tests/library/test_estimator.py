import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from linreg import InputError, LinearRegression
from support import PENGUINS, houses


@parametrize_with_checks([LinearRegression()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def gappy(seed):
    table = houses(seed=seed).drop(columns="date")
    table.loc[::9, "area"] = np.nan
    table.loc[::13, "city"] = None
    return table.drop(columns="price"), table.price


def test_works_in_a_grid_search():
    x = np.random.default_rng(0).normal(size=(80, 1))
    grid = {"polynomialfeatures__degree": [1, 2], "linearregression__l2": np.array([0.0, 10.0])}
    search = GridSearchCV(make_pipeline(PolynomialFeatures(), LinearRegression()), grid).fit(
        x, x[:, 0] ** 2
    )
    assert search.best_params_ == {"polynomialfeatures__degree": 2, "linearregression__l2": 0}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("l2", [0.0, 0.1])
def test_fitted_values_ignore_order_units_and_offsets(seed, l2):
    X, y = gappy(seed)
    random = np.random.default_rng(seed)
    expected = LinearRegression(l2=l2).fit(X, y).predict(X)
    changed = X.assign(area=X.area * 10.0 ** random.integers(-9, 9), rooms=X.rooms + 1e9)[
        random.permutation(X.columns)
    ]
    order = random.permutation(len(y))
    model = LinearRegression(l2=l2).fit(changed.iloc[order], y.iloc[order])
    np.testing.assert_allclose(model.predict(changed), expected, atol=1e-2)  # of some 100,000


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("l2", [0.0, 0.1, "auto"])
def test_integer_weights_equal_repeated_rows(seed, l2):
    X, y = gappy(seed)
    X = X.drop(columns="city") if l2 == "auto" else X
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    repeated = np.repeat(np.arange(len(y)), counts)
    weighted = LinearRegression(l2=l2).fit(X, y, sample_weight=counts)
    np.testing.assert_allclose(
        weighted.predict(X),
        LinearRegression(l2=l2).fit(X.iloc[repeated], y.iloc[repeated]).predict(X),
        atol=1e-6,
    )


@pytest.mark.parametrize("columns", [["area", "rooms"], ["area", "rooms", "city"]])
def test_partial_fit_is_exact(columns):
    X, y = gappy(0)
    order = np.argsort(X.city.fillna("~").to_numpy(str))  # later batches bring new levels
    X, y, model = X[columns].iloc[order], y.iloc[order], LinearRegression()
    for start in range(0, 300, 70):
        model.partial_fit(X[start : start + 70], y[start : start + 70])
    np.testing.assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, rtol=1e-10)


def test_arrays_frames_arrow_and_float32_agree():
    X = np.random.default_rng(0).integers(8_000_000, 8_000_100, (500, 2)).astype(np.float32)
    y = 7 + X.astype(float) @ [1, -2]
    frame = pd.DataFrame(X, columns=["a", "b"])
    for data in (X, np.asfortranarray(X, float), frame, pa.table(frame)):
        model = LinearRegression().fit(data, y)
        np.testing.assert_allclose([model.intercept_, *model.coef_], [7, 1, -2], rtol=1e-12)
    np.testing.assert_allclose(model.predict(frame[["b", "a"]]), y)


def test_a_pickled_estimator_holds_no_rows():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    model = LinearRegression("sgd").fit(X, X[:, 0] + np.sin(X[:, 1]))
    assert len(pickle.dumps(model)) < 20_000
    assert "x0" in pickle.loads(pickle.dumps(model)).summary()


@pytest.mark.parametrize("bad", [np.inf, -np.inf, 1e200])
def test_an_infinity_is_refused(bad):
    X = np.ones((5, 2))
    X[0, 0], X[1, 1] = bad, np.nan
    with pytest.raises(InputError, match="infinity"):
        LinearRegression().fit(X, np.arange(5.0))


def test_the_library_and_fit_load_neither_prefect_nor_mlflow():
    code = (
        "import sys; from linreg import LinearRegression, Model; "
        "from linreg_flows.cli.main import run;"
        f"assert run(['fit', {str(PENGUINS)!r}, '--target', 'Body Mass (g)']) == 0;"
        "assert not {'prefect', 'mlflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_pandas_categories_and_periods():
    table = houses()
    X = pd.DataFrame(
        {
            "band": pd.cut(table.area, 3),
            "rooms": table.rooms.astype("category"),
            "month": pd.to_datetime(table.date).dt.to_period("M"),
        }
    )
    names = LinearRegression().fit(X, table.price).coef_names_
    assert (names[0], len(names), names[-1]) == ("month", 1 + 2 + 4, "rooms=5")


@pytest.mark.parametrize("shape", [(200, 3), (30_000, 5), (3000, 70)])
def test_any_layout_in_memory_gives_the_same_fit(shape):
    random = np.random.default_rng(0)
    X, y = random.normal(size=shape), random.normal(size=shape[0])
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0][:-1]
    packed = np.zeros(len(X), [("flag", "u1"), ("values", "f8", X.shape[1])])
    packed["values"] = X
    for layout in (
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        X[:, ::-1].copy()[:, ::-1],
        X.repeat(2, 0).repeat(3, 1)[::2, ::3],
        np.asfortranarray(X.repeat(2, 0))[::2],
        packed["values"],
    ):
        np.testing.assert_allclose(LinearRegression().fit(layout, y).coef_, expected, atol=1e-12)


def test_columns_with_number_labels_are_matched_by_label():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=[10, 20])
    y = X[10] - 3 * X[20]
    np.testing.assert_allclose(LinearRegression().fit(X, y).predict(X[[20, 10]]), y, atol=1e-12)


def test_a_text_column_that_starts_empty_is_not_lost():
    X = pd.DataFrame({"x": np.arange(40.0) % 7, "group": [None] * 10 + ["a", "b"] * 15})
    y = X.x + 10 * (X.group == "b")
    with pytest.raises(InputError, match="'group' was empty in the first batch"):
        LinearRegression().partial_fit(X[:10], y[:10]).partial_fit(X[10:], y[10:])
    model = LinearRegression(categorical="group")
    assert model.partial_fit(X[:10], y[:10]).partial_fit(X[10:], y[10:]).score(X, y) > 1 - 1e-12
