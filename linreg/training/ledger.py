"""What a run remembers of the data it accepted, for the next run's checks."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from linreg.base.arrays import Floats, Hashes, Mask
from linreg.base.errors import InputError
from linreg.base.storage import pack, unpack
from linreg.schema.chunk import loose
from linreg.schema.columns import to_floats
from linreg.schema.levels import MISSING
from linreg.summaries.ingest import Ingested
from linreg.summaries.summary import HASHES_KEPT
from linreg.terms.schema import Schema
from linreg.training.normal import Spread
from linreg.training.volatility import hashed_cells


def _drop_sizes(stored: dict[str, Any]) -> None:
    """Format 2 has quantiles. Until they are stored, the checks take them from the known rows."""
    for name, old in stored["numbers"].items():
        stored["numbers"][name] = {"missing": old["missing"]}


# Each takes a decoded ledger from the format of its number to the next, in place.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _drop_sizes}
FORMAT = len(MIGRATIONS) + 1

# Kinds of finding that, once accepted, are taken to be how this data comes.
Waivable = Literal["respelled levels", "late targets"]


class NumberHistory(Struct):
    missing: float
    spread: Spread | None = None  # None with too few values, or only one
    low: float = math.inf  # of the accepted values, credible or not
    high: float = -math.inf

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> "NumberHistory":
        values = to_floats(cells.combine_chunks())
        present = values[~np.isnan(values)]
        ends = float(present.min(initial=math.inf)), float(present.max(initial=-math.inf))
        return cls(1 - len(present) / max(len(values), 1), Spread.of(present), *ends)

    def has_reached(self, values: Floats, times: float = 2) -> Mask:
        """Whether each lies within that many times the accepted range, from the median."""
        median = self.spread.median if self.spread else 0
        reached = median + (values - median) / times
        return (self.low <= reached) & (reached <= self.high)


class LevelHistory(Struct):
    levels: pa.Array
    missing: float
    novelty: float  # the share of rows that would bring a new level anyway


class Delivery(Struct):
    """The rows that were new on one night."""

    rows: int = 0  # none where they are not known
    medians: dict[str, float] = {}  # by input column


class Ledger(Struct):
    format: int
    files: dict[str, str]  # digests, by label
    row_hashes: Hashes  # sorted
    key_hashes: Hashes
    numbers: dict[str, NumberHistory]  # by input column
    categories: dict[str, LevelHistory]
    cells: dict[str, Hashes]  # of some rows, to know them again when a column changes
    features: list[str]  # the columns behind the terms
    newest: float | None  # the latest time
    waived: set[Waivable] = field(name="habits")
    target_ends: Floats = field(default_factory=lambda: np.zeros(0))
    last: Delivery = field(default_factory=Delivery)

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
    def of(
        cls, ingested: Ingested, waived: Iterable[Waivable] = (), last: Delivery | None = None
    ) -> "Ledger":
        schema, traces, moments = ingested.schema, ingested.traces, ingested.everything
        assert traces is not None
        sample = ingested.sample().table
        numbers = {loose(name): NumberHistory.of(sample[name]) for name in number_names(schema)}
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
        ledger = cls(
            FORMAT, files, *hashes, numbers, categories, cells, features, newest, {*waived}
        )
        ledger.target_ends, ledger.last = traces.target_ends, last or Delivery()
        return ledger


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
    """The input columns that hold measurements, with the target last."""
    features = sorted(schema.feature_columns() - {schema.target, schema.time})
    return [*(name for name in features if schema.column(name).kind == "number"), schema.target]
