"""The `linreg` command: its subcommands' flags, and its exit statuses."""

import io
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from linreg.base.errors import InputError, ServiceError
from linreg.base.parallel import supervised
from linreg.base.settings import Holdout, Objective, Reading, Replay, Roles, Tuning
from linreg.model.export.dialects import DIALECTS
from linreg.training.grid import Sweeping
from linreg.training.settings import TRAINING, Naming
from linreg_flows.cli import process
from linreg_flows.cli.flags import gather, json_flag, settings_flags
from linreg_flows.cli.output import say
from linreg_flows.options import OneSolver, Scheduling
from linreg_tasks.environment import apply_defaults

FITTING = (Roles, OneSolver, Objective, Tuning, Reading)
BACKTESTING = (Roles, Replay, Naming, Objective, Reading)
SWEEPING = (Sweeping, Roles, Holdout, Naming, Objective, Tuning, Reading)
FILE = click.Path(dir_okay=False, path_type=Path)

data_argument = click.argument("data", nargs=-1)
reason_flag = click.option("--reason", default="", help="Why; kept in the audit trail.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="linreg-pipeline")
def linreg() -> None:
    """Keep a linear model trained, checked and tracked on a real table.

    DATA is a file, folder, glob or object-store URL. The working directory is the workspace.
    """


@linreg.command()
@data_argument
@settings_flags(*TRAINING)
@json_flag
@click.pass_obj
def train(this: process.Process, /, as_json: bool, **flags: Any) -> int:
    """Fit every solver, compare, track and register."""
    process.spare_memory()
    return int(_commands("flow").train(this, gather(flags, TRAINING), as_json))


@linreg.command()
@data_argument
@settings_flags(*SWEEPING)
@json_flag
@click.pass_obj
def sweep(this: process.Process, /, as_json: bool, **flags: Any) -> None:
    """Compare every combination of some options, and register nothing."""
    _commands("flow").sweep(this, gather(flags, SWEEPING), as_json)


@linreg.command()
@data_argument
@settings_flags(*FITTING)
@click.option("-o", "--output", type=FILE, help="Save the model as JSON.")
@json_flag
def fit(output: Path | None, as_json: bool, **flags: Any) -> int:
    """Fit one solver on all rows, and print the model."""
    return int(_commands("library").fit(gather(flags, FITTING), output, as_json))


@linreg.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", type=FILE, help="A .csv, .tsv, .parquet, .arrow or .jsonl file.")
@click.option(
    "--interval", type=click.FloatRange(0, 1, True, True), help="Add lower and upper, such as 0.95."
)
@click.option("--explain", is_flag=True, help="Add each column's effect on the prediction.")
@settings_flags(Reading)
@json_flag
def predict(
    model: str,
    output: Path | None,
    interval: float | None,
    explain: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Add predictions to a table's rows.

    MODEL is a model JSON file, a registered name (its champion) or NAME/VERSION.
    """
    _commands("library").predict(
        model, gather(flags, [Reading]), output, interval, explain, as_json
    )


@linreg.command()
@click.argument("model")
@click.option("--to", type=click.Choice(["sql", "onnx"]), required=True, help="What to write.")
@click.option("--dialect", type=click.Choice(list(DIALECTS)), help="The database, for SQL.")
@click.option("--table", metavar="NAME", help="The table that the SQL reads.")
@click.option("-o", "--output", type=FILE, help="Default for SQL: standard output.")
@json_flag
def export(
    model: str, to: str, dialect: str | None, table: str | None, output: Path | None, as_json: bool
) -> None:
    """Write a model as SQL or ONNX, to run without linreg.

    MODEL is a model JSON file, a registered name (its champion) or NAME/VERSION.
    """
    if to == "sql" and (dialect is None or table is None):
        raise click.UsageError("--to sql needs --dialect and --table")
    if to == "onnx" and (dialect or table or not output):
        raise click.UsageError("--to onnx needs --output, and takes no --dialect or --table")
    _commands("library").export(model, dialect, table, output, as_json)


@linreg.command()
@data_argument
@settings_flags(*BACKTESTING)
@click.option("-o", "--output", type=FILE, help="Where to write the HTML page.")
@json_flag
def backtest(output: Path | None, as_json: bool, **flags: Any) -> None:
    """Replay retraining policies over history."""
    _commands("library").backtest(gather(flags, BACKTESTING), output, as_json)


@linreg.command()
@data_argument
@settings_flags(Scheduling, *TRAINING)
@json_flag
@click.pass_obj
def schedule(this: process.Process, /, as_json: bool, **flags: Any) -> None:
    """Run train on a schedule, until Ctrl-C."""
    process.spare_memory()
    _commands("flow").schedule(this, gather(flags, (Scheduling, *TRAINING)), as_json)


@linreg.command()
@click.argument("name")
@click.option("--run", "run_id", metavar="ID", help="An MLflow run. Default: the latest.")
@click.option("-o", "--output", type=FILE, help="Where to write the HTML page.")
@json_flag
def report(name: str, run_id: str | None, output: Path | None, as_json: bool) -> None:
    """Write a run's report, with the model's history."""
    _commands("registry").report(name, run_id, output, as_json)


@linreg.command()
@click.argument("name")
@click.option("-o", "--output", type=FILE, help="Where to write the HTML page.")
@json_flag
def history(name: str, output: Path | None, as_json: bool) -> None:
    """List a model's versions and its audit trail, and write a page of its life."""
    _commands("registry").history(name, output, as_json)


@linreg.command()
@click.argument("name")
@click.argument("version", type=click.IntRange(1))
@reason_flag
@json_flag
def promote(name: str, version: int, reason: str, as_json: bool) -> None:
    """Make a version the champion."""
    _commands("registry").move_champion(name, version, reason, as_json)


@linreg.command()
@click.argument("name")
@reason_flag
@json_flag
def rollback(name: str, reason: str, as_json: bool) -> None:
    """Return to the previous champion, and hold it."""
    _commands("registry").move_champion(name, None, reason, as_json)


@linreg.command()
@click.option("--mlflow-port", type=click.IntRange(0, 65535), help="Default: 5000, or a free one.")
@click.option("--prefect-port", type=click.IntRange(0, 65535), help="Default: 4200, or a free one.")
@json_flag
@click.pass_obj
def ui(
    this: process.Process, mlflow_port: int | None, prefect_port: int | None, as_json: bool
) -> None:
    """Serve the MLflow and Prefect UIs, until Ctrl-C."""
    _commands("flow").ui(this, mlflow_port, prefect_port, as_json)


def _commands(kind: str) -> Any:
    """Loaded on use, so that no command pays for another's libraries."""
    with process.importing():
        return import_module(f"linreg_flows.cli.{kind}_commands")


def run(arguments: list[str], this: process.Process | None = None) -> int:
    """Runs a command and gives its exit status."""
    this = this or process.Process()
    try:
        with supervised(stop=this.stop):
            return int(linreg.main(arguments, "linreg", standalone_mode=False, obj=this) or 0)
    except click.ClickException as error:
        error.show()
        return 2
    except BaseException as error:
        if this.stop.is_set() or isinstance(error, click.Abort | KeyboardInterrupt):
            say("Stopped.")
            return process.INTERRUPTED
        if isinstance(error, SystemExit):
            raise
        say(_explained(error))
        return 2 if isinstance(error, InputError) else 1


def _explained(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"Error: {error.filename}: {error.strerror}"
    expected = isinstance(error, InputError | ServiceError | OSError)
    return f"Error: {error}" if expected else "".join(traceback.format_exception(error))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    this = process.Process()
    signal.signal(signal.SIGINT, this.interrupt)
    signal.signal(signal.SIGTERM, this.interrupt)
    apply_defaults()
    process.quieten_libraries()
    this.leave(run(sys.argv[1:], this))
