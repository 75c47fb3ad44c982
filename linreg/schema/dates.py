"""Dates in their common spellings. A time with a zone becomes UTC; one without is taken as UTC."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Floats
from linreg.schema.missing import tidy

TIMESTAMP = pa.timestamp("us")
MICROSECONDS_PER_DAY = 86_400e6
COMPACT = r"^(?:(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])|0{8})$"
SERIAL = r"^[1-7]\d{4}(?:[.,]\d+)?$"  # a spreadsheet's count of days, from 1927 to 2118
# Smaller counts of days are as likely R's or Stata's, which start in other years.
SURELY_SERIAL = 30_000
_SERIAL_OF_1970 = 25_569

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {"sept": 9} | {
    name: number
    for number, month in enumerate(_MONTHS, 1)
    for name in (month, month[:3], str(number), f"{number:02}")
}
_MONTH_NUMBERS |= {f"q{quarter}": 3 * quarter - 2 for quarter in range(1, 5)}
_NAME = rf"(?P<m>{'|'.join(name for name in _MONTH_NUMBERS if name.isalpha())})\.?"
_DAY, _MONTH, _NO_DAY = r"(?P<d>\d\d?)", r"(?P<m>\d\d?)", "(?P<d>)"
_YEAR, _RECENT_YEAR = r"(?P<y>\d{4}|\d\d)", r"(?P<y>(?:19|20)\d\d)"
_EIGHT_DIGITS = rf"{_RECENT_YEAR}(?P<m>\d\d)(?P<d>\d\d)"
_CERTAIN = [
    rf"(?P<y>\d{{4}})[-/.]{_MONTH}[-/.]{_DAY}",
    _EIGHT_DIGITS,
    rf"{_DAY}[- ]?{_NAME}[- ]?{_YEAR}",
    rf"{_NAME} {_DAY},? (?P<y>\d{{4}})",
    rf"{_RECENT_YEAR}-(?P<m>0[1-9]|1[0-2]){_NO_DAY}",
    rf"(?P<m>0[1-9]|1[0-2])/{_RECENT_YEAR}{_NO_DAY}",
    rf"{_NAME}[ -]{_RECENT_YEAR}{_NO_DAY}",
    rf"{_RECENT_YEAR}[ -]{_NAME}{_NO_DAY}",
    rf"{_RECENT_YEAR}[ -]?(?P<m>q[1-4]){_NO_DAY}",
    rf"(?P<m>q[1-4])[ -]{_RECENT_YEAR}{_NO_DAY}",
]
_ORDERED = {
    "day-first": rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}",
    "month-first": rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}",
    "year-first": rf"(?P<y>\d\d)[-/.]{_MONTH}[-/.]{_DAY}",
}
# With points and a short year, only two digits each: 1.2.10 is a version.
_IN_SOME_ORDER = r"\d\d?[-/]\d\d?[-/](?:\d\d){1,2}|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_PARTS = (
    rf"^{_WEEKDAY}(?P<day>.*?)(?:(?:,? +|[t:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[ap]m)? ?"
    r"(?P<zone>[a-z]*) ?(?:(?P<sign>[-+])(?P<ahead>\d\d?):?(?P<ahead_minutes>\d\d)?)?)?$"
)
# Hours ahead of UTC. CST, BST and IST each name several zones, so they are not here.
_ZONES = {
    **dict.fromkeys(("", "z", "utc", "gmt", "wet"), 0),
    **{"west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "hkt": 8, "sgt": 8},
    **{"jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13, "hst": -10},
    **{"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"akst": -9, "akdt": -8},
}


def looks_like_date(text: pa.Array) -> pa.Array:
    day = "|".join([_IN_SOME_ORDER, *(each for each in _CERTAIN if each != _EIGHT_DIGITS)])
    shape = rf"^{_WEEKDAY}(?:{day})(?:(?:,? +|[t:])\d\d?:\d\d.*)?$|{COMPACT}"
    return pc.match_substring_regex(text, shape, ignore_case=True)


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
    zone = r"(?i)(:\d\d(?:[.,]\d+)?(?: ?[ap]m)?) ?(?:[a-z]{3,4}|[a-z]{0,3}[-+][\d:]{1,5})\s*$"
    bare = pc.replace_substring_regex(text, zone, r"\1")
    return None if bare.equals(text) else parse(bare, order)[0]


def needs_order(text: pa.Array) -> pa.Array:
    return pc.fill_null(pc.match_substring_regex(text, r"^\d\d?[-/.]\d\d?[-/.]\d"), False)


def order_shown(text: pa.Array) -> str | None:
    """Whether the day or the month comes first, if the tidy cells tell."""
    first, second, third = _fields(text)
    day_first, month_first = (first > 12).sum(), (second > 12).sum()
    if day_first > month_first:  # unless it is the year, which varies less than the day
        return None if third.max() <= 31 and len(set(first)) < len(set(third)) else "day-first"
    return "month-first" if month_first > day_first else None


def order_by_custom(text: pa.Array) -> str | None:
    """Points go with the day first, unless every date would be, say, the fifth of a month."""
    text = text.filter(needs_order(text))
    days, months, _ = (set(each) for each in _fields(text))
    dotted = pc.all(pc.match_substring_regex(text, r"^\d\d?\.")).as_py()
    is_odd = len(days) == 1 and days != {1} and len(months) > 1
    return "day-first" if dotted and not is_odd else None


def _fields(text: pa.Array) -> list[np.ndarray]:
    parts = pc.extract_regex(text, r"^(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<c>\d{2,4})").drop_null()
    return [part.cast(pa.int16()).to_numpy() for part in parts.flatten()]


def parse(
    text: pa.Array, order: str | None, least_serial: int = SURELY_SERIAL
) -> tuple[pa.Array, pa.Array | None]:
    """The instants of text cells and, if any are neither dates nor missing, which those are."""
    if (values := parse_iso(text)) is not None:
        return values, None
    text = tidy(text)
    if (values := parse_iso(text)) is not None:
        return values, None
    encoded = pc.if_else(pc.match_substring_regex(text, r"^0+$"), None, text).dictionary_encode()
    distinct = pc.ascii_lower(encoded.dictionary)
    found = pc.extract_regex(distinct, _PARTS)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))
    days = parts["day"].dictionary_encode(null_encoding="encode")
    seconds = 86_400 * _days(days.dictionary, order)[days.indices.to_numpy()] + _seconds(parts)
    whole = pa.array(seconds, from_pandas=True).cast(pa.int64())
    fractions = pc.utf8_rpad(parts["fraction"], 6, "0").cast(pa.int64())
    instants = pc.add(pc.multiply(whole, 10**6), fractions)
    if instants.null_count:
        instants = pc.coalesce(instants, _from_serials(distinct, least_serial))
    values = instants.cast(TIMESTAMP).take(encoded.indices)
    bad = pc.and_(values.is_null(), encoded.is_valid())
    return values, bad if bad.true_count else None


def _days(text: pa.Array, order: str | None) -> Floats:
    """Since 1970, or NaN."""
    days = np.full(len(text), np.nan)
    for spelling in [*([_ORDERED[order]] if order else []), *_CERTAIN]:
        found = pc.extract_regex(text, f"^{spelling}$")
        if found.null_count == len(found):
            continue
        parts = dict(zip(found.type.names, found.flatten(), strict=True))
        year, day = _numbers(parts["y"]), _numbers(parts["d"], "1")
        is_short = pc.fill_null(pc.binary_length(parts["y"]), 0).to_numpy() == 2
        year = np.where(is_short, year + np.where(year < 69, 2000, 1900), year)
        month = 12 * (year - 1970) + _looked_up(parts["m"], _MONTH_NUMBERS) - 1
        start, end = (
            (np.nan_to_num(month) + ahead).astype("M8[M]").astype("M8[D]").astype(float)
            for ahead in (0, 1)
        )
        days = np.where(~np.isnan(month) & (day >= 1) & (day <= end - start), start + day - 1, days)
    return days


def _seconds(parts: dict[str, pa.Array]) -> Floats:
    """Since midnight in UTC, or NaN."""
    hour, minute, second, ahead, ahead_minutes = (
        _numbers(parts[name]) for name in ("hour", "minute", "second", "ahead", "ahead_minutes")
    )
    noon = _looked_up(parts["half"], {"am": 0, "pm": 12})
    hour = np.where(hour > np.where(np.isnan(noon), 23, 12), np.nan, hour)
    hour = np.where(np.isnan(noon), hour, hour % 12 + noon)
    offset = _looked_up(parts["sign"], {"": 0, "+": 1, "-": -1}) * (60 * ahead + ahead_minutes)
    return 60 * (60 * (hour - _looked_up(parts["zone"], _ZONES)) + minute - offset) + second


def _from_serials(text: pa.Array, least: int) -> pa.Array:
    counts = pc.if_else(pc.match_substring_regex(text, SERIAL), text, None)
    days = _numbers(pc.replace_substring(counts, ",", "."))
    milliseconds = np.where(days >= least, np.round((days - _SERIAL_OF_1970) * 86_400e3), np.nan)
    return pc.multiply(pa.array(milliseconds, from_pandas=True).cast(pa.int64()), 1000)


def _numbers(digits: pa.Array, if_empty: str = "0") -> Floats:
    return np.asarray(pc.utf8_lpad(digits, 1, if_empty).cast(pa.float64()).to_numpy(False))


def _looked_up(words: pa.Array, meanings: dict[str, int]) -> Floats:
    places = pc.index_in(words, pa.array(list(meanings)))
    return np.asarray(pa.array(list(meanings.values()), pa.float64()).take(places).to_numpy(False))


def show(days: float) -> str:
    """A time in days since 1970 as ISO text, without a clock at midnight."""
    instant = np.datetime64(round(days * 86_400), "s")
    return str(instant).removesuffix("T00:00:00").replace("T", " ")
