"""Turns the record batches of any typed source into chunks."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from linreg.schema.chunk import (
    HEAD_ROWS,
    OVERSIZED,
    Chunk,
    PendingChunk,
    Request,
    clean_header,
    row_locator,
)
from linreg.sources.stored_types import StoredTypes
from linreg.sources.unpacking import LongValues, refuse_oversized

BATCH_BYTES = 32 * 2**20  # of long values


def batch_rows(columns: int, *, is_copied: bool = False) -> int:
    """Rows per batch: enough to hide Python's overhead, few enough to keep memory flat."""
    return min(200_000, max(2_048, (1_250_000 if is_copied else 5_000_000) // max(columns, 1)))


def rows_at_once(request: Request, columns: int, long_bytes_per_row: float) -> int:
    rows = HEAD_ROWS if request.head_only else batch_rows(columns, is_copied=request.is_copied)
    return max(1, min(rows, int(BATCH_BYTES / max(long_bytes_per_row, 1))))


def as_chunks(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    label: str,
    rows: int | None = None,
    start: int = 0,
) -> Iterator[PendingChunk]:
    """The batches may hold only some of the schema's columns.

    `rows` is the table's total, if known, and `start` how many come before the batches.
    """
    types = StoredTypes(schema)
    # Tools that filter or split a table copy its notes unchanged.
    ranges = {name: index for name, index in types.ranges.items() if len(index) == rows}
    names = [*schema.names, *ranges]
    header = clean_header(names, label)
    cleaned = dict(zip(names, header, strict=True))

    def chunk(table: pa.Table, offset: int) -> Chunk:
        table = types.restore(table)
        for name, index in ranges.items():
            part = index[offset : offset + len(table)]
            table = table.append_column(name, pa.array(np.arange(part.start, part.stop, part.step)))
        table = table.rename_columns([cleaned[name] for name in table.column_names])
        return Chunk(table, header, label, row_locator(offset), offset == 0)

    offset = start
    for batch in filter(len, batches):
        yield partial(chunk, pa.Table.from_batches([batch]), offset)
        offset += len(batch)
    if offset == start:
        yield partial(chunk, pa.Table.from_batches([], schema), start)


def bounded(
    batches: Iterable[pa.RecordBatch], stored: int, label: str, request: Request
) -> Iterator[pa.RecordBatch]:
    """Slices of a moderate size. An oversized column is blank in a head, and refused elsewhere."""
    values = LongValues(stored)
    for batch in filter(len, batches):
        size = values.add(batch)
        if not request.head_only:
            refuse_oversized(values.oversized(), label)
        elif names := values.oversized():
            batch, size = blanked(batch[:HEAD_ROWS], names), 0
        rows = rows_at_once(request, batch.num_columns, size / len(batch))
        yield from (batch.slice(at, rows) for at in range(0, len(batch), rows))


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins small batches of the same types, as each costs time in every pass."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in filter(len, batches):
        rows, size = rows + len(batch), size + batch.nbytes
        is_full = rows > batch_rows(batch.num_columns) or size > BATCH_BYTES
        if waiting and (is_full or batch.schema != waiting[0].schema):
            yield pa.concat_batches(waiting)
            waiting, rows, size = [], len(batch), batch.nbytes
        waiting.append(batch)
    if waiting:
        yield pa.concat_batches(waiting)


def blanked(batch: pa.RecordBatch, names: Collection[str]) -> pa.RecordBatch:
    blank = pa.nulls(len(batch), OVERSIZED)
    pairs = zip(batch.schema.names, batch.columns, strict=True)
    return pa.record_batch(
        [blank if n in names else cells for n, cells in pairs], batch.schema.names
    )
