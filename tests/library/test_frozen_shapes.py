"""The shape from night to night, without any server."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from linreg.base.storage import pack, unpack
from linreg.fitting import run_solver
from linreg.model.fitted import Model
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import ingest
from linreg.training import gate, reshaping
from linreg.training.holdout import evaluate
from linreg.training.settings import Training
from support import bends, save


class Nights:
    """The flow's steps, with a registry in memory."""

    def __init__(self):
        self.champion, self.versions, self.notes = None, {}, {}

    def run(self, data="days", cache="cache", **options):
        settings = Training.parse({"target": "y", **options})
        dataset = Dataset.open([data], settings.reading, cache and Path(cache))
        self.data = data = ingest(dataset, settings.roles, settings.holdout)
        notes = self.notes.get(gate.specification(data.schema, settings))
        choice = reshaping.propose(data, settings, None, self.champion, notes)
        choice = reshaping.contest(choice, data) if choice.rival else choice
        if choice.notes:
            self.notes[choice.asked] = unpack(pack(choice.notes), reshaping.ShapeNotes)
        self.searched = bool(choice.notes and (not notes or choice.notes.search != notes.search))
        evaluation = evaluate([run_solver("analytic", choice.prepared, settings.tuning)], data)
        spec, signature = gate.identity(evaluation.selected, data, settings, choice.specification)
        decision = gate.decide(evaluation, spec, self.champion, self.versions.get(signature))
        version = self.versions.setdefault(signature, len(self.versions) + 1)
        self.model = Model.from_json(evaluation.selected.model.to_json())
        self.shape, self.reason = self.model.design.shape, f"{decision.reason} {choice.remark}"
        if decision.outcome == "promoted":
            rmse = evaluation.selected.rmse
            self.champion = gate.Champion(version, self.model, spec, rmse, False, data.train.rows)
        return decision.outcome


def deliver(day, rows=1000, change=lambda table: table):
    return save(change(bends(rows, day)), f"days/{day}.csv")


def straight(table):
    return table.assign(y=3 * table.z + np.random.default_rng(len(table)).normal(size=len(table)))


def centred(model):
    """The coefficients with each curve's mean in the bias. Rounding can trade one for the other."""
    estimates = model.estimates.copy()
    for _, block in model.design.bases():
        estimates[model.design.bias] += (mean := estimates[block].mean())
        estimates[block] -= mean
    return estimates


def growing(table):
    return table.assign(y=np.exp(table.y / 3))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"features": ["spline(x),z,shop"]},
        {"features": ["z,x:till"], "categorical": ["till"]},
        {"target": "log(y)"},
    ],
)
def test_a_night_reuses_the_shape_and_reads_only_the_new_file(options):
    def change(table):
        tills = {"till": np.arange(len(table)) % 250} if "categorical" in options else {}
        table = table.assign(**tills)
        return growing(table) if "target" in options else table

    nights = Nights()
    deliver(0, 3000, change), deliver(1, 1000, change)
    assert nights.run(**options) == "promoted"
    first = nights.shape
    assert first.bases
    assert (nights.run(**options), nights.data.files_read) == ("unchanged", 0)
    deliver(2, 1000, change)
    assert (nights.run(**options), nights.data.files_read) == ("promoted", 1)
    assert (nights.shape, nights.searched) == (first, False)
    assert nights.run(cache="empty", **options) == "unchanged"


def test_the_shape_follows_its_columns_by_name():
    nights, table = Nights(), bends(2000)
    nights.run(save(table))
    expected = nights.model.predict(table)
    assert nights.run(save(table[table.columns[::-1]].rename(columns={"x": "X"}))) == "unchanged"
    assert not nights.searched
    np.testing.assert_allclose(nights.model.predict(table), expected, atol=1e-8)


def test_a_model_that_is_not_champion_keeps_its_shape_too():
    nights = Nights()
    deliver(0)
    nights.run()
    nights.champion = nights.champion._replace(is_held=True)
    deliver(1, 2000)
    assert (nights.run(), nights.searched) == ("kept", True)
    assert (nights.run(), nights.data.files_read) == ("unchanged", 0)
    nights.champion = nights.champion._replace(is_held=False)
    assert (nights.run(exclude=["x"]), nights.searched) == ("kept", True)
    deliver(2, 200)
    assert (nights.run(exclude=["x"]), nights.searched) == ("kept", False)
    nights.champion = None
    assert (nights.run(exclude=["x"]), nights.searched) == ("unchanged", False)


def test_twice_the_rows_bring_a_search_whose_shape_must_win():
    nights = Nights()
    deliver(0, 60)
    nights.run()
    deliver(1, 5000)
    assert (nights.run(), nights.shape.searched_rows) == ("promoted", nights.data.train.rows)
    assert "training rows have grown" in nights.reason
    assert "The new shape beats version 1" in nights.reason


def test_beating_a_stale_champion_is_not_enough(monkeypatch):
    nights = Nights()
    deliver(0, 3000)
    nights.run()
    old = nights.shape
    deliver(1, 9000, lambda table: table.assign(y=table.y + 30))
    monkeypatch.setattr(reshaping, "shape_of", lambda *_, **__: type(old)(searched_rows=9000))
    assert (nights.run(), nights.shape) == ("promoted", old)
    assert "routine refresh" in nights.reason
    assert "loses to the old one" in nights.reason
    assert (nights.run(), nights.searched) == ("unchanged", False)


def test_a_linear_champion_is_refreshed_until_a_shape_beats_it():
    nights = Nights()
    deliver(0, 1000, straight)
    nights.run(shape="linear")
    assert (nights.run(), nights.searched) == ("unchanged", True)
    assert "the old shape stays" in nights.reason
    deliver(1, 300, straight)
    assert (nights.run(), nights.searched, nights.shape.searched_rows) == ("promoted", False, 0)
    assert nights.run(shape="linear") == "unchanged"
    deliver(2, 9000)
    assert (nights.run(), bool(nights.shape.bases)) == ("promoted", True)
    assert nights.run(shape="linear") == "kept"
    assert "specification changed (its shape)" in nights.reason


def test_a_scale_or_a_spline_by_hand_is_another_specification():
    nights = Nights()
    deliver(0, 1000, growing)
    for options in ({}, {"target": "log(y)"}, {"features": ["spline(x),z,shop"]}):
        nights.run(shape="linear", **options)
        assert "refresh" not in nights.reason
    assert len(nights.versions) == 3


def test_a_value_without_a_logarithm_ends_the_logged_shape():
    nights = Nights()
    deliver(0, 3000, growing)
    nights.run()
    assert nights.shape.log_target
    deliver(1, 50, lambda table: table.assign(y=0.0))
    nights.run()
    assert (nights.shape.log_target, "without a logarithm" in nights.reason) == (False, True)
    assert (nights.run(), nights.searched) == ("unchanged", False)


def test_rows_beyond_a_curve_bring_one_search():
    nights = Nights()
    deliver(0, 3000)
    nights.run()
    save(bends(1000, 1, low=3, high=6), "days/1.csv")
    assert (nights.run(), "'x' beyond its earlier range" in nights.reason) == ("promoted", True)
    assert (nights.run(), nights.searched) == ("unchanged", False)


def test_a_window_that_has_moved_on_brings_a_search():
    nights, options = Nights(), {"time": "date", "window": "20d", "holdout": "4d"}
    table = bends(4000).assign(date=pd.date_range("2024-01-01", periods=40).repeat(100))
    for days, searches in ((20, True), (30, False), (40, True)):
        nights.run(save(table[: days * 100]), **options)
        assert nights.searched == searches


def test_a_crossed_category_past_the_limit_brings_a_search(monkeypatch):
    def crossed(table):
        return table.assign(y=table.y + 4 * table.z * (table.shop == "a"))

    nights = Nights()
    deliver(0, 3000, crossed)
    nights.run()
    assert any(basis.categories for basis in nights.shape.bases)
    monkeypatch.setattr("linreg.base.limits.DENSE_COEFFICIENTS", 200)
    deliver(1, 900, lambda table: table.assign(shop=[f"s{at % 300}" for at in table.index]))
    nights.run()
    assert "too many levels" in nights.reason


@pytest.mark.parametrize("leak", [lambda y: y * 0.03, np.log, np.sqrt])
@pytest.mark.parametrize("target", ["y", "log(y)"])
def test_a_leak_is_caught_on_any_scale(leak, target):
    nights, table = Nights(), growing(bends(1500))
    nights.run(save(table[:1200]), target=target)
    assert nights.run(save(table.assign(fee=leak(table.y))), target=target) == "kept"
    assert "'fee' all but equals" in nights.reason


@pytest.mark.parametrize("rows", [2000, 30_000])
def test_neither_held_out_rows_nor_the_files_shape_the_model(rows):
    def trained(data):
        (nights := Nights()).run(data, key=["id"])
        return nights

    table = growing(bends(rows)).assign(id=range(rows))
    first = trained(save(table))
    split, cells = first.data.split, first.data.schema.read_typed(pa.table(table)).table
    held_out = ~split.trains(split.positions(cells))
    assert held_out.sum() == first.data.test.rows
    spoilt = table.copy()
    spoilt.loc[held_out, ["x", "y"]] *= -7
    shuffled = table.sample(frac=1, random_state=0)
    for at, (start, end) in enumerate([(0, 10), (10, 700), (700, rows)]):
        save(shuffled[start:end], f"cut/{at}.csv")
    assert first.shape.bases
    for other in (trained(save(spoilt, "spoilt.csv")), trained("cut")):
        assert other.shape == first.shape
        np.testing.assert_allclose(centred(other.model), centred(first.model), 1e-7, 1e-9)
