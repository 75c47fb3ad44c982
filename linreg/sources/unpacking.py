"""Finds what would unpack to far more than it takes in its file, before it is unpacked."""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base import limits
from linreg.base.errors import InputError, listed

_RECORD_BATCH, _DICTIONARY_BATCH = 3, 2


def is_excessive(unpacked: float, stored: int) -> bool:
    return unpacked > max(limits.UNPACKED_BYTES, limits.PACKING_RATIO * stored)


def oversized(long_bytes: Mapping[str, int], stored: Mapping[str, int]) -> list[str]:
    """The columns whose long values are past the limit, alone or together."""
    packed = [name for name in long_bytes if long_bytes[name] > limits.PACKING_RATIO * stored[name]]
    return packed if sum(long_bytes[name] for name in packed) > limits.UNPACKED_BYTES else []


def refuse_oversized(names: list[str], label: str) -> None:
    if names:
        raise InputError(
            f"{label}: the long values of column {listed(names)} unpack to more than the limit of "
            f"{limits.UNPACKED_BYTES >> 20} MiB and {limits.PACKING_RATIO} times their stored "
            "size; save the table without that column"
        )


def value_lengths(cells: pa.Array) -> np.ndarray:
    """The bytes of each text or binary value; none for other types."""
    kind = cells.type
    if kind in (pa.string_view(), pa.binary_view()) and len(cells):
        views = np.frombuffer(cells.buffers()[1], np.int32)
        lengths = views[4 * cells.offset : 4 * (cells.offset + len(cells)) : 4]
        return np.asarray(lengths * cells.is_valid().to_numpy(zero_copy_only=False))
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return np.asarray(pc.fill_null(pc.binary_length(cells), 0))
    return np.zeros(0, np.int32)


def leaves(cells: pa.Array) -> Iterator[pa.Array]:
    if isinstance(cells, pa.ExtensionArray):
        yield from leaves(cells.storage)
    elif isinstance(cells, pa.StructArray):
        for part in cells.flatten():
            yield from leaves(part)
    elif isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        yield from leaves(cells.values)
    else:
        yield cells


def long_bytes(cells: pa.Array) -> int:
    """The bytes in long values, once each has been written out in every row that has it."""
    total = 0
    for leaf in leaves(cells):
        is_coded = pa.types.is_dictionary(leaf.type)
        lengths = value_lengths(leaf.dictionary if is_coded else leaf)
        if lengths.max(initial=0) > limits.LONG_VALUE_BYTES:
            lengths = lengths[leaf.indices.drop_null().to_numpy()] if is_coded else lengths
            total += int(lengths[lengths > limits.LONG_VALUE_BYTES].sum(dtype=np.int64))
    return total


class LongValues:
    """Adds up the long values of a table, batch by batch."""

    def __init__(self, stored: int) -> None:
        self._stored = stored
        self.sizes: Counter[str] = Counter()

    def add(self, batch: pa.RecordBatch) -> int:
        before = self.sizes.total()
        for field, cells in zip(batch.schema, batch.columns, strict=True):
            if not pa.types.is_primitive(field.type):
                self.sizes[field.name] += long_bytes(cells)
        return self.sizes.total() - before

    def oversized(self, scale: float = 1) -> list[str]:
        """`scale` is the table's rows over those that were added."""
        if not is_excessive(scale * self.sizes.total(), self._stored):
            return []
        return [name for name, size in self.sizes.items() if scale * size > self._stored]


class BoundedStream:
    """Decompressed text, which may not grow out of all proportion to its file."""

    def __init__(self, stream: Any, stored: int, label: str) -> None:
        self._stream, self._label = stream, label
        self._allowed = max(limits.UNPACKED_BYTES, limits.TEXT_PACKING_RATIO * stored)

    def read(self, size: int) -> bytes:
        data: bytes = self._stream.read(size)
        self._allowed -= len(data)
        if self._allowed < 0:
            raise InputError(
                f"{self._label} unpacks to more than the limit of {limits.TEXT_PACKING_RATIO} "
                "times its size; if it really is a table, unpack it first"
            )
        return data

    def close(self) -> None:
        self._stream.close()


def refuse_packed_batches(file: Any, start: int, label: str) -> None:
    """Arrow unpacks a batch whole, and has no call that tells its size first.

    The field numbers are those of the Arrow format's Message.fbs.
    """
    while len(prefix := file.read_at(8, start)) == 8 and prefix[:4] == b"\xff" * 4:
        if not (length := int.from_bytes(prefix[4:], "little")):
            return
        body = start + 8 + length
        try:
            stored, buffers = _compressed_buffers(file.read_at(length, start + 8))
        except struct.error:
            return  # the reader words the damage
        # A compressed buffer begins with its unpacked size.
        sizes = (file.read_at(8, body + at) for at in buffers)
        unpacked = sum(max(int.from_bytes(size, "little", signed=True), 0) for size in sizes)
        if is_excessive(unpacked, stored):
            raise InputError(
                f"{label} has a batch that unpacks to {unpacked >> 20:,} MiB, past the limit of "
                f"{limits.UNPACKED_BYTES >> 20} MiB and {limits.PACKING_RATIO} times its stored "
                "size; save it in smaller batches, or as Parquet"
            )
        start = body + stored


def _compressed_buffers(message: bytes) -> tuple[int, list[int]]:
    """The length of the message's body, and where its compressed buffers start."""

    def number(code: str, at: int) -> int:
        return int(struct.unpack_from("<" + code, message, at)[0])

    def field(table: int, index: int) -> int:
        fields = table - number("i", table)
        offset = number("H", fields + 4 + 2 * index) if 4 + 2 * index < number("H", fields) else 0
        return offset and table + offset

    def follow(at: int) -> int:
        return at + number("I", at)

    root = follow(0)
    kind, batch = number("B", field(root, 1)), follow(field(root, 2))
    stored = number("Q", field(root, 3)) if field(root, 3) else 0
    if kind == _DICTIONARY_BATCH:
        batch = follow(field(batch, 1))
    if kind not in (_RECORD_BATCH, _DICTIONARY_BATCH) or not field(batch, 3):
        return stored, []
    buffers = follow(field(batch, 2))
    spans = struct.iter_unpack("<qq", message[buffers + 4 :][: 16 * number("I", buffers)])
    return stored, [offset for offset, length in spans if length]
