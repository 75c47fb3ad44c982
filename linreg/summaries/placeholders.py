"""Finds numbers such as -999 that stand for missing values: they lie far from all the others."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Floats
from linreg.base.errors import InputError, quoted
from linreg.base.parallel import ordered_map
from linreg.base.settings import Reading
from linreg.schema.chunk import PendingChunk
from linreg.schema.columns import Column, request_for, to_floats, typed
from linreg.schema.missing import placeholder
from linreg.sources.partition import Partition

_LEAST_ROWS = 10


class Extremes(Struct):
    """The suspect values at a column's ends, and the range of the rest."""

    suspects: dict[str, int]
    low: float = math.inf
    high: float = -math.inf
    rows: int = 0

    @classmethod
    def of(cls, values: Floats) -> "Extremes":
        values, suspects = values[np.isfinite(values)], {}
        for end in (np.min, np.max):
            while len(values) and (text := placeholder(value := float(end(values)))):
                suspects[text] = int((values == value).sum())
                values = values[values != value]
        low, high = values.min(initial=math.inf), values.max(initial=-math.inf)
        return cls(suspects, float(low), float(high), len(values))

    @classmethod
    def merge(cls, parts: Sequence["Extremes"]) -> "Extremes":
        return cls(
            dict(sum((Counter(part.suspects) for part in parts), Counter())),
            min(part.low for part in parts),
            max(part.high for part in parts),
            sum(part.rows for part in parts),
        )

    def sets_apart(self, value: float) -> bool:
        """It is further from the others than they reach, or the only one below zero, by far."""
        gap = max(self.low - value, value - self.high)
        return gap > self.high - self.low or (value <= -99 and self.low >= 0)

    def placeholders(self) -> list[str]:
        if self.rows < _LEAST_ROWS or self.low == self.high:
            return []
        # A long tail ends in 99 by chance, but not twice. Among 49 and 299, 999 is one more price.
        are_prices = all(f"{end:.12g}".endswith("9") for end in (self.low, self.high))
        return sorted(
            text
            for text, count in self.suspects.items()
            if self.sets_apart(float(text)) and (count > 1 or abs(float(text)) > 100)
            if not (are_prices and 0 < float(text) < 20 * self.high)
        )


def refuse_in_target(label: str, target: str, texts: Sequence[str]) -> None:
    if texts:
        raise InputError(
            f"{label}: the target column {quoted(target)} holds {texts[0]}, "
            f"far from all its other values; if that means missing, say `missing={texts[0]}`, "
            "and if it is real, name the column in `numeric`"
        )


def read_extremes(
    partition: Partition,
    columns: Sequence[Column],
    target: str,
    options: Reading,
    chunks: int | None,
) -> list[Extremes]:
    def look(pending: PendingChunk) -> list[Extremes]:
        chunk = pending()
        return [Extremes.of(to_floats(typed(chunk, column))) for column in columns]

    pending = islice(partition.chunks(request_for(columns, [target], options)), chunks)
    return merge_extremes(ordered_map(look, pending))


def merge_extremes(parts: Iterable[list[Extremes]]) -> list[Extremes]:
    return [Extremes.merge(each) for each in zip(*parts, strict=True)]
