"""Holidays and seasons, from nothing but a local time's month, day and weekday."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MONDAY, THURSDAY, FRIDAY = (0,), (3,), (4,)
WORKDAYS, WEEKEND = (0, 1, 2, 3, 4), (5, 6)
ORDINARY_DAY = "(none)"


class Holiday(NamedTuple):
    """The days of a month from `first` to `last` that fall on one of the weekdays."""

    name: str
    month: int
    first: int
    last: int
    weekdays: tuple[int, ...] = WORKDAYS
    is_day_off: bool = False


# Candidates only: the data say what each is worth. No two rules share a day.
HOLIDAYS = (
    Holiday("Jan 1", 1, 1, 1, WORKDAYS, True),
    Holiday("Jan 1", 1, 2, 2, MONDAY, True),
    Holiday("Jan 2", 1, 2, 2, WORKDAYS[1:]),
    Holiday("3rd Mon of Jan", 1, 15, 21, MONDAY),
    Holiday("3rd Mon of Feb", 2, 15, 21, MONDAY),
    Holiday("May 1", 5, 1, 1, WORKDAYS[1:]),
    Holiday("1st Mon of May", 5, 1, 7, MONDAY),
    Holiday("last Mon of May", 5, 25, 31, MONDAY, True),
    Holiday("Jul 4", 7, 3, 3, FRIDAY, True),
    Holiday("Jul 4", 7, 4, 4, WORKDAYS, True),
    Holiday("Jul 4", 7, 5, 5, MONDAY, True),
    Holiday("last Mon of Aug", 8, 25, 31, MONDAY),
    Holiday("1st Mon of Sep", 9, 1, 7, MONDAY, True),
    Holiday("2nd Mon of Oct", 10, 8, 14, MONDAY),
    Holiday("Nov 11", 11, 11, 11),
    Holiday("4th Thu of Nov", 11, 22, 28, THURSDAY, True),
    Holiday("Fri after 4th Thu of Nov", 11, 23, 29, FRIDAY, True),
    Holiday("Dec 24", 12, 24, 24, WORKDAYS, True),
    Holiday("Dec 24-25 at a weekend", 12, 24, 25, WEEKEND),
    Holiday("Dec 25", 12, 25, 25, WORKDAYS, True),
    Holiday("Dec 25", 12, 26, 26, MONDAY, True),
    Holiday("Dec 26", 12, 26, 26, WORKDAYS[1:]),
    Holiday("Dec 27-30", 12, 27, 30),
    Holiday("Dec 31", 12, 31, 31),
)
_NAMES = pa.array([ORDINARY_DAY, *(each.name for each in HOLIDAYS)])
_DAYS_OFF = pa.array([0.0, *(float(each.is_day_off) for each in HOLIDAYS)])
_RULES = np.zeros((13, 32, 7), np.int8)
for _at, _each in enumerate(HOLIDAYS, 1):
    _RULES[_each.month, _each.first : _each.last + 1, _each.weekdays] = _at


def holiday(times: pa.Array) -> pa.Array:
    return _NAMES.take(_rule(times))


def day_off(times: pa.Array) -> pa.Array:
    """1 on the main holidays, so that one not seen yet can borrow from the others."""
    return _DAYS_OFF.take(_rule(times))


def _rule(times: pa.Array) -> pa.Array:
    month, day, weekday = (
        part(times).fill_null(0).to_numpy() for part in (pc.month, pc.day, pc.day_of_week)
    )
    return pa.array(_RULES[month, day, weekday], mask=np.asarray(times.is_null()))
