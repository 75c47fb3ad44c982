"""A model for each group, against statsmodels and against separate fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import linreg
from linreg import LinearRegression
from linreg.base.errors import InputError
from linreg.model.fitted import Model


def stores(count=12, rows=(25, 200), seed=0, apart=1.0, bend=0.0):
    truth, random = np.random.default_rng(99), np.random.default_rng(seed)
    own = 1 + apart * truth.normal(size=(count, 4))
    code = random.permutation(np.repeat(np.arange(count), truth.integers(*rows, count)))
    table = pd.DataFrame(random.normal(size=(len(code), 3)), columns=["a", "b", "c"])
    y = (
        own[code, 0]
        + (own[code, 1:] * table.to_numpy()).sum(axis=1)
        + random.normal(size=len(code))
    )
    y += bend * np.sin(2 * table.a.to_numpy())
    return table.assign(store=[f"s{each}" for each in code]), y


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_each_group_is_the_separate_regression(weighted, intercept):
    X, y = stores()
    random = np.random.default_rng(1)
    X["kind"] = random.choice(["p", "q", "r"], len(X))
    X.loc[(X.store == "s1") & (X.kind == "p"), "kind"] = "q"  # it lacks the reference
    X.loc[(X.store < "s4") & (random.random(len(X)) < 0.2), "b"] = np.nan
    weights = random.uniform(0.2, 5, len(X)) if weighted else np.ones(len(X))
    model = LinearRegression(by="store", fit_intercept=intercept)
    model.fit(X, y, weights if weighted else None)
    filled = X.assign(y=y, w=weights, gap=X.b.isna() * 1.0)
    filled["b"] = X.b.fillna(np.average(X.b.dropna(), weights=weights[X.b.notna()]))
    for store, rows in filled.groupby("store"):
        formula = (
            "y ~ a + b + c + kind" + " + gap" * bool(rows.gap.any()) + " - 1" * (not intercept)
        )
        theirs, ours = smf.wls(formula, rows, weights=rows.w).fit(), model.groups_[store]
        spelled = {"Intercept": "(intercept)", "gap": "b:missing"}
        names = [spelled.get(n, f"kind={n[-2]}" if "[" in n else n) for n in theirs.params.index]
        assert ours["rows"] == len(rows)
        assert ours["coefficients"] == pytest.approx(dict(zip(names, theirs.params, strict=True)))
        assert ours["standard_errors"] == pytest.approx(dict(zip(names, theirs.bse, strict=True)))
        assert ours["rmse"] == pytest.approx(np.sqrt(theirs.ssr / rows.w.sum()))
        assert model.predict(X.loc[rows.index]) == pytest.approx(theirs.fittedvalues.to_numpy())


def test_robust_errors_are_those_of_the_separate_regression():
    X, y = stores(4)
    weights = np.random.default_rng(1).uniform(0.2, 5, len(X))
    groups = LinearRegression(by="store", robust_errors=True).fit(X, y, weights).groups_
    for store, rows in X.assign(y=y, w=weights).groupby("store"):
        theirs = smf.wls("y ~ a + b + c", rows, weights=rows.w).fit(cov_type="HC3").bse
        assert list(groups[store]["standard_errors"].values()) == pytest.approx(list(theirs))


def test_groups_get_curves_of_their_own_unless_they_are_small():
    X, y = stores(6, (400, 500))
    y += 3 * np.sin(2 * X.a.to_numpy() + X.store.str[1:].astype(int).to_numpy())
    X.loc[:1, "store"] = "tiny"
    model = LinearRegression(by="store", shape="auto").fit(X, y)
    assert max(own["rmse"] for own in model.groups_.values() if not own["pooled"]) < 1.2
    assert model.predict(X[:2]) == pytest.approx(model.predict(X[:2].assign(store="new")))


def test_large_offsets_and_columns_constant_in_a_group_cost_no_digits():
    X, y = stores()
    plain = LinearRegression(by="store").fit(X, y).groups_
    code = X.store.str[1:].astype(int).to_numpy()
    moved = X.assign(a=X.a + 1e8 * code, size=0.1 * code**2)
    for store, own in LinearRegression(by="store").fit(moved, y + 1e7 * code).groups_.items():
        assert "size" not in own["coefficients"]
        for figure in ("coefficients", "standard_errors"):
            for name in "abc":
                assert own[figure][name] == pytest.approx(plain[store][figure][name], abs=1e-6)


def test_batches_merge_to_the_fit_of_all_rows():
    X, y = stores()
    X["kind"] = np.where(np.arange(len(X)) > 700, "late", np.where(X.c > 0, "p", "q"))
    X.loc[900:950, "a"] = np.nan
    whole, parts = LinearRegression(by="store").fit(X, y), LinearRegression(by="store")
    for rows in np.array_split(np.arange(len(X)), 40):
        parts.partial_fit(X.iloc[rows], y[rows])
    assert parts.predict(X) == pytest.approx(whole.predict(X))


def test_small_and_unseen_groups_get_the_pooled_model_and_a_flag():
    X, y = stores()
    X.loc[:1, "store"] = "tiny"
    new = X[:3].assign(store=["tiny", "new", "s1"])
    model = LinearRegression(by="store").fit(X, y)
    pooled = LinearRegression().fit(X[["a", "b", "c"]], y)
    assert model.predict(new)[:2] == pytest.approx(pooled.predict(new[["a", "b", "c"]])[:2])
    shrunk = LinearRegression(by="store", shape="auto").fit(X, y)
    assert shrunk.predict(new[:1]) == pytest.approx(shrunk.predict(new[:1].assign(store="new")))
    for each in (model, shrunk):
        flags = each.model_.score(new)["flags"].to_pylist()
        assert flags == ["small group store", "unseen level store", ""]
        assert each.groups_["tiny"]["pooled"]


@pytest.mark.parametrize("penalty", [{"l2": 0.3}, {"l1": 0.2}, {"l1": 0.1, "l2": 0.1}])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_penalty_acts_as_in_a_separate_fit(penalty, intercept):
    (X, y), penalty = stores(4), penalty | {"fit_intercept": intercept}
    X["kind"] = np.where(X.a + X.b > 0, "p", "q")
    model = LinearRegression(by="store", **penalty).fit(X, y)
    for _, rows in X.groupby("store"):
        alone = LinearRegression(**penalty).fit(rows.drop(columns="store"), y[rows.index])
        assert model.predict(rows) == pytest.approx(alone.predict(rows), abs=1e-4)
        if not intercept:
            own = model.groups_[rows.store.iloc[0]]["coefficients"]
            assert own == pytest.approx(alone.model_.coefficients, abs=1e-4)


@pytest.mark.parametrize("bend", [0, 2])
def test_shrinking_beats_pooling_and_separate_fits(bend):
    (X, y), test = (stores(150, (6, 16), seed, 0.5, bend) for seed in (0, 1))
    shrunk = rmse(LinearRegression(by="store", shape="auto").fit(X, y), *test)
    assert shrunk < 0.95 * rmse(LinearRegression(by="store").fit(X, y), *test)
    pooled = LinearRegression(shape="auto").fit(X.drop(columns="store"), y)
    assert shrunk < 0.9 * rmse(pooled, *test)


def test_groups_that_are_alike_are_pooled():
    (X, y), test = (stores(150, (6, 16), seed, apart=0) for seed in (0, 1))
    pooled = LinearRegression().fit(X.drop(columns="store"), y)
    shrunk = LinearRegression(by="store", shape="auto").fit(X, y)
    assert rmse(shrunk, *test) < 1.01 * rmse(pooled, *test)


@pytest.mark.parametrize("shape", ["linear", "auto"])
def test_every_solver_reaches_the_optimum(shape):
    X, y = stores(30, (8, 100), bend=2)
    result = linreg.compare(X.assign(y=y), "y", by="store", shape=shape)
    solvers = result.to_dict()["solvers"]
    assert len(solvers) == 5
    for each in solvers.values():
        assert each["status"] == "converged"
        assert each["train_rmse"] == pytest.approx(solvers["analytic"]["train_rmse"], rel=1e-3)
    assert "Best and worst groups" in result.to_html()
    cut_short = LinearRegression("sgd", by="store", max_epochs=1)
    with pytest.warns(match="stopped before"):
        assert (
            rmse(cut_short.fit(X, y), X, y)
            > 1.01 * LinearRegression(by="store").fit(X, y).fit_.rmse
        )


def test_errors_from_the_summary_are_those_of_the_rows():
    X, y = stores(40, (1200, 1800), bend=2)
    table = X.assign(y=y, kind=np.where(X.b > 0, "p", "q"), t=np.arange(len(X)))
    table.loc[::9, "c"] = np.nan
    table.loc[len(table) - 50 :, ["store"]] = "new"
    table.loc[len(table) - 500 :, ["kind"]] = "new"
    for shape in ("linear", "auto"):
        run = linreg.compare(table, "y", by="store", time="t", shape=shape, solvers="analytic")._run
        side, held_out = run.evaluation.test, table[-run.evaluation.test.moments.rows :]
        assert side.is_sampled
        expected = rmse(run.evaluation.selected.model, held_out, held_out.y)
        assert run.evaluation.selected_errors.test.rmse == pytest.approx(expected)


@pytest.mark.parametrize("shape", ["linear", "auto"])
def test_intervals_follow_the_group(shape):
    def noisy(seed):
        X, y = stores(20, (150, 250), seed)
        is_loud = X.store.str.len().to_numpy() == 2
        return X, y + is_loud * np.random.default_rng(seed + 7).normal(0, 4, len(y)), is_loud

    (X, y, _), (new, actual, is_loud) = noisy(0), noisy(1)
    model = LinearRegression(by="store", shape=shape).fit(X, y)
    lower, upper = model.predict_interval(new, 0.9).T
    for rows in (is_loud, ~is_loud):
        assert np.mean(((lower <= actual) & (actual <= upper))[rows]) == pytest.approx(
            0.9, abs=0.03
        )
    lower, upper = model.predict_interval(new.assign(store="new"), 0.9).T
    assert np.mean((lower <= actual) & (actual <= upper)) > 0.85


@pytest.mark.parametrize(("target", "shape"), [("y", "auto"), ("log(y)", "linear")])
def test_a_stored_model_predicts_and_explains_alike(target, shape):
    X, y = stores(bend=2)
    X["kind"] = np.where(X.b > 0, "p", "q")
    X.loc[::7, "c"] = np.nan
    table = X.assign(y=np.exp(y / 10))
    model = linreg.compare(table, target, by="store", shape=shape, solvers="analytic").model
    X.loc[:5, "store"], X.loc[3:9, "kind"] = "new", "new"
    scored = Model.from_json(model.to_json()).score(X, 0.9, explain=True).to_pandas()
    pd.testing.assert_frame_equal(scored, model.score(X, 0.9, explain=True).to_pandas())
    assert scored.filter(like="effect:").sum(axis=1).to_numpy() == pytest.approx(scored.prediction)
    assert np.corrcoef(scored.prediction, table.y)[0, 1] > 0.85
    assert sum(model.importance.values()) == pytest.approx(1)
    assert model.importance["store"] > 0.1


def test_the_estimator_survives_a_pickle():
    X, y = stores()
    model = LinearRegression(by="store").fit(X, y)
    again = pickle.loads(pickle.dumps(model))
    assert again.predict_interval(X) == pytest.approx(model.predict_interval(X))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"noise": "student-t", "solver": "mle"}, "one summary"),
        ({"features": ["a:store"]}, "part of a term"),
        ({"categorical": ["many"]}, "past the limit"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    X, y = stores(100, (20, 30))
    with pytest.raises(InputError, match=words):
        LinearRegression(by="store", **options).fit(X.assign(many=np.arange(len(X)) % 900), y)
