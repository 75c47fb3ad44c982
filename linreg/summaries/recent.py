"""The newest targets of each series, kept with a summary for the seasonal baseline."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Floats, Hashes, Indices
from linreg.schema.hashing import row_hashes, scramble
from linreg.terms.schema import Batch, Schema

_KEPT = 20_000


def series_of(schema: Schema, batch: Batch) -> Hashes:
    """Rows of one series share the key, less the time; without one, all their levels."""
    levels = (name for name in schema.feature_columns() if schema.column(name).kind == "category")
    keys = [name for name in schema.key if schema.column(name).kind in ("category", "number")]
    names = {*keys} - {schema.time} or {*levels}
    return row_hashes(batch.table, sorted(names), len(batch.rows))


def times_of(schema: Schema, batch: Batch) -> Floats:
    """Each row's time; for dates, in whole hours."""
    times = schema.times(batch)
    return np.floor(times * 24 + 1e-6) if schema.column(str(schema.time)).kind == "date" else times


def labels(series: Hashes, times: Floats) -> Hashes:
    return series + scramble((times + 0.0).view(np.uint64), 3)


class Recent(Struct, array_like=True):
    """Sums for each series and time. The same pair may come twice."""

    series: Hashes
    times: Floats
    weights: Floats
    totals: Floats  # of the weighted target

    @classmethod
    def of(cls, series: Hashes, times: Floats, batch: Batch, chosen: Indices) -> "Recent":
        series, times = series[chosen], times[chosen]
        weights, target = batch.rows.weight_column()[chosen], batch.rows.target[chosen]
        _, firsts, same = np.unique(labels(series, times), return_index=True, return_inverse=True)
        sums = (np.bincount(same, each) for each in (weights, weights * target))
        return cls.merge([cls(series[firsts], times[firsts], *(x.astype(float) for x in sums))])

    @classmethod
    def merge(cls, parts: Sequence["Recent"]) -> "Recent":
        """Keeps the newest times, each whole."""
        series, times, weights, totals = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in cls.__struct_fields__
        )
        if len(times) <= _KEPT:
            return cls(series, times, weights, totals)
        kept = times >= np.partition(times, -_KEPT)[-_KEPT]
        return cls(series[kept], times[kept], weights[kept], totals[kept])
