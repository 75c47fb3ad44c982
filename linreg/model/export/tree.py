"""The few kinds of expression that every prediction is made of.

An expression gives a number or a text for each row. NaN is a missing number, and arithmetic on
one gives another. Nodes compare by identity, so that a writer can spell a shared one once.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from linreg.base.arrays import Floats
from linreg.schema.columns import Column

MISSING = math.nan

Part = Literal[
    "number",
    "text",  # trimmed of spaces, and empty where missing
    "days",  # since 1970, in UTC
    # These are of the local time, and Monday is weekday 0.
    "month",
    "day",
    "weekday",
    "hour",
    "day_of_year",
    "unreadable",  # missing if the cell is text that is no number or date, and otherwise 0
]
Operator = Literal[
    "add",
    "multiply",
    "power",
    "log",
    "exp",
    "least",  # these two are undefined for a missing number
    "greatest",
    "fill",  # (a, b): a, or b where that is missing
    "if_missing",  # (a, then, otherwise)
    "if_equal",  # (a, b, then, otherwise), where a missing number compares as false
    "if_at_most",
    "join",
    "lower",  # at least of A to Z
    "whole",  # the text 12.0 as 12
]


@dataclass(frozen=True, eq=False)
class Read:
    column: Column
    part: Part


@dataclass(frozen=True, eq=False)
class Apply:
    operator: Operator
    arguments: tuple["Expression", ...]


@dataclass(frozen=True, eq=False)
class Lookup:
    """The text that belongs to a key."""

    key: "Expression"
    texts: Mapping[str, str] | Mapping[float, str]
    otherwise: "Expression"


@dataclass(frozen=True, eq=False)
class Keys:
    """An axis on which a value has its key's place. Any other value has the axis's last."""

    of: "Expression"
    places: Mapping[str, int] | Mapping[float, int]


@dataclass(frozen=True, eq=False)
class Knots:
    """An axis that is straight between knots and level beyond them."""

    of: "Expression"
    knots: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """A table of numbers, with a dimension for each axis. Missing if a number on `Knots` is."""

    axes: tuple[Keys | Knots, ...]
    values: Floats


Expression = float | str | Read | Apply | Lookup | Grid


def apply(operator: Operator, *arguments: Expression) -> Expression:
    return Apply(operator, arguments)


def add(*terms: Expression) -> Expression:
    terms = tuple(term for term in terms if term != 0.0) or (0.0,)
    return Apply("add", terms) if terms[1:] else terms[0]


def multiply(*factors: Expression) -> Expression:
    factors = tuple(factor for factor in factors if factor != 1.0) or (1.0,)
    return Apply("multiply", factors) if factors[1:] else factors[0]
