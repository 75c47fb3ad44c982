"""Tables that are already in memory, as a partition like any file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from linreg.base import storage
from linreg.base.errors import InputError
from linreg.schema.chunk import HEAD_ROWS, Chunk, PendingChunk, Request, clean_header, row_locator
from linreg.sources.batches import blanked, rows_at_once
from linreg.sources.stored_types import StoredTypes
from linreg.sources.unpacking import long_bytes, oversized, refuse_oversized


@dataclass(frozen=True)
class MemoryTable:
    table: pa.Table
    label: str = "the table"
    digest: str = ""
    stretch: int = 1  # how many of the usual batches make one

    constants = notices = ()
    snapshot = "a table in memory"
    stamp = None

    @classmethod
    def of(cls, data: Any) -> "MemoryTable":
        """From an Arrow table, a data frame, a mapping of columns or a list of records."""
        if isinstance(data, list):
            names = dict.fromkeys(name for record in data for name in record)
            data = {name: [record.get(name) for record in data] for name in names}
        if isinstance(data, Mapping) or hasattr(data, "iloc"):
            pairs = list(data.items())
            data = pa.table([_arrow(cells) for _, cells in pairs], [str(name) for name, _ in pairs])
        if isinstance(data, np.ndarray):
            raise InputError("columns are matched by name, so pass a data frame, not an array")
        table = pa.table(data)
        header = clean_header(table.column_names, "the table")
        return cls(StoredTypes(table.schema).restore(table).rename_columns(header))

    @property
    def version(self) -> str:
        return self.digest

    def identified(self, digest: str | None) -> Self:
        starts = range(0, len(self.table) or 1, 16 * HEAD_ROWS)  # so that no whole copy is made
        parts = (storage.digest(self.table.slice(at, starts.step)) for at in starts)
        return replace(self, digest=digest or storage.digest(*parts))

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        header = clean_header(self.table.column_names, self.label)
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


def _arrow(cells: Any) -> Any:
    if getattr(cells, "dtype", None) == np.float64:
        return pa.array(np.asarray(cells))  # NaN stays NaN, which spares a pass over the column
    if np.isscalar(cells) or cells is None:
        cells = [cells]
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        import pandas as pd

        return pa.array([None if pd.isna(cell) else str(cell) for cell in cells], pa.string())
