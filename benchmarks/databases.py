"""Training from a real PostgreSQL server, beside the hand-written script with `pandas.read_sql`."""

import sys

import pyarrow as pa
import pyarrow.parquet as pq

from commands import PEER, assert_agree, train_cold
from harness import ROOT, about, command, note, show, write_parquet

sys.path.append(str(ROOT / "tests"))
from postgres import load, running_server


def fill(url, rows):
    file = pq.ParquetFile(write_parquet("rows.parquet", rows))
    load(url, "sales", pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches()))


def database():
    with running_server() as url:
        fill(url, about(2_000_000))
        train_cold(url, "y", "--query", "SELECT * FROM sales LIMIT 1000")  # creates the stores
        command(*PEER, write_parquet("small.parquet", 1000), "y")
        ours, theirs = train_cold(url, "y", "--table", "sales"), command(*PEER, url, "y")
    assert_agree(ours, theirs)
    show(
        "`linreg train`, 2M × 23 in PostgreSQL",
        ours.seconds,
        "hand-written script",
        theirs.seconds,
        "3×",
    )
    note(f"memory {ours.gigabytes:.2f} GB against {theirs.gigabytes:.2f} GB")


def database_memory():
    with running_server() as url:
        rows = about(2_000_000)
        for added, total in (rows, rows), (9 * rows, 10 * rows):
            fill(url, added)
            run = train_cold(url, "y", "--table", "sales")
            note(f"{total:,} PostgreSQL rows: {run.seconds:.0f} s, {run.gigabytes:.2f} GB")
