"""Tables that are already in memory, as a partition like any file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from linreg.base import storage
from linreg.base.arrays import Floats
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

_FLOAT = np.dtype(np.float64)
_PLAIN_TYPES = (pa.large_string(), pa.string(), pa.float64(), pa.int64())  # need no restoring


@dataclass(frozen=True)
class MemoryTable:
    table: pa.Table
    label: str = "the table"
    digest: str = ""
    stretch: int = 1  # how many of the usual batches make one
    header: Sequence[str] = ()  # with the columns that were left out, if any were
    floats: Mapping[str, Floats] = field(default_factory=dict)  # see `Chunk.floats`

    constants = notices = ()
    snapshot = "a table in memory"
    stamp = None

    @classmethod
    def of(cls, data: Any, request: Request | None = None) -> "MemoryTable":
        """From an Arrow table, a data frame, a mapping of columns, a record or a list of them.

        With a request, it serves only that: `table` may lack some columns.
        """
        if isinstance(data, list) and all(isinstance(each, Mapping) for each in data):
            names = dict.fromkeys(name for record in data for name in record)
            data = {name: [record.get(name) for record in data] for name in names}
        elif isinstance(data, np.ndarray | list | tuple):
            raise InputError("columns are matched by name, so pass a data frame, not an array")
        elif hasattr(data, "iloc") and data.ndim == 1:  # one row of a frame
            data = data.to_dict()
        if not (isinstance(data, Mapping) or hasattr(data, "iloc")):
            table = pa.table(data)
            header = _header(tuple(table.column_names))
            return cls(_restored(table).rename_columns(header), header=header)
        header, columns = _columns(data, request)
        floats = {name: cells for name, cells in columns.items() if request and _is_floats(cells)}
        if floats and len(floats) == len(columns):
            floats.popitem()  # the table needs a column to count the rows by
        arrays = {name: _arrow(cells) for name, cells in columns.items() if name not in floats}
        if len(set(map(len, (*floats.values(), *arrays.values())))) > 1:
            raise InputError("the table's columns differ in length")
        table = pa.Table.from_arrays(list(arrays.values()), list(arrays))
        is_plain = all(each.type in _PLAIN_TYPES for each in arrays.values())
        return cls(table if is_plain else _restored(table), header=header, floats=floats)

    @property
    def version(self) -> str:
        return self.digest

    def identified(self, digest: str | None) -> Self:
        starts = range(0, len(self.table) or 1, 16 * HEAD_ROWS)  # so that no whole copy is made
        parts = (storage.digest(self.table.slice(at, starts.step)) for at in starts)
        return replace(self, digest=digest or storage.digest(*parts))

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        header = self.header or clean_header(self.table.column_names, self.label)
        names = request.selects(header)
        table = self.table.select([name for name in names if name not in self.floats])
        coded = [each.name for each in table.schema if pa.types.is_dictionary(each.type)]
        sizes = {name: sum(map(long_bytes, table[name].chunks)) for name in coded}
        blank = oversized(sizes, {name: table[name].get_total_buffer_size() for name in coded})
        if blank and request.head_only:
            table = pa.table(blanked(table[:HEAD_ROWS].combine_chunks().to_batches()[0], blank))
        else:
            refuse_oversized(blank, self.label)
        size = sum(size for name, size in sizes.items() if name not in blank)
        rows = rows_at_once(request, len(names), size / max(len(self.table), 1))
        rows *= 1 if request.head_only else self.stretch
        for start in range(0, max(len(table), 1), rows):
            part, last = table.slice(start, rows), start + rows >= len(self.table)
            floats = {name: cells[start : start + rows] for name, cells in self.floats.items()}
            where = self.label, row_locator(start), start == 0, last
            yield partial(Chunk, part, header, *where, floats=floats)


@lru_cache(maxsize=8)
def _header(names: tuple[str, ...]) -> Header:
    return clean_header(names, "the table")


def _restored(table: pa.Table) -> pa.Table:
    return StoredTypes(table.schema).restore(table)


def _columns(data: Any, request: Request | None) -> tuple[Header, dict[str, Any]]:
    """The names of a frame's or a mapping's columns, and the cells of those that are wanted."""
    labels = list(data) if isinstance(data, Mapping) else data.columns.tolist()
    header = _header(tuple(map(str, labels)))
    wanted = set(request.selects(header) if request else header)
    if isinstance(data, Mapping):
        pairs = zip(header, data.values(), strict=True)
        return header, {name: _as_column(cells) for name, cells in pairs if name in wanted}
    # A series takes longer to make than a row to predict, so it is skipped if it can be.
    bare = getattr(data, "_get_column_array", None)
    columns = {}
    for at, name in enumerate(header):
        if name in wanted:
            cells = bare(at) if bare else None
            # Arrow knows pandas' times only as a series.
            columns[name] = data[labels[at]] if cells is None or cells.dtype.kind in "mM" else cells
    return header, columns


def _as_column(cells: Any) -> Any:
    """One row's value becomes a column."""
    if isinstance(cells, float) and cells == cells:
        return np.array([cells])
    return [cells] if np.isscalar(cells) or not hasattr(cells, "__iter__") else cells


def _is_floats(cells: Any) -> bool:
    return type(cells) is np.ndarray and cells.dtype == _FLOAT and cells.ndim == 1


def _arrow(cells: Any) -> Any:
    if isinstance(dtype := getattr(cells, "dtype", None), np.dtype) and dtype == _FLOAT:
        return pa.array(np.asarray(cells))  # NaN stays NaN, which spares a pass over the column
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        import pandas as pd

        return pa.array([None if pd.isna(cell) else str(cell) for cell in cells], pa.string())
