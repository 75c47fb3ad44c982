"""Tables that are already in memory, as a partition like any file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from linreg.base import storage
from linreg.base.errors import InputError
from linreg.schema.chunk import (
    HEAD_ROWS,
    Chunk,
    Header,
    PendingChunk,
    Request,
    clean_header,
    row_locator,
)
from linreg.sources.batches import blanked, rows_at_once
from linreg.sources.stored_types import StoredTypes
from linreg.sources.unpacking import long_bytes, oversized, refuse_oversized


@dataclass(frozen=True)
class MemoryTable:
    table: pa.Table
    label: str = "the table"
    digest: str = ""
    stretch: int = 1  # how many of the usual batches make one
    header: Sequence[str] = ()  # with the columns that were left out, if any were

    constants = notices = ()
    snapshot = "a table in memory"
    stamp = None

    @classmethod
    def of(cls, data: Any, request: Request | None = None) -> "MemoryTable":
        """From an Arrow table, a data frame, a mapping of columns or a list of records.

        With a request, the columns that it does not want may be left out.
        """
        if isinstance(data, list):
            names = dict.fromkeys(name for record in data for name in record)
            data = {name: [record.get(name) for record in data] for name in names}
        if isinstance(data, np.ndarray):
            raise InputError("columns are matched by name, so pass a data frame, not an array")
        if isinstance(data, Mapping) or hasattr(data, "iloc"):
            labels = list(data) if isinstance(data, Mapping) else data.columns.tolist()
            header = _header(tuple(map(str, labels)))
            kept = request.selects(header) if request else list(header)
            places = {name: at for at, name in enumerate(header)}
            columns = [_column(data, labels, places[name]) for name in kept]
            table = pa.Table.from_arrays(list(map(_arrow, columns)), kept)
        else:
            table = pa.table(data)
            header = _header(tuple(table.column_names))
            kept = list(header)
        return cls(StoredTypes(table.schema).restore(table).rename_columns(kept), header=header)

    @property
    def version(self) -> str:
        return self.digest

    def identified(self, digest: str | None) -> Self:
        starts = range(0, len(self.table) or 1, 16 * HEAD_ROWS)  # so that no whole copy is made
        parts = (storage.digest(self.table.slice(at, starts.step)) for at in starts)
        return replace(self, digest=digest or storage.digest(*parts))

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        header = self.header or clean_header(self.table.column_names, self.label)
        table = self.table.select(request.selects(header))
        coded = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        sizes = {name: sum(map(long_bytes, table[name].chunks)) for name in coded}
        blank = oversized(sizes, {name: table[name].get_total_buffer_size() for name in coded})
        if blank and request.head_only:
            table = pa.table(blanked(table[:HEAD_ROWS].combine_chunks().to_batches()[0], blank))
        else:
            refuse_oversized(blank, self.label)
        size = sum(size for name, size in sizes.items() if name not in blank)
        rows = rows_at_once(request, table.num_columns, size / max(len(self.table), 1))
        rows *= 1 if request.head_only else self.stretch
        for start in range(0, max(len(table), 1), rows):
            part, last = table.slice(start, rows), start + rows >= len(self.table)
            yield partial(Chunk, part, header, self.label, row_locator(start), start == 0, last)


@lru_cache(maxsize=8)
def _header(names: tuple[str, ...]) -> Header:
    return clean_header(names, "the table")


def _column(data: Any, labels: Sequence[Any], at: int) -> Any:
    """A pandas series takes longer to make than a row to predict, so it is skipped if it can be."""
    if bare := getattr(type(data), "_get_column_array", None):
        cells = bare(data, at)
        if cells.dtype.kind not in "mM":  # Arrow knows those only as a series
            return cells
    return data[labels[at]]


def _arrow(cells: Any) -> Any:
    dtype = getattr(cells, "dtype", None)
    if np.isscalar(cells) or not hasattr(cells, "__iter__"):  # one row's value
        cells = [cells]
    elif isinstance(dtype, np.dtype) and dtype == np.float64:
        return pa.array(np.asarray(cells))  # NaN stays NaN, which spares a pass over the column
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        import pandas as pd

        return pa.array([None if pd.isna(cell) else str(cell) for cell in cells], pa.string())
