"""A chain of shops delivers a file a night. Faults are blocked, and real changes pass."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from linreg import Model
from linreg.base.errors import InputError
from linreg.base.settings import Holdout, Objective, Reading, Roles, Tuning
from linreg.features import prepare
from linreg.fitting import run_solver
from linreg.summaries.dataset import Dataset, on_threads
from linreg.summaries.ingest import ingest
from linreg.training.gate import Champion
from linreg.training.ledger import Ledger
from linreg.training.review import Memory, review
from support import houses, save
from support import shop_day as day

FEATURES = ("shop", "footfall", "price", "rival", "temp", "hour(time)")
CHAMPIONS = {
    "linear": Roles("sales", FEATURES, time="time"),
    "shaped": Roles("sales", time="time", shape="auto"),
    "logged": Roles("log(sales)", FEATURES, time="time", shape="auto"),
}


def read(roles=CHAMPIONS["linear"], executor=on_threads, missing=()):
    dataset = Dataset.open(["data"], Reading(missing=missing), Path("cache"), executor)
    return ingest(dataset, roles, Holdout(0.2), is_checked=True)


def remember(data, shape=False):
    fit = run_solver("analytic", prepare(data, Objective(), None, shape), Tuning())
    return Memory(
        Ledger.of(data), Champion(1, Model.from_json(fit.model.to_json()), "", fit.rmse, False)
    )


def backfill(kind="linear", last=None):
    save(pd.concat([*map(day, range(27)), day(27) if last is None else last]), "data/0.csv")
    return remember(read(CHAMPIONS[kind]), CHAMPIONS[kind].shape == "auto")


def night(rows, memory, kind="linear", **options):
    save(rows, "data/1.csv")
    return review(read(CHAMPIONS[kind], **options), memory)


def with_cell(rows, column, value, at=7):
    return rows.assign(**{column: rows[column].mask(rows.index == at, value)})


def shuffled(rows):
    chosen = np.arange(3, len(rows), 19)
    rows.loc[chosen, "sales"] = np.roll(rows.sales[chosen], 3)
    return rows


def new_shop(rows, factor):
    return rows.assign(sales=rows.sales.mask(rows.shop == "s12", rows.sales * factor))


def faults(at):
    rows = day(at)
    return [
        (with_cell(rows, "sales", 1e9), "line 9: column 'sales' holds 1000000000"),
        (with_cell(rows, "sales", -999), "line 9: column 'sales' holds -999"),
        (new_shop(day(at, shops=13), 100), "line 122: column 'sales'"),
        (rows[rows.shop.isin(rows.shop.unique()[::2])], "column 'shop' lacks 6"),
        (rows.sort_values("time")[:60], "column 'time' lacks 5"),
        (rows.assign(temp=rows.temp * 1.8 + 32), "'temp'"),
        (rows.assign(time=rows.time + pd.Timedelta(hours=5)), "time zone"),
        (shuffled(day(at)), "other rows' values"),
        (rows.assign(price=rows.rival, rival=rows.price), "look swapped"),
        (rows.assign(footfall=rows.footfall * 2), "'footfall'"),
        (rows.assign(sales=rows.sales * 100), "'sales'"),
        (rows.assign(sales=rows.sales / 100), "'sales'"),
        (rows.assign(temp=rows.temp.where(rows.index < 9, -999)), "'temp' is empty"),
    ]


def changes(at):
    rows = day(at)
    return {
        "an ordinary day": rows,
        "footfall doubled": day(at, footfall=2),
        "footfall halved": day(at, footfall=0.5),
        "prices up by half": day(at, price=1.5),
        "a quiet holiday": rows.assign(sales=rows.sales * 0.3),
        "a busy holiday": rows.assign(sales=rows.sales * 2),
        "a new shop": new_shop(day(at, shops=13), 1.5),
        "one row": rows[:1],
        "a few rows": rows.sample(8, random_state=at),
        "a thin day": rows.sample(50, random_state=at),
        "a few missing temperatures": with_cell(rows, "temp", -999),
    }


@pytest.mark.parametrize("kind", CHAMPIONS)
@pytest.mark.parametrize("at", [28, 33])  # a Monday and a Saturday
def test_faults_are_blocked_and_changes_pass(kind, at):
    memory = backfill(kind)
    told = [(words, night(rows, memory, kind).findings) for rows, words in faults(at)]
    assert [each for each in told if not (each[1] and each[0] in each[1][0].problem)] == []
    told = {name: night(rows, memory, kind).findings for name, rows in changes(at).items()}
    assert {name: findings for name, findings in told.items() if findings} == {}


@pytest.mark.parametrize(
    "slipped",
    [
        with_cell(day(27), "sales", 1e9),
        new_shop(day(27, shops=13), 100),
        day(27).assign(sales=lambda rows: rows.sales * 100),
    ],
)
@pytest.mark.parametrize("first", [False, True])  # among the held-out rows, or trained on
def test_a_bad_night_in_the_history_neither_blinds_nor_blocks(slipped, first):
    memory = backfill(last=slipped.assign(time=slipped.time - pd.Timedelta(days=28 * first)))
    for at in range(28, 35):
        assert night(day(at, shops=13), memory).findings == []
    for rows, words in faults(28)[:2]:
        assert words in night(rows, memory).findings[0].problem
    assert night(day(28).assign(sales=lambda rows: rows.sales * 100), memory).findings


@pytest.mark.parametrize("path", ["data/0.csv", "data/1.csv"])
def test_every_row_of_a_large_table_is_looked_at(path, monkeypatch):
    for module in ("summaries.summary", "training.ledger"):
        monkeypatch.setattr(f"linreg.{module}.HASHES_KEPT", 12_000)
    roles, old, new = Roles("price"), with_cell(houses(100_000), "price", 3e9), houses(100_000, 1)
    save(old, "data/0.csv")
    memory, new = remember(read(roles=roles)), with_cell(new, "price", 1e9, 54_321)
    is_growing = path == "data/0.csv"
    save(pd.concat([old, new]) if is_growing else new, path)
    [finding] = review(read(roles=roles), memory).findings
    assert str(finding).startswith(f"{path}: line {54_323 + 100_000 * is_growing}")
    assert "likewise" not in finding.problem


def test_a_placeholder_in_the_target_has_two_ways_out():
    memory, rows = backfill(), with_cell(day(28), "sales", -999)
    assert "`missing=-999`" in night(rows, memory).reason
    assert night(rows, memory, missing=("-999",)).findings == []
    accepted = night(rows, Memory(memory.ledger, memory.champion, {"data/1.csv"}))
    assert accepted.findings == []
    memory = Memory(Ledger.of(read()), memory.champion)
    save(day(29), "data/2.csv")
    assert review(read(), memory).findings == []
    with pytest.raises(InputError, match="holds -999"):  # a first run has nothing to block
        review(read(), Memory())


def test_live_error_is_that_of_the_new_rows_and_the_work_can_travel():
    def elsewhere(jobs):
        return (pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(job)).work())) for job in jobs)

    memory, rows = backfill("shaped"), with_cell(day(28), "sales", np.nan)
    rows.loc[rows.shop == "s3", "sales"] += 60
    live = night(rows, memory, "shaped", executor=elsewhere).live
    rows = rows.dropna()
    scored = memory.champion.model.score(rows, 0.9).to_pandas().set_index(rows.index)
    errors = scored.prediction - rows.sales
    covered = rows.sales.between(scored.lower, scored.upper)
    assert (live.rows, live.rmse, live.mae, live.bias, live.coverage) == pytest.approx(
        (119, np.sqrt((errors**2).mean()), errors.abs().mean(), errors.mean(), covered.mean())
    )
    worst, its = live.worst[0], rows.shop == "s3"
    assert (worst.level, worst.rows) == ("shop=s3", 10)
    assert (worst.rmse, worst.coverage) == pytest.approx(
        (np.sqrt((errors[its] ** 2).mean()), covered[its].mean())
    )


@pytest.mark.parametrize(("days", "is_blocked"), [(7, False), (5, False), (3, True)])
def test_a_weekly_file_that_ends_early_is_blocked(days, is_blocked):
    def deliver(week, days):
        table = houses(7, week).assign(time=pd.date_range("2024", periods=7 * week + 7)[-7:])
        save(table[:days], f"data/{week:02}.csv")

    roles = Roles("price", ("area", "rooms", "city"), time="time")
    for week in range(20):
        deliver(week, 7)
    memory = remember(read(roles))
    deliver(20, days)
    found = review(read(roles), memory).findings
    assert ["covers 3 days" in each.problem for each in found] == [True] * is_blocked


@pytest.mark.parametrize(("temp", "is_blocked"), [(-1, False), (6, False), (43, True)])
def test_a_winter_day_in_fahrenheit_is_blocked_though_summer_was_nearly_as_high(temp, is_blocked):
    days = [day(at).assign(temp=32 - at / 2 + at % 3) for at in range(60)]
    save(pd.concat(days), "data/0.csv")
    memory = remember(read())
    memory.ledger.last.medians = {"temp": days[-1].temp[0]}
    found = night(day(60).assign(temp=temp), memory).findings
    assert ["'temp' is around 43" in each.problem for each in found] == [True] * is_blocked
