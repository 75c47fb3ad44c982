"""Numbers as people write them: grouped digits, decimal commas, signs, units and durations."""

import contextlib
import re
from collections.abc import Iterable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from linreg.schema.missing import COMMON_MARKS, tidy

# Units that stand for a clock's shape. Both are read as seconds.
HOURS_MINUTES, DURATION = "h:mm", "h:mm:ss"
# Each changes a number's size or sign, so a bare number beside it could mean two things.
SCALING_UNITS = ("%", "k", "K", "M", "B", "bn", "mn", "CR", "Cr", "DR", "Dr", "DB")
# Either mark could be the decimal one, or could group thousands.
AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def _pattern(group: str, decimal: str) -> str:
    western = rf"[1-9]\d{{0,2}}(?:[{group} '’_]\d{{3}})+"
    indian = rf"[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    return (
        rf"^[-+]?(?:(?:\d+|{western}|{indian})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"
    )


_PATTERNS = {"point": _pattern(",", "."), "comma": _pattern(".", ",")}
_COMPILED = {mark: re.compile(pattern) for mark, pattern in _PATTERNS.items()}
_INFINITY = r"(?i)^[-+]?(inf|infinity|∞)$"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|(?:USD|EUR|GBP|CHF|JPY) )"
# A unit is a currency before the number, or after it a symbol, a spaced word or a known measure.
_MEASURE = (
    r"(?:[%$€£¥₹₩₽]|°[CF]?|[mck]?m[23]?|[mk]?g|lbs?|ft|mi|ms|min|[mk]l|kWh?|[kKMG]B|mph|CR|DR)"
)
_WITH_UNIT = (
    rf"^(?P<sign>[-+]?) ?(?P<before>{_CURRENCY}?) ?(?P<number>[-+]?[\d.,](?:[\d.,'’ ]*\d)?)"
    rf"(?P<after> ?{_MEASURE}| [A-Za-zµ][A-Za-z/.]{{0,11}}[23]?|)$"
)
_SIGNS = {
    rf"^({_CURRENCY}?) ?\((.*\d.*)\)( ?{_MEASURE}|)$": r"-\1\2\3",  # accountants' brackets
    rf"^({_CURRENCY}? ?[\d.,'’ ]*\d) ?-( ?{_MEASURE}|)$": r"-\1\2",
    rf"^({_CURRENCY}? ?[\d.,'’ ]*[.,]\d\d?) ?\+( ?{_MEASURE}|)$": r"\1\2",  # 65+ is a bound
    r"^[–‒‑‐△▲]": "-",
}
_CLOCKS = {
    HOURS_MINUTES: r"^(?P<sign>-?)(?P<d>)(?P<h>\d{1,6}):(?P<m>[0-5]\d)(?P<s>)$",
    DURATION: r"^(?:(?P<d>-?\d{1,6}) days?,? \+?)?(?P<sign>-?)"
    r"(?P<h>\d{1,6}):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:\.\d+)?)$",
}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the first cells call for, if any can be read in only one way."""
    votes = 0
    for cell in cells:
        if abs(votes) < 8 and ("." in cell or "," in cell):
            number = " ".join(cell.strip("$€£%()-+ \xa0").split())
            votes += bool(_COMPILED["point"].match(number)) - bool(_COMPILED["comma"].match(number))
    return None if not votes else "point" if votes > 0 else "comma"


def marks_shown(bare: pa.Array) -> list[str]:
    """The decimal marks that some cell can only be read with."""
    point, comma = (pc.match_substring_regex(bare, each) for each in _PATTERNS.values())
    only = {"point": pc.and_not(point, comma), "comma": pc.and_not(comma, point)}
    return [mark for mark, cells in only.items() if cells.true_count]


def unit_of(cell: str) -> str | None:
    """Empty for a bare number, and None for a cell that is no number."""
    parts = re.match(_WITH_UNIT, cell.strip())
    number = " ".join((parts["number"] if parts else cell).split())
    if not any(pattern.match(number) for pattern in _COMPILED.values()):
        return None
    return (parts["before"] + parts["after"]).strip() if parts else ""


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each tidy cell's number and its unit. A cell of another shape stays as it is."""
    if pc.any(pc.match_substring_regex(text, r"[(–‒‑‐△▲]|\d ?[-+]")).as_py():
        for pattern, sign_first in _SIGNS.items():
            text = pc.replace_substring_regex(text, pattern, sign_first)
    sign, before, number, after = pc.extract_regex(text, _WITH_UNIT).flatten()
    bare = pc.coalesce(pc.binary_join_element_wise(sign, number, ""), text)
    return bare, pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, ""))


def looks_numeric(text: pa.Array) -> pa.Array:
    """Which tidy cells are a number in some spelling."""
    return pc.match_substring_regex(text, "|".join([*_PATTERNS.values(), f"(?:{_INFINITY})"]))


def clock_shape(text: pa.Array) -> str | None:
    """The one shape of clock that most tidy cells have. Beside 1:02:10, 59:30 is in doubt."""
    found = {unit: pc.match_substring_regex(text, each) for unit, each in _CLOCKS.items()}
    units = [unit for unit, cells in found.items() if cells.true_count]
    is_usual = len(units) == 1 and found[units[0]].true_count > found[units[0]].false_count
    return units[0] if is_usual else None


def parse(text: pa.Array, decimal: str | None, unit: str) -> tuple[pa.Array, pa.Array | None]:
    """The values of text cells and, if any cell is neither a number nor missing, which those are.

    Without a `decimal` mark, a cell that depends on one is not a number.
    """
    if not unit and (decimal == "point" or not pc.any(pc.match_substring(text, ".")).as_py()):
        missing = pc.is_in(text, pa.array(COMMON_MARKS))
        present = pc.if_else(missing, None, text) if missing.true_count else text
        with contextlib.suppress(pa.ArrowInvalid):
            return present.cast(pa.float64()), None
    bare = text = tidy(text)
    if unit in _CLOCKS and (values := seconds(text, unit)).null_count < len(values):
        bad = pc.and_(values.is_null(), text.is_valid())
        return values, bad if bad.true_count else None
    if pc.any(pc.match_substring_regex(text, r"[^-+\d.,eE]|\d[-+]$")).as_py():
        number, units = split_units(text)
        bare = pc.if_else(pc.fill_null(pc.is_in(units, pa.array(["", unit])), True), number, text)
    good = pc.match_substring_regex(bare, _PATTERNS[decimal or "point"])
    if decimal is None:
        good = pc.and_not(good, pc.match_substring_regex(bare, f",|{AMBIGUOUS}"))
    if unit in SCALING_UNITS:
        unmarked = pc.and_(pc.equal(bare, text), pc.match_substring_regex(text, "[1-9]"))
        good = pc.and_not(good, unmarked)
    plain = pc.replace_substring_regex(bare, "[. '’_]" if decimal == "comma" else "[, '’_]", "")
    values = pc.if_else(good, pc.replace_substring(plain, ",", "."), None).cast(pa.float64())
    bad = pc.fill_null(pc.invert(good), False)
    return values, bad if bad.true_count else None


def seconds(text: pa.Array, shape: str) -> pa.Array:
    """Tidy cells of one shape of clock, such as 1 day, 2:30:00; null for any other."""
    parts = pc.extract_regex(text, _CLOCKS[shape])
    fields = dict(zip(parts.type.names, parts.flatten(), strict=True))
    days, *clock = (
        pc.multiply(pc.utf8_lpad(fields[name], 1, "0").cast(pa.float64()), length)
        for name, length in (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
    )
    sign = pc.if_else(pc.equal(fields["sign"], "-"), -1.0, 1.0)
    return pc.add(days, pc.multiply(sign, reduce(pc.add, clock)))
