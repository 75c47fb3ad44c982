"""Whole commands, start-up included, beside a hand-written script."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from harness import LINREG, ROOT, about, command, in_turns, note, race, show, span, write_parquet

PEER = (sys.executable, ROOT / "benchmarks" / "peer_training.py")
FLIGHTS = ROOT / "data" / "nyc_flights.csv"


def train_cold(data, target, *options):
    """Without cached summaries and under a new name, so that it reads and registers everything."""
    shutil.rmtree(".linreg/cache", ignore_errors=True)
    name = f"run{len(list(Path().glob('.linreg/runs/*')))}"
    return command(LINREG, "train", data, "--target", target, "--name", name, "--json", *options)


def assert_agree(ours, theirs):
    errors = (
        json.loads(ours.output)["solvers"]["analytic"]["test_rmse"],
        json.loads(theirs.output.splitlines()[-1])["analytic"]["rmse"],
    )
    assert errors[0] / errors[1] < 1.05, errors  # they hold out different rows


def beside_the_script(work, goal, data, target, features=None, rounds=3):
    """The shape is searched even where features are listed."""
    options, arguments = (["--features", features], [features]) if features else ([], [])
    ours, theirs, first = in_turns(
        lambda: train_cold(data, target, "--shape", "auto", *options),
        lambda: command(*PEER, data, target, *arguments),
        rounds,
    )
    assert_agree(ours, theirs)
    show(work, ours.seconds, "hand-written script", theirs.seconds, goal)
    note(
        f"memory {ours.gigabytes:.2f} GB against {theirs.gigabytes:.2f} GB; "
        f"in a new workspace {first}"
    )


def train_small():
    beside_the_script(
        "`linreg train`, flights sample",
        "3×",
        FLIGHTS,
        "arr_delay",
        "dep_delay,distance,hour,carrier,origin",
    )


def train_large():
    data = write_parquet("large.parquet", about(2_000_000))
    beside_the_script("`linreg train`, 2M × 23 Parquet", "5×, half the memory", data, "y", rounds=1)


def train_curved():
    data = write_parquet("large.parquet", about(2_000_000), bent=5)
    beside_the_script("`linreg train`, 2M × 23 Parquet with curves", "3×", data, "y", rounds=1)


def sweep():
    rates, penalties = "0.00001,0.0001,0.001,0.01", "0,0.001,0.1"
    over = ("--over", f"learning-rate={rates}", "--over", f"l2={penalties}")
    options = ("--target", "y", "--shape", "linear", "--solvers", "sgd")
    data = write_parquet("sweep.parquet", about(500_000), levels=(12,))
    peer = (
        sys.executable,
        ROOT / "benchmarks" / "peer_sweep.py",
        data,
        "y",
        rates,
        penalties,
    )

    def cold():
        shutil.rmtree(".linreg/cache", ignore_errors=True)
        return command(LINREG, "sweep", data, *options, *over, "--json")

    ours, lean, _ = in_turns(cold, lambda: command(*peer, "lean"), 1)
    for theirs, how in ((command(*peer, "stock"), "defaults"), (lean, "one split, no refit")):
        mine, its = json.loads(ours.output), json.loads(theirs.output.splitlines()[-1])
        assert len(mine["runs"]) == its["runs"] and mine["best"]["test_rmse"] < 1.02 * its["rmse"]
        against = f"`GridSearchCV` with autologging, {how}"
        show("`linreg sweep`, 12 settings, 500k × 21", ours.seconds, against, theirs.seconds, "5×")


def predict():
    data, rows = (
        write_parquet("small.parquet", 100_000),
        write_parquet("rows.parquet", about(10_000_000)),
    )
    command(LINREG, "train", data, "--target", "y", "--solvers", "analytic")
    command(*PEER, data, "y")
    peer = (sys.executable, ROOT / "benchmarks" / "peer_prediction.py", rows, "theirs.parquet")
    ours, theirs, first = in_turns(
        lambda: command(LINREG, "predict", "y", rows, "-o", "ours.parquet"),
        lambda: command(*peer),
        3,
    )
    both = [
        pq.read_table(path, columns=["prediction"])[0].to_numpy()
        for path in ("ours.parquet", "theirs.parquet")
    ]
    assert np.std(both[0] - both[1]) < 0.1  # they trained on different rows
    show(
        "`linreg predict`, 10M rows, Parquet to Parquet",
        ours.seconds,
        "pipeline through pyfunc",
        theirs.seconds,
        "3×",
    )
    note(
        f"memory {ours.gigabytes:.2f} GB against {theirs.gigabytes:.2f} GB; "
        f"the first round took {first}"
    )
    ours, theirs = (Path(f"{name}.parquet").stat().st_size / 1e6 for name in ("ours", "theirs"))
    note(f"files of {ours:.0f} MB against {theirs:.0f} MB")


def scale():
    train_cold(FLIGHTS, "arr_delay")
    runs = {}
    for rows in (5_000_000, 50_000_000):
        runs[rows] = train_cold(write_parquet("rows.parquet", about(rows), levels=(), bent=5), "y")
        assert {each["status"] for each in json.loads(runs[rows].output)["solvers"].values()} == {
            "converged"
        }
        note(
            f"{rows:,} × 20 with curves, all solvers: "
            f"{span(runs[rows].seconds)}, {runs[rows].gigabytes:.2f} GB"
        )
    note(
        "ten times the rows take "
        f"{runs[50_000_000].seconds / runs[5_000_000].seconds:.1f}× the time (target: 12×, 1.5 GB)"
    )


def many_files():
    train_cold(FLIGHTS, "arr_delay")
    Path("parts").mkdir()
    for part in range(40):
        write_parquet(f"parts/{part:02}.parquet", about(1_000_000), levels=())
    run = train_cold("parts", "y")
    assert {each["status"] for each in json.loads(run.output)["solvers"].values()} == {"converged"}
    note(
        f"40M × 21 in 40 files, all solvers: {span(run.seconds)}, "
        f"{run.gigabytes:.2f} GB (target: 1 GB)"
    )


def many_levels():
    train_cold(FLIGHTS, "arr_delay")
    run = train_cold(write_parquet("stores.parquet", about(5_000_000), levels=(100_000,)), "y")
    result = json.loads(run.output)
    assert "100,000 levels" in result["columns"]["c0"]
    assert {each["status"] for each in result["solvers"].values()} == {"converged"}
    note(
        f"5M × 20 and 100,000 levels, all solvers: {span(run.seconds)}, "
        f"{run.gigabytes:.2f} GB (target: 30 s, 2 GB)"
    )


def start_up():
    penguins = ("fit", ROOT / "data" / "penguins_raw.csv", "--target", "Body Mass (g)")
    entrants = {
        "help": lambda: command(LINREG, "--help"),
        "fit": lambda: command(LINREG, *penguins),
        "peer": lambda: command(sys.executable, "-c", "import sklearn.linear_model"),
    }
    seconds, _ = race(entrants)
    show("`linreg --help`", seconds["help"], "`import sklearn.linear_model`", seconds["peer"], "4×")
    show(
        "`linreg fit`, penguins",
        seconds["fit"],
        "`import sklearn.linear_model`",
        seconds["peer"],
        "1×",
    )


def every_command():
    for rows in (1000, 2_000_000):
        data = write_parquet("table.parquet", about(rows), levels=(12,))
        name, roles = f"rows{rows}", (data, "--target", "y")
        commands = {
            "fit": ("fit", *roles, "-o", "m.json"),
            "predict to Parquet": ("predict", "m.json", data, "-o", "out.parquet"),
            "predict to CSV with intervals": (
                "predict",
                "m.json",
                data,
                "-o",
                "out.csv",
                "--interval",
                0.9,
            ),
            "backtest": ("backtest", *roles, "--time", "x0"),
            "train again": ("train", *roles, "--name", name),
            "predict by name": ("predict", name, data, "-o", "out.parquet"),
            "report": ("report", name),
            "history": ("history", name),
            "promote": ("promote", name, 1),
        }
        times = {
            label: [command(LINREG, *each) for _ in range(2)][-1]
            for label, each in commands.items()
        }
        note(
            f"{rows:,} rows: "
            + ", ".join(f"{label} {span(run.seconds)}" for label, run in times.items())
        )
