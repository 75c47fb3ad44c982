import io
import pickle

import numpy as np
import pandas as pd
import pytest

import linreg as library
from linreg import LinearRegression, Model
from support import ROOT, fit, houses, linreg, save

MODELS = {
    "plain": [],
    "ridge": ["--l2", "0.1"],
    "no intercept": ["--no-intercept"],
    "products": ["--features", "a*b,a^2,g*h,b:g,month(t),t,sold"],
    "bare products": ["--features", "a:b,b:g,g:h,log(c)"],
    "spline": ["--features", "spline(a),b,g"],
    "logged": ["--target", "log(price)", "--features", "a*b,g"],
    "shaped": ["--shape", "auto"],
    "shaped and logged": ["--shape", "auto", "--target", "log(price)"],
}


def table(rows=1500, seed=0):
    random = np.random.default_rng(seed)
    a, b, c = random.uniform(0, 4, rows), random.normal(5, 1, rows), random.uniform(1, 9, rows)
    g, h = random.choice(list("pqr"), rows, p=[0.2, 0.3, 0.5]), random.choice(list("uv"), rows)
    t = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D")
    sold = random.random(rows) < 0.3
    price = 40 + 3 * (a - 2) ** 2 + 2 * b + 2 * (a - 2) * (b - 5) + 3 * (g == "q") * (b - 4)
    price += 2 * (h == "u") + 2 * sold + 0.004 * (t - t.min()).days + random.normal(0, 1, rows)
    b = np.where(random.random(rows) < 0.03, np.nan, b)
    return pd.DataFrame(
        {"a": a, "b": b, "c": c, "g": g, "h": h, "t": t, "sold": sold, "price": price}
    )


def fitted(frame, *options):
    result = fit(save(frame, "t.parquet"), "-o", "m.json", *options).json
    return Model.load("m.json"), result


def spoilt(frame, seed):
    """Each row has one odd cell, and says which flag that deserves."""
    random, frame = np.random.default_rng(seed), frame.astype({"sold": object})
    odd = [(name, None, "filled") for name in ("a", "b", "c", "sold", "t")]
    odd += [(name, value, "outside range") for name in "ac" for value in (1e3, 1e30)]
    odd += [("t", pd.Timestamp("2200-01-01"), "outside range")]
    odd += [(name, value, "unseen level") for name in "gh" for value in (None, "new")]
    picks = [odd[at] for at in random.integers(len(odd), size=len(frame))]
    for row, (name, value, _) in enumerate(picks):
        frame.loc[row, name] = value
    return frame, picks


@pytest.mark.parametrize("name", MODELS)
def test_effects_add_up_and_match_the_training_rows(name):
    frame = table()
    model, result = fitted(frame, *MODELS[name])
    for rows in (frame, spoilt(table(200, 1), 1)[0]):
        scored = model.score(rows, explain=True).to_pandas()
        effects = scored.filter(like="effect:")
        error = (effects.sum(axis=1) - scored.prediction).abs()
        assert (error <= 1e-10 * effects.abs().sum(axis=1)).all()
    assert sum(result["importance"].values()) == pytest.approx(1)
    assert result["importance"] == model.importance and result["effects"] == model.effects
    if model.response is None:
        effects = model.explain(frame).to_pandas().drop(columns="effect:(base)")
        assert effects.mean().abs().max() < 1e-8
        for column, share in (effects.var() / effects.var().sum()).items():
            assert model.importance[column[7:]] == pytest.approx(share, abs=0.01)
    assert "nan" not in linreg("fit", "t.parquet", "--target", "price", *MODELS[name]).out


@pytest.mark.parametrize("name", [name for name in MODELS if name != "bare products"])
def test_odd_cells_are_flagged_by_column_and_predictions_stay_sane(name):
    frame = table()
    model, _ = fitted(frame, *MODELS[name])
    rows, picks = spoilt(table(300, 2).dropna().reset_index(drop=True), 2)
    scored = model.score(rows[sorted(model.design.required)]).to_pandas()
    span = np.ptp(frame.price)
    for (column, _, kind), flags, value in zip(
        picks, scored["flags"], scored.prediction, strict=True
    ):
        if column not in model.design.required:
            assert flags == ""
            continue
        assert f"{kind} {column}" in flags.split("; ")
        assert {flag.split()[-1] for flag in flags.split("; ")} == {column}
        assert np.isfinite(value)
        if kind != "outside range":
            assert frame.price.min() - span / 4 < value < frame.price.max() + span / 4
        elif model.response:
            assert 0 <= value < 11 * frame.price.max()


@pytest.mark.parametrize("features", ["a,b,g", "a*b,g", "a*g", "g*h,a", "a,a:g", "g,a:g"])
def test_neither_reference_levels_nor_units_matter(features):
    frame = table().dropna()
    model, _ = fitted(frame, "--features", features)
    changed = frame.assign(g=frame.g.replace("p", "z"), h=frame.h.replace("u", "z"), a=frame.a * 50)
    changed["b"] += 100
    other, _ = fitted(changed, "--features", features)
    assert other.importance == pytest.approx(model.importance, abs=1e-7)
    pd.testing.assert_frame_equal(
        other.explain(changed).to_pandas(), model.explain(frame).to_pandas(), atol=1e-7
    )


def test_how_a_curve_is_written_does_not_matter():
    frame = table(4000)
    powers, spline = (fitted(frame, "--features", f"{a},b,g")[0] for a in ("a,a^2", "spline(a)"))
    assert spline.importance == pytest.approx(powers.importance, abs=0.01)
    for curve in (powers.effects["a"], spline.effects["a"]):
        truth = 3 * (np.array(curve["values"]) - 2) ** 2 - 4
        assert curve["kind"] == "curve" and np.abs(curve["effect"] - truth).max() < 1.2


def test_bands_are_the_classical_ones():
    frame = houses(2000)
    frame["shop"] = "s" + (frame.index % 90).astype(str)
    model, result = fitted(frame)
    area = model.effects["area"]
    low, high = result["confidence_intervals"]["area"]
    reach = frame.area.max() - frame.area.mean()
    assert (area["low"][-1], area["high"][-1]) == pytest.approx((low * reach, high * reach))
    assert model.effects["date"]["values"][0] == frame.date.min()
    columns = pd.get_dummies(frame[["shop", "city", "area", "rooms"]]).astype(float)
    columns["date"] = pd.to_datetime(frame.date).dt.day_of_year
    centred = (columns - columns.mean()).to_numpy()
    covariance = np.linalg.pinv(centred.T @ centred, 1e-13) * result["rmse"] ** 2
    covariance *= len(frame) / (len(frame) - result["rank"])
    for name in ("shop", "city"):
        effect = model.effects[name]
        contrast = (columns.columns == f"{name}_{effect['values'][1]}") - columns.mean().to_numpy()
        contrast *= columns.columns.str.startswith(name)
        margin = 1.9612 * np.sqrt(contrast @ covariance @ contrast)
        assert effect["high"][1] - effect["effect"][1] == pytest.approx(margin, rel=1e-3)


def test_collinear_columns_share_what_they_do_together():
    random = np.random.default_rng(0)
    a, b, c = random.normal(size=(3, 200))
    X = np.column_stack([a, b, a + b + 1e-5 * random.normal(size=200), c])
    importance = LinearRegression().fit(X, a + b + 3 * c + random.normal(size=200)).importance_
    assert importance["x3"] > 0.75
    assert LinearRegression().fit(X, np.ones(200)).importance_ == dict.fromkeys(importance, 0.25)


def test_the_estimator_explains_also_after_pickling():
    frame = table().dropna()
    for X in (frame[["a", "b", "c"]], frame[["a", "b", "g"]]):
        estimator = pickle.loads(pickle.dumps(LinearRegression(shape="auto").fit(X, frame.price)))
        np.testing.assert_allclose(estimator.explain(X).sum(axis=1), estimator.predict(X))
        assert ["a", "b"] in [each["columns"] for each in estimator.interactions_]
        assert estimator.effects_["a"]["kind"] == "curve"
        assert "@" not in estimator.summary() and len(estimator.summary().splitlines()) < 15


def test_a_model_of_the_first_format_is_explained():
    stored = ROOT / "tests" / "stored"
    arguments = ("predict", stored / "v1" / "model.json", stored / "table.csv", "--explain")
    scored = pd.read_csv(io.StringIO(linreg(*arguments).out))
    np.testing.assert_allclose(scored.filter(like="effect:").sum(axis=1), scored.prediction)
    assert linreg(*arguments, "--json").json["effect:(base)"] == pytest.approx(
        list(scored["effect:(base)"])
    )
    assert Model.load(stored / "v1" / "model.json").effects


def test_a_shaped_run_speaks_of_columns():
    result = library.compare(table(), "log(price)", solvers=["analytic"])
    fates, page = result.to_dict()["columns"], result.to_html()
    assert "curve" in fates["a"] and "in a pair with" in fates["a"]
    assert fates["price"] == "target, fitted as log(price)"
    assert result.to_dict()["effect_scale"] == "log(price)"
    assert "Importance" in page and "spline(a)@" not in page


def test_a_column_gains_no_importance_from_others_that_cancel():
    random = np.random.default_rng(0)
    start, length, noise = random.normal(size=(3, 2000))
    X = np.column_stack([100 * start, 100 * start + length, length + 0.1 * noise])
    y = length + 0.001 * random.normal(size=2000)
    assert LinearRegression().fit(X, y).importance_["x2"] < 1e-3


@pytest.mark.parametrize(
    ("features", "flags"),
    [
        ("a:g", ["filled a", "unseen level g"]),
        ("a,a:g", ["filled a", "unseen level g"]),
        ("b,a:b,h,g:h", ["filled a", "unseen level g"]),
        ("a:b,g:h", ["filled a:b", "unseen level g:h"]),
    ],
)
def test_flags_of_columns_that_have_no_term_of_their_own(features, flags):
    model, _ = fitted(table().dropna(), "--features", features)
    rows = pd.DataFrame({"a": [None, 1], "b": 5, "g": ["p", "new"], "h": "v"})
    assert model.score(rows)["flags"].to_pylist() == flags


def test_the_table_of_a_line_that_the_search_limits_is_exact():
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 2))
    y = X @ [2, 1] + random.normal(size=800)
    X[0, 0] = 60
    estimator = LinearRegression(shape="auto").fit(X, y)
    curve = estimator.effects_["x0"]
    expected = np.interp(X[:, 0], curve["values"], curve["effect"])
    np.testing.assert_allclose(estimator.explain(X)["effect:x0"], expected, atol=1e-9)
