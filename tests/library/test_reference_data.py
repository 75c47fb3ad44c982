"""Certified and independently solved cases, read from beside the checkout."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from linreg import LinearRegression
from support import SHARED, SOLVERS, fit, linreg, reference_index, save


@pytest.mark.parametrize(("name", "certified"), reference_index("nist", "certified.json"))
def test_nist_digits_through_the_estimator_and_the_command(name, certified):
    table = pd.read_csv(SHARED / "nist" / f"{name}.csv", dtype=str).astype(float)
    if "x" in table:
        table = table.assign(**{f"x{k}": table.x**k for k in range(2, certified["degree"] + 1)})
    intercept = certified["intercept"]
    model = LinearRegression(fit_intercept=intercept).fit(
        table.drop(columns="y").to_numpy(), table.y
    )
    command = fit(save(table), *["--no-intercept"] * (not intercept), target="y").json
    expected = np.array(certified["coefficients"], float)
    for found in (
        [model.intercept_] * intercept + list(model.coef_),
        list(command["coefficients"].values()),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-7 if name == "Filip" else 1e-13)
    errors = np.array(certified["standard_errors"], float)
    np.testing.assert_allclose(
        list(command["standard_errors"].values()), errors, rtol=1e-6, atol=1e-8 * (not errors.any())
    )


@pytest.mark.parametrize(("name", "facts"), reference_index("tables"))
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_reaches_the_optimum_of_real_tables(name, facts, solver):
    path, features = SHARED / "tables" / f"{name}.csv", ",".join(facts["features"])
    result = fit(path, "--features", features, "--solver", solver, target=facts["target"]).json
    best = facts["least_squares"]
    assert (result["status"], result["rows"], result["rank"]) == (
        "converged",
        best["rows"],
        best["rank"],
    )
    assert -1e-12 < (result["rmse"] / best["rmse"]) ** 2 - 1 < 1e-3


@pytest.mark.parametrize(("name", "case"), reference_index("cases"))
def test_cases(name, case):
    expect, path = case["expect"], SHARED / "cases" / f"{name}.csv"
    for solver in case.get("solvers", ["analytic"]):
        outcome = fit(
            path, *case.get("options", []), "--solver", solver, "-o", "m.json", target="y"
        )
        if "error" in expect:
            assert all(word in outcome.error for word in expect["error"])
            return
        result = outcome.json
        assert all(word in " ".join(result["notices"]) for word in expect.get("notices", []))
        for key in expect.keys() & {"rows", "coefficients", "standard_errors", "r2", "rmse"}:
            assert result[key] == pytest.approx(
                expect[key], rel=5e-4 if "solvers" in case else 1e-9
            )
        assert max(map(abs, result["coefficients"].values())) < expect.get(
            "largest_coefficient", np.inf
        )
    if "predictions" in expect:
        scored = pd.read_csv(
            io.StringIO(linreg("predict", "m.json", path.with_suffix(".predict.csv")).out)
        )
        for row, wanted in zip(scored.itertuples(), expect["predictions"], strict=True):
            assert row.prediction == pytest.approx(wanted) if wanted else "site" in row.flags


@pytest.mark.parametrize(("name", "case"), reference_index("spellings"))
def test_spellings(name, case):
    expect, path = case["expect"], SHARED / "spellings" / case.get("file", f"{name}.csv")
    outcome = fit(path, *case.get("options", []), target="y")
    if "error" in expect or (outcome.status and "or_error" in expect):
        assert all(
            f"'{word}'" in outcome.error for word in expect.get("error") or expect["or_error"]
        )
        return
    found = outcome.json["coefficients"]
    assert outcome.json["rows"] == expect["rows"]
    assert {term: found[term] for term in expect["coefficients"]} == pytest.approx(
        expect["coefficients"], rel=1e-9
    )
    assert set(expect.get("slope", [])) <= set(found)


@pytest.mark.parametrize(("name", "form"), reference_index("saved-forms"))
def test_saved_forms(name, form):
    folder, expect = SHARED / "saved-forms", form["expect"]
    outcome = fit(folder / f"{name}.csv")
    if expect == "error" or (expect == "same or named" and outcome.status):
        assert re.search(r"line \d+|'city'|empty|no rows", outcome.error)
    elif expect == "missing value":
        assert outcome.json["rows"] == 60
        assert "area:missing" in outcome.json["coefficients"]
    else:
        found, clean = (
            {k.lower(): v for k, v in each.json["coefficients"].items()}
            for each in (outcome, fit(folder / "clean.csv"))
        )
        assert found == pytest.approx(clean, rel=1e-11)
