"""Gives a column its type, or says which cell stands in the way."""

from collections.abc import Container, Iterable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from linreg.base.errors import InputError, quoted
from linreg.base.settings import Reading
from linreg.reading import dates, levels, numbers
from linreg.reading.chunk import Chunk, Request, no_such_column

Kind = Literal["number", "boolean", "date", "category", "text", "empty", "ignored"]
LOCAL_TIME = " (local time)"
ZERO_PADDED = r"^\s*0\d+\s*$"


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind
    reason: str = ""  # why it is left out, or why digits are levels
    unit: str = ""
    date_order: str | None = None
    maybe_code: bool = False  # only digits so far, so a leading zero may yet come
    on_calendar: bool = False  # its month, weekday or hour is used


class UnexpectedValueError(InputError):
    """A cell that does not fit its column's type.

    A look at the whole column may change the type.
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
    plain = [each for each in columns if each.kind == "number" and not each.unit]
    return Request(
        tuple(anchors),
        options,
        wanted=frozenset(each.name for each in columns),
        numbers=frozenset(each.name for each in plain if not each.maybe_code),
        digits=frozenset(each.name for each in plain if each.maybe_code),
        levels=frozenset(each.name for each in columns if each.kind == "category"),
    )


def typed_table(
    chunk: Chunk, columns: Iterable[Column], used: Container[str]
) -> dict[str, pa.Array]:
    table = {}
    for column in columns:
        table[column.name] = values = typed(chunk, column, strict=column.name in used)
        if column.on_calendar:
            cells = chunk.find(column.name + LOCAL_TIME * chunk.is_typed)
            local = None if cells is None else dates.local_time(cells, column.date_order)
            table[column.name + LOCAL_TIME] = values if local is None else local
    return table


def typed(chunk: Chunk, column: Column, *, strict: bool = True) -> pa.Array:
    """The column as float64, timestamps, level codes or text.

    Without `strict`, for columns that no model uses, what does not fit is missing.
    """
    cells = chunk.find(column.name)
    if cells is None and strict:
        raise no_such_column(column.name, chunk.header, chunk.origin)
    if cells is None or (not strict and not is_flat(cells.type)):
        cells = pa.nulls(len(chunk.table), pa.string())
    if not is_flat(cells.type):
        raise InputError(
            f"{chunk.origin}: column {quoted(column.name)} holds {cells.type}, "
            "not single values; leave it out with --exclude"
        )
    if column.kind == "category":
        return levels.encode(cells, decimal_comma=chunk.decimal == "comma")
    if column.kind == "text":
        return levels.as_text(cells)
    if column.kind == "empty":
        values, bad = pa.nulls(len(cells), pa.float64()), _filled(cells)
    elif column.kind == "date":
        values, bad = _instants(cells, column)
    else:
        values, bad = _numbers(cells, column, chunk.decimal)
        if column.unit == "%" and bad is None and not chunk.is_typed:  # is 0.05 five per cent?
            marked = pc.match_substring(cells.cast(pa.string()), "%")
            bad = pc.fill_null(pc.and_not(pc.greater(pc.abs(values), 0), marked), False)
    if strict and bad is not None and bad.true_count:
        row = pc.index(bad, True).as_py()
        value = str(cells[row].as_py())
        message = f"{chunk.where(row)}: column {quoted(column.name)} holds {quoted(value)}"
        raise UnexpectedValueError(f"{message}, {_fault(value, column)}", column.name, value)
    return values


def is_flat(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    binary = kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)
    return not (binary or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _filled(cells: pa.Array) -> pa.Array:
    return numbers.tidy(levels.as_text(cells)).is_valid()


def _numbers(
    cells: pa.Array, column: Column, decimal: str | None
) -> tuple[pa.Array, pa.Array | None]:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_duration(cells.type):
        return pc.divide(cells.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6), None
    if not is_text(cells.type) and not pa.types.is_temporal(cells.type):
        if pa.types.is_decimal(cells.type):  # through text, it rounds as the same digits in CSV do
            cells = cells.cast(pa.string())
        return cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False), None
    text = cells.cast(pa.string())
    values, bad = numbers.parse(text, decimal, column.unit)
    if bad is None and column.maybe_code and _may_be_padded(text):
        bad = pc.fill_null(pc.match_substring_regex(text, ZERO_PADDED), False)
    return values, bad


def _may_be_padded(text: pa.Array) -> bool:
    """Quicker than the pattern: such a cell sorts before 1, and is longer than a bare 0."""
    early = pc.and_(pc.less(text, "1"), pc.greater(pc.binary_length(text), 1))
    return bool(early.true_count)


def _instants(cells: pa.Array, column: Column) -> tuple[pa.Array, pa.Array | None]:
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return cells.cast(dates.TIMESTAMP, safe=False), None
    return dates.parse(cells.cast(pa.string()), column.date_order)


def _fault(value: str, column: Column) -> str:
    cell = pa.array([value.strip()])
    if column.kind == "date":
        if column.date_order is None and dates.needs_order(cell).true_count:
            return "which leaves the order of day, month and year open; say it with --date-order"
        order = f" when read {column.date_order}" if column.date_order else ""
        return f"which is not a date{order}; mend the cell, or leave the column out"
    if "inf" in value.lower() and numbers.looks_numeric(cell).true_count:
        return "and no model can fit an infinity; mend the cell, or empty it"
    if column.unit == "%" and numbers.is_number(value):
        return "where other cells have a % sign; write them all one way"
    if "," in value and numbers.looks_numeric(cell).true_count:
        return "whose comma could be a decimal mark or could group thousands; say with --decimal"
    return (
        "which is not a number like the others; mend the cell, leave the column out with "
        "--exclude or, if it is a feature with levels, name it in --categorical"
    )


def to_floats(values: pa.Array) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    """A typed column as numbers, NaN where missing. Dates are days since 1970."""
    if pa.types.is_timestamp(values.type):
        values = pc.divide(
            values.cast(pa.int64()).cast(pa.float64(), safe=False), dates.MICROSECONDS_PER_DAY
        )
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)
