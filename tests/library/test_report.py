import numpy as np
import pandas as pd
import pytest

from linreg.report.formatting import printable, spreadsheet_text
from linreg.report.pages import run_page
from linreg.training.gate import decide
from linreg.training.holdout import evaluate
from linreg.training.run import Run
from support import SOLVERS, houses, ingested, save, trained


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
