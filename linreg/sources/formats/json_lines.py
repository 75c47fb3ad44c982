"""Reads JSON Lines, in which a record may leave out the keys whose values are missing."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from linreg.base import limits
from linreg.base.errors import InputError
from linreg.schema.chunk import Chunk, PendingChunk, Request, clean_header
from linreg.sources.formats.blocks import line_blocks

Record = dict[str, Any]

_SAMPLE_LINES = 32
# Nested values stay JSON text past these, as Arrow makes a column of every nested key.
_TYPED_DEPTH = 32
_TYPED_KEYS = 200
_decode_lines = msgspec.json.Decoder(Record).decode_lines


def read(open_stream: Callable[[], Any], label: str, request: Request) -> Iterator[PendingChunk]:
    keys: dict[str, None] | None = None
    for table, data, line, last in _tables(open_stream, label):
        if keys is None:  # any record may bring a new key, so a long file is looked through first
            keys, most = {}, 0
            for each in [table] if last else (each[0] for each in _tables(open_stream, label)):
                keys, most = keys | dict.fromkeys(each.column_names), max(most, len(each))
                _refuse_sparse(len(keys), most, label)
        header, present = clean_header(keys, label), set(table.column_names)
        columns = [table[key] if key in present else pa.nulls(len(table)) for key in keys]
        table, locate = pa.table(columns, list(header)), partial(_locate, data, line)
        yield partial(Chunk, table, header, label, locate, line == 1, last)


def _tables(
    open_stream: Callable[[], Any], label: str
) -> Iterator[tuple[pa.Table, bytes, int, bool]]:
    """Arrow is safe with keys that it knows. A block that brings others is measured first."""
    line, schema = 1, None
    with open_stream() as stream:
        for data, _, last in line_blocks(stream, label, small=False, quoted_lines=False):
            lines, table = data.count(b"\n"), None
            if schema is None and lines > _SAMPLE_LINES:
                with suppress(InputError):
                    sample = b"\n".join(data.split(b"\n", _SAMPLE_LINES)[:-1])
                    schema = _measured(sample, line, label).schema
            if schema and _most_cells(schema, data, lines) <= limits.JSON_CELLS:
                with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                    table = _arrow(data, schema, "error")
            if table is None:
                table = _measured(data, line, label)
                schema = table.schema
            yield _with_long_integers(table, data, line, label), data, line, last
            line += lines


def _most_cells(schema: pa.Schema, data: bytes, lines: int) -> int:
    """Each object, however empty, takes a cell for every key of its kind."""

    def inner_keys(kind: pa.DataType) -> int:
        return sum(1 + inner_keys(kind.field(at).type) for at in range(kind.num_fields))

    nested = sum(map(inner_keys, schema.types))
    return len(schema) * lines + (nested and nested * data.count(b"{"))


def _numbered(data: bytes, first: int) -> list[tuple[int, bytes]]:
    return [(at, text) for at, text in enumerate(data.split(b"\n"), first) if text.strip()]


def _locate(data: bytes, first: int, row: int) -> str:
    return f"line {_numbered(data, first)[row][0]}"


def _arrow(data: bytes, schema: pa.Schema | None = None, other_keys: str = "infer") -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(block_size=len(data) + 1),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior=other_keys),
    )


def _measured(data: bytes, first: int, label: str) -> pa.Table:
    records = _records(data, first, label)
    names = list(dict.fromkeys(key for record in records for key in record))
    _refuse_sparse(len(names), len(records), label)
    as_text = _unruly_keys(records, label)
    if as_text:
        tame = ({key: each[key] for key in each if key not in as_text} for each in records)
        data = "\n".join(map(json.dumps, tame)).encode()
    try:
        table = _arrow(data)
        # Dates stay the text that they were, with their zones.
        dated = [(f.name, pa.string()) for f in table.schema if pa.types.is_temporal(f.type)]
        table = _arrow(data, pa.schema(dated)) if dated else table
        columns = dict(zip(table.column_names, table.columns, strict=True))
    except pa.ArrowInvalid:
        # Arrow refuses a key that holds both numbers and text; the column rules judge those.
        plain = (key for key in names if key not in as_text)
        columns = {key: [as_cell(each.get(key)) for each in records] for key in plain}
    for key in as_text:
        texts = [None if each.get(key) is None else json.dumps(each[key]) for each in records]
        columns[key] = pa.array(texts, pa.json_())
    return pa.table({key: columns[key] for key in names})


def _refuse_sparse(keys: int, records: int, label: str) -> None:
    if keys > limits.COLUMNS or keys * records > limits.JSON_CELLS:
        raise InputError(
            f"{label} has {keys:,} different keys or more in {records:,} records, and each key is "
            f"a column; the limits are {limits.COLUMNS:,} keys, and {limits.JSON_CELLS:,} cells "
            "in 8 MiB of text; keep only the keys that you need"
        )


def _unruly_keys(records: list[Record], label: str) -> set[str]:
    """The keys whose nested values are too deep or too varied to be typed."""
    nested: dict[str, list[Any]] = {}
    for record in records:
        for key, value in record.items():
            if type(value) in (dict, list):
                nested.setdefault(key, []).append(value)
    unruly, paths = set(), 0
    for key, values in nested.items():
        level, depth, inner = [(0, value) for value in values], 0, dict[tuple[int, Any], int]()
        containers = 0
        while level:
            depth, containers = depth + 1, containers + len(level)
            if depth > limits.JSON_DEPTH:
                raise _too_deep(label)
            parents, level = level, []
            for path, value in parents:
                items = value.items() if type(value) is dict else ((None, each) for each in value)
                for name, child in items:
                    number = inner.setdefault((path, name), len(inner) + 1)
                    if type(child) in (dict, list):
                        level.append((number, child))
        too_varied = paths + len(inner) > _TYPED_KEYS or len(inner) * containers > limits.JSON_CELLS
        if depth > _TYPED_DEPTH or too_varied:
            unruly.add(key)
        else:
            paths += len(inner)
    return unruly


def _too_deep(where: str) -> InputError:
    return InputError(
        f"{where} nests a value deeper than the limit of {limits.JSON_DEPTH} levels; "
        "keep only the keys that you need"
    )


def _with_long_integers(table: pa.Table, data: bytes, first: int, label: str) -> pa.Table:
    """Arrow makes floats of integers past 63 bits, which would change an identifier's digits."""
    records = cache(partial(_records, data, first, label))
    for at, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2.0**63:
            cells = [record.get(name) for record in records()]
            if not any(isinstance(cell, float) for cell in cells):
                table = table.set_column(at, name, [list(map(as_cell, cells))])
    return table


def _records(data: bytes, first: int, label: str) -> list[Record]:
    try:
        return _decode_lines(data)
    except (ValueError, RecursionError):  # line by line accepts NaN, and can say where a fault is
        return [_record(text, f"{label}, line {at}") for at, text in _numbered(data, first)]


def _record(text: bytes, where: str) -> Record:
    try:
        record = json.loads(text)
    except RecursionError:
        raise _too_deep(where) from None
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
