import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from sklearn.linear_model import ElasticNet, Ridge

from linreg import InputError, LinearRegression
from support import SOLVERS, exact_least_squares, fit, houses, save


def problem(rows=200, columns=4, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, 3 + X @ np.arange(1, columns + 1) + random.normal(size=rows)


def awkward(kind):
    random = np.random.default_rng(1)
    X, y = problem(1500, 5)
    if kind == "unscaled":
        X = X * [1e9, 1e-7, 1, 3000, 1] + [0, 0, 1.7e9, 0, 0]
    elif kind == "sorted":
        X, y = X[y.argsort()], np.sort(y)
    elif kind == "collinear":  # like a spectrum: 100 smooth mixtures of a few signals
        X = X @ np.cos(np.outer(np.arange(5), np.linspace(0, 1, 100))) + 1e-6 * random.normal(
            size=(1500, 100)
        )
    elif kind == "rare":
        X = np.column_stack([X, np.eye(1500, 12)])
    elif kind == "heavy":
        X = np.exp(3 * X)
    return X, y


def least_loss(X, y):
    scaled = sm.add_constant((X - X.mean(0)) / X.std(0))
    return np.mean((scaled @ np.linalg.lstsq(scaled, y, rcond=1e-14)[0] - y) ** 2)


@pytest.mark.parametrize("seed", range(4))
def test_analytic_equals_exact_arithmetic(seed):
    X, y = problem(40, 3, seed)
    X = np.column_stack([X * [1e6, 1, 1e-5] + [1e9, 0, 0], X[:, 1] + 1e-5 * X[:, 1] ** 2])
    model = LinearRegression().fit(X, y)
    np.testing.assert_allclose(
        [model.intercept_, *model.coef_], exact_least_squares(X, y), rtol=1e-13
    )


def test_analytic_escalates_on_a_large_streamed_table(small_batches):
    x = np.random.default_rng(0).integers(0, 21, 12_000).astype(float)
    powers = np.column_stack([x**k for k in range(1, 9)])
    table = pd.DataFrame(powers, columns=list("abcdefgh")).assign(y=1 + powers.sum(axis=1))
    coefficients = fit(save(table), target="y").json["coefficients"]
    np.testing.assert_allclose(list(coefficients.values()), 1, rtol=1e-12)


def test_one_variable_closed_form():
    X, y = problem(50, 1)
    slope = np.cov(X[:, 0], y)[0, 1] / X.var(ddof=1)
    model = LinearRegression().fit(X, y)
    assert [model.coef_[0], model.intercept_] == pytest.approx(
        [slope, y.mean() - slope * X.mean()], rel=1e-13
    )


def test_mle_agrees_with_analytic_and_statsmodels():
    table = houses().assign(w=np.random.default_rng(0).uniform(0.5, 3, 300))
    options = ("--features", "area,rooms", "--weight", "w")
    mle, exact = fit(save(table), *options, "--solver", "mle").json, fit("table.csv", *options).json
    peer = sm.WLS(table.price, sm.add_constant(table[["area", "rooms"]]), table.w).fit()
    assert mle["coefficients"] == pytest.approx(exact["coefficients"], rel=1e-9)
    assert mle["sigma"] == pytest.approx(exact["rmse"], rel=1e-9)
    # σ counts as a parameter here, as in R.
    expected = [peer.llf, peer.aic + 2, peer.bic + np.log(300)]
    assert [mle["log_likelihood"], mle["aic"], mle["bic"]] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", ["unscaled", "sorted", "collinear", "rare", "heavy"])
def test_untuned_solvers_reach_the_optimum(solver, kind):
    X, y = awkward(kind)
    model = LinearRegression(solver).fit(X, y)
    assert model.status_ == "converged"
    assert np.mean((model.predict(X) - y) ** 2) / least_loss(X, y) - 1 < 1e-4


@pytest.mark.parametrize("solver", ["sgd", "minibatch"])
def test_out_of_core_solvers_cope_with_a_sorted_file(solver, small_batches):
    path = save(houses(20_000).sort_values(["city", "price"]))
    result = fit(path, "--solver", solver).json
    assert result["status"] == "converged"
    assert result["passes"] <= 5
    assert result["rmse"] == pytest.approx(fit(path).json["rmse"], rel=2e-5)
    assert fit(path, "--solver", solver).json == result


@pytest.mark.parametrize("solver", ["sgd", "minibatch"])
@pytest.mark.parametrize("l2", [0, 0.01])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_wide_table_takes_few_epochs(solver, l2, is_streamed, request):
    if is_streamed:
        request.getfixturevalue("small_batches")
    X, y = problem(3000, 600)
    X = X + X[:, :1] + 0.9 * np.roll(X, 1, axis=1)
    X = (X - X.mean(0)) / X.std(0)

    def loss(model):
        return np.mean((model.predict(X) - y) ** 2) + l2 * model.coef_ @ model.coef_

    model = LinearRegression(solver, l2=l2).fit(X, y)
    assert model.status_ == "converged"
    assert model.fit_.last.passes <= 25
    assert loss(model) / loss(Ridge(alpha=l2 * len(y)).fit(X, y)) - 1 < 1e-4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("solver", "batch"), [("gd", 100), ("sgd", 1), ("minibatch", 32)])
def test_textbook_steps(solver, batch):
    X, y = problem(100)
    X += 1
    model = LinearRegression(
        solver, precondition="none", learning_rate=0.01, batch_size=batch, max_epochs=3, seed=7
    ).fit(X, y)
    design, weights, random = (
        np.column_stack([X, np.ones(100)]),
        np.zeros(5),
        np.random.default_rng(7),
    )
    for _ in range(3):
        order = random.permutation(100)
        for start in range(0, 100, batch):
            rows = order[start : start + batch]
            weights -= 0.01 / len(rows) * design[rows].T @ (design[rows] @ weights - y[rows])
    np.testing.assert_allclose([*model.coef_, model.intercept_], weights, rtol=1e-11)
    assert model.status_ == "not_converged"


@pytest.mark.parametrize("solver", ["gd", "sgd", "minibatch"])
def test_divergence_is_a_status(solver):
    result = fit(
        save(houses()), "--solver", solver, "--precondition", "none", "--learning-rate", "1"
    ).json
    assert (result["status"], result["rmse"], result["coefficients"]["area"]) == (
        "diverged",
        None,
        None,
    )


def test_the_seed_decides_the_result():
    X, y = problem()
    first, again, other = (LinearRegression("sgd", seed=seed).fit(X, y).coef_ for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def with_levels(levels, rows=1500):
    X, y = problem(rows)
    random = np.random.default_rng(2)
    store, kind = random.integers(0, levels, rows), random.integers(0, 3, rows)
    frame = pd.DataFrame((X - X.mean(0)) / X.std(0), columns=list("abcd"))
    frame = frame.assign(store=[f"s{at:03}" for at in store], kind=[f"k{at}" for at in kind])
    return frame, y + random.normal(size=levels)[store] + kind


@pytest.mark.parametrize("levels", [5, 90])
@pytest.mark.parametrize("solver", SOLVERS)
def test_ridge_matches_scikit_learn(solver, levels):
    frame, y = with_levels(levels)
    dummies = pd.get_dummies(frame, dtype=float)
    expected = Ridge(alpha=0.02 * len(y)).fit(dummies, y).predict(dummies)
    model = LinearRegression(solver, l2=0.02).fit(frame, y)
    assert model.status_ == "converged"
    assert np.std(model.predict(frame) - expected) < (1e-10 if solver == "analytic" else 1e-2)
    assert model.model_.uncertainty is None


@pytest.mark.parametrize("levels", [5, 90])
@pytest.mark.parametrize("l2", [0, 0.05])
@pytest.mark.parametrize("solver", ["analytic", "gd"])
def test_lasso_and_elastic_net_match_scikit_learn(solver, l2, levels):
    frame, y = with_levels(levels)
    dummies = pd.get_dummies(frame, dtype=float)
    peer = ElasticNet(0.005 + l2, l1_ratio=0.005 / (0.005 + l2), tol=1e-13, max_iter=10**5).fit(
        dummies, y
    )
    model = LinearRegression(solver, l1=0.005, l2=l2).fit(frame, y)
    assert model.status_ == "converged"
    np.testing.assert_allclose(
        model.predict(frame), peer.predict(dummies), atol=1e-8 if solver == "analytic" else 1e-3
    )


@pytest.mark.parametrize("solver", ["sgd", "minibatch", "mle"])
def test_a_solver_says_when_it_cannot(solver):
    with pytest.raises(InputError, match=f"{solver} cannot minimise"):
        LinearRegression(solver, l1=0.1).fit(*problem())


@pytest.mark.parametrize(
    "penalties", [{"l2": "auto"}, {"l1": "auto"}, {"l1": "auto", "l2": "auto"}]
)
def test_searched_penalties_generalise_better(penalties):
    random = np.random.default_rng(0)
    X = random.normal(size=(2070, 60))
    y = X[:, :3].sum(axis=1) + random.normal(size=2070)
    plain, tuned = (
        LinearRegression(**each).fit(X[:70], y[:70]).score(X[70:], y[70:])
        for each in ({}, penalties)
    )
    assert tuned > max(plain, 0) + 0.25


def test_student_t_recovers_slopes_despite_outliers():
    X, y = problem(2000)
    y[np.argsort(X[:, 0])[-100:]] += 500
    robust, plain = (
        LinearRegression("mle", noise="student-t").fit(X, y),
        LinearRegression().fit(X, y),
    )
    assert robust.status_ == "converged"
    np.testing.assert_allclose(robust.coef_, [1, 2, 3, 4], atol=0.1)
    assert abs(plain.coef_[0] - 1) > 10


def test_student_t_finds_the_maximum_of_its_likelihood():
    X, _ = problem(500, 1)
    y = 1 + 2 * X[:, 0] + stats.t.rvs(3, size=500, random_state=0)
    result = fit(
        save(pd.DataFrame({"x": X[:, 0], "y": y})), "--noise", "student-t", target="y"
    ).json
    peer = optimize.minimize(
        lambda p: -stats.t.logpdf(y, np.exp(p[3]), p[0] + p[1] * X[:, 0], np.exp(p[2])).sum(),
        [0, 0, 0, 1],
    )
    assert result["log_likelihood"] == pytest.approx(-peer.fun, abs=1e-3)
    assert list(result["coefficients"].values()) == pytest.approx(peer.x[:2], abs=1e-3)
