"""Tables that are already in memory, as a source like any file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from linreg.base.errors import InputError
from linreg.reading.chunk import (
    HEAD_ROWS,
    Chunk,
    PendingChunk,
    Request,
    clean_header,
    row_locator,
    without_views,
)


def batch_rows(columns: int) -> int:
    """Rows per batch: enough to hide Python's overhead, few enough to keep memory flat."""
    return min(200_000, max(2_048, 5_000_000 // max(columns, 1)))


@dataclass(frozen=True)
class MemoryTable:
    table: pa.Table
    label: str = "the table"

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
        table = without_views(pa.table(data))
        return cls(table.rename_columns(list(clean_header(table.column_names, "the table"))))

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        header = clean_header(self.table.column_names, self.label)
        table = self.table.select(request.selects(header))
        rows = HEAD_ROWS if request.head_only else batch_rows(table.num_columns)
        for start in range(0, max(len(table), 1), rows):
            part, last = table.slice(start, rows), start + rows >= len(table)
            yield partial(Chunk, part, header, self.label, row_locator(start), start == 0, last)


def _arrow(cells: Any) -> Any:
    if getattr(cells, "dtype", None) == np.float64:
        return pa.array(np.asarray(cells))  # NaN stays NaN, which spares a pass over the column
    kind = str(getattr(cells, "dtype", ""))
    if kind.startswith("period"):
        cells = cells.dt.to_timestamp()
    elif kind == "category" and str(cells.cat.categories.dtype).startswith(("interval", "period")):
        cells = cells.cat.rename_categories(str)
    if np.isscalar(cells) or cells is None:
        cells = [cells]
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        import pandas as pd

        return pa.array([None if pd.isna(cell) else str(cell) for cell in cells], pa.string())
