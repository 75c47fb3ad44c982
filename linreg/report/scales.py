"""An axis of a chart: where values fall on it, and its ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from linreg.base.arrays import Floats
from linreg.schema import dates

Kind = Literal["number", "count", "log", "date", "percent"]  # dates are days since 1970
Ticks = list[tuple[float, str]]

_MOST_TICKS = 5
_LETTERS_ACROSS = 30  # what fits under the narrowest chart


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Ticks
    is_log: bool = False

    @classmethod
    def of(cls, values: ArrayLike, kind: Kind = "number", *, is_across: bool = False) -> "Scale":
        known = _straight(values, kind == "log")
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
        is_flat = high - low <= max(1e-9 * abs(high), 1e-290)
        is_whole = kind in ("date", "log", "count") or abs(high) < 1e-290
        flat_room = max(1, 1e-6 * abs(high)) if is_whole else 0.1 * abs(high)
        room = flat_room if is_flat else 0.04 * (high - low)
        low, high = low - room, high + room
        ticks = {"log": _powers, "date": _dates}.get(kind, _numbers)(low, high)
        if kind == "count":
            ticks = [tick for tick in ticks if tick[0].is_integer()]
        if kind == "percent":
            ticks = [(value, f"{label}%") for value, label in ticks]
        while is_across and ticks[2:] and sum(len(label) for _, label in ticks) > _LETTERS_ACROSS:
            ticks = ticks[::2]
        return cls(low, high, ticks, kind == "log")

    @classmethod
    def of_names(cls, names: Sequence[str], *, is_across: bool = False) -> "Scale":
        """The first name is at 0: on the left, or at the top."""
        ticks = [(float(at), name) for at, name in enumerate(names)]
        if is_across:
            step = math.ceil(len(names) * (max(map(len, names)) + 1) / (_LETTERS_ACROSS + 12))
            return cls(-0.5, len(names) - 0.5, ticks[::step])
        return cls(len(names) - 0.5, -0.5, ticks)

    def shares(self, values: ArrayLike) -> Floats:
        """How far along the axis each value lies, from 0 to 1."""
        return (_straight(values, self.is_log) - self.low) / (self.high - self.low)


def _straight(values: ArrayLike, is_log: bool) -> Floats:
    numbers = np.asarray(values, float).ravel()
    return np.log10(np.where(numbers > 0, numbers, np.nan)) if is_log else numbers


def _numbers(low: float, high: float) -> Ticks:
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    step = next(m * power for m in (1, 2, 5, 10, 20) if (high - low) / (m * power) <= _MOST_TICKS)
    places = range(math.ceil(low / step), math.floor(high / step) + 1)
    return [(at * step, _label(at * step, step, max(-low, high))) for at in places]


def _label(value: float, step: float, reach: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value and max(size, 1e4) <= reach < size * 1000 and step >= size / 100:
            return f"{value / size:.6g}{suffix}"
    return f"{value + 0.0:.10g}".replace("e-0", "e-").replace("e+", "e")


def _powers(low: float, high: float) -> Ticks:
    powers = range(math.ceil(low), math.floor(high) + 1)
    if len(powers) < 2:
        return [tick for tick in _numbers(10**low, 10**high) if tick[0] > 0]
    chosen = powers[:: (len(powers) - 1) // _MOST_TICKS + 1]
    return [(10.0**at, f"{10.0**at:g}" if -4 < at < 4 else f"1e{at}") for at in chosen]


def _dates(low: float, high: float) -> Ticks:
    if high - low < 2:
        return [(at / 24, dates.show(at / 24)[5:16]) for at, _ in _numbers(24 * low, 24 * high)]
    unit = "Y" if high - low > 1100 else "M" if high - low > 90 else "D"
    first, last = (np.datetime64(math.floor(end), "D").astype(f"M8[{unit}]") for end in (low, high))
    starts = np.arange(first + 1, last + 1)
    starts = starts[:: (len(starts) - 1) // 4 + 1]
    return [(float(start.astype("M8[D]").astype(int)), str(start)) for start in starts]
