import html
import re

import numpy as np
import pandas as pd
import pytest

import linreg
from linreg.model import interactions
from linreg.report.formatting import printable, shortened, spreadsheet_text
from linreg.report.outlines import Outlines
from linreg.report.pages import run_page
from linreg.report.scales import Scale
from linreg.training.gate import decide
from linreg.training.holdout import evaluate
from linreg.training.run import Run
from support import SOLVERS, bends, houses, ingested, save, trained


def page_for(table, solvers=SOLVERS):
    data = ingested(save(table, "table.parquet"))
    evaluation = evaluate([trained(data, solver) for solver in solvers], data)
    return run_page(
        Run(
            "name",
            "today",
            data,
            evaluation,
            decide(evaluation, "", None, None),
            [],
            evaluation.selected,
        )
    )


def test_the_size_is_bounded_in_rows_and_columns():
    assert len(page_for(houses(200_000), ["analytic"])) < 1.1 * len(
        page_for(houses(10_000), ["analytic"])
    )
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 600))).add_prefix("x")
    page = page_for(table.assign(price=np.sin(table.sum(axis=1))), ["analytic"])
    assert len(page) < 500_000
    assert "coefficients.csv in MLflow has all 601" in page


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table[["area", "price"]],
        lambda table: table[:14],
        lambda table: table.assign(price=1.0),
        lambda table: table.assign(price=2 * table.area),
        lambda table: table[["city", "price"]],
    ],
)
def test_degenerate_runs_get_a_whole_report(change):
    page = page_for(change(houses()))
    assert page.count("<svg") >= 8
    assert "nan" not in page.lower()


def test_names_cannot_command_a_terminal_or_a_spreadsheet():
    assert printable("a\x1b[2J价格") == "a\\x1b[2J价格"
    assert [spreadsheet_text(name) for name in ("=cmd()", "site=north")] == [
        "'=cmd()",
        "site=north",
    ]


def words(page):
    return " ".join(
        html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split()
    )


def test_the_top_says_what_matters_and_not_what_cancels():
    random = np.random.default_rng(1)
    table = houses(2000).drop(columns="date").assign(miles=random.uniform(0, 1000, 2000))
    table["minutes"] = table.miles + random.normal(0, 20, 2000)
    table["price"] += 400 * (table.minutes - table.miles)
    table.loc[:0, ["city", "price"]] = "Aa", 900_000.0
    page = words(linreg.compare(table, "price", shape="linear", solvers=["analytic"]).to_html())
    assert "What matters most is area (more of it raises the prediction)" in page
    assert "Lyon is" in page and "above Porto" in page and "Aa is" not in page
    assert "Reference levels: city=Aa" in page
    assert (
        page.index("Accuracy The error")
        < page.index("What matters Importance")
        < page.index("Solvers The")
    )


def test_warnings_come_first_and_once():
    table = houses().assign(leak=lambda rows: 2 * rows.price, nothing=None)
    result = linreg.compare(table, "price", shape="linear", solvers=["gd"], max_epochs=2)
    notices, page = result.to_dict()["notices"], words(result.to_html())
    assert "leakage" in notices[0] and "'nothing' is empty" in notices[-1]
    assert page.index("leakage") < page.index("Accuracy The error") < page.index("is empty and")
    assert page.count("gd stopped before it converged; raise --max-epochs") == 1


@pytest.mark.parametrize(
    ("features", "time"),
    [
        (None, None),
        (["x*z", "shop*z", "shop*kind"], None),
        (["x", "z*weekday(date)"], None),
        (None, "date"),
    ],
)
def test_an_interactions_chart_shows_what_the_model_predicts(features, time):
    table = bends(3000).assign(date=houses(3000).date, kind=np.resize(["p", "q"], 3000))
    weekend = pd.to_datetime(table.date).dt.day_of_week > 4
    table["y"] += table.z * (table.x + 2 * (table.shop == "b") + 2 * weekend)
    result = linreg.compare(table, "y", features=features, time=time, solvers=["analytic"])
    model, sample = result.model, result._run.evaluation.train.batch.table
    found, some = interactions.pairs(model), np.arange(6)
    assert found
    for pair in found:
        sides = [interactions.values_of(each, sample) for each in pair]
        grid = interactions.JointEffects(model, sample)((sides[0], some), (sides[1], some))
        assert f"{pair[0].name} with {pair[1].name}" in (page := result.to_html()) or (
            f"{pair[1].name} with {pair[0].name}" in page
        )
        if sides[0].column == sides[1].column or (time and "date" in {s.column for s in sides}):
            continue  # a date's other parts would move with it
        # All else cancels in a difference of differences, which leaves the interaction.
        rows = table.iloc[[0] * 36].assign(
            **{
                side.column: sample[side.column].take(spread(some, 6)).to_pylist()
                for side, spread in zip(sides, (np.repeat, np.tile), strict=True)
            }
        )
        predicted = model.predict(rows).reshape(6, 6)
        twice = [np.diff(np.diff(each, axis=0), axis=1) for each in (grid, predicted)]
        assert twice[0] == pytest.approx(twice[1], abs=1e-8) and np.abs(twice[0]).max() > 0


def test_each_solver_tells_how_it_stepped():
    solvers = linreg.compare(houses(), "price", batch_size=16, shape="linear").to_dict()["solvers"]
    paces = {name: (each["learning_rate"], each["batch_size"]) for name, each in solvers.items()}
    assert paces["analytic"] == paces["mle"] == (None, None) and paces["gd"][0] == 0.5
    assert paces["sgd"] == ("1/t", 1) and paces["minibatch"] == ("1/t", 16)
    assert all(each["epochs"] >= 1 for each in solvers.values())


@pytest.mark.parametrize("seed", range(20))
def test_shortened_names_stay_apart(seed):
    random = np.random.default_rng(seed)
    names = {
        "".join(random.choice(["a", "b"], random.integers(70, 99), p=[0.99, 0.01]))
        for _ in range(30)
    }
    short = shortened(list(names), width := int(random.integers(12, 81)))
    assert len(set(short)) == len(names) and max(map(len, short)) <= width


def test_right_to_left_names_are_isolated():
    table = houses().rename(columns={"area": "שטח", "rooms": "a\u202eb"})
    page = linreg.compare(table, "price", solvers=["analytic"], name="שם").to_html()
    assert "<bdi>שטח</bdi>" in page and "<title>שם ·" in page and "\u202e" not in page
    assert not re.search("(?<!<bdi>)שטח", re.sub(r"<(?!bdi)[^>]*>", "", page))


@pytest.mark.parametrize("kind", ["number", "count", "log", "date", "percent"])
@pytest.mark.parametrize("seed", range(20))
def test_any_values_fit_their_axis(kind, seed):
    random = np.random.default_rng(seed)
    size, start = (
        (10.0 ** random.uniform(-2, 4), 19_000)
        if kind == "date"
        else (10.0 ** random.integers(-200, 140), 0)
    )
    values = start + size * (
        random.integers(2) * 1e3 * (kind != "date") + random.random(seed % 3 + 1)
    )
    scale = Scale.of([*values, np.nan], kind, is_across=True)
    shares = scale.shares([*values, *(value for value, _ in scale.ticks)])
    assert ((shares > -1e-6) & (shares < 1 + 1e-6)).all()
    assert len({label for _, label in scale.ticks}) == len(scale.ticks) <= 6


@pytest.mark.parametrize("options", [{"by": "city"}, {"by": "rooms"}, {"time": "date"}])
def test_a_runs_effects_fit_in_a_tag_and_come_back(options):
    outlines = Outlines.of(linreg.compare(houses(), "price", solvers=["analytic"], **options).model)
    assert outlines.effects[0].term == "area" and len(text := outlines.to_text()) < 5000
    assert Outlines.from_text(text) == outlines
