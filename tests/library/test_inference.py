import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from linreg import InputError, LinearRegression
from support import SOLVERS, fit, houses, save


def stores(levels):
    random = np.random.default_rng(0)
    table = houses(900).drop(columns="date").assign(w=random.uniform(0.2, 3, 900))
    return table.assign(store=[f"s{at % levels:03}" for at in random.permutation(900)])


def renamed(series):
    names = series.index.str.replace(r"\[(?:T\.)?(.*)\]", r"=\1", regex=True)
    return dict(zip(names.str.replace("Intercept", "(intercept)"), series, strict=True))


@pytest.mark.parametrize("levels", [4, 80])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("robust", [True, False])
def test_inference_matches_statsmodels(levels, intercept, robust):
    table = stores(levels)
    formula = "price ~ store + city + area + rooms" + ("" if intercept else " - 1")
    peer = smf.wls(formula, table, weights=table.w).fit(
        cov_type="HC3" if robust else "nonrobust", use_t=True
    )
    flags = ["--robust-errors"] * robust + ["--no-intercept"] * (not intercept)
    result = fit(save(table), "--features", "store,city,area,rooms", "--weight", "w", *flags).json
    pairs = {
        "coefficients": peer.params,
        "standard_errors": peer.bse,
        "t_values": peer.tvalues,
        "p_values": peer.pvalues,
    }
    for key, expected in pairs.items():
        assert result[key] == pytest.approx(renamed(expected), rel=1e-7)
    assert result["confidence_intervals"]["area"] == pytest.approx(
        list(peer.conf_int().loc["area"])
    )
    if intercept:
        assert result["adjusted_r2"] == pytest.approx(peer.rsquared_adj, rel=1e-12)


@pytest.mark.parametrize("levels", [4, 80])
def test_intervals_match_statsmodels(levels):
    table = stores(levels)
    X = table[["store", "city", "area"]]
    peer = smf.ols("price ~ store + city + area", table).fit().get_prediction(X)
    model = LinearRegression().fit(X, table.price)
    np.testing.assert_allclose(
        model.predict_interval(X, 0.9), peer.conf_int(obs=True, alpha=0.1), atol=1e-6
    )
    np.testing.assert_allclose(model.predict_interval(X, of_mean=True), peer.conf_int(), atol=1e-6)


def test_nominal_intervals_cover():
    random, slopes, values = np.random.default_rng(0), [], []
    for _ in range(1500):
        X = random.normal(size=(25, 3))
        y = X @ [1, 2, 3] + random.normal(size=25)
        model = LinearRegression().fit(X[:15], y[:15])
        low, high = model.predict_interval(X[15:]).T
        values.append((low <= y[15:]) & (y[15:] <= high))
        table = model.coefficient_table()
        slopes.append((table.low <= [0, 1, 2, 3]) & (table.high >= [0, 1, 2, 3]))
    assert 0.94 < np.mean(slopes) < 0.96
    assert 0.94 < np.mean(values) < 0.96


def test_a_level_with_one_row_has_no_robust_error():
    table = houses()
    table.loc[5, "city"] = "Ulm"
    errors = fit(save(table), "--robust-errors").json["standard_errors"]
    assert [name for name, value in errors.items() if value is None] == ["city=Ulm"]


DEGENERATE = {
    "duplicate": (lambda t: t.assign(copy=t.area), ["area", "copy"]),
    "sum": (lambda t: t.assign(both=t.area + 0.1 * t.rooms), ["area", "rooms", "both"]),
    "dummy trap": (
        lambda t: pd.get_dummies(t, columns=["city"], dtype=int),
        ["city_Graz", "city_Porto"],
    ),
    "nested": (
        lambda t: t.assign(land=np.where(t.city == "Lyon", "FR", "EU")),
        ["land=FR", "city=Lyon"],
    ),
    "constant": (lambda t: t.assign(setting=0.7, site="one"), ["setting", "site"]),
    "empty": (lambda t: t.assign(blank=np.nan), ["blank"]),
}


@pytest.mark.parametrize("kind", DEGENERATE)
@pytest.mark.parametrize("solver", SOLVERS)
def test_degenerate_columns_are_named_and_harmless(kind, solver):
    change, names = DEGENERATE[kind]
    table = houses().drop(columns="date")
    result = fit(save(change(table)), "--solver", solver).json
    assert result["rmse"] == pytest.approx(fit(save(table)).json["rmse"], rel=1e-4)
    assert max(map(abs, result["coefficients"].values())) < 2e4
    assert all(f"'{name}'" in " ".join(result["notices"]) for name in names)
    assert all(result["standard_errors"].get(name) is None for name in names)
    assert result["standard_errors"]["rooms"] or "rooms" in names


def test_more_coefficients_than_rows_gives_the_least_norm_fit():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(8, 15)), random.normal(size=8)
    model = LinearRegression().fit(X, y)
    expected = np.linalg.pinv((X - X.mean(0)) / X.std(0)) @ (y - y.mean()) / X.std(0)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-12)
    assert "8 rows cannot determine 16" in model.notices_[0]
    with pytest.raises(InputError, match="no valid intervals"):
        model.predict_interval(X)


@pytest.mark.parametrize("solver", SOLVERS)
def test_constant_target_and_perfect_fit(solver):
    table = houses().drop(columns="date")
    constant = fit(save(table.assign(price=0.1)), "--solver", solver).json
    assert (constant["status"], constant["r2"]) == ("converged", None)
    assert constant["coefficients"]["(intercept)"] == pytest.approx(0.1)
    assert "constant" in constant["notices"][0]
    perfect = fit(
        save(table.assign(price=3 * table.area - 500 * table.rooms)), "--solver", solver
    ).json
    assert (perfect["status"], perfect["p_values"]["area"]) == ("converged", None)
    assert perfect["coefficients"]["area"] == pytest.approx(3, rel=1e-8)
    assert "'area', 'rooms'" in perfect["notices"][-1]


def test_a_gap_in_a_crossed_number_is_filled_within_its_level():
    table = houses(600)
    table.loc[::7, "area"] = np.nan
    model = LinearRegression(features=["city", "area:city"]).fit(table, table.price)
    assert model.notices_ == []
    gaps = table[table.area.isna()]
    expected = gaps.groupby("city").price.transform("mean")
    np.testing.assert_allclose(model.predict(gaps), expected, rtol=1e-9)
