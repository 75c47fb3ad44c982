"""`linreg train` with its defaults beside `linreg fit`, on tables of many columns."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

from commands import train_cold
from harness import LINREG, RANDOM, about, command, note, show, span

# Rows, columns, how many of those matter, and the format.
TABLES = (
    (20_000, 300, 300, "parquet"),
    (60_000, 1000, 1000, "parquet"),
    (20_000, 1200, 10, "csv"),
    (12_000, 2000, 2000, "parquet"),
    (12_000, 4900, 4900, "parquet"),
)


def write_table(rows, columns, used, ending):
    X = RANDOM.standard_normal((columns, rows)).round(4)
    y = RANDOM.standard_normal(used) @ X[:used] + RANDOM.standard_normal(rows)
    table = pa.table([*X, y.round(4)], [*(f"x{at}" for at in range(columns)), "y"])
    path = f"table.{ending}"
    (pacsv.write_csv if ending == "csv" else pq.write_table)(table, path)
    return path


def wide():
    train_cold(write_table(3000, 250, 250, "parquet"), "y")  # makes the workspace, and compiles
    floor = train_cold(write_table(200, 2, 2, "parquet"), "y").seconds
    note(f"`train` on 200 × 2 takes {span(floor)}, nearly all in Prefect and MLflow")
    for rows, columns, used, ending in TABLES:
        path = write_table(about(rows), columns, used, ending)
        fit, train = command(LINREG, "fit", path, "--target", "y"), train_cold(path, "y")
        solvers = json.loads(train.output)["solvers"].values()
        assert [each["status"] for each in solvers] == ["converged"] * 5
        assert np.ptp(np.log([each["train_rmse"] for each in solvers])) < 1e-2
        work = f"`linreg train`, {rows:,} × {columns:,} {ending}, of which {used:,} matter"
        show(work, train.seconds, "`linreg fit`", fit.seconds, "0.25×")
        whole, beyond = train.seconds / fit.seconds, (train.seconds - floor) / fit.seconds
        note(
            f"{whole:.1f} fits, or {beyond:.1f} beyond a tiny table's run; "
            f"{train.gigabytes:.1f} GB against {fit.gigabytes:.1f} GB"
        )
