"""Numbers as people write them: grouped digits, decimal commas, units and missing marks."""

import contextlib
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

COMMON_MISSING_MARKS = ["", "NA", "N/A", "n/a", "NULL", "null", "#N/A"]
_MISSING_MARKS = [
    *("", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "none", "nil", "missing"),
    *("<na>", "\\n", "-", "--", "---", "–", "—", "?", ".", "..", "#n/a", "#na", "#div/0!"),
    *("#value!", "#ref!", "#num!", "#name?", "#null!"),
]
_TRUTH = {"true": "1", "false": "0"}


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
_MEASURE = r"(?:[%$€£¥₹₩₽]|°[CF]?|[mck]?m[23]?|[mk]?g|lbs?|ft|mi|ms|min|[mk]l|kWh?|[kKMG]B|mph)"
_WITH_UNIT = (
    rf"^(?P<sign>[-+]?)(?P<before>{_CURRENCY}?) ?(?P<number>[-+]?[\d.,](?:[\d.,'’ ]*\d)?)"
    rf"(?P<after> ?{_MEASURE}| [A-Za-zµ][A-Za-z/.]{{0,11}}[23]?|)$"
)


def tidy(text: pa.Array) -> pa.Array:
    """Trimmed and in plain characters, with null for every missing-value mark."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    text = pc.utf8_trim_whitespace(text)
    missing = pc.is_in(pc.ascii_lower(text), pa.array(_MISSING_MARKS))
    return pc.if_else(missing, None, text)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells call for, if any can be read in only one way."""
    votes = 0
    for cell in cells:
        if "." in cell or "," in cell:
            number = " ".join(cell.strip("$€£% \xa0").split())
            votes += bool(_COMPILED["point"].match(number)) - bool(_COMPILED["comma"].match(number))
    return None if not votes else "point" if votes > 0 else "comma"


def is_number(cell: str) -> bool:
    return any(pattern.match(" ".join(cell.split())) for pattern in _COMPILED.values())


def unit_of(cell: str) -> str | None:
    """Empty for a bare number, and None for a cell that is no number."""
    if is_number(cell):
        return ""
    parts = re.match(_WITH_UNIT, cell.strip())
    return (
        (parts["before"] + parts["after"]).strip() if parts and is_number(parts["number"]) else None
    )


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each tidy cell's number and its unit. A cell of another shape stays as it is."""
    text = pc.replace_substring_regex(text, r"^\((.*\d.*)\)$", r"-\1")  # accountants' minus
    parts = pc.extract_regex(text, _WITH_UNIT)
    sign, before, number, after = parts.flatten()
    bare = pc.coalesce(pc.binary_join_element_wise(sign, number, ""), text)
    return bare, pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, ""))


def looks_numeric(text: pa.Array) -> pa.Array:
    """Which tidy cells are a number in some spelling."""
    return pc.match_substring_regex(text, "|".join([*_PATTERNS.values(), f"(?:{_INFINITY})"]))


def looks_boolean(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), pa.array(list(_TRUTH)))


def parse(text: pa.Array, decimal: str | None, unit: str) -> tuple[pa.Array, pa.Array | None]:
    """The values of text cells and, if any cell is neither a number nor missing, which those are.

    `decimal` is the file's mark. A column that can only be read with the other one is read so.
    """
    if decimal != "comma" and not unit:
        missing = pc.is_in(text, pa.array(COMMON_MISSING_MARKS))
        present = pc.if_else(missing, None, text) if missing.true_count else text
        with contextlib.suppress(pa.ArrowInvalid):
            return present.cast(pa.float64()), None
    text = tidy(text)
    truth = pa.array(list(_TRUTH.values())).take(
        pc.index_in(pc.ascii_lower(text), pa.array(list(_TRUTH)))
    )
    if pc.any(pc.match_substring_regex(text, r"[^-+\d.,eE]")).as_py():
        bare, units = split_units(text)
        ours = pc.fill_null(pc.is_in(units, pa.array(["", unit])), True)
        text = pc.coalesce(truth, pc.if_else(ours, bare, text))
    fits = {mark: pc.match_substring_regex(text, pattern) for mark, pattern in _PATTERNS.items()}
    possible = [mark for mark, cells in fits.items() if pc.all(cells, min_count=0).as_py()]
    mark = possible[0] if len(possible) == 1 else decimal or "point"
    # One "12,5" among plain decimals is a slip, and must not turn every 1.234 into a thousand.
    if decimal and mark != decimal:
        own, other = (
            pc.and_(fits[decimal], pc.match_substring(text, each)).true_count
            for each in (".," if decimal == "point" else ",.")
        )
        mark = decimal if own or 2 * other > len(text) - text.null_count else mark
    good = fits[mark]
    if decimal is None and len(possible) == 2:
        good = pc.invert(pc.match_substring(text, ","))
    plain = pc.replace_substring_regex(text, "[, '’_]" if mark == "point" else "[. '’_]", "")
    values = pc.if_else(good, pc.replace_substring(plain, ",", "."), None).cast(pa.float64())
    bad = pc.fill_null(pc.invert(good), False)
    return values, bad if bad.true_count else None
