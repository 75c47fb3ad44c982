"""Every kind of page in a real browser, wide and narrow, light and dark."""

from pathlib import Path

import numpy as np
import pandas as pd

import linreg
from linreg.report import pages, sweeps
from linreg.report.history import history_page
from linreg.summaries.dataset import Dataset
from linreg.training.checks import Finding
from linreg.training.grid import Grid
from linreg.training.review import Review
from linreg.training.sweep import sweep
from lives import year
from support import bends, houses, save
from support import linreg as command

LONG = "how_satisfied_were_you_overall_with_the_{}_that_you_received_on_your_most_recent_visit" * 2
CLIPPED = """[...document.querySelectorAll('.plot i, .plot b, .chart h3, .bars div, pre')]
    .filter(each => { const box = each.getBoundingClientRect();
                      return box.left < 0 || box.right > innerWidth })
    .map(each => each.textContent)"""


def report(table, target, **options):
    return linreg.compare(table, target, solvers=["analytic", "gd"], **options).to_html()


def every_page():
    shaped = bends(2000).eval("y = y + x * z")
    yield "shaped", report(shaped.rename(columns={"x": LONG, "z": "שטח"}).replace("a", LONG), "y")
    yield "grouped", report(houses(), "price", by="city", shape="linear")
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 300))).add_prefix("x")
    yield "wide", report(wide.assign(y=np.sin(wide.x0) + wide.sum(axis=1)), "y", shape="linear")
    yield "year", history_page(year())
    over = ["learning-rate=0.0001,0.001,0.01,0.1,1,10", "batch-size=1,2,4,8,16,32,64,128"]
    grid = Grid.parse({"target": "price", "over": over, "max_epochs": 5, "shape": "linear"})
    dataset = Dataset.open([save(houses())], grid.combinations[0].settings.reading, None)
    yield "sweep", sweeps.sweep_page(sweep(dataset, grid), "today", f"linreg train {LONG}")
    replay = command(
        "backtest",
        "table.csv",
        "--target",
        "price",
        "--time",
        "date",
        "--shape",
        "linear",
        "--json",
    )
    yield "backtest", Path(replay.json["report"]).read_text()
    checked = Review([Finding(LONG, f"{LONG} is gone")], [], set(), None, True, [])
    yield "blocked", pages.blocked_page("price", "today", checked, f"linreg train --accept {LONG}")


def test_pages_stand_alone_and_fit_any_screen(page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    for name, text in every_page():
        assert len(text.encode()) < 10**6, name
        page.set_content(text)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width, theme, paper in ((1200, "light", "255, 255, 255"), (360, "dark", "20, 23, 28")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=theme)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name
            assert page.evaluate(CLIPPED) == [], name
            assert paper in page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert not asked
