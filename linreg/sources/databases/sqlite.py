"""Reads SQLite, where each cell has a type of its own, whatever its column declares."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.errors import InputError
from linreg.base.settings import Reading
from linreg.schema.chunk import clean_header
from linreg.sources.databases.addresses import Address
from linreg.sources.databases.statements import statement

_TABLES = """
    SELECT 'main', name, 1 FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
"""
_CELLS_AT_ONCE = 100_000


def read(address: Address, options: Reading) -> Iterator[pa.RecordBatch]:
    uri = f"{Path(address.target).as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            rows = statement(address, options, lambda: connection.execute(_TABLES))
            # A view can hold nothing but a SELECT, and it tells the declared types.
            connection.execute(f"CREATE TEMP VIEW linreg_rows AS {rows}")
            declared = connection.execute("PRAGMA temp.table_info(linreg_rows)").fetchall()
            is_flag = ["BOOL" in column[2].upper() for column in declared]
            cursor = connection.execute(rows)
            names = list(clean_header((each[0] for each in cursor.description), address.label))
            yield pa.record_batch([pa.nulls(0)] * len(names), names)
            while some := cursor.fetchmany(_CELLS_AT_ONCE // len(names) + 1):
                yield pa.record_batch(list(map(_column, zip(*some, strict=True), is_flag)), names)
    except sqlite3.Error as error:
        is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
        kind = ConnectionError if is_busy else InputError
        raise kind(f"cannot read {address.label}: {error}") from None


def _column(cells: Sequence[Any], is_flag: bool) -> pa.Array:
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        values = pa.array(cells)
        if is_flag and values.type == pa.int64() and {*cells} <= {0, 1, None}:
            return values.cast(pa.bool_())
        if not pa.types.is_binary(values.type) or {*map(type, cells)} <= {bytes, type(None)}:
            return values
    # Mixed cells become text, to be read as in a CSV file. Arrow spells them, as in other batches.
    parts = [
        pa.array([cell if type(cell) is kind else None for cell in cells]).cast(pa.string())
        for kind in (str, int, float)
    ]
    blobs = pa.array(["(blob)" if type(cell) is bytes else None for cell in cells], pa.string())
    return pc.coalesce(*parts, blobs)
