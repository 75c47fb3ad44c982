"""Curves, interactions and penalties by block, against a dense solve."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.linalg import block_diag

from linreg import Model
from linreg.base.settings import Objective, Tuning
from linreg.features import prepare
from linreg.fitting import run_solver
from linreg.terms.bases import Basis, Curve, Levels, Line
from linreg.terms.shape import LEFT_OUT, Shape
from linreg.training.diagnostics import diagnose
from linreg.training.holdout import evaluate
from support import SOLVERS, fit, houses, ingested, linreg, save

KNOTS = (100.0, 300.0, 900.0, 1500.0, 1501.0, 2200.0)
AREA, ROOMS = Curve(0, KNOTS), Curve(1, (1.0, 3.0, 5.0))
SHAPE = Shape(
    bases=(
        Basis((AREA,), 0.5, 0.001),
        Basis((AREA, ROOMS), 2.0, 0.01),
        Basis((Line(1, 3.0, 1.5, 1.0, 4.0), Levels(0)), 9.0),
        Basis((Levels(0), AREA), 4.0, 0.0),
        Basis((Levels(1), Line(1, 3.0, 1.5, 1.0, 5.0)), 30.0),
    ),
    slope_ridges=(3e6, LEFT_OUT),
    missing_ridges=(5.0, 1.0),
    category_ridges=(0.5, 40.0),
)


def shops(count, rows=3000):
    table = houses(rows).drop(columns="date")
    table["price"] += 20_000 * np.sin(table.area / 300) * table.rooms
    table.loc[::17, "area"] = np.nan
    weights = np.random.default_rng(1).uniform(1, 3, rows)
    return table.assign(shop=[f"s{at * count // rows:03}" for at in range(rows)], w=weights)


def dense(table, seen):
    """The design and its penalty, written out column by column."""

    def hats(values, knots):
        return np.nan_to_num([np.interp(values, knots, row) for row in np.eye(len(knots))]).T

    def crossed(left, right):
        return (left[:, :, None] * right[:, None, :]).reshape(len(table), -1)

    city, shop = (
        (table[name].to_numpy()[:, None] == np.unique(seen[name])).astype(float)
        for name in ("city", "shop")
    )
    area, rooms = hats(table.area, KNOTS), table.rooms.to_numpy()[:, None]
    fill = np.average(seen.area.dropna(), weights=seen.w[seen.area.notna()])
    plain = [np.ones(len(table)), table.area.fillna(fill), table.area.isna(), city, shop]
    bases = [
        area,
        crossed(area, hats(table.rooms, ROOMS.knots)),
        (rooms.clip(1, 4) - 3) / 1.5 * city,
        crossed(city, area),
        (rooms - 3) / 1.5 * shop,
    ]
    counts = [city.shape[1], shop.shape[1]]
    ridges = np.diag([0, 3e6, 5, *np.repeat([0.5, 40], counts)])
    penalty = block_diag(ridges, *(basis.penalty(counts) for basis in SHAPE.bases))
    return np.column_stack([*plain, *bases]).astype(float), penalty


@pytest.mark.parametrize("count", [5, 450])
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_minimises_the_shaped_objective(count, solver, small_batches):
    table = shops(count)
    for at in range(3):  # each with levels of its own
        save(table[at * 1000 : at * 1000 + 1000], f"parts/{at}.csv")
    data = ingested("parts", weight="w")
    result = run_solver(solver, prepare(data, Objective(), None, SHAPE), Tuning())
    seen = data.train.sample.table.to_pandas()
    X, penalty = dense(seen, seen)
    weighted = X.T * seen.w.to_numpy()
    best = np.linalg.solve(weighted @ X + penalty, weighted @ seen.price)
    least = (seen.w @ (X @ best - seen.price) ** 2 + best @ penalty @ best) / seen.w.sum() / 2
    assert result.status == "converged"
    assert -1e-9 < result.last.loss / least - 1 < 1e-4
    if solver == "analytic":
        stored = Model.from_json(result.model.to_json())
        known = table[table.shop.isin(seen.shop)]
        np.testing.assert_allclose(stored.predict(known), dense(known, seen)[0] @ best, atol=1e-3)


def test_held_out_errors_of_a_shape_come_from_its_summary(monkeypatch):
    table = shops(9).assign(t=np.arange(3000.0))  # the newest shop is unseen
    monkeypatch.setattr("linreg.summaries.summary.sample_size", lambda columns: 50)
    monkeypatch.setattr("linreg.summaries.scan.sample_size", lambda columns: 50)
    data = ingested(save(table), time="t", weight="w")
    result = run_solver("analytic", prepare(data, Objective(), None, SHAPE), Tuning())
    newest, evaluation = table[-data.test.rows :], evaluate([result], data)
    squares = (result.model.predict(newest) - newest.price) ** 2
    assert evaluation.test.is_sampled
    assert evaluation.selected_errors.test.rmse**2 == pytest.approx(
        np.average(squares, weights=newest.w), rel=1e-9
    )


@pytest.mark.parametrize("formula", ["area*shop", "area:shop", "shop,area:shop"])
def test_slopes_for_hundreds_of_levels_match_statsmodels(formula):
    table = shops(250).dropna()
    result = fit(save(table), "--features", formula, "-o", "m.json").json
    peer = smf.ols(f"price ~ {formula.replace(',', '+')}", table).fit()
    assert sorted(result["coefficients"].values()) == pytest.approx(sorted(peer.params))
    assert sorted(result["standard_errors"].values()) == pytest.approx(sorted(peer.bse))
    assert "area:shop=s100" in result["coefficients"]
    model, everywhere = Model.load("m.json"), table.assign(area=500.0)
    assert model.predict({"area": [500], "shop": ["new"]})[0] == pytest.approx(
        model.predict(everywhere).mean()
    )


def test_stars_dots_and_log1p():
    path = save(houses().assign(rooms=lambda table: table.rooms - 1))

    def names(features):
        return list(fit(path, "--features", features).json["coefficients"])[1:]

    assert names("area*rooms*log1p(rooms)") == [
        *("area", "rooms", "log1p(rooms)", "area:rooms", "area:log1p(rooms)"),
        *("rooms:log1p(rooms)", "area:rooms:log1p(rooms)"),
    ]
    assert names(".,area*rooms") == [
        "date",
        "area",
        "rooms",
        "area:rooms",
        "city=Lyon",
        "city=Porto",
    ]
    assert "cannot be crossed" in fit(path, "--features", "spline(area):city").error


def test_a_spline_by_hand_follows_a_curve():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.uniform(0, 10, 2000), "z": random.normal(size=2000)})
    truth = np.sin(table.x) + 2 * table.z
    path = save(table.assign(price=truth + random.normal(0, 0.3, 2000)))
    result = fit(path, "--features", "spline(x),z", "-o", "m.json").json
    assert result["coefficients"]["z"] == pytest.approx(2, abs=0.03)
    assert np.std(Model.load("m.json").predict(table) - truth) < 0.05


def test_a_logged_target_comes_back_unbiased():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=30_000)})
    table["price"] = np.exp(5 + table.x / 2 + random.normal(0, 0.8, 30_000))
    result = fit(save(table), "-o", "m.json", target="log(price)").json
    predicted = np.array(linreg("predict", "m.json", "table.csv", "--json").json["prediction"])
    assert result["coefficients"] == pytest.approx({"(intercept)": 5, "x": 0.5}, abs=0.02)
    assert predicted.mean() == pytest.approx(table.price.mean())
    assert result["rmse"] == pytest.approx(np.mean((predicted - table.price) ** 2) ** 0.5)
    assert Model.load("m.json").predict({"x": [1e9]})[0] < 20 * table.price.max()
    table.loc[40, "price"] = 0
    assert "line 42: column 'price' holds 0" in fit(save(table), target="log(price)").error
    assert fit("table.csv", target="log1p(price)").status == 0


def test_a_wild_number_that_the_model_holds_does_not_swamp_its_errors():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.exponential(size=60_000), "t": np.arange(60_000.0)})
    table["y"] = 50 + table.x / 2 + random.normal(size=60_000)
    table.loc[59_000, "x"] = 1e5
    data = ingested(save(table), "y", time="t", features=("x",))
    result = run_solver("analytic", prepare(data, Objective(), None, True), Tuning())
    newest, evaluation = table[-data.test.rows :], evaluate([result], data)
    real = np.mean((result.model.predict(newest) - newest.y) ** 2) ** 0.5
    assert evaluation.test.is_sampled and real < 1.2
    assert evaluation.selected_errors.test.rmse == pytest.approx(real, rel=0.1)
    assert diagnose(evaluation).learning[-1].test_rmse == pytest.approx(real, rel=0.1)
