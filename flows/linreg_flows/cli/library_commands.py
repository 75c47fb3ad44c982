"""The commands that need neither Prefect nor, for a model file, MLflow."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from linreg.base.errors import InputError, listed
from linreg.base.extras import require
from linreg.base.files import write_atomically
from linreg.base.settings import Objective, Reading, Replay, Roles, Tuning
from linreg.model import scoring, writing
from linreg.model.fitted import Model
from linreg.sources.discovery import discover
from linreg.sources.partition import Partition, is_stored_in
from linreg.summaries.cache import Cache
from linreg.summaries.dataset import Dataset
from linreg.training.settings import locations, model_name
from linreg_flows.cli import process
from linreg_flows.cli.output import printing, progress, say, show, show_json
from linreg_flows.options import OneSolver, parse


def fit(options: dict[str, Any], output: Path | None, as_json: bool) -> int:
    with process.importing():
        from linreg.fitting import fit_table
        from linreg.report import results

    roles = parse(Roles, options)
    objective, tuning = parse(Objective, options), parse(Tuning, options)
    roles.refuse_conflicts(objective)
    solver = parse(OneSolver, options).solver or objective.exact_solver
    files = _sources(options)
    _refuse_overwriting(output, files)
    with progress("Fitting"):
        result = fit_table(
            Dataset(files, parse(Reading, options)), roles, solver, objective, tuning
        )
    if output and result.status != "diverged":
        result.model.save(output)
    if as_json:
        show_json(results.fitted(result))
    else:
        from linreg.report import terminal
        from linreg.report.fates import column_fates

        fates = column_fates(result.prepared.schema, result.model.design)
        show(terminal.fit_view(result), "Columns:", *terminal.columns_view(fates))
    if output and result.status == "diverged":
        say(f"Error: {solver} diverged, so {output} was not written")
        return 1
    return 0


def predict(
    name: str,
    options: dict[str, Any],
    output: Path | None,
    interval: float | None,
    explain: bool,
    as_json: bool,
) -> None:
    files = _sources(options)
    _refuse_overwriting_model(output, name)
    _refuse_overwriting(output, files)
    model = _load(name)
    for notice in (notice for file in files for notice in file.notices):
        say(notice)
    counts = {"rows": 0, "flagged": 0}
    scored = scoring.score_sources(model, files, parse(Reading, options), interval, explain)
    tables = scoring.counting(scored, counts)
    if as_json and not output:
        added = ["prediction", "flags", *(["lower", "upper"] if interval else [])]
        added += model.attribution().names if explain else []
        columns = pa.concat_tables(table.select(added) for table in tables).to_pydict()
        show_json(counts | columns)
        return
    if output:
        with progress("Predicting"):
            writing.write(tables, output)
    else:
        with printing():
            writing.write(tables, None)
    if as_json:
        show_json(counts | {"output": str(output)})
    elif output or counts["flagged"]:
        say(f"Scored {counts['rows']:,} rows; {counts['flagged']:,} have flags.")


def export(
    name: str, dialect: str | None, table: str | None, output: Path | None, as_json: bool
) -> None:
    """To SQL if there is a dialect, and otherwise to ONNX."""
    with process.importing():
        require("sqlglot" if dialect else "onnx", "export", "Exporting a model")
        from linreg.model.export.formula import formula_of

    _refuse_overwriting_model(output, name)
    formula = formula_of(_load(name))
    if dialect:
        from linreg.model.export.to_sql import to_sql

        exported = to_sql(formula, dialect, table or "").encode()
    else:
        from linreg.model.export.to_onnx import to_onnx

        exported = to_onnx(formula)
    for notice in formula.notices:
        say(notice)
    if output:
        write_atomically(output, exported)
    columns = [column.name for column in formula.columns]
    if as_json:
        where = {"output": str(output)} if output else {"sql": exported.decode()}
        show_json({"columns": columns} | where)
    elif output:
        say(f"Wrote {output}, which reads {listed(columns) or 'no column'}.")
    else:
        with printing():
            writing.show(exported)


def _refuse_overwriting_model(output: Path | None, name: str) -> None:
    if output and Path(name).is_file() and output.resolve() == Path(name).resolve():
        raise InputError(f"{output} is the model; choose another output")


def _load(name: str) -> Model:
    if Path(name).is_file() or name.endswith(".json"):
        return Model.load(name)
    with process.importing():
        from linreg_flows.cli.registry_commands import load_registered
    return load_registered(name)


def _sources(options: dict[str, Any]) -> list[Partition]:
    with progress("Finding the data"):
        return discover(locations(options.get("data")), parse(Reading, options))


def _refuse_overwriting(output: Path | None, partitions: list[Partition]) -> None:
    if output and is_stored_in(output, (each.label for each in partitions)):
        raise InputError(f"{output} is one of the inputs; choose another output")


def backtest(options: dict[str, Any], output: Path | None, as_json: bool) -> None:
    with process.importing():
        from linreg.report import pages, results, story, terminal
        from linreg.training.backtest import replay
        from linreg.training.periods import read_periods
        from linreg_tasks.workspace import Workspace

    roles, settings, name = parse(Roles, options), parse(Replay, options), model_name(options)
    objective = parse(Objective, options)
    roles.refuse_conflicts(objective)
    roles, auto = roles.settled(objective), roles.searches_shape(objective, by_default=True)
    files, workspace = _sources(options), Workspace.here()
    _refuse_overwriting(output, files)
    with progress("Reading the data"):
        dataset = Dataset(files, parse(Reading, options), Cache(workspace.folder("cache")))
        periods = read_periods(dataset, roles, settings.period)
        result = replay(periods, settings, objective, roles.similar_levels, auto=auto)
    output = output or workspace.folder("reports") / f"{name}-backtest.html"
    write_atomically(output, pages.backtest_page(name, result).encode())
    if as_json:
        show_json(results.replayed(result, output))
        return
    show(
        terminal.line(f"{name}: {len(result.starts):,} periods replayed\n", "bold"),
        terminal.table(story.POLICY_HEADER, story.policy_rows(result), bold=result.best),
        "",
        terminal.line(story.advice(result)),
        *terminal.notes(result.notices),
        terminal.line(f"Report: {output}"),
    )
