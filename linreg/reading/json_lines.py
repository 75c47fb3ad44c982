"""Reads JSON Lines, in which a record may leave out the keys whose values are missing."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from linreg.base.errors import InputError
from linreg.reading.blocks import line_blocks
from linreg.reading.chunk import Chunk, PendingChunk, Request, clean_header


def read(open_stream: Callable[[], Any], label: str, request: Request) -> Iterator[PendingChunk]:
    keys: dict[str, None] | None = None
    for table, data, line, last in _tables(open_stream, label):
        if keys is None:  # any record may bring a new key, so a long file is looked through first
            tables = [table] if last else (each[0] for each in _tables(open_stream, label))
            keys = dict.fromkeys(key for each in tables for key in each.column_names)
        header, present = clean_header(keys, label), set(table.column_names)
        columns = [table[key] if key in present else pa.nulls(len(table)) for key in keys]
        locate = partial(_locate, data, line)
        yield partial(
            Chunk, pa.table(columns, list(header)), header, label, locate, line == 1, last
        )


def _tables(
    open_stream: Callable[[], Any], label: str
) -> Iterator[tuple[pa.Table, bytes, int, bool]]:
    line = 1
    with open_stream() as stream:
        for block in line_blocks(stream, label, small=False, quoted_lines=False):
            yield _parse(block.data, line, label), block.data, line, block.last
            line += block.data.count(b"\n")


def _numbered(data: bytes, first: int) -> list[tuple[int, bytes]]:
    return [(at, text) for at, text in enumerate(data.split(b"\n"), first) if text.strip()]


def _locate(data: bytes, first: int, row: int) -> str:
    return f"line {_numbered(data, first)[row][0]}"


def _parse(data: bytes, first: int, label: str) -> pa.Table:
    def arrow(schema: pa.Schema | None) -> pa.Table:
        whole = pyarrow.json.ReadOptions(block_size=len(data) + 1)
        return pyarrow.json.read_json(
            pa.BufferReader(data), whole, pyarrow.json.ParseOptions(schema)
        )

    def parsed() -> list[dict[str, Any]]:
        return [_record(text, f"{label}, line {at}") for at, text in _numbered(data, first)]

    try:
        table = arrow(None)
    except pa.ArrowInvalid:
        # Arrow refuses a key that holds both numbers and text; the column rules judge those.
        records = parsed()
        names = dict.fromkeys(key for record in records for key in record)
        return pa.table({key: [as_cell(record.get(key)) for record in records] for key in names})
    # Dates stay the text that they were, with their zones.
    dated = [
        (field.name, pa.string()) for field in table.schema if pa.types.is_temporal(field.type)
    ]
    table = arrow(pa.schema(dated)).select(table.column_names) if dated else table
    # Arrow makes floats of integers past 63 bits, which would change an identifier's digits.
    huge = [
        at
        for at, column in enumerate(table.columns)
        if pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2.0**63
    ]
    records = parsed() if huge else []
    for at in huge:
        cells = [record.get(table.column_names[at]) for record in records]
        if not any(isinstance(cell, float) for cell in cells):
            table = table.set_column(at, table.column_names[at], [list(map(as_cell, cells))])
    return table


def _record(text: bytes, where: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{where} is not one whole JSON object, as JSON Lines requires")
    return record


def as_cell(value: object) -> str:
    """A value as a CSV file would hold it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return "" if value is None else str(value)
