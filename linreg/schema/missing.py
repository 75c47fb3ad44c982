"""The ways in which a value is written to be missing."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

COMMON_MARKS = ["", "NA", "N/A", "n/a", "NULL", "null", "#N/A"]
STARS = ["*" * count for count in range(1, 17)]
_ZERO_DATES = ("0000-00-00", "0000/00/00", "00/00/0000", "00.00.0000", "00-00-0000")
_MARKS = [
    *("", "na", "n/a", "n.a.", "n.a", "(na)", "nan", "-nan", "nat", "null", "none", "nil"),
    *("missing", "<missing>", "<na>", "<null>", "(null)", "[null]", "undefined", "\\n"),
    *("-", "--", "---", "–", "—", "?", ".", "..", "...", ":", "_", *STARS),
    *(f".{letter}" for letter in "_abcdefghijklmnopqrstuvwxyz"),  # SAS and Stata
    *("1.#qnan", "1.#ind", "-1.#ind", "-nan(ind)"),  # C on Windows
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#error!"),
    *("#spill!", "#calc!", "#nv", "#wert!", "#bezug!", "#zahl!", "#n/d", "#valeur!", "#valor!"),
    *(day + time for day in _ZERO_DATES for time in ("", " 00:00:00", " 00:00:00.000000")),
]
# What loggers, surveys and file formats put where there is no number.
_PLACEHOLDER = re.compile(
    r"-[789]|-?(9{2,}[6-9]?|9{1,}8|8{3,}|7{3,})(\.9+|\.25)?|-?(3276[78]|214748364[78])"
    r"|65535|4294967295|-?(9\.9692\d*e\+36|3\.40282\d*e\+38|1e\+[23]\d|9\.9+e\+[23]\d)"
)


def tidy(text: pa.Array) -> pa.Array:
    """Trimmed and in plain characters, with null for every usual mark of a missing value."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(_MARKS)), None, text)


def without_spellings(cells: pa.Array, spellings: Sequence[str]) -> pa.Array:
    """Null for each text that is one of the spellings, in any letter case."""
    if not spellings or not (pa.types.is_string(cells.type) or cells.type == pa.large_string()):
        return cells
    marks = pa.array([each.strip().lower() for each in spellings], cells.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), marks), None, cells)


def placeholder(value: float) -> str | None:
    """The spelling of a number that often stands for a missing one, such as -999."""
    whole = abs(value) < 1e15 and float(value).is_integer()
    text = str(int(value)) if whole else f"{value:.7g}"
    return text if _PLACEHOLDER.fullmatch(text) else None
