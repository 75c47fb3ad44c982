"""Decides a column's type and format from its values."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from linreg.base.settings import Reading
from linreg.schema import dates, levels, missing, numbers
from linreg.schema.census import Census
from linreg.schema.chunk import OVERSIZED, UNNAMED
from linreg.schema.column_format import ColumnFormat
from linreg.schema.columns import ZERO_PADDED, Column, is_flat, is_text

IDENTIFIER = "looks like an identifier"
MIXED = "holds both numbers and words"
LEAST_NUMBERS = 3  # fewer among a category's levels are no news

_FRACTION = r"[.,]\d*[1-9]"
_BOUND = r"^[<>≤≥]=? ?-?[\d.,]+$"
_ROW_INDEX = re.compile(rf"({UNNAMED}\d+|__index_level_\d+__|index|level_0|row_?names?|#)", re.I)
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|sku|zip|zip ?_?code|post(al)? ?_?code))$|[a-z](Id|ID)$"
)
_DATE_NAME = re.compile(
    r"(?i:(^|[\W_])((?<![\W_]to.)date(time)?|fecha|timestamp|dob)($|[\W_])|datum$|^day$"
    r"|ed[_ ](at|on)$)|[a-z](?<!To)Date$"
)


class Context(NamedTuple):
    """What bears on a column beside its own cells."""

    options: Reading
    decimal: str | None = None  # the mark that the table shows
    separator: str = ""  # of its text files
    is_quantity: bool = False  # it cannot be levels
    is_declared: bool = False  # the user calls it numeric


def native_column(name: str, cells: pa.ChunkedArray) -> Column | None:
    """The column, where its stored type settles it."""
    kind = cells.type
    if kind == OVERSIZED:
        return Column(name, "ignored", "unpacks to too much text")
    if not is_flat(kind):
        return Column(name, "ignored", "does not hold single values")
    if pa.types.is_dictionary(kind) and kind.ordered and cells.num_chunks:
        order = levels.as_text(cells.chunk(0).dictionary).to_pylist()
        return Column(name, "category", format=ColumnFormat(order=tuple(order)))
    if pa.types.is_dictionary(kind) and (not is_text(kind) or _has_numeric_levels(cells)):
        return Column(name, "category", "is stored as a category")
    if pa.types.is_integer(kind) and _any_match(cells[:1].cast(pa.string()), dates.COMPACT):
        return None
    if pa.types.is_boolean(kind):
        return Column(name, "boolean")
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Column(name, "date")
    if pa.types.is_duration(kind):
        return Column(name, "number", format=ColumnFormat(unit=numbers.DURATION))
    numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    return Column(name, "number") if numeric and not _has_telling_name(name) else None


def _has_numeric_levels(cells: pa.ChunkedArray) -> bool:
    """Stored as a category, digits are levels. Other text may yet be dates or identifiers."""
    return bool(numbers.looks_numeric(cells.cast(pa.string()).combine_chunks()).true_count)


def is_plain_float(field: pa.Field) -> bool:
    """Whether it is a number whatever its cells hold."""
    return pa.types.is_floating(field.type) and not _has_telling_name(field.name.strip())


def _has_telling_name(name: str) -> bool:
    return bool(_ROW_INDEX.fullmatch(name) or _CODE_NAME.search(name) or _DATE_NAME.search(name))


def infer(name: str, census: Census, context: Context) -> Column:
    """The type that most cells have."""
    text, quantity = _tidied(census, context), context.is_quantity
    filled, distinct = census.rows(text.is_valid()), len(text) - text.null_count
    if not filled:
        is_rating = len(text) > 1 and pc.is_in(census.values, pa.array(missing.STARS)).true_count
        return Column(name, "category") if is_rating else Column(name, "empty", "is empty")
    whole = _all_match(text, r"^\d+(\.0+)?$")
    may_be_index = (whole and distinct > filled / 10) or name.startswith(UNNAMED)
    if not quantity and may_be_index and _ROW_INDEX.fullmatch(name) and distinct > 2:
        return Column(name, "ignored", "is a saved row index")
    if not quantity and whole and _CODE_NAME.search(name):
        return _levels(name, text, distinct, filled, "is named like a code")
    if whole and _all_match(text, dates.COMPACT):
        return Column(name, "date")
    bare, units = (text, None) if whole else numbers.split_units(text)
    numeric, dated = numbers.looks_numeric(bare), dates.looks_like_date(text)
    if _DATE_NAME.search(name) and _are_serial_dates(text.filter(pc.invert(dated))):
        return _date(name, text).spelled(serial_dates=True)
    if not whole:  # 1987 Feb is no number with a unit
        numeric = pc.and_not(numeric, pc.and_(dated, pc.not_equal(bare, text)))
    if 2 * census.rows(numeric) > filled or _are_measurements(text, numeric):
        if not quantity and _any_match(text, ZERO_PADDED) and not _any_match(text, _FRACTION):
            return _levels(name, text, distinct, filled, "holds zero-padded codes")
        unit = "" if units is None else _unit(census, units, filled)
        form = replace(_decimal(bare, context), unit=unit)
        return Column(name, "number", "", form, _all_match(text, r"^-?\d+$"))
    if not levels.truth_of(text.drop_null()).null_count:
        return Column(name, "boolean")
    if 2 * census.rows(dated) > filled:
        return _date(name, text)
    # A few times of day are slots, such as opening hours.
    is_span = (
        quantity or distinct > min(96, filled / 2) or _any_match(text, r"day|^(2[5-9]|[3-9]\d)")
    )
    if is_span and (shape := numbers.clock_shape(text)):
        return Column(name, "number", format=ColumnFormat(unit=shape))
    return _levels(name, text, distinct, filled, MIXED * (numeric.true_count >= LEAST_NUMBERS))


def reformat(column: Column, census: Census, context: Context) -> Column:
    """A trained column, with what its format left open settled by the cells to predict."""
    text = _tidied(census, context)
    if column.kind == "date":
        order = column.format.date_order or dates.order_shown(text) or dates.order_by_custom(text)
        return column.spelled(date_order=order)
    bare = numbers.split_units(text)[0]
    if column.format.decimal and _any_match(bare, numbers.AMBIGUOUS):
        return column
    return column.spelled(decimal=_decimal(bare, context).decimal, own_decimal=True)


def _tidied(census: Census, context: Context) -> pa.Array:
    return missing.tidy(missing.without_spellings(census.values, context.options.missing))


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())


def _are_measurements(text: pa.Array, numeric: pa.Array) -> bool:
    """They stay numbers even if most rows hold one of a few words, such as pending or <10."""
    count = numeric.true_count
    if count < max(LEAST_NUMBERS, 2 * numeric.false_count):
        return False
    return count >= 20 or _any_match(text, _BOUND) or _any_match(text.filter(numeric), _FRACTION)


def _are_serial_dates(text: pa.Array) -> bool:
    if not _all_match(text, dates.SERIAL):
        return False
    days = pc.utf8_slice_codeunits(text, 0, 5).cast(pa.int32())
    return bool(pc.max(days).as_py() >= dates.SURELY_SERIAL)


def _date(name: str, text: pa.Array) -> Column:
    shown = dates.order_shown(text)
    order = shown or dates.order_by_custom(text)
    reason = "has no day above 12" if order != shown else ""
    return Column(name, "date", reason, ColumnFormat(date_order=order))


def _unit(census: Census, units: pa.Array, filled: int) -> str:
    if not (named := census.rows(pc.not_equal(units, ""))):
        return ""
    found = pc.value_counts(units.filter(pc.not_equal(units, ""))).to_pylist()
    unit = max(found, key=lambda each: each["counts"])["values"]
    # A word beside a few cells is a slip; a currency sign is harmless on any number of them.
    return str(unit) if 2 * named > filled or unit in "$€£¥" else ""


def _decimal(bare: pa.Array, context: Context) -> ColumnFormat:
    """Where the cells leave the mark open, so does the format, and reading them asks the user."""
    given, shown = context.options.decimal, numbers.marks_shown(bare)
    usual = given or context.decimal
    ambiguous = bare.filter(pc.match_substring_regex(bare, numbers.AMBIGUOUS))
    if shown and usual and usual not in shown:
        # Beside 0.5, a column of 1,2 and 3,4 is as likely lists as numbers.
        is_sure = context.is_declared or ((context.is_quantity or given) and not len(ambiguous))
        return ColumnFormat(shown[0], own_decimal=True) if is_sure else ColumnFormat(usual)
    if shown or given or usual == "comma" or not len(ambiguous):
        return ColumnFormat(usual or next(iter(shown), None))
    # Semicolons go with decimal commas, and so does 1.500 beside 987 in any file.
    has_commas = _any_match(ambiguous, ",")
    if not has_commas and _any_match(bare, r"^-?[1-9]\d\d$"):
        return ColumnFormat(own_decimal=True)
    is_open = context.separator == ";" or (has_commas and context.separator not in (",", ""))
    return ColumnFormat(usual or (None if is_open else "point"))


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
    return Column(name, "category", reason, ColumnFormat(truth=levels.truth_pair(text)))
