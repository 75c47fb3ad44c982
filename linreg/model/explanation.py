"""What a model says of its input columns. The model file stores it under these names."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from linreg.base.arrays import Floats


class Effect(Struct, omit_defaults=True):
    """A column's main effect against the average training row, with a 95% band."""

    column: str
    kind: Literal["line", "curve", "levels"]
    values: list[float | str | bool | None]  # None is a missing value, and comes last
    effect: list[float]
    low: list[float | None]
    high: list[float | None]
    levels_left_out: int = 0


class Interaction(Struct):
    columns: tuple[str, ...]
    strength: float  # the standard deviation of what it adds to the columns' main effects


class Explanation(Struct):
    means: Floats  # of each coefficient's column, over the training rows
    importance: dict[str, float]  # the largest first, as are the others
    effects: dict[str, Effect]
    interactions: list[Interaction]


def as_builtins(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))
