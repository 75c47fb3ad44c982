"""Record batches in a temporary file without a name, which not even a kill leaves behind."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import xxhash

from linreg.base.files import writing_scratch


class Spool:
    """Each batch keeps its own types. Any number of threads can read at once."""

    def __init__(self, blocks: Iterable[bytes | pa.Buffer]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)  # what a full disk refused is not tried again
        self._spans: list[tuple[int, int]] = []
        self.size, hasher = 0, xxhash.xxh3_128()
        with writing_scratch():
            for block in blocks:
                hasher.update(block)
                self._file.write(block)
                self._spans.append((self.size, len(block)))
                self.size += len(block)
            self._file.flush()
        self.digest = hasher.hexdigest()

    @classmethod
    def of(cls, batches: Iterable[pa.RecordBatch]) -> "Spool":
        return cls(map(_packed, batches))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (pa.ipc.open_stream(block).read_next_batch() for block in self._blocks())

    def _blocks(self) -> Iterator[pa.Buffer]:
        for start, size in self._spans:
            block = pa.allocate_buffer(size)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(block)
            yield block

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the rows themselves, as it could not ask for the same snapshot."""
        return Spool, (list(self._blocks()),)


def _packed(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()
