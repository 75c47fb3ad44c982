"""Reads Parquet, in batches whose size in memory is known before they are read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from linreg.base import limits
from linreg.base.parallel import threads
from linreg.schema.chunk import PendingChunk, Request, Share, clean_header, matching
from linreg.schema.guessing import is_plain_float
from linreg.sources.batches import as_chunks, blanked, rows_at_once
from linreg.sources.stored_types import StoredTypes, as_category
from linreg.sources.unpacking import leaves, long_bytes, oversized, refuse_oversized, value_lengths

_HEAD_GROUPS = 8
_PROBE_ROWS = 8
# Several decoded batches wait for the threads at once, so they are smaller than a frame's slices.
_DECODED_CELLS = 2_000_000
_LEAST_ROWS = 25_000  # with fewer, merging a wide table's summaries would outweigh making them


def read(stream: Any, label: str, request: Request) -> Iterator[PendingChunk]:
    file = open_file(stream)
    schema, metadata = file.schema_arrow, file.metadata
    clean_header(schema.names, label)
    start = 0
    if request.head_only:
        batches = _head(stream, file, request)
    else:
        names = request.selects(schema.names)
        sizes = _Sizes(stream, file, names, metadata.num_row_groups)
        refuse_oversized(sizes.oversized, label)
        coded = [
            name
            for name in matching(names, request.levels)
            if name not in sizes.delta_coded and not pa.types.is_dictionary(schema.field(name).type)
        ]
        rows = rows_at_once(request, len(names), sizes.per_row(names))
        if not request.levels:  # each batch's levels are merged by name, which calls for long ones
            rows = min(rows, max(_DECODED_CELLS // max(len(names), 1), _LEAST_ROWS))
        file = open_file(stream, metadata, coded) if coded else file
        counts = (metadata.row_group(at).num_rows for at in range(metadata.num_row_groups))
        edges = [0, *accumulate(counts)]
        start, stop = (_cut(at, edges, request.share) for at in request.share.ends(edges[-1]))
        batches = _between(file, edges, start, stop, rows, names)
    return as_chunks(batches, schema, label, metadata.num_rows, start)


def _cut(row: int, edges: Sequence[int], share: Share) -> int:
    """A row group's edge if one is near, as a group can only be decoded from its start."""
    nearest = min(edges, key=lambda edge: abs(edge - row))
    return nearest if abs(nearest - row) < edges[-1] / share.of / 8 else row


def _between(
    file: Any, edges: Sequence[int], start: int, stop: int, rows: int, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    groups = [at for at, (low, high) in enumerate(pairwise(edges)) if low < stop and high > start]
    if not groups:
        return
    at = edges[groups[0]]
    for batch in file.iter_batches(rows, groups, names, use_threads=threads() > 1):
        yield batch[max(start - at, 0) : stop - at]
        if (at := at + len(batch)) >= stop:
            return


def open_file(stream: Any, metadata: Any = None, as_dictionaries: Sequence[str | int] = ()) -> Any:
    import pyarrow.parquet as pq

    metadata = metadata or pq.read_metadata(stream)
    return pq.ParquetFile(
        stream,
        metadata=metadata,
        read_dictionary=as_dictionaries,
        pre_buffer=False,
        buffer_size=2**20 if metadata.num_columns <= 256 else 2**16,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds wrap around outside 1677 to 2262
    )


def _head(stream: Any, file: Any, request: Request) -> Iterator[pa.RecordBatch]:
    """Each column's first page can be a megabyte, so those that their type settles stay empty."""
    schema = file.schema_arrow
    categories = StoredTypes(schema).lost_categories
    names = [f.name for f in schema if f.name in categories or not is_plain_float(f)]
    sizes = _Sizes(stream, file, names, min(_HEAD_GROUPS, file.metadata.num_row_groups))
    names = [name for name in names if name not in sizes.oversized]
    names = names or [name for name in schema.names if name not in sizes.oversized][:1]
    for batch in file.iter_batches(rows_at_once(request, 0, sizes.per_row(names)), None, names):
        cells = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in categories.keys() & cells.keys():
            order = _ascending_values(file, name) if categories[name] else None
            cells[name] = as_category(cells[name], order)
        columns = [cells.get(field.name) or pa.nulls(len(batch), field.type) for field in schema]
        yield blanked(pa.record_batch(columns, schema.names), sizes.oversized)


def _ascending_values(file: Any, name: str) -> pa.Array:
    """Parquet does not keep the order of levels that are not text."""
    parts = [pc.unique(batch[0]) for batch in file.iter_batches(columns=[name])]
    return pc.unique(pa.concat_arrays(parts)).drop_null().sort()


class _Sizes:
    """What the long values of some columns will take, in the first row groups."""

    def __init__(self, stream: Any, file: Any, names: Sequence[str], groups: int) -> None:
        self._stream, self._file = stream, file
        self._widths: dict[str, float] = {}
        self.delta_coded: set[str] = set()
        wanted, layout = set(names), file.metadata.schema
        varying = [
            (leaf, path[0])
            for leaf, path in enumerate(file.reader.column_paths)
            if path[0] in wanted
            and (len(path) > 1 or layout.column(leaf).physical_type.endswith("BYTE_ARRAY"))
        ]
        unpacked: Counter[str] = Counter()
        stored: Counter[str] = Counter()
        for index in range(groups if varying else 0):
            group = file.metadata.row_group(index)
            sizes: Counter[str] = Counter()
            for leaf, name in varying if group.num_rows else ():
                column = group.column(leaf)
                if any(encoding.startswith("DELTA") for encoding in column.encodings):
                    self.delta_coded.add(name)
                sizes[name] += self._long_bytes(index, leaf, column, group.num_rows)
                stored[name] += column.total_compressed_size
            unpacked += sizes
            for name, size in sizes.items():
                self._widths[name] = max(self._widths.get(name, 0), size / group.num_rows)
        self.oversized = oversized(unpacked, stored)

    def per_row(self, names: Sequence[str]) -> float:
        return sum(self._widths.get(name, 0) for name in names)

    def _long_bytes(self, group: int, leaf: int, column: Any, rows: int) -> int:
        width = self._file.metadata.schema.column(leaf).length or 8
        size: int = max(column.total_uncompressed_size, width * column.num_values)
        plain = size if size > rows * limits.LONG_VALUE_BYTES else 0
        if column.physical_type != "BYTE_ARRAY" or plain > limits.UNPACKED_BYTES:
            return plain
        if "DELTA_BYTE_ARRAY" in column.encodings:  # a value can repeat the one before it
            first = next(self._file.reader.iter_batches(_PROBE_ROWS, [group], [leaf]))
            return max(plain, long_bytes(first[0]) * rows // len(first))
        if _dictionary_bytes(column) <= limits.LONG_VALUE_BYTES:
            return plain
        # The first row brings the whole dictionary; only one with a long value needs a count.
        reader = open_file(self._stream, self._file.metadata, [leaf]).reader
        first = next(reader.iter_batches(1, [group], [leaf]))
        coded = [each for each in leaves(first[0]) if pa.types.is_dictionary(each.type)]
        longest = max((value_lengths(each.dictionary).max(initial=0) for each in coded), default=0)
        if longest <= limits.LONG_VALUE_BYTES:
            return max(plain, long_bytes(first[0]) * rows)
        return sum(long_bytes(batch[0]) for batch in reader.iter_batches(2**20, [group], [leaf]))


def _dictionary_bytes(column: Any) -> int:
    """At most this, unpacked: the footer gives only the sum of all pages."""
    if not any("DICTIONARY" in encoding for encoding in column.encodings):
        return 0
    packed = column.total_compressed_size
    if column.has_dictionary_page and column.dictionary_page_offset:
        packed = column.data_page_offset - column.dictionary_page_offset
    return int(column.total_uncompressed_size - (column.total_compressed_size - packed))
