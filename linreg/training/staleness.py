"""Whether a champion is stale: not refreshed for long, or with a live error that drifts."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from msgspec import Struct

from linreg.base.errors import number
from linreg.training.live import LiveError

NIGHTS_JUDGED = 60
_DAY = 86_400
_LATE = 3  # times the usual gap between champions
_LEAST_DAYS, _DAYS_WITHOUT_RHYTHM, _MOST_DELIVERIES = 2, 30, 7
_DRIFT, _RECENT_NIGHTS, _RECENT_ROWS, _EARLIER_NIGHTS = 1.5, 3, 20, 7


class Night(Struct, frozen=True):
    """What one run measured of the champion that it found."""

    time: float  # in seconds since 1970
    champion: int
    error: LiveError
    is_blocked: bool = False  # its rows may be faulty, so they say nothing of the model


def why_stale(
    version: int, refreshes: Sequence[float], nights: Sequence[Night], test_rmse: float, now: float
) -> str | None:
    """`refreshes` are the times at which each champion took its place. All are oldest first."""
    sound = [night for night in nights if not night.is_blocked][-NIGHTS_JUDGED:]
    reason = _drift(sound, test_rmse) or (refreshes and _age(refreshes, sound, now))
    return f"The champion, version {version}, is stale: {reason}." if reason else None


def _age(refreshes: Sequence[float], nights: Sequence[Night], now: float) -> str | None:
    days = (now - refreshes[-1]) / _DAY
    gaps = [(later - earlier) / _DAY for earlier, later in pairwise(refreshes[-11:])]
    if days > (max(_LATE * median(gaps), _LEAST_DAYS) if gaps else _DAYS_WITHOUT_RHYTHM):
        usual = f", where {number(median(gaps), 2)} is usual" if gaps else ""
        return f"it has not been refreshed for {days:.0f} days{usual}"
    if (missed := sum(night.time > refreshes[-1] for night in nights)) >= _MOST_DELIVERIES:
        return f"{missed} runs have brought new rows without refreshing it"
    return None


def _drift(nights: Sequence[Night], test_rmse: float) -> str | None:
    """One odd night, such as a holiday, is no drift."""
    count = _RECENT_NIGHTS
    while sum(night.error.rows for night in nights[-count:]) < _RECENT_ROWS:
        if (count := count + 1) > len(nights):
            return None
    recent, earlier = nights[-count:], nights[:-count]
    # Errors that were high for long are no standard, and a lucky spell is none either.
    usual = _pooled(earlier) if len(earlier) >= _EARLIER_NIGHTS else test_rmse
    usual = min(max(usual, test_rmse / _DRIFT), test_rmse * _DRIFT)
    high = [night.error.rmse > _DRIFT * usual for night in recent]
    if not high[-1] or sum(high) <= max(len(high) / 2, 1) or _pooled(recent) <= _DRIFT * usual:
        return None
    return (
        f"the live RMSE of the last {len(recent)} deliveries is {number(_pooled(recent))}, "
        f"against {number(usual)} usually"
    )


def _pooled(nights: Sequence[Night]) -> float:
    squares = sum(night.error.rows * night.error.rmse**2 for night in nights)
    return math.sqrt(squares / sum(night.error.rows for night in nights))
