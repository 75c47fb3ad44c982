"""Several large categories at once, against sparse least squares and the dense path."""

import numpy as np
import pandas as pd
import pytest

import linreg
from linreg import LinearRegression
from linreg.base import limits
from linreg.base.errors import InputError
from linreg.model.fitted import Model


def panel(layout="crossed", rows=2500, counts=(150, 90), seed=0):
    random = np.random.default_rng(seed)
    a = (counts[0] * random.random(rows) ** 2).astype(int)
    b = random.integers(0, counts[1], rows)
    b = {"nested": a // 2, "apart": b // 3 * 3 + a % 3}.get(layout, b)
    X = pd.DataFrame(
        {"x": random.normal(size=rows) + 3 * a / counts[0] + 9, "z": random.normal(size=rows)}
    )
    X = X.assign(a=a, b=b, small=random.integers(0, 3, rows))
    if layout in ("three", "cohorts"):
        X["c"] = a - b if layout == "cohorts" else random.integers(0, 70, rows)
    y = 2 * X.x - X.z + np.sin(a) + np.cos(b) + X.small + random.normal(size=rows)
    X[X.columns[2:]] = "L" + X[X.columns[2:]].astype(str)
    return X, y.to_numpy(), random.uniform(0.2, 3, rows)


def link(monkeypatch):
    monkeypatch.setattr(limits, "is_linked", lambda levels, largest: levels > 64)


@pytest.mark.parametrize("layout", ["crossed", "nested", "apart", "three", "cohorts"])
def test_fit_and_rank_are_those_of_one_hot_columns(layout, monkeypatch):
    link(monkeypatch)
    X, y, weights = panel(layout)
    model = LinearRegression().fit(X, y, weights)
    assert model.model_.design.linked
    matrix, roots = pd.get_dummies(X).to_numpy(float), np.sqrt(weights)
    truth, _, rank, _ = np.linalg.lstsq(matrix * roots[:, None], y * roots, rcond=1e-10)
    assert model.fit_.prepared.problem.factor.rank == rank
    np.testing.assert_allclose(model.predict(X), matrix @ truth, atol=1e-7)
    variance = weights @ (y - matrix @ truth) ** 2 / (len(y) - rank)
    inverse = np.linalg.pinv(matrix.T * weights @ matrix, 1e-12, hermitian=True)
    assert model.model_.standard_errors["x"] == pytest.approx(np.sqrt(variance * inverse[0, 0]))
    is_noted = any("no row connects" in notice for notice in model.notices_)
    assert is_noted == (layout not in ("crossed", "three"))


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "gd"},
        {"solver": "mle"},
        {"solver": "mle", "noise": "student-t"},
        {"fit_intercept": False},
        {"l2": 1e-3},
        {"l1": 1e-3},
        {"l1": 1e-3, "solver": "gd"},
        {"shape": "auto"},
    ],
    ids=str,
)
def test_every_objective_agrees_with_the_dense_path(options, monkeypatch):
    X, y, weights = panel()
    dense = LinearRegression(**options).fit(X, y, weights).predict(X)
    link(monkeypatch)
    model = LinearRegression(**options).fit(X, y, weights)
    assert model.status_ == "converged"
    np.testing.assert_allclose(model.predict(X), dense, atol=2e-3)


def test_a_slope_that_the_levels_explain_has_no_error(monkeypatch):
    link(monkeypatch)
    X, y, _ = panel()
    X["sum"] = X.a.str[1:].astype(float) ** 2 + X.b.str[1:].astype(float)
    errors = LinearRegression().fit(X, y).model_.standard_errors
    assert np.isnan(errors["sum"]) and errors["x"] > 0


def test_stochastic_solvers_say_why_not(monkeypatch):
    link(monkeypatch)
    with pytest.raises(InputError, match="several large categories"):
        LinearRegression("sgd").fit(*panel())


def test_two_categories_of_8000_levels_make_a_small_file_with_intervals():
    X, y, _ = panel(rows=90_000, counts=(8000, 8000))
    stored = LinearRegression().fit(X[:80_000], y[:80_000]).model_.to_json()
    assert len(stored) < 2_000_000
    scored = Model.from_json(stored).score(X[80_000:], 0.9, explain=True).to_pandas()
    assert 0.88 < np.mean((scored.lower < y[80_000:]) & (y[80_000:] < scored.upper)) < 0.92


def test_a_comparison_shrinks_both_and_reports():
    X, y, _ = panel(rows=40_000, counts=(6000, 5500))
    result = linreg.compare(X.assign(y=y), target="y")
    solvers = result.to_dict()["solvers"]
    assert result.model.design.linked and set(solvers) == {"analytic", "gd", "mle"}
    # Without the levels' effects, the error would be √2.
    assert all(
        each["status"] == "converged" and each["test_rmse"] < 1.25 for each in solvers.values()
    )
    assert "several large categories" in result.to_html()
