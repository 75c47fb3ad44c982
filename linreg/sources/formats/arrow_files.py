"""Reads Arrow's own files and streams, and ORC."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from linreg.schema.chunk import PendingChunk, Request, clean_header
from linreg.sources.batches import as_chunks, blanked, bounded, rows_at_once
from linreg.sources.stored_types import StoredTypes
from linreg.sources.unpacking import LongValues, refuse_oversized, refuse_packed_batches

_PROBE_ROWS = 64


def read_arrow(stream: Any, label: str, request: Request) -> Iterator[PendingChunk]:
    is_file, rows = stream.read_at(6, 0) == b"ARROW1", None
    if "://" not in label.removeprefix("file://"):  # its many small reads need a disk
        refuse_packed_batches(stream, 8 if is_file else 0, label)
    stream.seek(0)
    if is_file:
        reader = pa.ipc.open_file(stream)
        stored = (reader.get_batch(index) for index in range(reader.num_record_batches))
        if StoredTypes(reader.schema).ranges:
            rows = sum(len(reader.get_batch(index)) for index in range(reader.num_record_batches))
    else:
        stored = reader = pa.ipc.open_stream(stream)
    clean_header(reader.schema.names, label)
    names = request.selects(reader.schema.names)
    batches = bounded((batch.select(names) for batch in stored), stream.size(), label, request)
    return as_chunks(batches, reader.schema, label, rows)


def read_orc(stream: Any, label: str, request: Request) -> Iterator[PendingChunk]:
    from pyarrow import dataset, orc

    file = orc.ORCFile(stream)
    schema, fragment = file.schema, dataset.OrcFileFormat().make_fragment(stream)
    clean_header(schema.names, label)
    names = request.selects(schema.names)

    def scan(columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        """In parts of a stripe, which `ORCFile` cannot do."""
        options = {"batch_size": rows, "batch_readahead": 0, "use_threads": False}
        yield from fragment.to_batches(columns=columns, **options)

    values = LongValues(stream.size())
    for first in fragment.head(_PROBE_ROWS, columns=names, batch_size=_PROBE_ROWS).to_batches():
        values.add(first)
    sampled = max(1, min(_PROBE_ROWS, file.nrows))
    blank = values.oversized(file.nrows / sampled)
    if blank and request.head_only:
        return as_chunks([blanked(first, blank)], schema, label)
    refuse_oversized(blank, label)
    rows = rows_at_once(request, len(names), values.sizes.total() / sampled)
    return as_chunks(bounded(scan(names, rows), stream.size(), label, request), schema, label)
