"""Serves the training rows in a new random order each epoch, in bounded memory."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Floats, Indices, pooled
from linreg.base.files import writing_scratch
from linreg.base.parallel import ordered_map
from linreg.summaries.stream import HeldRows, RowStream
from linreg.terms.rows import Rows

T = TypeVar("T")

HELD_BYTES = 32 * 2**20  # a table up to this size stays in memory
BUFFER_BYTES = 16 * 2**20
_LONG_RECORD = 200  # cells; such records are read as quickly in any order


class Shuffler(RowStream, Protocol):
    def epoch(self, random: np.random.Generator) -> Iterator[tuple[Rows, Indices | None]]:
        """Buffers that together hold each row once, with the order to take them in, if not theirs.

        Every buffer draws from all over the table, so that sorted files do no harm.
        """
        ...


def shuffler_for(
    rows: RowStream, count: int, numbers: int, levels: Sequence[pa.Array], seed: int
) -> Shuffler:
    """For `count` rows, each with so many numbers and a code for each list of levels."""
    if isinstance(rows, HeldRows):
        return _InMemory(rows.rows)
    unpack = partial(_from_records, count=numbers, levels=levels)
    if 8 * count * (numbers + len(levels) + 2) > HELD_BYTES:
        return _OnDisk(rows, unpack, seed)
    return _InMemory(unpack(np.concatenate(list(rows.map(_records)))))


def _records(rows: Rows, order: np.ndarray | None = None) -> Floats:
    count = rows.numbers.shape[1]
    records = pooled(len(rows), count + len(rows.codes) + 1 + (rows.weights is not None))
    where = slice(None) if order is None else order
    records[where, :count] = rows.numbers
    weights = [] if rows.weights is None else [rows.weights]
    records[where, count:] = np.column_stack([*rows.codes, rows.target, *weights])
    return records


def _from_records(records: Floats, count: int, levels: Sequence[pa.Array]) -> Rows:
    end = count + len(levels)
    codes = records[:, count:end].T.astype(np.int32, order="C")
    weights = records[:, end + 1].copy() if records.shape[1] > end + 1 else None
    return Rows(records[:, :count], codes, levels, records[:, end].copy(), weights)


class _InMemory(HeldRows):
    def epoch(self, random: np.random.Generator) -> Iterator[tuple[Rows, Indices | None]]:
        yield self.rows, random.permutation(len(self.rows))


class _OnDisk:
    """Batches are shuffled into a nameless scratch file; a buffer takes a slice of each."""

    def __init__(self, rows: RowStream, unpack: Callable[[Floats], Rows], seed: int) -> None:
        self._unpack = unpack
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)  # what is still unwritten is not wanted

        def shuffled(batch: Rows) -> Floats:
            random = np.random.default_rng([seed, len(batch)])
            return _records(batch, random.permutation(len(batch)))

        sizes = []
        for records in rows.map(shuffled):
            with writing_scratch():
                self._file.write(records.data)
                self._file.flush()
            sizes.append(len(records))
            self._width = records.shape[1]
        self._sizes = np.array(sizes)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._buffers = int(self._sizes.sum()) * self._width * 8 // BUFFER_BYTES + 1

    def _read(self, starts: Indices, counts: Indices) -> Floats:
        records, at = pooled(int(counts.sum()), self._width), 0
        for offset, count in zip((starts * self._width * 8).tolist(), counts.tolist(), strict=True):
            if count:
                os.preadv(self._file.fileno(), [records[at : at + count].data], offset)
                at += count
        return records

    def map(self, function: Callable[[Rows], T]) -> Iterator[T]:
        def apply(batch: int) -> T:
            records = self._read(self._starts[[batch]], self._sizes[[batch]])
            return function(self._unpack(records))

        return ordered_map(apply, range(len(self._sizes)))

    def epoch(self, random: np.random.Generator) -> Iterator[tuple[Rows, Indices | None]]:
        turns = random.integers(self._buffers, size=len(self._sizes))
        for buffer in range(self._buffers):
            part = (buffer + turns) % self._buffers
            first, last = (self._sizes * each // self._buffers for each in (part, part + 1))
            records = self._read(self._starts + first, last - first)
            order = random.permutation(len(records))
            if self._width > _LONG_RECORD:
                yield self._unpack(records), order
            else:
                records = records.take(order, 0, pooled(*records.shape), mode="clip")
                yield self._unpack(records), None
