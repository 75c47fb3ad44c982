"""What `train` and `sweep` print: the result, and little else."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from linreg.base.errors import number
from linreg_flows.cli.output import say, show, show_json, width

if TYPE_CHECKING:
    from linreg.training.run import Run
    from linreg.training.sweep import Sweep
    from linreg_flows.pipeline import Progress

BLOCKED = 3
_COLUMNS, _FATES, _TRIALS = 6, 4, 24


def show_outcome(reached: "Progress", as_json: bool) -> int:
    result = reached.result
    if as_json:
        show_json(result)
    elif reached.run:
        _show_run(reached.run, result)
    if result["decision"] == "blocked":
        say(f"Blocked: {result['reason']}")
    if not reached.run:
        say(report_line(result["report"]))
        if result["stale"]:
            say(result["stale_reason"])
    if result["decision"] == "blocked":
        say(f"If the data are right, accept them with:\n{result['command']}")
        return BLOCKED
    if reached.error:
        raise reached.error
    return 0


def show_sweep(sweep: "Sweep", result: dict[str, Any]) -> None:
    from linreg.report import sweeps, terminal

    line, (header, rows), sides = terminal.line, sweeps.table(sweep), result["rows"]
    more = [f"{len(rows) - _TRIALS:,} more are in the report."] * (len(rows) > _TRIALS)
    show(
        line(
            f"{result['name']}: {sides['train']:,} training rows, {sides['test']:,} held out",
            "bold",
        ),
        "",
        terminal.solver_table(header, rows[:_TRIALS], width()),
        *(line(text, "dim") for text in more),
        "",
        *terminal.notes(sweep.notices),
        line(f"{sweeps.headline(sweep)}. {' '.join(sweeps.summary(sweep))}", "bold"),
        *([line(f"To train it: {result['command']}")] if sweep.best else []),
        line(report_line(result["report"])),
    )


def report_line(path: str | os.PathLike[str]) -> str:
    return f"Report: {os.path.relpath(path)}"


def _show_run(run: "Run", result: dict[str, Any]) -> None:
    from linreg.report import story, terminal, typical
    from linreg.report.fates import is_plain

    rows, files, model = result["rows"], result["files"], run.refitted.model
    line, solvers = terminal.line, story.comparison_rows(run.evaluation)
    version = f" Registered as version {result['version']}." * (result["decision"] != "unchanged")
    fates = [(name, fate) for name, fate in result["columns"].items() if not is_plain(fate)]
    show(
        line(
            f"{run.name}: {rows['train']:,} training rows, {rows['test']:,} held out, "
            f"{rows['model']:,} in the final fit; "
            f"files: {files['read']:,} read, {files['cached']:,} cached",
            "bold",
        ),
        *terminal.columns_view(fates, _FATES),
        "",
        *terminal.importance_view(model, _COLUMNS, typical.effects(model, run.evaluation)),
        terminal.solver_table(story.COMPARISON_HEADER, solvers, width(), bold=result["selected"]),
        "",
        *terminal.notes([*run.notices, *story.doubts(run, {}), *result["notices"]]),
        line(story.choice(run.evaluation)),
        line(f"{story.HEADLINES[run.decision.outcome]}. {run.decision.reason}{version}", "bold"),
        *map(line, _aftermath(result)),
        line(report_line(result["report"])),
    )


def _aftermath(result: dict[str, Any]) -> Iterator[str]:
    if live := result["live"]:
        held = (
            f", and its 90% intervals held {live['coverage']:.0%}"
            if live["coverage"] is not None
            else ""
        )
        rows, rmse = live["rows"], number(live["rmse"])
        yield f"On {rows:,} new rows, version {live['champion']} had an RMSE of {rmse}{held}."
    if result["stale"]:
        yield result["stale_reason"]
    if scored := result.get("predictions"):
        yield f"Version {scored['version']} scored {scored['rows']:,} rows into {scored['output']}."
