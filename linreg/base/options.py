"""Turns what a user gave into settings, and says in plain words what a wrong value should be."""

import contextlib
import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Struct, inspect

from linreg.base.errors import InputError, quoted

S = TypeVar("S", bound=Struct)

_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_fields = cache(msgspec.structs.fields)  # finding them takes as long as a small fit


def parse(kind: type[S], options: Mapping[str, Any], spell: Callable[[str], str] = str) -> S:
    """The settings of this kind among the options. `spell` writes a name as the user knows it."""
    values = {}
    for field in _fields(kind):
        value = options.get(field.name)
        if value is None:
            if field.required:
                raise InputError(f"{spell(field.name)} is required")
            continue
        if type(value) is type(field.default) and value == field.default:
            continue
        if field.default == () and isinstance(value, str | os.PathLike):
            value = [os.fspath(value)]
        elif isinstance(value, str) and {float, str} <= {*get_args(get_args(field.type)[0])}:
            with contextlib.suppress(ValueError):
                value = float(value)
        try:
            values[field.name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError:
            expected = " or ".join(_allowed(inspect.type_info(field.type)))
            raise InputError(
                f"{spell(field.name)} cannot be {quoted(value)}: it must be {expected}"
            ) from None
    return kind(**values)


def backticked(name: str) -> str:
    return f"`{name}`"


def refuse_unknown(
    options: Mapping[str, Any], groups: Sequence[type[Struct]], origin: str = ""
) -> None:
    known = [name for group in groups for name in group.__struct_fields__]
    for name in options:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean {quoted(close[0])}?" if close else ""
            raise InputError(f"{origin}there is no option {quoted(name)}{hint}")


def _allowed(kind: inspect.Type) -> list[str]:
    match kind:
        case inspect.Metadata():
            return _allowed(kind.type)
        case inspect.UnionType():
            return [words for each in kind.types for words in _allowed(each)]
        case inspect.LiteralType():
            return [quoted(value) for value in kind.values]
        case inspect.IntType() | inspect.FloatType():
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            bounds = " and ".join(
                f"{words} {bound:g}"
                for name, words in _BOUNDS.items()
                if (bound := getattr(kind, name)) is not None
            )
            return [f"{noun} ({bounds})" if bounds else noun]
        case inspect.BoolType():
            return ["true or false"]
        case inspect.StrType():
            return ["text in quotes"]
        case inspect.CollectionType():
            return [f"a list, with each item {' or '.join(_allowed(kind.item_type))}"]
        case inspect.NoneType():
            return []
    return ["another kind of value"]
