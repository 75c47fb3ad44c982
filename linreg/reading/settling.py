"""Reads rows to predict with a model's formats, and settles once what those leave open."""

import threading
from collections.abc import Container, Sequence

import pyarrow as pa
from msgspec.structs import replace

from linreg.base.settings import Reading
from linreg.reading.census import merge_censuses, take_census
from linreg.reading.chunk import Chunk
from linreg.reading.columns import Column, UnexpectedValueError, typed_table
from linreg.reading.inference import Context, reformat
from linreg.reading.partition import Partition


class SettlingReader:
    """A model trained on Parquet cannot say how 03/04/2024 is meant, but the whole column may."""

    def __init__(
        self,
        columns: Sequence[Column],
        required: Container[str],
        partitions: Sequence[Partition],
        options: Reading,
    ) -> None:
        self._columns = {
            each.name: replace(each, format=each.format.overruled(options)) for each in columns
        }
        self._required, self._partitions, self._options = required, partitions, options
        self._settled: set[str] = set()
        self._lock = threading.Lock()

    def read(self, chunk: Chunk) -> dict[str, pa.Array]:
        while True:
            settled = set(self._settled)
            try:
                return typed_table(chunk, list(self._columns.values()), self._required)
            except UnexpectedValueError as error:
                if error.column in settled:
                    raise
                self._settle(error.column, chunk)

    def _settle(self, name: str, chunk: Chunk) -> None:
        with self._lock:
            if name in self._settled:
                return
            anchors = [each for each in self._columns if each in self._required]
            parts = (take_census(each, [name], anchors, self._options) for each in self._partitions)
            context = Context(self._options, None, chunk.separator, is_declared=True)
            self._columns[name] = reformat(
                self._columns[name], merge_censuses(parts)[name], context
            )
            self._settled.add(name)
