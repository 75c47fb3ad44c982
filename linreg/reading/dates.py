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
_SHAPE = (
    r"(?i)^(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](?:\d\d){1,2}|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d\.\d\d\.\d\d|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:,?[ T]\d\d?:\d\d.*)?$|^(?:19|20)\d\d-(?:0[1-9]|1[0-2])$"
)
_CERTAIN = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y"),
    *(
        f"%d{gap}{month}{gap}{year}"
        for gap in " -"
        for month in ("%b", "%B")
        for year in ("%Y", "%y")
    ),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B", "%b.") for comma in (",", "")),
]
_ORDERED = {
    "day-first": [f"%d{gap}%m{gap}{year}" for gap in "/-" for year in ("%Y", "%y")],
    "month-first": [f"%m{gap}%d{gap}{year}" for gap in "/-" for year in ("%Y", "%y")],
}
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]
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
    for kind in (TIMESTAMP, pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            # Arrow fails slowly, so the first cell picks the one cast worth trying.
            text.drop_null()[:1].cast(kind)
            return text.cast(kind).cast(TIMESTAMP)
    return None


def settle_order(text: pa.Array) -> str | None:
    """Whether the day or the month comes first, if the tidy cells tell."""
    parts = pc.extract_regex(text, r"^(?P<a>\d\d?)[-/](?P<b>\d\d?)[-/]\d").drop_null()
    first, second = (pc.greater(part.cast(pa.int8()), 12).true_count for part in parts.flatten())
    return None if first == second else "day-first" if first > second else "month-first"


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
    distinct = encoded.dictionary
    spellings = _CERTAIN + _ORDERED.get(order or settle_order(distinct) or "", [])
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
