"""How often each text stands in a column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from linreg.base import limits
from linreg.base.parallel import ordered_map
from linreg.base.settings import Reading
from linreg.reading import levels
from linreg.reading.chunk import PendingChunk, Request
from linreg.reading.columns import is_text
from linreg.reading.partition import Partition


class Census(Struct):
    values: pa.Array
    counts: pa.Array

    @classmethod
    def of(cls, cells: pa.Array) -> "Census":
        text = cells.cast(pa.string()) if is_text(cells.type) else levels.as_text(cells)
        return cls(*pc.value_counts(pc.fill_null(text, "")).flatten())

    @classmethod
    def merge(cls, parts: Sequence["Census"]) -> "Census":
        if len(parts) == 1:
            return parts[0]
        values = pa.concat_arrays([part.values for part in parts]).dictionary_encode()
        counts = np.concatenate([part.counts.to_numpy() for part in parts])
        totals = np.bincount(values.indices.to_numpy(), counts)
        return cls(values.dictionary, pa.array(totals.astype(np.int64)))

    def rows(self, where: pa.Array) -> int:
        return int(pc.sum(self.counts.filter(where), min_count=0).as_py())


def take_census(
    partition: Partition, names: Sequence[str], anchors: Sequence[str], options: Reading
) -> dict[str, Census]:
    def count(pending: PendingChunk) -> dict[str, Census]:
        chunk = pending()
        found = {name: chunk.find(name) for name in names}
        nothing = pa.array([], pa.string())
        return {name: Census.of(cells or nothing) for name, cells in found.items()}

    request = Request(tuple(anchors), options, wanted=frozenset(names))
    return merge_censuses(ordered_map(count, partition.chunks(request)), batch=16)


def merge_censuses(parts: Iterable[Mapping[str, Census]], batch: int = 64) -> dict[str, Census]:
    """Stops counting a column once it has more distinct values than a category may."""
    remaining: Iterator[Mapping[str, Census]] = iter(parts)
    totals = dict(next(remaining))
    while (names := [name for name in totals if len(totals[name].values) <= limits.LEVELS]) and (
        group := list(islice(remaining, batch))
    ):
        for name in names:
            totals[name] = Census.merge([totals[name], *(part[name] for part in group)])
    return totals
