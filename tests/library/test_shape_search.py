"""What the search finds in tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from linreg import LinearRegression, Model
from support import SOLVERS


def shaped(X, y, **options):
    return LinearRegression(shape="auto", **options).fit(X, y)


def design_of(model):
    return model.fit_.prepared.problem.design


def error(model, X, truth):
    return np.sqrt(np.mean((model.predict(X) - truth) ** 2))


def normal(rows, columns, seed=0):
    """Columns, and noise."""
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, columns)), random.normal(size=rows)


@pytest.mark.parametrize(
    ("effect", "numbers"),
    [(lambda X: np.sin(2 * X[:, 1]), [1]), (lambda X: X[:, 1] * np.tanh(X[:, 2]), [1, 2])],
    ids=["curve", "pair"],
)
def test_finds_an_effect_and_leaves_a_straight_column_one_slope(effect, numbers):
    X, noise = normal(4000, 4)
    truth = 2 * X[:, 0] + effect(X)
    model = shaped(X[:3000], (truth + 0.3 * noise)[:3000])
    found = [basis.numbers for basis in design_of(model).shape.bases]
    assert numbers in found and [0] not in found
    assert model.coef_[0] == pytest.approx(2, abs=0.03)
    assert error(model, X[3000:], truth[3000:]) < 0.08


def test_logs_a_multiplicative_target_and_returns_its_mean():
    X, noise = normal(4000, 3)
    median = np.exp(3 + X @ [0.5, -0.4, 0.3])
    y, mean = median * np.exp(0.4 * noise), median[3000:].mean() * np.exp(0.4**2 / 2)
    model = shaped(X[:3000], y[:3000])
    assert design_of(model).shape.log_target
    assert model.predict(X[3000:]).mean() == pytest.approx(mean, rel=0.03)
    assert model.predict(np.array([[1e6, 0, 0]]))[0] < 1.5 * y.max()


def test_a_count_is_never_predicted_below_zero():
    X, noise = normal(2000, 2)
    y = np.maximum(X[:, 0] + X[:, 1] + 0.3 * noise, 0)
    model, far = shaped(X, y), np.array([[-9.0, -9.0], [-1.0, -2.0], [1.0, 1.0]])
    predictions = model.predict(np.vstack([far, X]))
    assert predictions.min() == 0 and predictions[2] == pytest.approx(2, abs=0.2)
    assert model.predict_interval(far).min() >= 0
    assert model.explain(far).sum(axis=1).to_numpy() == pytest.approx(predictions[:3], abs=1e-5)
    assert shaped(X, X[:, 0] + 100).predict([[-200.0, 0.0]]) == pytest.approx(-100)


@pytest.mark.parametrize(("other", "spans"), [(4, 1), (1, 5)], ids=["minor", "leading"])
def test_a_wild_value_in_a_long_tail_is_held(other, spans):
    X, noise = normal(3000, 2)
    X[:, 0] = np.exp(X[:, 0])
    model = shaped(X, X[:, 0] + other * X[:, 1] + noise)
    far = np.array([[1e6, 0.0], [1.5 * X[:, 0].max(), 0.0], [1.0, 50.0]])
    expected = [X[:, 0].max() + spans * np.ptp(X[:, 0]), far[1, 0], 1 + 50 * other]
    assert model.predict(far) == pytest.approx(expected, rel=0.05)
    assert Model.from_json(model.model_.to_json()).design.leading == design_of(model).leading
    assert model.explain(far).sum(axis=1).to_numpy() == pytest.approx(model.predict(far))


def test_a_bend_without_a_slope_is_found_among_hundreds_of_columns():
    X, noise = normal(2500, 300)
    y = X[:, :60].sum(axis=1) / 4 + X[:, 200] ** 2 + noise
    assert "spline(x200)" in shaped(X, y).terms_


def test_a_map_of_hills_is_found():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (4000, 2))
    truth = np.sin(8 * X[:, 0]) * np.sin(8 * X[:, 1]) + np.abs(X).sum(axis=1)
    model = shaped(X[:3000], truth[:3000] + 0.3 * random.normal(size=3000))
    assert error(model, X[3000:], truth[3000:]) < 0.2


def test_a_size_that_drives_the_target_is_followed_past_the_largest():
    X, noise = normal(300, 2)
    X[:, 0] = np.exp(1.5 * X[:, 0])
    model, giant = shaped(X, X[:, 0] * np.exp(0.1 * noise)), 3 * X[:, 0].max()
    assert model.predict([[giant, 0.0]]) == pytest.approx(giant, rel=0.2)


def test_partial_fit_does_not_log():
    X, noise = normal(2000, 3)
    y = np.exp(X @ [0.5, -0.4, 0.3] + 0.3 * noise)
    for table in (X, pd.DataFrame(X, columns=list("abc")).assign(side=["l", "r"] * 1000)):
        model = LinearRegression(shape="auto").partial_fit(table[:1000], y[:1000])
        model.partial_fit(table[1000:], y[1000:])
        assert design_of(model).shape.bases and not design_of(model).shape.log_target
        assert error(model, table, y) < 0.9 * error(LinearRegression().fit(table, y), table, y)


def shops(count, rows):
    random = np.random.default_rng(2)
    shop, x = random.integers(count, size=rows), random.normal(size=rows)
    truth = random.normal(size=count)[shop] + np.sin(2 * x)
    return pd.DataFrame({"shop": shop, "x": x}), truth, truth + random.normal(size=rows)


@pytest.mark.parametrize("count", [100, 600])
def test_shrinks_levels_by_the_ratio_of_variances(count):
    X, truth, y = shops(count, 4 * count)
    X = X.astype({"shop": str})
    model = shaped(X, y, categorical=["shop"])
    assert 0.5 < design_of(model).shape.category_ridges[0] < 2
    plain = LinearRegression(features=["shop", "spline(x)"], categorical=["shop"]).fit(X, y)
    assert error(model, X, truth) < 0.95 * error(plain, X, truth)


def test_a_number_that_is_a_code_gets_an_effect_for_each_value():
    X, truth, y = shops(250, 4000)
    model = shaped(X, y)
    assert "each(shop)" in design_of(model).block_names
    assert error(model, X, truth) < 0.3
    unseen = pd.DataFrame({"shop": [*np.arange(0.5, 249), 250], "x": 0.0})
    assert np.abs(model.predict(unseen)).max() < 0.4


@pytest.mark.parametrize("seed", range(10))
def test_straight_data_gets_least_squares(seed):
    X, noise = normal(2000, 6, seed)
    y = 50 + X @ np.arange(6) + noise
    model = shaped(X, y)
    shape = design_of(model).shape
    assert not (shape.bases or shape.is_penalised or shape.log_target)
    exact = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
    np.testing.assert_allclose([*model.coef_, model.intercept_], exact, atol=1e-9)


def test_copies_of_rows_are_no_evidence():
    X, noise = normal(1000, 6)
    X, y = np.tile(X, (8, 1)), np.tile(X.sum(axis=1) + noise, 8)
    assert not design_of(shaped(X, y)).shape.bases


def test_rows_that_agree_by_chance_all_count():
    X, noise = normal(20_000, 2)
    X = np.sign(X)
    truth = 0.05 * X[:, 0] * X[:, 1]
    assert error(shaped(X, (truth + noise).round()), X, truth) < 0.025


def test_is_deterministic():
    X, _, y = shops(40, 1500)
    first, second = (design_of(shaped(X, y)).shape for _ in range(2))
    assert first.bases and first == second


@pytest.mark.parametrize(
    "spoil",
    [
        lambda X, y: (X[:2], y[:2]),
        lambda X, y: (X[:5], np.exp(y[:5])),
        lambda X, y: (X, np.full(len(y), 0.1)),
        lambda X, y: (X, 2 * X[:, 0]),
        lambda X, y: (X.round(), X[:, 0].round() ** 2),
        lambda X, y: (X * [1, 0, np.nan], y),
        lambda X, y: (X * 0, y),
        lambda X, y: (X[:, [0, 0, 0]], y),
        lambda X, y: (X + 1e9, y + 1e9),
        lambda X, y: (X * 1e-100, y * 1e100),
        lambda X, y: (np.where(X > 1, np.nan, X), y),
    ],
)
def test_a_degenerate_table_is_fitted_no_worse_than_by_its_mean(spoil):
    X, noise = normal(300, 3)
    X, y = spoil(X, X[:, 0] ** 2 + 0.1 * noise)
    assert error(shaped(X, y), X, y) <= 1.001 * y.std() + 1e-12


def lifelike(rows, columns, levels):
    """Skewed and correlated numbers with gaps, a code, and levels of very unequal sizes."""
    random = np.random.default_rng(3)
    Z = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    town, code = (levels * random.random(rows) ** 3).astype(int), random.integers(20, size=rows)
    y = (
        np.sin(2 * Z[:, 0])
        + Z[:, 1] * Z[:, 2] / 2
        + Z.mean(axis=1)
        + 0.3 * random.normal(size=rows)
    )
    y += random.normal(size=levels)[town] + random.normal(size=20)[code]
    X = pd.DataFrame(1000 * np.exp(Z / 2)).add_prefix("x")
    X.loc[::11, "x3"] = np.nan
    return X.assign(town=[f"t{at}" for at in town], code=code), y


@pytest.mark.parametrize("size", [(150, 5, 4), (400, 60, 8), (4000, 5, 500)], ids=str)
def test_every_solver_reaches_the_optimum(size):
    X, y = lifelike(*size)
    for solver in SOLVERS:
        model = shaped(X, y, solver=solver)
        assert design_of(model).shape.bases
        assert model.status_ == "converged" and model.fit_.last.gap < 1e-3, solver


@parametrize_with_checks([LinearRegression(shape="auto")])
def test_scikit_learn_contract(estimator, check):
    check(estimator)
