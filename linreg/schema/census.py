"""How often each text stands in a column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from linreg.schema import levels
from linreg.schema.columns import is_text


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
