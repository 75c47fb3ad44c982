"""Terms: a column, or a closed set of functions and products of columns. Nothing is evaluated."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from linreg.base.arrays import Floats
from linreg.base.errors import InputError, quoted
from linreg.schema import levels
from linreg.schema.chunk import Chunk, find_name
from linreg.schema.columns import LOCAL_TIME, to_floats

Function = Literal["", "log", "month", "weekday", "hour"]
CALENDAR = ("month", "weekday", "hour")

COVERED = " (reference)"  # sorts first, as no real level starts with a space

_CALL = re.compile(r"(log|month|weekday|hour)\((.+)\)")
_POWER = re.compile(r"(.+?)\s*\^\s*([1-9]\d?)")
_WEEKDAYS = ["1-Mon", "2-Tue", "3-Wed", "4-Thu", "5-Fri", "6-Sat", "7-Sun"]


class Factor(Struct, frozen=True, omit_defaults=True):
    column: str
    function: Function = ""
    power: int = 1

    @property
    def name(self) -> str:
        base = f"{self.function}({self.column})" if self.function else self.column
        return base if self.power == 1 else f"{base}^{self.power}"


class Term(Struct, frozen=True, omit_defaults=True):
    """The product of `numbers`, the crossing of `categories`, or the product within one level."""

    name: str
    numbers: tuple[Factor, ...] = ()
    categories: tuple[Factor, ...] = ()
    level: str | None = None
    other_levels: tuple[str, ...] = ()
    # For each category, the level (if any) whose rows a lower-order term already covers.
    covered: tuple[str | None, ...] = ()
    similar_levels: str | None = None  # the rule for those that differ only by case or the like

    @property
    def columns(self) -> list[str]:
        return [factor.column for factor in (*self.numbers, *self.categories)]

    def compared(self, names: pa.Array) -> pa.Array:
        return names if self.similar_levels == "keep" else levels.fold(names)


def parse(text: str, header: Sequence[str]) -> list[Factor] | None:
    """The factors that a feature names, or None. A real column of that name wins."""
    text = text.strip()
    if find_name(text, header):
        return [Factor(text)]
    if (power := _POWER.fullmatch(text)) and (base := _call(power[1], header)):
        return [Factor(base.column, base.function, int(power[2]))]
    if call := _call(text, header):
        return [call]
    for colon in [match.start() for match in re.finditer(":", text)][:8]:
        left = parse(text[:colon], header)
        if left and (right := parse(text[colon + 1 :], header)):
            return left + right
    return None


def _call(text: str, header: Sequence[str]) -> Factor | None:
    if find_name(text, header):
        return Factor(text)
    call = _CALL.fullmatch(text)
    if call and find_name(call[2], header):
        return Factor(call[2].strip(), call[1])  # type: ignore[arg-type]
    return None


def number_values(term: Term, table: Mapping[str, pa.Array], chunk: Chunk) -> Floats:
    values = reduce(np.multiply, [_number(factor, table, chunk) for factor in term.numbers])
    if term.level is None:
        return values
    crossed = level_values(term, table)
    names = term.compared(crossed.dictionary)
    known = levels.positions(names, term.compared(pa.array([term.level, *term.other_levels])))
    # An unseen level counts as missing, which gives it the average effect.
    within = np.where(known < 0, np.nan, known == 0)[crossed.indices.to_numpy()]
    return np.where(within == 0, 0, values * within)


def _number(factor: Factor, table: Mapping[str, pa.Array], chunk: Chunk) -> Floats:
    values: Floats = to_floats(table[factor.column])
    if factor.function == "log":
        if (bad := np.flatnonzero(values <= 0)).size:
            raise InputError(
                f"{chunk.where(int(bad[0]))}: column {quoted(factor.column)} holds "
                f"{values[bad[0]]:g}, and log needs a positive number"
            )
        values = np.log(values)
    return values if factor.power == 1 else values**factor.power


def level_values(term: Term, table: Mapping[str, pa.Array]) -> pa.DictionaryArray:
    parts = [
        _level(factor, table[factor.column + LOCAL_TIME * bool(factor.function)])
        for factor in term.categories
    ]
    if len(parts) == 1 and not term.covered:
        return parts[0]
    texts = [part.cast(pa.string()) for part in parts]
    crossed = pc.binary_join_element_wise(*texts, ":")
    for part, level in zip(parts, term.covered, strict=False):
        if level is not None:
            names = pa.concat_arrays([pa.array([level]), part.dictionary])
            names = levels.fold(names) if term.similar_levels == "merge" else names
            same = pc.equal(names[1:], names[0])
            crossed = pc.if_else(same.take(part.indices), COVERED, crossed)
    return crossed.dictionary_encode()


def _level(factor: Factor, cells: pa.Array) -> pa.DictionaryArray:
    if factor.function == "weekday":
        return levels.encode(pa.array(_WEEKDAYS).take(pc.day_of_week(cells)))
    if factor.function:
        return levels.encode(pc.month(cells) if factor.function == "month" else pc.hour(cells))
    return cells
