from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from linreg.training import replay_errors
from support import bends, houses, linreg, save


def test_policies_equal_refitting_by_hand():
    table = houses(3000, days=60)
    table["day"] = (pd.to_datetime(table.date) - pd.Timestamp("2024-01-01")).dt.days
    table = table[table.day != 30].assign(price=lambda t: t.price + t.area * t.day)
    options = ("--target", "price", "--time", "date", "--features", "area,city", "--windows", "7d")
    result = linreg("backtest", save(table), *options, "--json").json
    design = pd.get_dummies(table[["area", "city"]], dtype=float)
    scored = sorted(set(table.day))[-len(result["periods"]) :]
    sees = {
        "expanding": lambda day: table.day < day,
        "sliding 7d": lambda day: table.day.between(day - 7, day - 1),
        "never": lambda day: table.day < scored[0],
    }
    for policy, seen in sees.items():
        expected = []
        for day in scored:
            weights = np.linalg.lstsq(design[seen(day)], table.price[seen(day)])[0]
            expected.append(np.mean((design @ weights - table.price)[table.day == day] ** 2) ** 0.5)
        assert result["policies"][policy]["period_rmse"] == pytest.approx(expected, rel=1e-8)
    assert result["best"] == "sliding 7d"
    assert Path(result["report"]).read_text().count("<svg") == 2
    assert "sliding 7d" in linreg("backtest", "table.csv", *options).out


def test_a_window_says_when_it_is_shorter_than_its_name():
    options = ("--time", "date", "--shape", "linear", "--period", "1w", "--windows", "30d,4w,3")
    result = linreg("backtest", save(houses()), "--target", "price", *options, "--json").json
    assert result["notices"] == ["A window holds whole periods, so sliding 30d sees 28d."]
    assert result["policies"]["sliding 30d"] == result["policies"]["sliding 4w"]


def test_periods_can_be_calendar_months():
    table = houses(2000, start="2024-01-17", days=500)
    options = ("--target", "price", "--time", "date", "--period", "1mo", "--windows", "2mo,2")
    result = linreg("backtest", save(table), *options, "--json").json
    assert result["periods"][:3] == ["2024-02-01", "2024-03-01", "2024-04-01"]
    assert result["policies"]["sliding 2mo"] == result["policies"]["sliding 2 periods"]


def daily(table, days=24):
    return table.assign(date=pd.date_range("2024-01-01", periods=days).repeat(len(table) // days))


def period_errors(table, *options, target="y"):
    options = ("--target", target, "--time", "date", "--windows", "7d", "--json", *options)
    policies = linreg("backtest", save(table), *options).json["policies"]
    return {name: np.array(each["period_rmse"]) for name, each in policies.items()}


def test_the_default_finds_shapes_in_earlier_rows_alone():
    table = daily(bends(4800))
    shaped, linear = period_errors(table), period_errors(table, "--shape", "linear")
    assert all((shaped[name] < 0.6 * linear[name]).all() for name in linear)
    assert shaped.pop("linear shape") == pytest.approx(linear["expanding"])
    # Its twelfth day is changed, and with it the ones that follow.
    later = table.date >= "2024-01-12"
    changed = period_errors(table.assign(y=table.y.mask(later, table.y + 9 * table.z**2)))
    del changed["linear shape"]
    for name, errors in changed.items():
        np.testing.assert_allclose(errors[:-13], shaped[name][:-13], rtol=1e-9)
        assert errors[-13] > 5 * shaped[name][-13]
    assert changed["expanding"][-1] < 0.8 * changed["never"][-1]


def test_a_logged_target_is_scored_in_its_own_units():
    table = daily(bends(2400)).assign(y=lambda t: np.exp(t.y / 3))
    found = period_errors(table, "--features", "x,z", target="log(y)")
    design, day = np.column_stack([np.ones(2400), table.x, table.z]), table.index // 100
    for policy, start, end in (("expanding", 0, 23), ("sliding 7d", 16, 23), ("never", 0, 2)):
        seen = (day >= start) & (day < end)
        bare = np.exp(design @ np.linalg.lstsq(design[seen], np.log(table.y[seen]))[0])
        misses = bare * table.y[seen].sum() / bare[seen].sum() - table.y
        assert found[policy][-1] == pytest.approx(np.mean(misses[day == 23] ** 2) ** 0.5)
    table.loc[day == 9, "y"] = 0
    assert all(np.isfinite(each).all() for each in period_errors(table).values())
    options = ("--target", "log(y)", "--time", "date")
    assert "line 902" in linreg("backtest", "table.csv", *options).error


@pytest.mark.parametrize("guard", ["floor", "long tail"])
def test_errors_are_those_of_the_guarded_predictions(guard, monkeypatch):
    random = np.random.default_rng(0)
    x = random.exponential(size=2400)
    level = 0 if guard == "floor" else 50
    table = daily(pd.DataFrame({"x": x, "y": level + 2 * x + random.uniform(0, 1, 2400)}))
    last = table.index >= 2300
    table.loc[2399, "x"] = -5 if guard == "floor" else 1000
    found = period_errors(table)

    seen, x = table[~last], table.x[last]
    line = np.polynomial.Polynomial.fit(seen.x, seen.y, 1)
    guarded = line(x.clip(upper=seen.x.max() + 5 * np.ptp(seen.x))).clip(0)
    for policy, predicted in (("expanding", guarded), ("linear shape", line(x))):
        expected = np.mean((predicted - table.y[last]) ** 2) ** 0.5
        assert found[policy][-1] == pytest.approx(expected, rel=0.01)
    assert found["expanding"][-1] < 0.6 * found["linear shape"][-1]

    monkeypatch.setattr(replay_errors, "_WAITING_COEFFICIENTS", 100)
    for policy, errors in period_errors(table).items():
        assert errors == pytest.approx(found[policy])
