"""Decides a column's type from its values."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from linreg.reading import dates, levels, numbers
from linreg.reading.chunk import UNNAMED
from linreg.reading.columns import ZERO_PADDED, Column, is_flat, is_text
from linreg.reading.unpacking import OVERSIZED

IDENTIFIER = "looks like an identifier"

_FRACTION = r"[.,]\d*[1-9]"
_ROW_INDEX = re.compile(rf"({UNNAMED}\d+|__index_level_\d+__|index|level_0|row_?names?|#)", re.I)
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|sku|zip|zip ?_?code|post(al)? ?_?code))$|[a-z](Id|ID)$"
)


class Census(Struct):
    """How often each text stands in a column."""

    values: pa.Array
    counts: pa.Array

    @classmethod
    def of(cls, cells: pa.Array) -> "Census":
        text = cells.cast(pa.string()) if is_text(cells.type) else levels.as_text(cells)
        return cls(*pc.value_counts(pc.fill_null(text, "")).flatten())

    @classmethod
    def merge(cls, parts: Sequence["Census"]) -> "Census":
        if len(parts) == 1:
            return parts[0]
        values = pa.concat_arrays([part.values for part in parts]).dictionary_encode()
        counts = np.concatenate([part.counts.to_numpy() for part in parts])
        totals = np.bincount(values.indices.to_numpy(), counts)
        return cls(values.dictionary, pa.array(totals.astype(np.int64)))

    def rows(self, where: pa.Array) -> int:
        return int(pc.sum(self.counts.filter(where), min_count=0).as_py())


def native_column(name: str, cells: pa.ChunkedArray) -> Column | None:
    """The column, where its stored type settles it."""
    kind = cells.type
    if kind == OVERSIZED:
        return Column(name, "ignored", "unpacks to too much text")
    if not is_flat(kind):
        return Column(name, "ignored", "does not hold single values")
    if pa.types.is_dictionary(kind) and (not is_text(kind) or _has_numeric_levels(cells)):
        return Column(name, "category", "is stored as a category")
    if pa.types.is_integer(kind) and _any_match(cells[:1].cast(pa.string()), dates.COMPACT):
        return None
    if pa.types.is_boolean(kind):
        return Column(name, "boolean")
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Column(name, "date")
    numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    if pa.types.is_duration(kind) or (numeric and not _is_named_like_a_label(name)):
        return Column(name, "number")
    return None


def _has_numeric_levels(cells: pa.ChunkedArray) -> bool:
    """Stored as a category, digits are levels. Other text may yet be dates or identifiers."""
    return bool(numbers.looks_numeric(cells.cast(pa.string()).combine_chunks()).true_count)


def is_plain_float(field: pa.Field) -> bool:
    """Whether it is a number whatever its cells hold."""
    return pa.types.is_floating(field.type) and not _is_named_like_a_label(field.name.strip())


def _is_named_like_a_label(name: str) -> bool:
    return bool(_ROW_INDEX.fullmatch(name) or _CODE_NAME.search(name))


def infer(name: str, census: Census, *, quantity: bool) -> Column:
    """The type that most cells have. A `quantity` is never taken for a code."""
    text = numbers.tidy(census.values)
    filled = census.rows(text.is_valid())
    if not filled:
        return Column(name, "empty", "is empty")
    distinct = len(text) - text.null_count
    whole = pc.all(pc.match_substring_regex(text, r"^\d+(\.0+)?$")).as_py()
    may_be_index = (whole and distinct > filled / 10) or name.startswith(UNNAMED)
    if not quantity and may_be_index and _ROW_INDEX.fullmatch(name) and distinct > 2:
        return Column(name, "ignored", "is a saved row index")
    if not quantity and whole and _CODE_NAME.search(name):
        return _levels(name, text, distinct, filled, "is named like a code")
    if whole and census.rows(pc.match_substring_regex(text, dates.COMPACT)) == filled:
        return Column(name, "date")
    bare, units = (text, None) if whole else numbers.split_units(text)
    numeric, dated = numbers.looks_numeric(bare), dates.looks_like_date(text)
    if not whole:  # 1987 Feb is no number with a unit
        numeric = pc.and_not(numeric, pc.and_(dated, pc.not_equal(bare, text)))
    # Measurements stay numbers even if most rows hold one of a few words, such as "pending".
    measured = numeric.true_count >= 20 and numeric.false_count <= 3 and _any_match(text, _FRACTION)
    if measured or 2 * census.rows(numeric) > filled:
        if not quantity and _any_match(text, ZERO_PADDED) and not _any_match(text, _FRACTION):
            return _levels(name, text, distinct, filled, "holds zero-padded codes")
        return _number(name, census, text, units, may_be_code=whole and not quantity)
    if census.rows(numbers.looks_boolean(text)) == filled:
        return Column(name, "boolean")
    if 2 * census.rows(dated) > filled:
        return Column(name, "date", date_order=dates.settle_order(text))
    return _levels(name, text, distinct, filled, "")


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _number(
    name: str, census: Census, text: pa.Array, units: pa.Array | None, *, may_be_code: bool
) -> Column:
    column = Column(name, "number")
    if units is not None and (named := census.rows(pc.not_equal(units, ""))):
        found = pc.value_counts(units.filter(pc.not_equal(units, ""))).to_pylist()
        unit = max(found, key=lambda each: each["counts"])["values"]
        # A word beside a few cells is a slip; a currency sign is harmless on any number of them.
        if 2 * named > census.rows(text.is_valid()) or unit in "$€£¥":
            return replace(column, unit=unit)
    return replace(column, maybe_code=may_be_code)


def recount(column: Column, census: Census) -> Column:
    """Judges a seeming identifier by the whole column: in a sample, many levels look like one."""
    filled = census.rows(pc.not_equal(census.values, ""))
    return _levels(column.name, census.values, len(census.values), filled, "")


def _levels(name: str, text: pa.Array, distinct: int, filled: int, reason: str) -> Column:
    words = pc.mean(pc.count_substring(text[:1000], " ")).as_py() or 0
    if words >= 4 and distinct >= 8 and distinct > filled / 10:
        return Column(name, "text", "looks like free text")
    if (distinct >= 8 and distinct > filled / 2) or (distinct > 1000 and distinct > filled / 5):
        return Column(name, "text", IDENTIFIER)
    return Column(name, "category", reason)
