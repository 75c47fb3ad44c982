"""Runs the named benchmarks, or all of them, each in a scratch folder."""

import compileall
import contextlib
import os
import sys
import tempfile
from pathlib import Path

# BLAS must pick its native kernel, and no server may be anything but the benchmark's own.
for name in list(os.environ):
    if name.startswith(("OPENBLAS_", "PREFECT_", "MLFLOW_")):
        del os.environ[name]
os.environ |= {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",  # the peer's, on a busy machine
}


def main() -> None:
    for package in ("linreg", "flows", "tasks"):  # as installing does, and did for the peers
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    import accuracy
    import commands
    import databases
    import faults
    import forecasts
    import groups
    import intervals
    import library
    import nightly
    import panels
    import serving
    import shapes
    import widths
    import workers
    from harness import SEED

    benchmarks = [
        *(
            library.exact,
            library.categories,
            library.sgd,
            library.cross_validation,
            library.reading,
        ),
        *(commands.train_small, commands.train_large, commands.predict, commands.start_up),
        *(nightly.incremental, nightly.backtest, commands.scale, commands.many_levels),
        *(databases.database, databases.database_memory, workers.dask_workers, commands.many_files),
        *(faults.planted_faults, accuracy.nist, accuracy.real_tables),
        *(
            shapes.shaped_fit,
            commands.train_curved,
            shapes.accuracy_aside,
            shapes.accuracy_development,
        ),
        *(groups.by_group, groups.shrinkage, groups.train_by_group),
        *(library.summary_cost, library.calls, commands.every_command, intervals.coverage),
        *(forecasts.forecasts_development, forecasts.forecasts_aside, forecasts.shaped_night),
        commands.sweep,
        widths.wide,
        panels.fixed_effects,
        *(serving.one_row, serving.explanation, serving.requests, serving.exports),
    ]
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"unknown: {', '.join(unknown)}; choose from {', '.join(by_name)}")
    print(f"SEED={SEED}\n| Work | linreg | Against | Its time | Ratio | Target |", flush=True)
    for name in sys.argv[1:] or by_name:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            os.environ["PREFECT_HOME"] = f"{scratch}/peer-prefect"
            by_name[name]()


if __name__ == "__main__":
    main()
