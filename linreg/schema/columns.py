"""Gives a column its type, or says which cell stands in the way."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from linreg.base.arrays import Floats
from linreg.base.errors import InputError, quoted
from linreg.base.settings import Reading
from linreg.schema import dates, levels, missing, numbers
from linreg.schema.chunk import Chunk, Request, no_such_column
from linreg.schema.column_format import ColumnFormat

Kind = Literal["number", "boolean", "date", "category", "text", "empty", "ignored"]
LOCAL_TIME = " (local time)"
ZERO_PADDED = r"^\s*0\d+\s*$"
# Among plain digits, such a cell calls for a look at the whole column.
TELLING = rf"{ZERO_PADDED}|{numbers.AMBIGUOUS}"

Typed = tuple[pa.Array, pa.Array | None]  # the values and, if any cell does not fit, which


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind
    reason: str = ""  # why it is left out, or why digits are levels
    format: ColumnFormat = ColumnFormat()
    digits_only: bool = False  # so far: a leading zero or a grouping mark may yet come
    on_calendar: bool = False  # its month, weekday or hour is used

    def spelled(self, **changes: object) -> "Column":
        return replace(self, format=replace(self.format, **changes))


class UnexpectedValueError(InputError):
    """A cell that does not fit its column's type or format.

    A look at the whole column may change those.
    """

    def __init__(self, message: str, column: str, value: str) -> None:
        super().__init__(message, column, value)
        self.column, self.value = column, value

    def __str__(self) -> str:
        return str(self.args[0])


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def request_for(columns: Sequence[Column], anchors: Iterable[str], options: Reading) -> Request:
    numeric = (each for each in columns if each.kind == "number")
    plain = [each for each in numeric if not (each.format.unit or each.format.own_decimal)]
    return Request(
        tuple(anchors),
        options,
        wanted=frozenset(each.name for each in columns),
        numbers=frozenset(c.name for c in plain if c.format.decimal and not c.digits_only),
        digits=frozenset(each.name for each in plain if each.digits_only),
        levels=frozenset(each.name for each in columns if each.kind == "category"),
        decimal=usual_decimal(plain),
    )


def usual_decimal(columns: Iterable[Column]) -> str | None:
    formats = (column.format for column in columns)
    return next((each.decimal for each in formats if each.decimal and not each.own_decimal), None)


def typed_table(
    chunk: Chunk, columns: Iterable[Column], used: Container[str]
) -> dict[str, pa.Array]:
    table = {}
    for column in columns:
        table[column.name] = values = typed(chunk, column, strict=column.name in used)
        if column.on_calendar:
            cells = chunk.find(column.name + LOCAL_TIME * chunk.is_typed)
            local = None if cells is None else dates.local_time(cells, column.format.date_order)
            table[column.name + LOCAL_TIME] = (
                values if local is None else pc.if_else(values.is_valid(), local, None)
            )
    return table


def typed(chunk: Chunk, column: Column, *, strict: bool = True) -> pa.Array:
    """The column as float64, timestamps, level codes or text. `to_floats` reads the first two.

    Without `strict`, for columns that no model uses, what does not fit is missing.
    """
    form = column.format
    takes_floats = column.kind in ("number", "boolean") and not form.missing
    if takes_floats and column.name in chunk.floats:
        return chunk.floats[column.name]
    cells = chunk.find(column.name)
    if cells is None and strict:
        raise no_such_column(column.name, chunk.header, chunk.origin)
    if cells is None or (not strict and not is_flat(cells.type)):
        cells = pa.nulls(len(chunk.table), pa.string())
    if takes_floats and cells.type == pa.float64():
        return cells
    if not is_flat(cells.type):
        raise InputError(
            f"{chunk.origin}: column {quoted(column.name)} holds {cells.type}, "
            "not single values; leave it out with `exclude`"
        )
    decimal = form.decimal_in(chunk.decimal)
    if column.kind == "category":
        return levels.encode(cells, form, decimal_comma=decimal == "comma")
    if column.kind == "text":
        return levels.as_text(cells)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if column.kind == "empty":
        filled = missing.tidy(missing.without_spellings(levels.as_text(cells), form.missing))
        values, bad = pa.nulls(len(cells), pa.float64()), filled.is_valid()
    elif column.kind == "date":
        values, bad = _instants(cells, column)
    else:
        values, bad = _numbers(cells, column, decimal)
    if strict and bad is not None and bad.true_count:
        row = pc.index(bad, True).as_py()
        value = str(cells[row].cast(pa.string()).as_py())
        message = f"{chunk.where(row)}: column {quoted(column.name)} holds {quoted(value)}"
        fault = _date_fault(value, form) if column.kind == "date" else _fault(value, form, decimal)
        raise UnexpectedValueError(f"{message}, {fault}", column.name, value)
    return values


def is_flat(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    binary = kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)
    return not (binary or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def missing_codes(column: Column) -> pa.Array:
    """The user's marks of a missing value, such as -999, as the column's own type or else null."""
    marks = pa.array(column.format.missing, pa.string())
    if column.kind == "date":
        return dates.parse(marks, column.format.date_order)[0]
    return numbers.parse(pc.replace_substring(marks, ",", "."), "point", "")[0]


def _numbers(cells: pa.Array, column: Column, decimal: str | None) -> Typed:
    form = column.format
    if pa.types.is_duration(cells.type):
        return pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6), None
    if is_text(cells.type) or pa.types.is_temporal(cells.type):
        text = missing.without_spellings(cells.cast(pa.string()), form.missing)
        values, bad = numbers.parse(text, decimal, form.unit)
        if bad is not None:
            truth = levels.truth_of(text, in_any_words=column.kind == "boolean").cast(pa.float64())
            values, bad = pc.coalesce(values, truth), pc.and_(bad, truth.is_null())
        elif column.digits_only and _has_more_than_digits(text):
            bad = pc.fill_null(pc.match_substring_regex(text, TELLING), False)
    else:
        if pa.types.is_decimal(cells.type):  # through text, it rounds as the same digits in CSV do
            cells = cells.cast(pa.string())
        values, bad = cells.cast(pa.float64(), safe=False), None
    if form.missing:
        stored = cells.type if pa.types.is_floating(cells.type) else pa.float64()
        rounded = missing_codes(column).cast(stored).cast(pa.float64())
        values = pc.if_else(pc.is_in(values, rounded), None, values)
    return values, bad


def _has_more_than_digits(text: pa.Array) -> bool:
    """Quicker than the pattern: a padded cell sorts before 1, and is longer than a bare 0."""
    early = pc.and_(pc.less(text, "1"), pc.greater(pc.binary_length(text), 1))
    return bool(early.true_count or pc.match_substring(text, ".").true_count)


def _instants(cells: pa.Array, column: Column) -> Typed:
    form = column.format
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        values, bad = cells.cast(dates.TIMESTAMP, safe=False), None
    else:
        text = cells.cast(pa.string()) if is_text(cells.type) else levels.as_text(cells)
        least_serial = 0 if form.serial_dates else dates.SURELY_SERIAL
        text = missing.without_spellings(text, form.missing)
        values, bad = dates.parse(text, form.date_order, least_serial)
    if form.missing:
        values = pc.if_else(pc.is_in(values, missing_codes(column)), None, values)
    return values, bad


def _date_fault(value: str, form: ColumnFormat) -> str:
    if form.date_order is None and dates.needs_order(pa.array([value.strip()])).true_count:
        return "which leaves the order of day, month and year open; say it with `date_order`"
    if re.search(r"\d ?[A-Z]ST$|:\d\d [A-Z]{3,5}$", value):
        return "whose time zone is not known by that name alone; write its offset, such as +05:30"
    order = f" when read {form.date_order}" if form.date_order else ""
    return f"which is not a date{order}; mend the cell, name it in `missing`, or leave it out"


def _fault(value: str, form: ColumnFormat, decimal: str | None) -> str:
    number, unit = numbers.split_units(pa.array([value.strip()]))
    if numbers.looks_numeric(number).true_count and unit[0].as_py() in (None, "", form.unit):
        if "inf" in value.lower():
            return "and no model can fit an infinity; mend the cell, or empty it"
        if form.unit in numbers.SCALING_UNITS and not unit[0].as_py():
            return f"where other cells have a {form.unit} sign; write them all one way"
        if decimal and numbers.marks_shown(number):
            return (
                f"though the table's decimal mark is a {decimal}; mend the cell or, if the whole "
                "column is written so, name it in `numeric` or, for levels, in `categorical`"
            )
        if "," in value or "." in value:
            return "whose mark could be a decimal one or group thousands; say which with `decimal`"
    return (
        "which is not a number like the others; mend the cell, name its text in `missing`, leave "
        "the column out with `exclude` or, if it is a feature with levels, name it in `categorical`"
    )


def to_floats(values: pa.Array | Floats) -> Floats:
    """A typed column as numbers, NaN where missing. Dates are days since 1970."""
    if isinstance(values, np.ndarray):
        return values
    if pa.types.is_timestamp(values.type):
        microseconds = values.cast(pa.int64()).cast(pa.float64(), safe=False)
        values = pc.divide(microseconds, dates.MICROSECONDS_PER_DAY)
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)
