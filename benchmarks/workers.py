"""One large file on two Dask workers, beside one worker. Each has one thread."""

import json
import math

from distributed import LocalCluster

from commands import train_cold
from harness import about, show, write_parquet


def on_workers(count, small, large):
    with LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        host="127.0.0.1",
        env={"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"},
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        train_cold(small, "y", "--dask", cluster.scheduler_address)  # the workers load their code
        return train_cold(large, "y", "--dask", cluster.scheduler_address)


def dask_workers():
    small = write_parquet("small.parquet", 200_000)
    large = write_parquet("large.parquet", about(20_000_000))
    one, two = (on_workers(count, small, large) for count in (1, 2))
    solvers = [json.loads(run.output)["solvers"] for run in (one, two)]
    for name, figures in solvers[0].items():
        assert math.isclose(figures["test_rmse"], solvers[1][name]["test_rmse"], rel_tol=1e-9)
    show("`linreg train`, 20M × 23 on two workers", two.seconds, "one worker", one.seconds, "1.6×")
