"""Names for array types, and memory for those that are made batch after batch."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Codes = NDArray[np.int32]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)

_CACHED_CELLS = 16_000


def strips(rows: int, columns: int) -> list[slice]:
    """Runs of a matrix's rows that stay in the cache. Temporaries of its whole size are dear."""
    step = max(4, _CACHED_CELLS // max(columns, 1))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def pooled(rows: int, columns: int) -> Floats:
    """An empty matrix from Arrow's pool, which aligns it and reuses memory without page faults."""
    return np.frombuffer(pa.allocate_buffer(8 * rows * columns)).reshape(rows, columns)


def read_only(values: Floats) -> Floats:
    """In one piece and not writeable, as Arrow's are, so that a kernel compiles once for both."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
