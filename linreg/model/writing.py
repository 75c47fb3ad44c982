"""Writes a stream of tables as CSV, JSON Lines, Parquet or Arrow."""

import re
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from linreg.base.errors import InputError, quoted
from linreg.base.files import remove_abandoned, replacing
from linreg.base.parallel import ordered_map
from linreg.schema.columns import is_flat, is_text
from linreg.sources.formats.endings import (
    ARCHIVES,
    ARROW,
    CODECS,
    JSON_LINES,
    PARQUET,
    SHEETS,
    TABBED,
)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ONLY_READ = (*SHEETS, *ARCHIVES, ".json", ".orc", ".arrows")
_GROUP_ROWS, _GROUP_BYTES = 2**20, 128 * 2**20


def write(tables: Iterable[pa.Table], path: Path | None) -> None:
    """To a file of the kind its ending names, whole or not at all; else to standard output."""
    if path is None:
        _write_text(tables, _standard_output(), ",")
        return
    endings = [ending.lower() for ending in path.suffixes]
    codec = CODECS.get("".join(endings[-1:]))
    kind = "".join(endings[:-1][-1:] if codec else endings[-1:])
    if kind in _ONLY_READ or (codec and kind in (*PARQUET, *ARROW)):
        raise InputError(
            f"cannot write {path}: choose .parquet, .arrow, or .csv, .tsv or .jsonl, "
            "which may be followed by .gz, .bz2, .zst or .lz4"
        )
    remove_abandoned(path)
    with replacing(path) as scratch, pa.output_stream(str(scratch), compression=codec) as sink:
        if kind in (*PARQUET, *ARROW):
            _write_typed(iter(tables), sink, parquet=kind in PARQUET)
        elif kind in JSON_LINES:
            for table in tables:
                names, rows = table.column_names, zip(*map(_values, table.columns), strict=True)
                sink.write(_JSON.encode_lines([dict(zip(names, row, strict=True)) for row in rows]))
        else:
            text = _Terminal(sink) if path.is_char_device() else sink
            _write_text(tables, text, "\t" if kind in TABBED else ",")


def show(text: bytes) -> None:
    _standard_output().write(pa.py_buffer(text))


def _standard_output() -> Any:
    return _Terminal(sys.stdout.buffer) if sys.stdout.isatty() else sys.stdout.buffer


class _Terminal:
    """Shows the control characters in cells, which a terminal would obey."""

    def __init__(self, sink: Any) -> None:
        self._sink = sink

    def write(self, data: pa.Buffer) -> None:
        text = data.to_pybytes().decode(errors="replace")
        self._sink.write(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], text).encode())


def _nanoseconds(value: Any) -> Any:
    """Arrow gives pandas' own types for nanoseconds. Whole microseconds are written as usual."""
    exact: Any = value
    if isinstance(value, timedelta):
        return exact.isoformat() if exact.nanoseconds else exact.to_pytimedelta()
    if isinstance(value, datetime):
        return exact.isoformat() if exact.nanosecond else exact.to_pydatetime()
    return str(value)


_JSON = msgspec.json.Encoder(enc_hook=_nanoseconds)


def _values(cells: pa.ChunkedArray) -> list[Any]:
    if isinstance(cells.type, pa.JsonType):
        return [text and msgspec.Raw(text.replace("\n", " ")) for text in cells.to_pylist()]
    return list(cells.to_pylist())


def _clock_times(durations: pa.ChunkedArray) -> pa.ChunkedArray:
    """As 26:03:04.5, where Arrow would write a count of some unit."""
    digits = {"s": 0, "ms": 3, "us": 6, "ns": 9}[durations.type.unit]
    ticks = durations.cast(pa.int64())

    def part(unit: int, within: int | None, width: int) -> pa.ChunkedArray:
        count = pc.divide(pc.abs(ticks), unit)
        if within:
            count = pc.subtract(count, pc.multiply(pc.divide(count, within), within))
        return pc.utf8_lpad(count.cast(pa.string()), width, "0")

    second, join = 10**digits, pc.binary_join_element_wise
    clock = join(part(3600 * second, None, 2), part(60 * second, 60, 2), part(second, 60, 2), ":")
    fraction = pc.utf8_rtrim(join(".", part(1, second, digits), ""), ".0")
    return join(pc.if_else(pc.less(ticks, 0), "-", ""), clock, fraction, "")


def _write_text(tables: Iterable[pa.Table], sink: Any, separator: str) -> None:
    def render(numbered: tuple[int, pa.Table]) -> pa.Buffer:
        index, table = numbered
        layout = {"include_header": index == 0, "batch_size": 8192, "delimiter": separator}
        for at, field in enumerate(table.schema):
            if pa.types.is_duration(field.type):
                table = table.set_column(at, field.name, _clock_times(table[at]))
            elif not is_flat(field.type):
                values = _values(table[at])
                cells = [None if each is None else _JSON.encode(each).decode() for each in values]
                table = table.set_column(at, field.name, pa.array(cells, pa.string()))

        def quoting(style: str) -> pa.Buffer:
            buffer = pa.BufferOutputStream()
            options = pacsv.WriteOptions(**layout, quoting_style=style, quoting_header=style)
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
        repeating = [name for name in schema.names if _repeats(first[name])]
        writer = pq.ParquetWriter(sink, schema, use_dictionary=repeating, compression="snappy")
    else:
        schema = pa.schema([f.with_type(pa.string()) if is_text(f.type) else f for f in schema])
        writer = pa.ipc.new_file(sink, schema)
    alike = (t if t.schema == schema else _cast(t, schema) for t in chain([first], tables))
    # Encoding is the slowest step and uses one core, so it never waits for the next rows.
    with writer, ThreadPoolExecutor(1) as encoder:
        written = None
        for group in _row_groups(alike):
            if written:
                written.result()
            written = encoder.submit(writer.write_table, group)
        if written:
            written.result()


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each row group builds its own dictionaries, so large ones are both smaller and quicker."""
    gathered: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        if gathered and (size >= _GROUP_BYTES or rows + len(table) > _GROUP_ROWS):
            yield pa.concat_tables(gathered)
            gathered, rows, size = [], 0, 0
        gathered.append(table)
        rows, size = rows + len(table), size + table.get_total_buffer_size()
    yield pa.concat_tables(gathered)


def _repeats(cells: pa.ChunkedArray) -> bool:
    """A dictionary halves a column of rounded numbers, and only costs time on unrounded ones."""
    if cells.type not in (pa.float32(), pa.float64()):
        return True
    head = cells[:20_000].drop_null()
    return bool(len(head.unique()) <= 0.95 * len(head))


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
