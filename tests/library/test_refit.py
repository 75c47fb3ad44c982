"""The model that a run hands over has seen every row; its errors are the training side's."""

import numpy as np
import pandas as pd
import pytest

import linreg
from linreg.training import gate
from linreg.training.holdout import evaluate
from linreg.training.refit import for_comparison, refit
from linreg.training.settings import Training
from support import bends, houses, ingested, save, trained


def compared(data, target="price", solvers="analytic", **options):
    return linreg.compare(data, target, solvers=solvers, **options)


@pytest.mark.parametrize("time", [None, "date"])
@pytest.mark.parametrize(
    "options", [{}, {"l2": 0.1}, {"l1": 500.0}, {"noise": "student-t"}, {"robust_errors": True}]
)
def test_it_is_the_fit_to_all_rows(time, options):
    table = houses(600)
    table.loc[570:, ["city", "price"]] = [["Oslo", price + 5e4] for price in table.price[570:]]
    features, solver = ["area", "rooms", "city"], "mle" if "noise" in options else "analytic"
    result = compared(table, solvers=solver, time=time, features=features, **options)
    direct = linreg.LinearRegression(solver=solver, **options).fit(table[features], table.price)
    assert result.to_dict()["rows"]["model"] == 600
    np.testing.assert_allclose(result.model.predict(table), direct.predict(table[features]), 1e-5)
    assert set(result.model.score(table)["flags"].to_pylist()) == {""}
    assert result.model.standard_errors == pytest.approx(
        direct.model_.standard_errors, 1e-3, nan_ok=True
    )


@pytest.mark.parametrize(("rows", "solver"), [(500, "analytic"), (14_000, "minibatch")])
def test_a_logged_target_is_unbiased_and_passes_over_a_held_out_zero(rows, solver):
    random = np.random.default_rng(0)
    x = random.normal(size=rows)
    table = pd.DataFrame(
        {"t": np.arange(rows), "x": x, "y": np.exp(x / 3 + random.normal(size=rows) / 3)}
    )
    table.loc[rows * 0.8 :, "y"] *= 2
    table.loc[rows - 1, "y"] = 0
    result = compared(table, "log(y)", solver, time="t", features="x")
    assert result.to_dict()["rows"]["model"] == rows - 1
    assert result.model.predict(table).mean() == pytest.approx(table.y.mean(), 0.02)


def test_the_shape_stays_and_the_intervals_hold():
    result = compared(bends(3000), "y")
    assert result.model.design.shape.bases
    assert result.model.design.shape == result._run.evaluation.selected.model.design.shape
    new = bends(4000, 1)
    scored = result.model.score(new, 0.9).to_pandas()
    assert new.y.between(scored.lower, scored.upper).mean() == pytest.approx(0.9, abs=0.03)


def test_the_gate_compares_with_the_training_side_and_no_file_is_read(tmp_path):
    table, settings = houses(30_000), Training.parse({"target": "price"})
    first = ingested(save(table[:29_000], "first.csv"))
    scored = trained(first)
    (tmp_path / "first.csv").unlink()
    whole = refit(scored, first, settings, None).model
    stored = [linreg.Model.from_json(each.to_json()) for each in (whole, for_comparison(scored))]
    data = ingested(save(table))
    evaluation = evaluate([trained(data)], data)
    refitted = gate.Champion(1, stored[0], "", 2000, False, training_side=stored[1])
    released = gate.Champion(1, scored.model, "", 2000, False)
    one, other = (
        gate.decide(evaluation, "", each, None).comparison for each in (refitted, released)
    )
    assert one == other
    assert one.rows == data.test.rows


@pytest.mark.parametrize("l2", [0, "auto"])
def test_a_wide_table_has_folds_only_for_a_search_of_penalties(l2, monkeypatch):
    monkeypatch.setattr("linreg.base.limits.REFITTED_COEFFICIENTS", 1)
    comparison = compared(houses(), l2=l2, shape="linear")
    prepared = comparison._run.evaluation.selected.prepared
    assert len(prepared.train.each_fold()) == (5 if l2 else 1)
    assert "folds and a learning curve would cost more" in comparison.to_html()


def test_a_wide_table_is_shaped_and_split_alike_without_folds(monkeypatch):
    table = houses().assign(note=[f"remark {at}" for at in range(300)])
    options = {"features": "spline(area),rooms"}
    with_folds = compared(table, **options).to_dict()["solvers"]["analytic"]
    monkeypatch.setattr("linreg.base.limits.REFITTED_COEFFICIENTS", 1)
    without = compared(table, **options).to_dict()["solvers"]["analytic"]
    for error in ("train_rmse", "test_rmse"):
        assert without[error] == pytest.approx(with_folds[error], rel=1e-9)
