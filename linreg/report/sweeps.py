"""A sweep in words, and as a page: a grid of errors and loss curves for each solver."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from linreg.base.errors import counted, number, split_cautions
from linreg.report import charts, run_charts, story
from linreg.report.charts import Chart
from linreg.report.rendering import render
from linreg.training.sweep import Sweep, Trial

_CURVES, _CHARTS, _ROWS = 8, 6, 500
_HIGHEST = 2  # times the first loss; a curve that diverges would flatten all others


class Cell(NamedTuple):
    trial: Trial | None  # None if the solver cannot be run with these options
    heat: float  # 1 for the least error, and 0 for one that is far from it


class Section(NamedTuple):
    solver: str
    down: str  # the options of the grid's rows, and that of its columns
    across: str
    header: list[str]
    rows: list[tuple[str, list[Cell]]]
    unused: list[str]
    charts: list[Chart]


def _spelled(name: str) -> str:
    return name.replace("_", "-")


def distinct(sweep: Sweep) -> list[Trial]:
    """Less those that differ from an earlier one only in options that their solver ignores."""
    found: dict[tuple[str, ...], Trial] = {}
    for trial in sweep.trials:
        values = (trial.combination.values[name] for name in sweep.bearing_on(trial.solver))
        found.setdefault((trial.solver, *values), trial)
    return list(found.values())


def _label(trial: Trial, names: Sequence[str]) -> str:
    return ", ".join(f"{_spelled(name)} {trial.combination.values[name]}" for name in names)


def described(sweep: Sweep, trial: Trial) -> str:
    label = _label(trial, sweep.bearing_on(trial.solver))
    return f"{trial.solver} with {label}" if label else trial.solver


def headline(sweep: Sweep) -> str:
    return f"Best: {described(sweep, sweep.best)}" if sweep.best else "Every setting diverged"


def summary(sweep: Sweep) -> list[str]:
    counts = Counter(trial.status for trial in sweep.trials)
    statuses = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
    told = [
        f"{counted(len(sweep.trials), 'run')} of "
        f"{counted(len(sweep.grid.combinations), 'combination')}: {statuses}."
    ]
    if best := sweep.best:
        errors = best.errors.test.rmse, sweep.baseline.test.rmse
        told.insert(
            0,
            f"Its held-out RMSE is {number(errors[0])}, against {number(errors[1])} for predicting "
            f"the mean, after {number(best.last.passes, 3)} epoch{'s' * (best.last.passes != 1)}.",
        )
    return told


def table(sweep: Sweep) -> tuple[list[str], list[list[str]]]:
    """The header, and a row for each distinct run: the best first, and then by held-out error."""
    names = [name for name in sweep.grid.axes if name not in ("learning_rate", "batch_size")]

    def rank(trial: Trial) -> tuple[bool, float]:
        return trial is not sweep.best, np.nan_to_num(trial.errors.test.rmse, nan=math.inf)

    rows = []
    for trial in sorted(distinct(sweep), key=rank):
        status, *cells = story.solver_cells(trial)
        bearing, values = sweep.bearing_on(trial.solver), trial.combination.values
        own = (values[name] if name in bearing else "–" for name in names)
        rows.append([trial.solver, status, *own, *cells, *story.error_cells(trial.errors)])
    header = story.COMPARISON_HEADER
    return [*header[:2], *(name.replace("_", " ") for name in names), *header[2:]], rows


def sweep_page(sweep: Sweep, started: str, command: str) -> str:
    by_solver = defaultdict(list)
    for trial in distinct(sweep):
        by_solver[trial.solver].append(trial)
    cautions, remarks = split_cautions(sweep.notices)
    header, rows = table(sweep)
    sections = [_section(sweep, trials) for trials in by_solver.values()]
    return render(
        "sweep",
        sweep=sweep,
        started=started,
        command=command,
        headline=headline(sweep),
        summary=summary(sweep),
        cautions=cautions,
        remarks=remarks,
        sections=[each for each in sections if each.across],
        unmoved=[each.solver for each in sections if not each.across],
        header=header,
        rows=rows[:_ROWS],
    )


def _section(sweep: Sweep, trials: Sequence[Trial]) -> Section:
    solver, axes = trials[0].solver, sweep.grid.axes
    names = sweep.bearing_on(solver)
    unused = [_spelled(name) for name in axes if name not in names]
    if not names:
        return Section(solver, "", "", [], [], unused, [])
    *down, across = names
    rows: dict[str, dict[str, Trial]] = defaultdict(dict)
    for trial in trials:
        row = ", ".join(trial.combination.values[name] for name in down)
        rows[row][trial.combination.values[across]] = trial
    cells = [
        (row, [_cell(sweep, own.get(value)) for value in axes[across]]) for row, own in rows.items()
    ]
    drawn = list(_curves(trials, down, across))[:_CHARTS]
    sides = ", ".join(map(_spelled, down)), _spelled(across)
    return Section(solver, *sides, axes[across], cells, unused, drawn)


def _cell(sweep: Sweep, trial: Trial | None) -> Cell:
    if trial is None or sweep.best is None or not math.isfinite(trial.errors.test.rmse):
        return Cell(trial, 0)
    # The shade falls by thirds at 1%, 10% and 100% above the best.
    excess = trial.errors.test.rmse / (sweep.best.errors.test.rmse or 1e-300) - 1
    return Cell(trial, round(min(max(-math.log10(max(excess, 1e-3)) / 3, 0), 1), 2))


def _curves(trials: Sequence[Trial], down: Sequence[str], across: str) -> Iterator[Chart]:
    """The first option tells the curves apart, and the others the charts."""
    if (solver := trials[0].solver) == "analytic":  # it takes no steps
        return
    first, *others = *down, across
    facets = defaultdict(list)
    for trial in trials:
        facets[_label(trial, others)].append(trial)
    for label, own in facets.items():
        for start in range(0, len(own), 2 * _CURVES):
            some = own[start : start + 2 * _CURVES]
            names = [
                t.combination.values[first] + " (diverged)" * (t.status == "diverged") for t in some
            ]
            for what, y, curve in (
                ("Loss", "training loss", _loss_curve),
                ("Gap", run_charts.GAP, run_charts.gap_curve),
            ):
                title = f"{what} of {solver}" + f", {label}" * bool(label)
                chart = Chart(title, x="epochs", y=y, key=_spelled(first))
                series = dict(zip(names, map(curve, some), strict=True))
                yield charts.lines(chart, series, "log", "log")


def _loss_curve(trial: Trial) -> charts.Series:
    passes, _, losses, _ = np.array(trial.solution.trace).T
    highest = _HIGHEST * losses[0]
    # A logarithmic axis has no 0, so the start is drawn a little ahead of the first step.
    passes[0] = min(passes[1:], default=1) / 2
    return passes, np.nan_to_num(losses, nan=highest).clip(1e-16 * losses[0], highest)
