"""Settles, from all of a column's cells, what its first ones or a model's formats leave open."""

import threading
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import pyarrow as pa
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.parallel import ordered_map
from linreg.base.settings import Reading
from linreg.schema.census import Census
from linreg.schema.chunk import Chunk, PendingChunk, Request
from linreg.schema.columns import Column, UnexpectedValueError, typed_table
from linreg.schema.guessing import Context, reformat
from linreg.sources.partition import Partition

_CENSUS_BYTES = 256 * 2**20  # shared by the columns, of which none gets over an eighth


def take_census(
    partition: Partition, names: Sequence[str], anchors: Sequence[str], options: Reading
) -> dict[str, Census]:
    def count(pending: PendingChunk) -> dict[str, Census]:
        chunk = pending()
        nothing = pa.array([], pa.string())
        return {name: Census.of(chunk.find(name) or nothing) for name in names}

    request = Request(tuple(anchors), options, wanted=frozenset(names))
    return merge_censuses(ordered_map(count, partition.chunks(request)))


def merge_censuses(parts: Iterable[Mapping[str, Census]]) -> dict[str, Census]:
    """Stops counting a column once it has more distinct values, or text, than a category may."""
    waiting: dict[str, list[Census]] = defaultdict(list)
    full: set[str] = set()
    for part in parts:
        room = _CENSUS_BYTES // max(len(part), 8)
        for name in part.keys() - full:
            (group := waiting[name]).append(part[name])
            if len(group) > 16 or sum(each.values.nbytes for each in group[1:]) > room / 2:
                group[:] = [Census.merge(group)]
            if len(group[0].values) > limits.LEVELS or group[0].values.nbytes > room:
                full.add(name)
        if len(full) == len(part):
            break
    return {name: Census.merge(waiting[name]) for name in sorted(waiting)}


class SettlingReader:
    """A model trained on Parquet cannot say how 03/04/2024 is meant, but the whole column may."""

    def __init__(
        self,
        columns: Sequence[Column],
        required: Container[str],
        partitions: Sequence[Partition],
        options: Reading,
    ) -> None:
        if options != Reading():
            columns = [replace(each, format=each.format.overruled(options)) for each in columns]
        self._columns = {each.name: each for each in columns}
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
            census = merge_censuses(parts)[name]
            self._columns[name] = reformat(self._columns[name], census, context)
            self._settled.add(name)
