"""What a run remembers of the data it accepted, for the next run's checks."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from linreg.base.arrays import Floats, Hashes
from linreg.base.errors import InputError
from linreg.base.storage import pack, unpack
from linreg.schema.chunk import loose
from linreg.schema.levels import MISSING
from linreg.summaries.ingest import Ingested
from linreg.summaries.summary import HASHES_KEPT, mean_log_size
from linreg.terms.rows import Rows
from linreg.terms.schema import Schema
from linreg.training.volatility import hashed_cells

# Each takes a decoded ledger from the format of its number to the next, in place.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {}
FORMAT = len(MIGRATIONS) + 1

# Kinds of finding that, once accepted, are taken to be how this data comes.
Waivable = Literal["respelled levels", "late targets"]


class NumberHistory(Struct):
    sizes: Floats  # the mean log size in each run of consecutive rows
    short_sizes: Floats
    spread: float  # the mean log distance from the median
    missing: float
    nonzero: float
    negative: float


class LevelHistory(Struct):
    levels: pa.Array
    missing: float
    novelty: float  # the share of rows that would bring a new level anyway


class Ledger(Struct):
    format: int
    files: dict[str, str]  # digests, by label
    row_hashes: Hashes  # sorted
    key_hashes: Hashes
    numbers: dict[str, NumberHistory]
    categories: dict[str, LevelHistory]
    cells: dict[str, Hashes]  # of some rows, to know them again when a column changes
    features: list[str]  # the columns behind the terms
    newest: float | None  # the latest time
    waived: set[Waivable] = field(name="habits")

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ledger":
        stored = unpack(data, dict[str, Any])
        if (version := stored["format"]) > FORMAT:
            raise InputError(
                f"the checks' history is in format {version}, from a newer linreg, and this one "
                f"reads up to format {FORMAT}; upgrade linreg"
            )
        for older in range(version, FORMAT):
            MIGRATIONS[older](stored)
        return unpack(pack(stored | {"format": FORMAT}), cls)

    def covers(self, schema: Schema) -> bool:
        names = [*number_names(schema), *(term.name for term in schema.categories)]
        names = [name for name in names if name not in schema.added]
        return all(loose(name) in self.numbers or loose(name) in self.categories for name in names)

    @classmethod
    def of(cls, ingested: Ingested, waived: Iterable[Waivable] = ()) -> "Ledger":
        schema, traces, moments = ingested.schema, ingested.traces, ingested.everything
        assert traces is not None
        rows = schema.read_typed(ingested.sample().table).rows
        values = with_target(rows)
        missing, spreads = moments.missing_weights() / moments.weight, log_spread(values)
        numbers = {
            loose(name): NumberHistory(
                traces.scales[:, at],
                traces.short_scales[:, at],
                float(spreads[at]),
                float(missing[at]),
                float(np.mean(np.abs(values[:, at]) > 0)),
                negative_share(values[:, at]),
            )
            for at, name in enumerate(number_names(schema))
            if name not in schema.added  # time moves on, which is no fault
        }
        counts = moments.by_category(moments.level_weights * moments.rows / moments.weight)
        categories = {
            loose(term.name): LevelHistory(
                names,
                float(count[pc.equal(names, MISSING).to_numpy(False)].sum() / moments.rows),
                float((count < 1.5).sum() / moments.rows),
            )
            for term, names, count in zip(schema.categories, moments.levels, counts, strict=False)
        }
        hashes = np.sort(traces.row_hashes), np.sort(traces.key_hashes)
        cells = hashed_cells(ingested, most=max(100, 100_000 // len(schema.columns)))
        newest = max((each.last for each in ingested.timelines.values()), default=None)
        files, features = digests_of(ingested), sorted(schema.feature_columns())
        return cls(FORMAT, files, *hashes, numbers, categories, cells, features, newest, {*waived})


class Tally:
    """How often each hash occurs, for the hashes small enough to have been kept."""

    def __init__(self, hashes: Hashes) -> None:
        self._hashes = np.sort(hashes)
        self.horizon = self._hashes[-1] if len(hashes) >= HASHES_KEPT else np.uint64(2**64 - 1)

    def count(self, hashes: Hashes) -> np.ndarray:
        return np.searchsorted(self._hashes, hashes, "right") - np.searchsorted(
            self._hashes, hashes
        )

    def repeated_share(self) -> float:
        same = self._hashes[1:] == self._hashes[:-1]
        return float(np.mean(np.append(same, False) | np.append(False, same)))


def digests_of(ingested: Ingested) -> dict[str, str]:
    """By label, for the files within the window."""
    return {source.label: ingested.digests[source.label] for source in ingested.sources}


def number_names(schema: Schema) -> list[str]:
    return [*(term.name for term in schema.numbers), schema.target]


def with_target(rows: Rows) -> Floats:
    return np.column_stack([rows.numbers, rows.target])


def negative_share(values: Floats) -> float:
    return float((values < 0).sum() / max((~np.isnan(values)).sum(), 1))


def log_spread(values: Floats) -> Floats:
    thinned = values[:: len(values) // 3000 + 1]
    present = (~np.isnan(thinned)).sum(axis=0)
    medians = np.take_along_axis(
        np.sort(thinned, axis=0), (np.maximum(present - 1, 0) // 2)[None], 0
    )
    return mean_log_size(thinned - medians)
