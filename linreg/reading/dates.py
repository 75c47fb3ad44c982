"""Dates in their common spellings. A time with a zone becomes UTC; one without is taken as UTC."""

import contextlib
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.reading.numbers import tidy

TIMESTAMP = pa.timestamp("us")
MICROSECONDS_PER_DAY = 86_400e6

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
COMPACT = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])$"
_SHAPE = (
    r"(?i)^(?:[a-z]{3,9},? )?(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](?:\d\d){1,2}"
    rf"|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:,?[ T]\d\d?:\d\d.*)?$"
    rf"|^(?:(?:19|20)\d\d-(?:0[1-9]|1[0-2])|(?:{_MONTH}[ -]|\d\d/)(?:19|20)\d\d)$|{COMPACT}"
    rf"|^(?:19|20)\d\d(?:[ -]{_MONTH}|[ -]?Q[1-4])$|^Q[1-4][ -](?:19|20)\d\d$"
)
_YEARS, _MONTHS = ("%Y", "%y"), ("%b", "%B", "%b.")
_NAMED = [
    *(
        f"%d{gap}{month}{gap}{year}"
        for gap in (" ", "-", "")
        for month in _MONTHS
        for year in _YEARS
    ),
    *(f"{month} %d{comma} %Y" for month in _MONTHS for comma in (",", "")),
]
_CERTAIN = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y-%m", "%m/%Y"),
    *(f"{month}{gap}%Y" for gap in " -" for month in _MONTHS),
    *(f"%Y{gap}{month}" for gap in " -" for month in _MONTHS),
    *(weekday + named for weekday in ("", "%A, ", "%a, ") for named in _NAMED),
]
_ORDERED = {
    "day-first": [f"%d{gap}%m{gap}{year}" for gap in "/-." for year in _YEARS],
    "month-first": [f"%m{gap}%d{gap}{year}" for gap in "/-." for year in _YEARS],
    "year-first": [f"%y{gap}%m{gap}%d" for gap in "/-."],
    None: [f"%d.%m.{year}" for year in _YEARS],  # points go with the day first
}
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M%p", "%I:%M:%S %p"]
_OFFSET = r"(:\d\d(?:\.\d+)?) ?[-+]\d\d(?::?\d\d)?\s*$"
_TIMES = [
    "",
    *(
        f"{gap}{clock}{zone}"
        for zone in ("", "%z", " %z", " UTC")
        for gap in (" ", "T", ", ")
        for clock in _CLOCKS
    ),
]


def looks_like_date(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, _SHAPE)


def parse_iso(text: pa.Array) -> pa.Array | None:
    first = text.drop_null()[:1]
    for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            first.cast(kind)  # Arrow fails slowly, so one cell picks the casts worth trying
            return text.cast(kind).cast(TIMESTAMP, safe=False)
    return None


def local_time(cells: pa.Array, order: str | None) -> pa.Array | None:
    """What the clock showed where the cells were written, or None if that is UTC anyway."""
    if pa.types.is_timestamp(cells.type):
        return (pc.local_timestamp(cells) if cells.type.tz else cells).cast(TIMESTAMP, safe=False)
    text = cells.cast(pa.string())
    bare = pc.replace_substring_regex(text, _OFFSET, r"\1")
    return None if bare.equals(text) else parse(bare, order)[0]


def settle_order(text: pa.Array) -> str | None:
    """Whether the day or the month comes first, if the tidy cells tell."""
    parts = pc.extract_regex(text, r"^(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<c>\d{2,4})").drop_null()
    first, second, third = (part.cast(pa.int16()).to_numpy() for part in parts.flatten())
    day_first, month_first = (first > 12).sum(), (second > 12).sum()
    if day_first > month_first:  # unless it is the year, which varies less than the day
        return None if third.max() <= 31 and len(set(first)) < len(set(third)) else "day-first"
    return "month-first" if month_first > day_first else None


def needs_order(text: pa.Array) -> pa.Array:
    return pc.fill_null(pc.match_substring_regex(text, r"^\d\d?[-/]\d\d?[-/]\d"), False)


def parse(text: pa.Array, order: str | None) -> tuple[pa.Array, pa.Array | None]:
    """The instants of text cells and, if any are neither dates nor missing, which those are."""
    if (values := parse_iso(text)) is not None:
        return values, None
    text = tidy(text)
    if (values := parse_iso(text)) is not None:
        return values, None
    import pandas as pd

    encoded = text.dictionary_encode()
    distinct = _quarters_as_months(encoded.dictionary)
    spellings = _CERTAIN + _ORDERED[order or settle_order(distinct)]
    cells = distinct.to_numpy(zero_copy_only=False)
    instants = np.full(len(cells), np.datetime64("NaT"), "datetime64[us]")
    waiting = np.flatnonzero(looks_like_date(distinct).to_numpy(zero_copy_only=False))
    for _ in range(20):  # a column mixes few spellings; what is left after these is reported
        if not len(waiting):
            break
        if spelling := _spelling_of(cells[waiting[0]], spellings):
            parsed = pd.to_datetime(cells[waiting], format=spelling, errors="coerce", utc=True)
            instants[waiting] = parsed.tz_localize(None).to_numpy("datetime64[us]")
        waiting = waiting[1:][np.isnat(instants[waiting[1:]])]
    values = pa.array(instants, from_pandas=True).take(encoded.indices)
    bad = pc.and_(values.is_null(), text.is_valid())
    return values, bad if bad.true_count else None


def _quarters_as_months(text: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring(text, "q", ignore_case=True)).as_py():
        for quarter in range(1, 5):
            pattern = rf"(?i)^(?:(\d{{4}})[ -]?Q{quarter}|Q{quarter}[ -](\d{{4}}))$"
            text = pc.replace_substring_regex(text, pattern, rf"\1\2-{3 * quarter - 2:02}")
    return text


def _spelling_of(cell: str, spellings: list[str]) -> str | None:
    times = _TIMES[1:] if ":" in cell else _TIMES[:1]
    for spelling in (day + time for time in times for day in spellings):
        with contextlib.suppress(ValueError):
            datetime.strptime(cell, spelling)
            return spelling
    return None


def show(days: float) -> str:
    """A time in days since 1970 as ISO text, without a clock at midnight."""
    instant = np.datetime64(round(days * 86_400), "s")
    return str(instant).removesuffix("T00:00:00").replace("T", " ")
