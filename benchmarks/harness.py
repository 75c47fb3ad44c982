"""Timing, memory and made-up tables for the benchmarks."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).parents[1]
LINREG = str(Path(sys.executable).with_name("linreg"))
# Shapes and values differ from run to run, so that nothing can be tuned to one. SEED repeats one.
SEED = int(os.environ.get("SEED") or time.time())
RANDOM = np.random.default_rng(SEED)
LEVELS = (12, 50, 300)


class Usage(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def about(size: int) -> int:
    return int(size * RANDOM.uniform(0.95, 1.05))


def race(
    entrants: dict[str, Callable[[], Any]], rounds: int = 5
) -> tuple[dict[str, float], dict[str, Any]]:
    """Median seconds and results. Entrants take turns; the first round counts only if alone."""
    results, seconds = {}, {}
    for name, call in entrants.items():
        start = time.perf_counter()
        results[name] = call()
        seconds[name] = [] if rounds else [time.perf_counter() - start]
    for _ in range(rounds):
        for name, call in entrants.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
            if seconds[name][-1] > 0.02:
                time.sleep(0.15)  # BLAS threads spin for a while, at the next entrant's cost
    return {name: statistics.median(times) for name, times in seconds.items()}, results


def command(*arguments: Any) -> Usage:
    """Wall time, and the peak resident memory of the process and its children together."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start, peak = time.perf_counter(), 0
        child = subprocess.Popen(list(map(str, arguments)), stdout=out, stderr=err)
        process = psutil.Process(child.pid)
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(0.2)
                break
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
        seconds = time.perf_counter() - start
        out.seek(0), err.seek(0)
        assert child.returncode == 0, err.read()
        return Usage(seconds, peak / 1e9, out.read())


def in_turns(
    ours: Callable[[], Usage], theirs: Callable[[], Usage], rounds: int
) -> tuple[Usage, Usage, str]:
    """Each side's median run, and how long the untimed round before them took."""
    first, *runs = [(ours(), theirs()) for _ in range(rounds + 1)]
    mine, its = (sorted(side)[rounds // 2] for side in zip(*runs, strict=True))
    return mine, its, f"{span(first[0].seconds)} against {span(first[1].seconds)}"


def show(work: str, ours: float, peer: str, theirs: float, target: str) -> None:
    print(
        f"| {work} | {span(ours)} | {peer} | {span(theirs)} | {theirs / ours:.2f}× | {target} |",
        flush=True,
    )


def note(text: str) -> None:
    print(f"  {text}", flush=True)


def span(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def numbers(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    X = RANDOM.standard_normal((rows, columns))
    return X, 3 + X @ RANDOM.standard_normal(columns) + RANDOM.standard_normal(rows)


def curved(X: np.ndarray, bent: int) -> np.ndarray:
    """A fixed sum of slopes, with curves in the first `bent` columns and then one product."""
    slopes = np.random.default_rng(SEED).standard_normal(X.shape[1])
    bends = (np.sin, np.square, np.abs, np.tanh, lambda x: np.maximum(x - 1, 0))
    curves = sum(bends[at % len(bends)](1.5 * X[:, at]) for at in range(bent))
    return X @ slopes + (curves + X[:, 0] * X[:, -1] if bent else 0)


def frame(
    rows: int, columns: int = 20, levels: tuple[int, ...] = LEVELS, bent: int = 0
) -> pd.DataFrame:
    """Rows of one fixed model, so that several tables can be joined."""
    model = np.random.default_rng(SEED + 1)
    X = RANDOM.standard_normal((columns, rows)).T.round(4)
    table = pd.DataFrame(X, columns=[f"x{at}" for at in range(columns)])
    y = curved(X, bent) + RANDOM.standard_normal(rows)
    for at, count in enumerate(levels):
        codes = RANDOM.integers(0, count, rows)
        table[f"c{at}"] = pd.Categorical.from_codes(codes, [f"L{code}" for code in range(count)])
        y += model.standard_normal(count)[codes]
    return table.assign(y=y.round(4))


def write_parquet(
    path: str, rows: int, columns: int = 20, levels: tuple[int, ...] = LEVELS, bent: int = 0
) -> str:
    """Categories are stored as plain text, as most exports have them."""
    writer = None
    for start in range(0, rows, 1_000_000):
        table = pa.table(frame(min(1_000_000, rows - start), columns, levels, bent))
        table = table.cast(
            pa.schema([(f.name, pa.string() if f.name[0] == "c" else f.type) for f in table.schema])
        )
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()
    return path
