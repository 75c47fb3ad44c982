"""Terms as small trees of expressions. Users' text is never evaluated as code.

A node's tag and the order of its fields are how a model file stores it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from linreg.base.arrays import Floats
from linreg.base.errors import InputError, quoted
from linreg.schema import levels
from linreg.schema.columns import LOCAL_TIME, to_floats
from linreg.terms import calendar

COVERED = " (reference)"  # sorts first, as no real level starts with a space
_WEEKDAYS = ["1-Mon", "2-Tue", "3-Wed", "4-Thu", "5-Fri", "6-Sat", "7-Sun"]


class Cells(NamedTuple):
    table: Mapping[str, pa.Array]  # typed columns
    where: Callable[[int], str]  # a row's place, for messages


class Function(NamedTuple):
    apply: Callable[[Any], Any]
    above: float = -np.inf  # its argument must be
    inverse: Callable[[Any], Any] = np.asarray  # shows a curve's knots in the column's own units


# From numbers to numbers, and from local times to levels.
NUMERIC = {
    "log": Function(np.log, above=0, inverse=np.exp),
    "log1p": Function(np.log1p, above=-1, inverse=np.expm1),
}
CALENDAR = {
    "month": Function(pc.month),
    "weekday": Function(lambda times: pa.array(_WEEKDAYS).take(pc.day_of_week(times))),
    "hour": Function(pc.hour),
    "holiday": Function(calendar.holiday),
}
# From local times to numbers.
CALENDAR_NUMBERS = {"day_of_year": Function(pc.day_of_year), "day_off": Function(calendar.day_off)}


class _Node(Struct, frozen=True, array_like=True):
    """It gives numbers, levels or, as its column does, either."""

    @property
    def name(self) -> str:
        return ":".join(part.name for part in self.parts())

    def parts(self) -> tuple["Node", ...]:
        return ()

    def columns(self) -> Iterator[str]:
        for part in self.parts():
            yield from part.columns()

    def numbers(self, cells: Cells) -> Floats:
        raise TypeError(f"{self.name} gives no numbers")

    def levels(self, cells: Cells) -> pa.DictionaryArray:
        raise TypeError(f"{self.name} gives no levels")


class Input(_Node, frozen=True, tag="column"):
    column: str

    @property
    def name(self) -> str:
        return self.column

    def columns(self) -> Iterator[str]:
        yield self.column

    def numbers(self, cells: Cells) -> Floats:
        return to_floats(cells.table[self.column])

    def levels(self, cells: Cells) -> pa.DictionaryArray:
        return cells.table[self.column]


class Call(_Node, frozen=True, tag="call"):
    function: str
    of: Input

    @property
    def name(self) -> str:
        return f"{self.function}({self.of.name})"

    def parts(self) -> tuple["Node", ...]:
        return (self.of,)

    def numbers(self, cells: Cells) -> Floats:
        if of_times := CALENDAR_NUMBERS.get(self.function):
            return to_floats(of_times.apply(cells.table[self.of.name + LOCAL_TIME]))
        values, function = self.of.numbers(cells), NUMERIC[self.function]
        if (bad := np.flatnonzero(values <= function.above)).size:
            raise InputError(
                f"{cells.where(int(bad[0]))}: column {quoted(self.of.name)} holds "
                f"{values[bad[0]]:g}, and {self.function} needs a number above {function.above:g}"
            )
        return np.asarray(function.apply(values))

    def levels(self, cells: Cells) -> pa.DictionaryArray:
        return levels.encode(CALENDAR[self.function].apply(cells.table[self.of.name + LOCAL_TIME]))


class Power(_Node, frozen=True, tag="power"):
    of: Input | Call
    exponent: int

    @property
    def name(self) -> str:
        return f"{self.of.name}^{self.exponent}"

    def parts(self) -> tuple["Node", ...]:
        return (self.of,)

    def numbers(self, cells: Cells) -> Floats:
        return self.of.numbers(cells) ** self.exponent


Factor = Input | Call | Power  # what stands between the colons of a term


class Product(_Node, frozen=True, tag="product"):
    factors: tuple[Factor, ...]

    def parts(self) -> tuple["Node", ...]:
        return self.factors

    def numbers(self, cells: Cells) -> Floats:
        values = self.factors[0].numbers(cells)
        for factor in self.factors[1:]:
            values = values * factor.numbers(cells)
        return values


class Crossing(_Node, frozen=True, tag="crossing"):
    """A level for each combination of its factors' levels."""

    factors: tuple[Factor, ...]
    # For each factor, the level (if any) whose rows a lower-order term already covers.
    covered: tuple[str | None, ...] = ()
    similar_levels: str | None = None  # the rule for those that differ only by case or the like

    def parts(self) -> tuple["Node", ...]:
        return self.factors

    def compared(self, names: pa.Array) -> pa.Array:
        return names if self.similar_levels == "keep" else levels.fold(names)

    def levels(self, cells: Cells) -> pa.DictionaryArray:
        parts = [factor.levels(cells) for factor in self.factors]
        if len(parts) == 1 and not self.covered:
            return parts[0]
        crossed = pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), ":")
        for part, level in zip(parts, self.covered, strict=False):
            if level is not None:
                names = pa.concat_arrays([pa.array([level]), part.dictionary])
                names = levels.fold(names) if self.similar_levels == "merge" else names
                same = pc.equal(names[1:], names[0])
                crossed = pc.if_else(same.take(part.indices), COVERED, crossed)
        return crossed.dictionary_encode()


class Within(_Node, frozen=True, tag="within"):
    """A number in the rows of one level, and zero in those of the others."""

    number: Product
    category: Crossing
    level: str
    other_levels: tuple[str, ...]

    def parts(self) -> tuple["Node", ...]:
        return self.number, self.category

    def numbers(self, cells: Cells) -> Floats:
        crossed, compared = self.category.levels(cells), self.category.compared
        known = compared(pa.array([self.level, *self.other_levels]))
        found = levels.positions(compared(crossed.dictionary), known)
        # An unseen level counts as missing, which gives it the average effect.
        within = np.where(found < 0, np.nan, found == 0)[crossed.indices.to_numpy()]
        return np.where(within == 0, 0, self.number.numbers(cells) * within)


Node = Input | Call | Power | Product | Crossing | Within


class Term(Struct, frozen=True, omit_defaults=True):
    """One number or one category of a model."""

    name: str
    node: Product | Crossing | Within

    @classmethod
    def of_column(cls, name: str) -> "Term":
        return cls(name, Product((Input(name),)))

    @property
    def columns(self) -> list[str]:
        return list(self.node.columns())

    @property
    def numbers(self) -> tuple[Factor, ...]:
        node = self.node.number if isinstance(self.node, Within) else self.node
        return node.factors if isinstance(node, Product) else ()

    @property
    def categories(self) -> tuple[Factor, ...]:
        node = self.node.category if isinstance(self.node, Within) else self.node
        return node.factors if isinstance(node, Crossing) else ()

    @property
    def level(self) -> str | None:
        return self.node.level if isinstance(self.node, Within) else None


def level_name(category: str, level: str) -> str:
    return f"{category}={level}" if level else f"{category}:missing"


def is_on_calendar(factor: Factor) -> bool:
    factor = factor.of if isinstance(factor, Power) else factor
    return isinstance(factor, Call) and factor.function in CALENDAR | CALENDAR_NUMBERS
