"""Results as tables for a terminal. Users' text is never read as markup."""

import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from linreg.base.errors import number, split_cautions
from linreg.fitting import Fit
from linreg.inference.coefficients import strongest
from linreg.model.explanation import Effect
from linreg.model.fitted import Model
from linreg.report import columns, groups
from linreg.report.fates import by_fate
from linreg.report.formatting import isolated_in_a_cell, p_value, printable

_MOST_ROWS, _MOST_COLUMNS, _MOST_NOTES = 200, 25, 8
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
        cells = (Text(isolated_in_a_cell(printable(cell))) for cell in row)
        grid.add_row(*cells, style="bold" if row[0] == bold else None)
    return grid


def solver_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    width: int,
    *,
    left: int = 2,
    bold: str = "",
) -> Table:
    """Leaves out the lesser columns, rather than break figures in two."""
    kept = {title: [row[at] for row in rows] for at, title in enumerate(header)}
    for title in ("train RMSE", "test MAE", "gap", "test R²", "time"):
        if sum(max(map(len, [*name.split(), *cells])) + 2 for name, cells in kept.items()) > width:
            kept.pop(title, None)
    is_tight = sum(max(map(len, [name, *cells])) + 2 for name, cells in kept.items()) > width
    titles = [title.replace(" ", "\n") if is_tight else title for title in kept]
    return table(titles, zip(*kept.values(), strict=True), left=left, bold=bold)


def notes(notices: Iterable[str]) -> list[Text]:
    """Each once: all the warnings, and then the first few of the others."""
    cautions, others = split_cautions(notices)
    more = [f"{len(others) - _MOST_NOTES:,} more notes are in --json."] * (
        len(others) > _MOST_NOTES
    )
    return [
        *(line(f"Warning: {each}", "yellow") for each in cautions),
        *(line(f"Note: {each}") for each in others[:_MOST_NOTES]),
        *(line(each, "dim") for each in more),
    ]


def columns_view(fates: Sequence[tuple[str, str]], most: int = 40) -> list[Text]:
    """Columns with the same fate share a line."""
    rows = [f"{names}: {fate}" for names, fate in by_fate(fates, 12)]
    more = ["… and more, in --json."] * (len(rows) > most)
    return [line(f"  {text}", "dim") for text in (*rows[:most], *more)]


def importance_view(
    model: Model, most: int = _MOST_COLUMNS, effects: Mapping[str, Effect] | None = None
) -> list[RenderableType]:
    rows = [each.cells for each in columns.importances(model, most, effects)]
    used = len(model.design.required)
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
    if named := [f"{each.category}={each.level}" for each in columns.references(design)]:
        remarks.insert(0, f"Reference levels: {', '.join(named[:_MOST_COLUMNS])}.")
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
        *notes(fit.all_notices),
    )


def as_text(view: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=120, color_system=None, force_jupyter=False).print(view)
    return text.getvalue()
