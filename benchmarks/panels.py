"""Two large categories with clustered errors, against pyfixest. Each side has its own process."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from harness import RANDOM, about, command, note, show

SLOPES = [f"x{at}" for at in range(5)]


def panel(rows: int, workers: int, firms: int) -> pd.DataFrame:
    worker, firm = RANDOM.integers(0, workers, rows), RANDOM.integers(0, firms, rows)
    effects = RANDOM.standard_normal(workers)[worker] + RANDOM.standard_normal(firms)[firm]
    table = pd.DataFrame({name: RANDOM.standard_normal(rows) + effects / 2 for name in SLOPES})
    y = table.sum(axis=1) + effects + RANDOM.standard_normal(rows)
    return table.assign(worker=worker, firm=firm, y=y)


def ours(table: pd.DataFrame) -> float:
    from linreg import LinearRegression

    model = LinearRegression(categorical=["worker", "firm"], cluster="worker")
    return model.fit(table.drop(columns="y"), table.y).model_.standard_errors["x0"]


def theirs(table: pd.DataFrame) -> float:
    from pyfixest import feols

    return feols(f"y ~ {'+'.join(SLOPES)} | worker + firm", table, {"CRV1": "worker"}).se()["x0"]


def measure(side: str, path: str) -> None:
    """The faster of two fits, after a smaller one has loaded the code."""
    fit, table, times = globals()[side], pd.read_parquet(path), []
    fit(table[:100_000])
    for _ in range(2):
        start, cpu = time.perf_counter(), time.process_time()
        error = fit(table)
        times.append((time.perf_counter() - start, time.process_time() - cpu))
    # `getrusage` would count the peak of the process that started this one.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6
    print(json.dumps([*min(times), peak, error]))


def fixed_effects() -> None:
    panel(about(2_000_000), about(100_000), about(10_000)).to_parquet("panel.parquet")
    mine, its = (
        json.loads(command(sys.executable, __file__, side, "panel.parquet").output)
        for side in ("ours", "theirs")
    )
    np.testing.assert_allclose(mine[3], its[3], rtol=1e-5)
    show("2M rows, 100,000 and 10,000 levels, clustered", mine[0], "pyfixest", its[0], "3×")
    note(f"CPU {mine[1]:.2f} s against {its[1]:.2f} s; {mine[2]:.2f} GB against {its[2]:.2f} GB")


if __name__ == "__main__":
    measure(*sys.argv[1:])
