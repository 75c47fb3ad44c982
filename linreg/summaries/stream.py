"""The training rows, for the few steps that need more than their summary."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from linreg.base.parallel import ordered_map
from linreg.schema.chunk import PendingChunk
from linreg.sources.partition import ChangedError, Partition
from linreg.summaries.scan import usable
from linreg.summaries.split import Split
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.terms.schema import Schema

T = TypeVar("T")


class RowStream(Protocol):
    def map(self, function: Callable[[Rows], T]) -> Iterator[T]:
        """The function of each batch, in order. They suit the design, and are never empty."""
        ...


@dataclass(frozen=True)
class HeldRows:
    """Rows in memory."""

    rows: Rows

    def map(self, function: Callable[[Rows], T]) -> Iterator[T]:
        step = 65_536 if self.rows.numbers.shape[1] <= 256 else 12_500
        return ordered_map(
            function, (self.rows[at : at + step] for at in range(0, len(self.rows), step))
        )


@dataclass(frozen=True)
class SourceRows:
    """Rows read anew from their sources. Held-out rows never leave it."""

    sources: Sequence[Partition]
    schema: Schema
    design: Design
    split: Split | None

    def map(self, function: Callable[[Rows], T]) -> Iterator[T]:
        schema, split = self.schema, self.split
        columns = schema.needed(whole=bool(split and not split.by_time and not schema.key))
        # With a split, the training rows are taken out of each batch before they are used.
        request = replace(schema.request(columns), is_copied=bool(split))

        def apply(pending: PendingChunk) -> list[T]:
            batch = schema.read(pending(), columns)
            kept = usable(rows := self.design.shape.on_its_scale(batch.rows))
            if split:
                kept &= split.trains(split.positions(batch.table))
            if not kept.any():
                return []
            rows = self.design.align(rows if kept.all() else rows[np.flatnonzero(kept)])
            if rows.codes.size and rows.codes.min() < 0:  # the kernels trust the codes
                raise ChangedError.of(batch.chunk.origin)
            return [function(rows)]

        chunks = (pending for source in self.sources for pending in source.chunks(request))
        for results in ordered_map(apply, chunks):
            yield from results
