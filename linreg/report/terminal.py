"""Results as tables for a terminal. Users' text is never read as markup."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from linreg.base.errors import number
from linreg.fitting import Fit
from linreg.inference.coefficients import strongest
from linreg.model.fitted import Model
from linreg.report import columns, groups
from linreg.report.formatting import p_value, printable

_MOST_ROWS, _MOST_COLUMNS = 200, 25
_MOST_LEVELS = 20  # more are folded into one line


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, left: int = 1, bold: str = ""
) -> Table:
    """The first `left` columns are text, and the others figures."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for at, title in enumerate(header):
        grid.add_column(line(title), justify="left" if at < left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(line, row), style="bold" if row[0] == bold else None)
    return grid


def notes(notices: Iterable[str]) -> list[Text]:
    return [line(f"Note: {notice}", "yellow") for notice in notices]


def columns_view(fates: Sequence[tuple[str, str]]) -> list[Text]:
    """Columns with the same fate share a line."""
    by_fate: dict[str, list[str]] = {}
    for name, fate in fates:
        by_fate.setdefault(fate, []).append(name)
    lines = []
    for fate, names in list(by_fate.items())[:40]:
        more = f" and {len(names) - 12:,} more" if names[12:] else ""
        lines.append(line(f"  {', '.join(names[:12])}{more}: {fate}", "dim"))
    return lines


def importance_view(model: Model) -> list[RenderableType]:
    rows, used = columns.importance_rows(model, _MOST_COLUMNS), len(model.design.required)
    more = [f"{used - len(rows):,} more columns matter less; --json has all."] * (used > len(rows))
    remarks = (line(text, "dim") for text in (*more, *columns.scale_note(model.design)))
    return [table(columns.IMPORTANCE_HEADER, rows, left=3), *remarks, line("")] if rows else []


def _coefficients_view(fit: Fit) -> list[RenderableType]:
    known, design = fit.model.uncertainty, fit.model.design
    blocks = np.searchsorted(design.offsets, design.reported, "right")  # 0 for the slopes
    sizes = np.bincount(blocks, minlength=1)
    is_folded = (sizes >= _MOST_LEVELS) & (np.arange(len(sizes)) > 0)
    everything = fit.table().filter(~is_folded[blocks])
    shown = everything if len(everything) <= _MOST_ROWS else strongest(everything, _MOST_ROWS)
    rows: list[tuple[str, ...]] = [
        (
            row["term"],
            number(row["coefficient"], 6),
            number(row["standard_error"]),
            number(row["t"], 3),
            p_value(row["p"]),
            number(row["low"]),
            number(row["high"]),
        )
        for row in shown.to_pylist()
    ]
    for at in np.flatnonzero(is_folded) - 1:
        count = design.offsets[at + 1] - design.offsets[at]
        rows.append((design.block_names[at], f"{count:,} levels", *[""] * 5))
    error = "robust std err" if known and known.robust else "std error"
    remarks = ["--json has each level's coefficient."] * bool(is_folded.any())
    if known and known.clusters:
        ways = " and ".join(f"{name} ({count:,})" for name, count in known.clusters.items())
        remarks.insert(0, f"Standard errors are clustered by {ways}.")
    header = ("term", "coefficient", error, "t", "p", "95% low", "95% high")[: 7 if known else 2]
    more = [
        f"Only the {_MOST_ROWS} strongest of {len(everything):,} coefficients are shown; "
        "`json` has all."
    ]
    grid = table(header, [row[: len(header)] for row in rows])
    return [
        grid,
        *(line(remark, "dim") for remark in remarks),
        *notes(more * (len(shown) < len(everything))),
        line(""),
        *_tests_view(fit),
    ]


def _tests_view(fit: Fit) -> list[RenderableType]:
    """For the columns with several terms. One term's t is its test."""
    rows = [
        (name, number(test.f), f"{test.df:,}", p_value(test.p))
        for name, test in fit.tests.items()
        if test.df > 1 and test.f == test.f
    ]
    return [table(("all terms of", "F", "df", "p"), rows[:_MOST_COLUMNS]), line("")] if rows else []


def _groups_view(fit: Fit) -> list[RenderableType]:
    if not fit.by_group:
        return []
    remarks = (*groups.description(fit), "--json has every group and all its coefficients.")
    return [table(*groups.training_table(fit)), line(" ".join(remarks), "dim"), line("")]


def fit_view(fit: Fit) -> RenderableType:
    problem = fit.prepared.problem
    figures = {
        "RMSE": fit.rmse,
        "R²" if problem.design.intercept else "uncentred R²": fit.r2,
        "adjusted R²": fit.adjusted_r2,
        "within R²": fit.within_r2,
        **({"l1": problem.l1, "l2": problem.l2} if problem.l1 or problem.l2 else {}),
        **fit.solution.details,
    }
    return Group(
        line(
            f"{problem.design.target}: {fit.solver}, {fit.status.replace('_', ' ')}, "
            f"{problem.moments.rows:,} rows",
            "bold",
        ),
        line(""),
        *([] if columns.is_shaped(problem.design) else _coefficients_view(fit)),
        *_groups_view(fit),
        *importance_view(fit.model),
        line(
            ", ".join(
                f"{name} {number(value, 6)}" for name, value in figures.items() if value == value
            )
        ),
        *notes([*fit.prepared.notices, *fit.notices, *fit.error_notices]),
    )


def as_text(view: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=120, color_system=None, force_jupyter=False).print(view)
    return text.getvalue()
