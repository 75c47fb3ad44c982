"""Seeded mutations of good input. Each gives a result or an `InputError`, and nothing else.

FUZZ=50 tries fifty times as many.
"""

import json
import os
import random
import traceback
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from linreg import InputError, Model, compare
from linreg.base.settings import Objective, Reading, Roles, Tuning
from linreg.fitting import fit_table
from linreg.model.export.formula import formula_of
from linreg.model.export.to_sql import to_sql
from linreg.schema import dates, numbers
from linreg.summaries.dataset import Dataset
from support import bends, houses, linreg, save, write

EFFORT = int(os.environ.get("FUZZ", 1))
PIECES = [
    *",;\t|\"'\\\n\r .:-+*^()%$€eETZ/#0\x00\xa0\ufeff٣²ßİ",
    *("\r\n", '""', "NA", "inf", "1e999", "1e-320", "9" * 30, "0000", "9999", "Total", "price"),
    *("log(", "spline(", "^99", " days ", "pm", "+99:99", "```", "Source: x", "\n\n"),
]
NUMBERS = ["1,234.5", "1.234,5", "(12.50)", "12.50-", "$ 1,200", "45%", "1e5", "3 kg", "26:03:04"]
NUMBERS += ["1 days 02:03:04", "12:30", "1'000", "12,34,567", "-.5", "△5"]
DATES = ["2024-01-31", "20240131", "31 Jan 2024", "2024-Q1", "31/01/24", "45322.5", "Jan 2024"]
DATES += ["2024-01-31T08:00:00.123456789+01:00", "Mon, Jan 5, 2024 8:00 pm CET", "0001-01-01"]
TERMS = ["log(area)", "spline(area)*city", "area^2:rooms", "month(date):city", "city*rooms*area"]
TERMS += ["weekday(date)*area", "log1p(rooms)^3", ".", "holiday(date)", "spline(date)", "date^2"]
VALUES = [None, True, -1, 0, 1, 2, 99, 10**12, 10**30, 0.5, -1e308, "", "x", "area", "O", "<U9"]
VALUES += [[], {}, [[]], [None], [0], ["column", "x"], "log", "hour", "number", "category", "date"]


def mutated(draw, text):
    for _ in range(draw.choice([1, 1, 2, 4])):
        start = draw.randrange(len(text) + 1)
        end = start + draw.choice([0, 0, 1, 1, 3, len(text) // 3])
        other = draw.randrange(len(text) + 1)
        new = draw.choice(["", draw.choice(PIECES), draw.choice(PIECES), text[other : other + 9]])
        text = text[:start] + new * draw.choice([1, 1, 1, 2, 40]) + text[end:]
    return text


def survives(rounds, make, use):
    faults, results = {}, 0
    for seed in range(rounds * EFFORT):
        case = make(random.Random(seed))
        try:
            use(case)
            results += 1
        except InputError:
            pass
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [each for each in frames if "site-packages" not in each.filename][-1]
            what = f"seed {seed}: {error!r:.150} from {case!r:.250}"
            faults.setdefault(f"{Path(place.filename).name}:{place.lineno}", what)
    assert not faults, "\n".join(map(str, faults.items()))
    assert results


def fitted(path, reading=None, **roles):
    dataset = Dataset.open([path], reading or Reading())
    return fit_table(dataset, Roles("price", **roles), "analytic", Objective(), Tuning()).model


def test_terms():
    table = save(houses(60))

    def make(draw):
        words = ["area", "city", "date", "rooms", "price"]
        text = draw.choice(",:*").join(draw.sample(TERMS, draw.choice([1, 2])))
        text = text.replace(draw.choice(words), draw.choice(words))
        return draw.choice([text, mutated(draw, text)])

    survives(40, make, lambda text: fitted(table, features=(text,)).predict(houses(5, 1)))


def test_spans():
    table = houses(60).assign(step=range(60))

    def make(draw):
        span = draw.choice(["7d", "0.5", "12h", "6mo", "2y", "30", "0.000001h", "9" * 30 + "y"])
        name, time = draw.choice(["holdout", "window", "half_life"]), draw.choice(["date", "step"])
        return {name: draw.choice([span, mutated(draw, span)]), "time": time}

    options = {"features": "area", "solvers": "analytic"}
    survives(40, make, lambda spans: compare(table, "price", **options, **spans).to_dict())


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_layout(form):
    table = houses(12)
    texts = [table.to_csv(index=False), table.to_csv(sep=";", decimal=","), table.to_csv(quoting=1)]
    texts.append(f"Sales\n\n{texts[0]}Total,,1,2,3\n\nSource: us\n")
    texts = texts if form == "csv" else [table.to_json(orient="records", lines=True)]

    def make(draw):
        text = draw.choice(texts)
        cut = draw.choice([50, len(text)])
        return mutated(draw, text[:cut]) + draw.choice([text[cut:]] * 4 + [""])

    survives(50, make, lambda text: fitted(write(text, f"t.{form}")))


@pytest.mark.parametrize("spellings", [NUMBERS, DATES], ids=["numbers", "dates"])
def test_cells(spellings):
    def make(draw):
        usual = draw.choice(spellings)
        cells = [usual.replace("2", str(at % 3), 1) for at in range(8)]
        return cells + [mutated(draw, usual) for _ in range(draw.choice([1, 1, 20]))]

    def use(cells):
        for decimal, unit in ((None, ""), ("comma", "%"), ("point", numbers.DURATION)):
            numbers.parse(pa.array(cells), decimal, unit)
        for order in (None, "day-first"):
            dates.parse(pa.array(cells), order), dates.local_time(pa.array(cells), order)
        table = houses(len(cells))[["area", "price"]].assign(cell=cells)
        fitted(save(table)).predict(table)

    survives(20, make, use)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of numbers that overflow
def test_model_files():
    table = bends(300).assign(day=houses().date, price=lambda rows: np.exp(rows.y / 3))
    table.loc[::9, "z"] = np.nan
    kinds = [
        ("--target", "log(price)", "--features", "spline(x),z*shop,weekday(day),x^2"),
        ("--target", "y", "--by", "shop", "--features", "x,z"),
    ]
    texts = []
    for options in kinds:
        assert linreg("fit", save(table), *options, "-o", "m.json").status == 0
        texts.append(Path("m.json").read_text())

    def make(draw):
        kind, path = draw.randrange(len(texts)), []
        node = json.loads(texts[kind])
        while isinstance(node, dict | list) and node and (not path or draw.random() < 0.9):
            keys = list(node) if isinstance(node, dict) else range(len(node))
            path.append("design" if not path and draw.random() < 0.5 else draw.choice(keys))
            node = node[path[-1]]
        return kind, path, draw.choice([*VALUES, *["remove"] * 5])

    def use(case):
        kind, (*path, last), value = case
        node = whole = json.loads(texts[kind])
        for key in path:
            node = node[key]
        node[last] = value
        if value == "remove":
            del node[last]
        model = Model.from_json(json.dumps(whole).encode())
        model.score(table[:10], 0.9, explain=True)
        to_sql(formula_of(model), "duckdb", "t")
        assert Model.from_json(model.to_json()).coefficients

    survives(150, make, use)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('{"name":"city","kind"', '{"name":"town","kind"'),
        ('"kind":"category"', '"kind":"number"'),
        (',"on_calendar":true', ""),
        ('"weekday"', '"log"'),
        ('"shares":[', '"shares":[0.1,'),
        ('"coefficients":["<f8"', '"coefficients":["O"'),
        ('"levels":["Graz","Lyon","Porto"]', '"levels":"no-such-file"'),
        ('["curve",0,', '["curve",7,'),
    ],
)
def test_a_model_whose_parts_disagree_is_refused_as_it_loads(old, new):
    text = fitted(save(houses()), features=("spline(area),city,weekday(date)",)).to_json().decode()
    with pytest.raises(InputError, match="not a whole linreg model"):
        Model.from_json(text.replace(old, new, 1).encode())


def test_a_span_beyond_any_date_is_refused():
    with pytest.raises(InputError, match="100,000 years"):
        compare(houses(), "price", time="date", holdout="9" * 30 + "y")
