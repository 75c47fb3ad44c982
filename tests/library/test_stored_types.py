"""Typed formats give the values that were saved, and predictions give them back."""

import io
import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from linreg.model import writing
from linreg.schema.chunk import Request
from linreg.sources.discovery import discover
from linreg.sources.memory import MemoryTable

FRAME = pd.DataFrame(
    {
        "month": pd.PeriodIndex(["2020-01", None, "2021-03"], freq="M"),
        "band": pd.interval_range(0, 3),
        "grade": pd.Categorical(["high", "low", "high"], ["low", "mid", "high"], ordered=True),
        "stars": pd.Categorical([3, 1, 2], ordered=True),
        "at": pd.date_range("2020", periods=3, tz="Europe/Paris"),
    }
)


def head(source):
    source = discover([source])[0] if isinstance(source, str) else MemoryTable.of(source)
    return next(source.chunks(Request((), head_only=True)))().table


@pytest.mark.parametrize(
    "source", ["t.parquet", "t.arrow", FRAME], ids=["parquet", "arrow", "frame"]
)
def test_pandas_types(source):
    FRAME.to_parquet("t.parquet")
    FRAME.to_feather("t.arrow")
    table = head(source)
    assert table["month"].to_pylist() == [datetime(2020, 1, 1), None, datetime(2021, 3, 1)]
    assert table["band"].to_pylist() == list(map(str, FRAME.band))
    assert table["at"].type.tz == "Europe/Paris"
    for name in ("grade", "stars"):
        assert table[name].type.ordered
        assert table[name].to_pylist() == list(FRAME[name])
        assert table[name].chunk(0).dictionary.to_pylist() == list(FRAME[name].cat.categories)


def test_pandas_types_where_pandas_was_not_imported():
    FRAME.to_parquet("t.parquet")
    bins = FRAME.assign(band=pd.cut([1, 9, 4], [0, 2.5, 10]))
    bins.to_feather("t.arrow")
    script = (
        "import sys; from linreg.sources.discovery import *; "
        "from linreg.schema.chunk import Request; [file] = discover(sys.argv[1:]);"
        "print(next(file.chunks(Request(())))().table.to_pylist()[0])"
    )
    for name, frame in (("t.parquet", FRAME), ("t.arrow", bins)):
        row = subprocess.check_output([sys.executable, "-c", script, name], text=True)
        assert f"'month': datetime.datetime(2020, 1, 1, 0, 0), 'band': '{frame.band[0]}'" in row


def test_a_named_range_index_is_a_column():
    frame = pd.DataFrame({"y": [1.0, 2, 4]}, pd.RangeIndex(2000, 2015, 5, name="year"))
    frame.to_parquet("t.parquet")
    feather.write_feather(pa.table(frame), "t.arrow")
    for name in ("t.parquet", "t.arrow"):
        assert head(name)["year"].to_pylist() == [2000, 2005, 2010]


def test_a_polars_enum_keeps_its_order():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"g": polars.Series(["c", "a"], dtype=polars.Enum(["c", "b", "a"]))})
    frame.write_parquet("t.parquet")
    frame.write_ipc("t.arrow", compression="zstd")
    for source in ("t.parquet", "t.arrow", frame):
        cells = head(source)["g"].chunk(0)
        assert (cells.type.ordered, cells.dictionary.to_pylist()) == (True, ["c", "b", "a"])


def test_far_dates_in_int96():
    dates = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 5, 6, 7, 8, 9, 10)]
    pq.write_table(pa.table({"d": dates}), "t.parquet", use_deprecated_int96_timestamps=True)
    assert head("t.parquet")["d"].to_pylist() == dates


def test_nanoseconds_and_durations_are_written_readably(tmp_path):
    at = pa.array([1, 10**9, None], pa.timestamp("ns"))
    took = pa.array([93_784_500_000_000, -(10**10), None], pa.duration("ns"))
    for name in ("out.jsonl", "out.csv"):
        writing.write([pa.table({"at": at, "took": took})], tmp_path / name)
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [row["at"] for row in rows] == [
        "1970-01-01T00:00:00.000000001",
        "1970-01-01T00:00:01",
        None,
    ]
    assert list(pd.read_csv("out.csv").took.fillna("")) == ["26:03:04.5", "-00:00:10", ""]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_control_characters_spelled_out(is_terminal, monkeypatch):
    out = io.TextIOWrapper(io.BytesIO())
    out.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", out)
    writing.write([pa.table({"a\x07": ["é\x1b[2J\x9b"]})], None)
    expected = "a\\x07\né\\x1b[2J\\x9b\n" if is_terminal else "a\x07\né\x1b[2J\x9b\n"
    assert out.buffer.getvalue().decode() == expected


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow"])
def test_rows_keep_their_order_over_many_row_groups(name, monkeypatch):
    monkeypatch.setattr(writing, "_GROUP_ROWS", 25)
    table = pa.table({"at": range(200)})
    writing.write([table[at : at + 10] for at in range(0, 200, 10)], Path(name))
    read = pq.read_table(name) if name.endswith("parquet") else pa.ipc.open_file(name).read_all()
    assert read == table


def test_parquet_output_is_no_larger_than_usual():
    numbers = np.random.default_rng(0).normal(size=(30_000, 3))
    table = pa.table({"a": numbers[:, 0].round(2), "b": numbers[:, 1].round(3), "c": numbers[:, 2]})
    writing.write([table[at : at + 1000] for at in range(0, 30_000, 1000)], Path("ours.parquet"))
    pq.write_table(table, "usual.parquet")
    assert pq.read_table("ours.parquet") == table
    assert Path("ours.parquet").stat().st_size <= Path("usual.parquet").stat().st_size
