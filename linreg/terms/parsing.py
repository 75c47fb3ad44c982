"""From the text of a feature to its factors. A real column of the same name always wins."""

import re
from collections.abc import Callable

from linreg.terms.nodes import CALENDAR, NUMERIC, Call, Factor, Input, Power

Resolve = Callable[[str], str | None]  # a column's name, if the text means one

SYNTAX = ", ".join(
    [*(f"{name}(x)" for name in NUMERIC), "x^2", "a:b", *(f"{name}(t)" for name in CALENDAR)]
)
_CALL = re.compile(rf"({'|'.join([*NUMERIC, *CALENDAR])})\((.+)\)")
_POWER = re.compile(r"(.+)\^\s*([1-9]\d?)")
_MOST_COLONS = 8


def parse(text: str, resolve: Resolve) -> list[Factor] | None:
    if factor := _factor(text.strip(), resolve):
        return [factor]
    # A name may hold colons too. The shortest that is known comes first.
    for colon in [match.start() for match in re.finditer(":", text)][:_MOST_COLONS]:
        left = _factor(text[:colon].strip(), resolve)
        if left and (right := parse(text[colon + 1 :], resolve)):
            return [left, *right]
    return None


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
