from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import houses, linreg, save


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


def test_periods_can_be_calendar_months():
    table = houses(2000, start="2024-01-17", days=500)
    options = ("--target", "price", "--time", "date", "--period", "1mo", "--windows", "2mo,2")
    result = linreg("backtest", save(table), *options, "--json").json
    assert result["periods"][:3] == ["2024-02-01", "2024-03-01", "2024-04-01"]
    assert result["policies"]["sliding 2mo"] == result["policies"]["sliding 2 periods"]
