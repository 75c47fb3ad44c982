"""Writes a stream of tables as CSV, JSON Lines, Parquet or Arrow."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv as pacsv

from linreg.base.errors import InputError, quoted
from linreg.base.parallel import ordered_map
from linreg.base.storage import replacing, to_json
from linreg.reading.columns import is_flat, is_text


def write(tables: Iterable[pa.Table], path: Path | None) -> None:
    """To a file of the kind its ending names, whole or not at all; else to standard output."""
    if path is None:
        _write_text(tables, sys.stdout.buffer, ",")
        return
    endings = [ending.lower() for ending in path.suffixes]
    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get("".join(endings[-1:]))
    kind = "".join(endings[:-1][-1:] if codec else endings[-1:])
    if kind in (".xlsx", ".xls", ".ods", ".json", ".zip", ".xz"):
        raise InputError(f"cannot write {path}: choose .csv, .tsv, .parquet, .arrow or .jsonl")
    with replacing(path) as scratch, pa.output_stream(str(scratch), compression=codec) as sink:
        if kind in (".parquet", ".pq", ".arrow", ".feather", ".ipc"):
            _write_typed(iter(tables), sink, parquet=kind.startswith(".p"))
        elif kind in (".jsonl", ".ndjson"):
            for table in tables:
                sink.write(b"".join(to_json(row) + b"\n" for row in table.to_pylist()))
        else:
            _write_text(tables, sink, "\t" if kind == ".tsv" else ",")


def _write_text(tables: Iterable[pa.Table], sink: Any, separator: str) -> None:
    def render(numbered: tuple[int, pa.Table]) -> pa.Buffer:
        index, table = numbered
        for at, field in enumerate(table.schema):
            if not is_flat(field.type):
                cells = [
                    None if cell is None else to_json(cell).decode()
                    for cell in table[at].to_pylist()
                ]
                table = table.set_column(at, field.name, pa.array(cells, pa.string()))

        def quoting(style: str) -> pa.Buffer:
            buffer = pa.BufferOutputStream()
            options = pacsv.WriteOptions(
                include_header=index == 0,
                batch_size=8192,
                delimiter=separator,
                quoting_style=style,
                quoting_header=style,
            )
            pacsv.write_csv(table, buffer, options)
            return buffer.getvalue()

        try:
            return quoting("none")
        except pa.ArrowInvalid:  # Arrow quotes every text or none
            return quoting("needed")

    for text in ordered_map(render, enumerate(tables)):
        sink.write(text)


def _write_typed(tables: Iterator[pa.Table], sink: Any, *, parquet: bool) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    schema = first.schema
    if parquet:
        # Dictionaries and compression cost much and save little on measurements.
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        codecs = {name: "snappy" if name in repeating else "none" for name in schema.names}
        nested = not all(is_flat(field.type) for field in schema)
        writer = pq.ParquetWriter(
            sink, schema, use_dictionary=repeating, compression="snappy" if nested else codecs
        )
    else:
        schema = pa.schema([f.with_type(pa.string()) if is_text(f.type) else f for f in schema])
        writer = pa.ipc.new_file(sink, schema)
    with writer:
        for table in chain([first], tables):
            writer.write_table(table if table.schema == schema else _cast(table, schema))


def _cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = []
    for field, column in zip(schema, table.columns, strict=True):
        try:
            columns.append(column.cast(field.type))
        except pa.ArrowException:
            raise InputError(
                f"column {quoted(field.name)} is {field.type} in the first file and {column.type} "
                "in a later one, and the output can hold only one type; write CSV instead"
            ) from None
    return pa.table(columns, schema=schema)
