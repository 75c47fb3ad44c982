"""From the text of a feature to its factors. A real column of the same name always wins."""

import re
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple, TypeVar

from linreg.terms.nodes import CALENDAR, NUMERIC, Call, Factor, Input, Power

T = TypeVar("T")
Resolve = Callable[[str], str | None]  # a column's name, if the text means one

SYNTAX = ", ".join(
    [
        *(f"{name}(x)" for name in (*NUMERIC, "spline")),
        *("x^2", "a:b", "a*b"),
        *(f"{name}(t)" for name in CALENDAR),
    ]
)
_CALL = re.compile(rf"({'|'.join([*NUMERIC, *CALENDAR])})\((.+)\)")
_SPLINE, _POWER = re.compile(r"spline\((.+)\)"), re.compile(r"(.+)\^\s*([1-9]\d?)")
_LOG_OFFSETS = {"log": 0.0, "log1p": 1.0}
_MOST_SIGNS = 8


class Part(NamedTuple):
    factor: Factor
    is_spline: bool = False

    @property
    def name(self) -> str:
        return f"spline({self.factor.name})" if self.is_spline else self.factor.name


def parse(text: str, resolve: Resolve) -> list[list[Part]] | None:
    """The terms that a feature stands for: a*b is a, b and a:b."""
    crossed = _joined(text, "*", lambda each: _joined(each, ":", partial(_part, resolve=resolve)))
    return crossed and [
        [part for term in terms for part in term]
        for order in range(len(crossed))
        for terms in combinations(crossed, order + 1)
    ]


def logged_target(text: str) -> tuple[str, float] | None:
    """For log(price), the column and what is added to it before the logarithm."""
    call = _CALL.fullmatch(text.strip())
    return (call[2], _LOG_OFFSETS[call[1]]) if call and call[1] in _LOG_OFFSETS else None


def _joined(text: str, sign: str, piece: Callable[[str], T | None]) -> list[T] | None:
    """A name may hold the sign too. The shortest that is known comes first."""
    ends = [at for at, character in enumerate(text) if character == sign]
    if len(ends) > _MOST_SIGNS:
        ends = []
    if whole := piece(text.strip()):
        return [whole]
    for end in ends:
        if (left := piece(text[:end].strip())) and (right := _joined(text[end + 1 :], sign, piece)):
            return [left, *right]
    return None


def _part(text: str, resolve: Resolve) -> Part | None:
    if factor := _factor(text, resolve):
        return Part(factor)
    spline = _SPLINE.fullmatch(text)
    factor = _factor(spline[1].strip(), resolve) if spline else None
    return Part(factor, is_spline=True) if factor else None


def _factor(text: str, resolve: Resolve) -> Factor | None:
    if found := _call(text, resolve):
        return found
    if (power := _POWER.fullmatch(text)) and (base := _call(power[1].strip(), resolve)):
        return base if power[2] == "1" else Power(base, int(power[2]))
    return None


def _call(text: str, resolve: Resolve) -> Input | Call | None:
    if name := resolve(text):
        return Input(name)
    call = _CALL.fullmatch(text)
    return Call(call[1], Input(name)) if call and (name := resolve(call[2])) else None
