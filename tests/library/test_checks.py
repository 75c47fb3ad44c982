"""A small replay of nightly deliveries through the data checks."""

import numpy as np
import pandas as pd
import pytest

from linreg.base.settings import Objective, Tuning
from linreg.features import prepare
from linreg.fitting import run_solver
from linreg.training.gate import Champion
from linreg.training.ledger import Ledger
from linreg.training.volatility import newly_volatile
from support import FLIGHTS, bends, check, houses, ingested, save

FEATURES = ("dep_delay", "distance", "hour", "carrier", "origin")
SAMPLE = pd.read_csv(FLIGHTS).sort_values(["month", "day"], kind="stable")
WEEKS = [SAMPLE[at : at + 240] for at in range(0, len(SAMPLE) - 240, 240)]

FAULTS = {
    "seconds": (lambda week: week.assign(dep_delay=week.dep_delay * 60), "'dep_delay'"),
    "target in seconds": (lambda week: week.assign(arr_delay=week.arr_delay * 60), "'arr_delay'"),
    "kilometres": (lambda week: week.assign(distance=week.distance * 1.609), "'distance'"),
    "empty number": (lambda week: week.assign(distance=np.nan), "'distance'"),
    "empty category": (lambda week: week.assign(origin=None), "'origin'"),
    "empty target": (lambda week: week.assign(arr_delay=np.nan), "'arr_delay'"),
    "lower case": (lambda week: week.assign(carrier=week.carrier.str.lower()), "'carrier'"),
    "new coding": (lambda week: week.assign(origin="K" + week.origin), "'origin'"),
    "shifted target": (lambda week: week.assign(arr_delay=week.arr_delay + 500), "'arr_delay'"),
    "sorted target": (lambda week: week.assign(arr_delay=np.sort(week.arr_delay)), "'arr_delay'"),
    "negated": (lambda week: week.assign(distance=-week.distance), "'distance'"),
    "a few rows, empty": (lambda week: week.dropna()[:4].assign(hour=np.nan), "'hour'"),
    "delivered twice": (lambda week: WEEKS[5], "duplicate"),
    "delivered twice, re-sorted": (lambda week: WEEKS[5][::-1], "duplicate"),
}


def delivered(weeks, layout, **roles):
    if layout == "growing":
        save(pd.concat(weeks), "data/all.csv")
    else:
        for at, week in enumerate(weeks):
            save(week, f"data/{at:03}.csv")
    return ingested("data", "arr_delay", cache="cache", features=FEATURES, **roles)


def memory_of(data, shape=True):
    fit = run_solver("analytic", prepare(data, Objective(), None, shape), Tuning())
    return Ledger.of(data), Champion(1, fit.model, "", fit.rmse, False)


@pytest.mark.parametrize(("layout", "auto"), [("folder", 0), ("growing", 0), ("folder", 1)])
def test_real_weeks_pass(layout, auto):
    memory = memory_of(delivered(WEEKS[:6], layout), bool(auto))
    for count in range(7, 31):  # through February's blizzard and the storms of June and July
        data = delivered(WEEKS[:count], layout)
        assert check(data, *memory, None) == []
        memory = memory_of(data, memory[1].model.design.shape)


@pytest.mark.parametrize("layout", ["folder", "growing"])
@pytest.mark.parametrize("auto", [False, True])
def test_each_fault_is_found_and_named(layout, auto):
    memory = memory_of(delivered(WEEKS[:12], layout), auto)
    for name, (spoil, words) in FAULTS.items():
        findings = check(delivered([*WEEKS[:12], spoil(WEEKS[12])], layout), *memory, None)
        assert findings, name
        assert words in findings[0].problem
        assert findings[0].file == ("data/all.csv" if layout == "growing" else "data/012.csv")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda day: day, None),
        (lambda day: day.assign(rooms=3), "'rooms' is 3 in all"),
        (lambda day: day.assign(date=None), "time column 'date' is empty"),
        (lambda day: day.assign(date=day.date.where(day.index > 5, "2042-01-21")), "leaps"),
        (lambda day: day.assign(date="2024-03-30"), None),
    ],
)
def test_a_day_is_checked_against_earlier_days(spoil, words):
    def deliver(at, change=lambda day: day):
        day = houses(60, at, f"2024-01-{at:02}", 1).assign(rate=1 + at / 50)  # one rate a day
        save(change(day), f"data/{at:02}.csv")
        return ingested("data", cache="cache", time="date", holdout=0.3) if at >= 20 else None

    *_, before = map(deliver, range(1, 21))
    findings = check(deliver(21, spoil), *memory_of(before), None)
    assert [(each.file, words in each.problem) for each in findings] == [
        ("data/21.csv", True)
    ] * bool(words)


@pytest.mark.parametrize("features", [(), ("area", "rooms"), ("area", "log(rooms)")])
def test_a_feature_cannot_quietly_drop_out_of_an_export(features):
    def read(table, **roles):
        return ingested(save(table), cache="cache", **{"features": features} | roles)

    table = houses(600)
    memory = memory_of(read(table[:500]))
    emptied = table.assign(rooms=None)
    assert (
        "'rooms' was a feature, but now is empty" in check(read(emptied), *memory, None)[0].problem
    )
    assert check(read(emptied, exclude=("rooms",)), *memory, None) == []
    if not features:
        [finding] = check(read(table.drop(columns="rooms")), *memory, None)
        assert "no longer has column 'rooms'" in finding.problem


def test_of_two_new_copies_only_one_is_blamed():
    memory = memory_of(delivered(WEEKS[:6], "folder"))
    save(WEEKS[6], "data/006 (1).csv")
    [finding] = check(delivered(WEEKS[:7], "folder"), *memory, None)
    assert str(finding) == "data/006 (1).csv: is a duplicate of data/006.csv"


def test_a_repeated_key_is_found():
    weeks = [week.assign(ticket=week.index) for week in WEEKS[:7]]
    memory = memory_of(delivered(weeks[:6], "folder", key=("ticket",)))
    weeks[6].iloc[0, -1] = weeks[0].ticket.iloc[0]
    [finding] = check(delivered(weeks, "folder", key=("ticket",)), *memory, None)
    assert "duplicate key in column 'ticket'" in finding.problem


def test_new_levels_and_a_new_layout_pass():
    memory = memory_of(delivered(WEEKS[:8], "growing"))
    weeks = [*WEEKS[:8], WEEKS[8].assign(origin="SWF")]
    assert check(delivered(weeks[::-1], "growing"), *memory, None) == []


def test_a_large_table_is_checked_through_its_smallest_hashes(monkeypatch):
    for module in ("summaries.summary", "training.ledger"):
        monkeypatch.setattr(f"linreg.{module}.HASHES_KEPT", 1500)
    memory = memory_of(delivered(WEEKS[:20], "growing"))
    assert check(delivered(WEEKS[:21], "growing"), *memory, None) == []
    for name in ("seconds", "delivered twice"):
        assert check(delivered([*WEEKS[:20], FAULTS[name][0](WEEKS[20])], "growing"), *memory, None)


@pytest.mark.parametrize("rows", [60, 3000, 100_000])
def test_only_columns_that_change_in_known_rows_are_volatile(rows):
    def volatile(before, after):
        known = Ledger.of(ingested(save(before), cache="cache"))
        return newly_volatile(known.cells, ingested(save(after), cache="cache"))

    table = houses(rows)
    assert volatile(table.assign(batch=1), table.assign(batch=2)) == ["batch"]
    assert volatile(table, table.assign(rooms=table.rooms + 1)) == ["rooms"]
    assert volatile(table[: rows // 2], table[rows // 4 :]) == []
    assert volatile(table, houses(rows, 1, "2025-01-01")) == []
    coarse = [houses(rows, year, f"{year}-01-01").round(-4) for year in (2024, 2025)]
    assert volatile(*(each.drop(columns=["area", "rooms"]) for each in coarse)) == []


@pytest.mark.parametrize("target", ["y", "log(y)"])
def test_a_shaped_champion_blames_the_right_column(target):
    def deliver(day, change=lambda table: table):
        table = bends(1000, day).assign(y=lambda t: 1000 * np.exp(t.y / 9))
        save(change(table.assign(x=table.x + 100, z=table.z + 100)), f"data/{day}.csv")
        return ingested("data", target, cache="cache")

    memory = memory_of([deliver(day) for day in range(3)][-1])
    assert memory[1].model.design.shape.bases
    assert check(deliver(3), *memory, None) == []
    for name, shift in (("x", 12), ("z", 12), ("y", 9000)):
        spoilt = deliver(3, lambda t, name=name, shift=shift: t.assign(**{name: t[name] + shift}))
        [finding] = check(spoilt, *memory, None)
        assert finding.problem.startswith(f"column '{name}'")
