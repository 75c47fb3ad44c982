"""A table or query as it was at one moment. A run makes several passes, so it reads a copy."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from linreg.base.errors import InputError
from linreg.base.parallel import checkpoint
from linreg.base.settings import Reading
from linreg.schema.chunk import PendingChunk, Request, clean_header
from linreg.sources.batches import as_chunks, bounded, gathered
from linreg.sources.databases import duck, postgres, sqlite
from linreg.sources.databases.addresses import Address
from linreg.sources.databases.spool import Spool

# Each yields an empty batch first, so that a result without rows still has columns.
_READERS = {"PostgreSQL": postgres.read, "SQLite": sqlite.read, "DuckDB": duck.read}
_WIDENING = [pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string()]
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class Snapshot:
    label: str
    snapshot: str
    spool: Spool
    schema: pa.Schema  # wide enough for every batch

    constants = notices = ()
    stamp = None

    @property
    def digest(self) -> str:
        return self.spool.digest

    version = digest

    def identified(self, digest: str | None) -> Self:
        return self

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        fields = [self.schema.field(name) for name in request.selects(self.schema.names)]
        batches = (
            pa.record_batch([_widened(batch[f.name], f.type) for f in fields], pa.schema(fields))
            for batch in self.spool
        )
        sized = bounded(batches, self.spool.size, self.label, request)
        return as_chunks(sized, self.schema, self.label)


def take_snapshot(address: Address, options: Reading) -> Snapshot:
    if address.engine != "PostgreSQL" and not Path(address.target).is_file():
        raise InputError(f"{address.label} matches no file")
    try:
        return _copied(address, options)
    except ConnectionError:  # from the start, as a new transaction sees other rows
        time.sleep(_RETRY_SECONDS)
        return _copied(address, options)


def _copied(address: Address, options: Reading) -> Snapshot:
    label, began = f"{address.label}/{options.table or 'query'}", datetime.now(UTC)
    types: dict[str, pa.DataType] = {}

    def noted(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows = 0
        for batch in batches:
            names = list(clean_header(batch.schema.names, label))
            batch = pa.record_batch(list(map(_with_durations, batch.columns)), names)
            for field in batch.schema:
                types[field.name] = _wider(types.get(field.name, field.type), field.type)
            rows += len(batch)
            checkpoint(f"{label}: {rows:,} rows fetched")
            yield batch

    spool = Spool.of(gathered(noted(_READERS[address.engine](address, options))))
    return Snapshot(label, f"{label} at {began:%Y-%m-%d %H:%M:%S} UTC", spool, pa.schema(types))


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Types vary between batches in SQLite, and for a NUMERIC without declared digits."""
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    is_ranked = one in _WIDENING and other in _WIDENING
    return max(one, other, key=_WIDENING.index) if is_ranked else pa.binary()


def _widened(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if cells.type == kind:
        return cells
    if cells.type == pa.bool_():  # as they were stored
        cells = cells.cast(pa.int64())
    return (cells.cast(pa.string()) if kind == pa.binary() else cells).cast(kind, safe=False)


def _with_durations(cells: pa.Array) -> pa.Array:
    """A month of an interval counts as 30 days, as it does when the databases compare them."""
    if cells.type != pa.month_day_nano_interval():
        return cells
    parts = np.frombuffer(cells.buffers()[1] or b"", _INTERVAL, cells.offset + len(cells))
    days = 30 * parts["months"].astype(np.int64) + parts["days"]
    micros = (days * 86_400 * 10**6 + parts["nanoseconds"] // 1000)[cells.offset :]
    return pa.array(micros, pa.duration("us"), mask=np.asarray(cells.is_null()))
