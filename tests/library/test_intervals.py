import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import Lasso, Ridge

from linreg import InputError, LinearRegression, Model, compare
from linreg.base.settings import Objective, Tuning
from linreg.features import prepare_matrix
from linreg.fitting import run_solver
from linreg.inference.unseen_errors import unseen_errors
from linreg.model import classical
from linreg.summaries.matrices import matrix_schema
from linreg.terms.rows import Rows
from linreg.training.diagnostics import diagnose
from support import fit, houses, linreg, save

COLUMNS = ["size", "age", "shop"]


def sales(rows, seed=0, zeros=False):
    """Skewed noise that grows with the mean, and is three times as large in one shop."""
    random = np.random.default_rng(seed)
    size, age = random.uniform(0, 2, (2, rows))
    shop = random.integers(0, 4, rows)
    noise = (random.gamma(4, 0.5, rows) - 2) * np.where(shop == 1, 0.3, 0.1)
    price = np.exp(2 + size + 0.2 * age + 0.1 * shop + noise)
    price *= random.random(rows) < 0.3 + 0.3 * size if zeros else 1
    names = np.array(list("abcd"))[shop]
    return pd.DataFrame({"size": size, "age": age, "shop": names, "price": price})


def assert_holds(model, new):
    for level in (0.5, 0.99, 0.9):
        scored = model.score(new, interval=level).to_pandas()
        assert ((scored.lower <= scored.prediction) & (scored.prediction <= scored.upper)).all()
        inside = new.price.between(scored.lower, scored.upper)
        assert inside.mean() == pytest.approx(level, abs=0.06 * np.sqrt(1 - level))
    for groups in (pd.qcut(scored.prediction, 5, labels=False), new.shop):
        assert inside.groupby(groups).mean().between(0.85, 0.95).all()


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("options", [{}, {"l2": 0.01}, {"l1": 0.05}, {"shape": "auto"}])
def test_intervals_hold_in_each_fifth_and_group(options, zeros):
    table = sales(6000, zeros=zeros)
    model = LinearRegression(**options).fit(table[COLUMNS], table.price).model_
    assert_holds(model, sales(10_000, 1, zeros))


@pytest.mark.parametrize("target", ["price", "log(price)"])
def test_a_file_sorted_by_its_target_gives_a_model_whose_intervals_hold(target, small_batches):
    path = save(sales(15_000).sort_values("price"), "sorted.parquet")
    assert linreg("fit", path, "--target", target, "-o", "m.json").status == 0
    assert_holds(Model.load("m.json"), sales(10_000, 1))


def test_weights_that_are_no_precisions_do_not_mislead():
    table, weights = sales(6000), np.random.default_rng(2).integers(0, 9, 6000)
    model = LinearRegression().fit(table[COLUMNS], table.price, weights).model_
    assert_holds(model, sales(10_000, 1))


@pytest.mark.parametrize("options", [{}, {"l1": 1e6}])
def test_a_model_with_few_different_predictions_covers(options):
    table, new = sales(6000), sales(10_000, 1)
    model = LinearRegression(**options).fit(table[["shop"]], table.price)
    inside = new.price.between(*model.predict_interval(new, 0.9).T)
    assert inside.groupby(new.shop).mean().between(0.86, 0.94).all()


def test_few_rows_and_many_columns_still_cover():
    random, inside = np.random.default_rng(0), []
    for _ in range(150):
        X = random.normal(size=(80, 20))
        y = X[:, 0] + random.exponential(size=80)
        low, high = LinearRegression(l2=0.01).fit(X[:30], y[:30]).predict_interval(X[30:], 0.9).T
        inside.append((low <= y[30:]) & (y[30:] <= high))
    assert 0.87 < np.mean(inside) < 0.94


@pytest.mark.parametrize("penalty", [{"l2": 0.3}, {"l1": 0.15}])
def test_errors_are_those_of_refits_without_the_row(penalty):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(60, 5)), random.uniform(0.5, 1.5, 60)
    y, weights = X[:, :2] @ [2, 3] + random.normal(0, 0.3, 60), weights / weights.mean()
    X /= np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal())
    rows = Rows.of_matrix(X, y, weights)
    prepared = prepare_matrix(matrix_schema(5, "y", True), rows, Objective(**penalty), auto=False)
    found = run_solver("analytic", prepared, Tuning())
    errors = unseen_errors(prepared.problem, found.solution.point, found.estimates, rows).errors
    for row in range(5):
        rest = np.arange(60) != row
        lasso = Lasso(0.15 * 60 / weights[rest].sum(), tol=1e-12)
        peer = (Ridge(0.3 * 60) if "l2" in penalty else lasso).fit(X[rest], y[rest], weights[rest])
        assert errors[row] == pytest.approx(y[row] - peer.predict(X[[row]])[0], abs=1e-6)


@pytest.mark.parametrize(
    "options", [{"l2": 0.001}, {"features": ["spline(area)", "rooms", "city"]}]
)
def test_what_the_model_knows_little_of_widens_the_interval(options):
    table = houses(2000)[["area", "rooms", "city", "price"]]
    table.loc[0, "city"] = "Ulm"
    model = LinearRegression(**options).fit(table.iloc[:, :3], table.price)
    usual = {"area": 1200.0, "rooms": 3, "city": "Graz"}
    changes = [{}, {"city": "Ulm"}, {"city": "Oslo"}, {"area": np.nan}, {"area": 1e4}]
    bounds = model.predict_interval(pd.DataFrame([usual | each for each in changes]))
    plain, rare, unseen, missing, far = np.diff(bounds).ravel()
    assert 1.1 * plain < rare < unseen
    assert min(missing, far) > 10 * plain


def test_classical_intervals_allow_for_a_number_that_was_never_missing():
    table, new = houses(2000), houses(2000, 1).assign(rooms=np.nan)
    model = LinearRegression().fit(table[["area", "rooms", "city"]], table.price)
    assert model.model_.calibration.get() is None
    assert 0.87 < new.price.between(*model.predict_interval(new, 0.9).T).mean() < 0.93


def test_a_pickle_and_a_file_keep_the_intervals_whatever_becomes_of_the_rows():
    table = sales(3000)
    X, y = table[["size", "age"]].to_numpy().copy(), table.price.to_numpy().copy()
    expected, new = LinearRegression().fit(X, y).predict_interval(X[:9]), X[:9].copy()
    model = LinearRegression().fit(X, y)
    X[:], y[:] = 0, 0
    pickled = pickle.dumps(model)
    assert len(pickled) < 20_000
    np.testing.assert_array_equal(pickle.loads(pickled).predict_interval(new), expected)
    scored = Model.from_json(model.model_.to_json()).score({"x0": new[:, 0], "x1": new[:, 1]}, 0.95)
    np.testing.assert_allclose(scored["upper"], expected[:, 1])


def test_a_large_whitening_stays_out_of_the_file(monkeypatch):
    monkeypatch.setattr(classical, "WHITENING_CELLS", 5)
    table = houses(2000)
    model = LinearRegression().fit(table[["area", "rooms", "city"]], table.price).model_
    assert json.loads(model.to_json())["uncertainty"]["whitening"] is None
    loaded = Model.from_json(model.to_json())
    assert loaded.standard_errors == model.standard_errors
    assert_holds(loaded, houses(5000, 1).assign(shop=lambda new: new.city))


def test_damaged_intervals_are_refused():
    table = sales(500)
    stored = json.loads(LinearRegression().fit(table[COLUMNS], table.price).model_.to_json())
    stored["calibration"]["by_level"]["7"] = ["<f8", [1], [1.0]]
    with pytest.raises(InputError, match="not a whole linreg model"):
        Model.from_json(json.dumps(stored).encode())


def test_a_logged_target_has_classical_errors_on_the_log_scale():
    table = sales(300)
    result = linreg("fit", save(table), "--target", "log(price)", "--json").json
    peer = smf.ols("np.log(price) ~ size + age + shop", table).fit()
    assert sorted(result["standard_errors"].values()) == pytest.approx(sorted(peer.bse))


def test_fit_calibrates_only_for_a_model_file(monkeypatch):
    monkeypatch.setattr("linreg.fitting.sample_of", lambda *_: pytest.fail("a second pass"))
    assert fit(save(sales(300))).status == 0


@pytest.mark.parametrize(("target", "options"), [("log(price)", {}), ("price", {"l2": 0.01})])
def test_the_report_has_coverage_and_errors_in_the_targets_units(target, options):
    evaluation = compare(sales(6000), target, solvers=["analytic"], **options)._run.evaluation
    found, errors = diagnose(evaluation), evaluation.selected_errors
    assert found.coverage[0.9] == pytest.approx(0.9, abs=0.03)
    assert found.learning[-1][1:] == pytest.approx((errors.train.rmse, errors.test.rmse))
    assert np.sqrt(np.mean(np.square(found.fold_rmse))) == pytest.approx(
        errors.train.rmse, rel=0.05
    )
