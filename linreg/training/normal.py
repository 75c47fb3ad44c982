"""What is normal for a column or for the champion's errors, in a way that bad rows cannot move."""

import math

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Floats

PERCENTS = np.array([0, 1, 2.5, 5, *range(10, 91, 5), 95, 97.5, 99, 100])
LEAST_ROWS = 10
_GAP = 3.0


class Spread(Struct):
    """The values that hang together with the bulk. Those beyond a wide gap are left out."""

    quantiles: Floats  # at PERCENTS
    below: float  # how far from the median a value can credibly lie
    above: float

    @classmethod
    def of(cls, values: Floats) -> "Spread | None":
        values = np.sort(values[np.isfinite(values)])
        if len(values) < LEAST_ROWS or values[0] == values[-1]:
            return None
        offsets = values - _percentiles(values, 50)
        least = float(_percentiles(np.sort(np.abs(offsets[offsets != 0])), 80))
        (down, below), (up, above) = (_reach(side * offsets, least) for side in (-1, 1))
        kept = values[(offsets >= -down) & (offsets <= up)]
        return cls(_percentiles(kept, PERCENTS), below, above)

    def at(self, percents: float | Floats) -> Floats:
        return np.asarray(np.interp(percents, PERCENTS, self.quantiles))

    @property
    def median(self) -> float:
        return float(self.at(50))

    def remoteness(self, values: Floats) -> Floats:
        """Above 1 for a value that is not credible."""
        offsets = values - self.median
        return np.asarray(np.maximum(offsets / self.above, -offsets / self.below))


def _percentiles(ordered: Floats, percents: float | Floats) -> Floats:
    """NumPy's own take several times as long, which tells on thousands of columns."""
    places = np.arange(len(ordered))
    return np.asarray(np.interp(percents / 100 * places[-1], places, ordered))


def _reach(offsets: Floats, least: float) -> tuple[float, float]:
    """The last offset before a gap, and the furthest credible one: further, in a long tail."""
    side = np.sort(offsets[offsets > 0])
    start = max(least, float(side[int(0.7 * len(side))]) if len(side) >= LEAST_ROWS else 0)
    tail = np.append(start, side[side > start])
    gaps = np.flatnonzero(tail[1:] > _GAP * tail[:-1])
    last = float(tail[gaps[0] if len(gaps) else -1])
    return last, last * max(_GAP, last / start / 2)


class UsualErrors(Struct):
    """Of target less prediction, on accepted rows."""

    spread: Spread
    mean_size: float

    @classmethod
    def of(cls, errors: Floats, least: float) -> "UsualErrors":
        """`least` is the size of rounding, so that an exact fit has some tolerance."""
        spread = Spread.of(errors)
        if spread is None or spread.at(90) - spread.at(10) < least:
            return cls.gaussian(least)
        sizes = np.abs(errors)
        return cls(spread, float(np.minimum(sizes, 3 * np.quantile(sizes, 0.8)).mean()))

    @classmethod
    def gaussian(cls, rmse: float) -> "UsualErrors":
        from scipy.special import ndtri

        quantiles = rmse * ndtri(PERCENTS.clip(0.1, 99.9) / 100)
        return cls(Spread(quantiles, 15 * rmse, 15 * rmse), rmse * math.sqrt(2 / math.pi))
