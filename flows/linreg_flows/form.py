"""The form in which Prefect's UI asks for a run's options, made from their declarations."""

from collections.abc import Mapping
from typing import Any, get_args

import msgspec
from msgspec import inspect, structs
from prefect.utilities.callables import ParameterSchema

from linreg.base.options import parse
from linreg.training.settings import TRAINING

_FIRST = (
    "target",
    "features",
    "exclude",
    "time",
    "holdout",
    "window",
    "shape",
    "solvers",
    "accept",
)
_DATA = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Files, folders, globs or URLs, or one database.",
}
_TYPES = {inspect.IntType: "integer", inspect.FloatType: "number"}
_FIELDS = {field.name: (group, field) for group in TRAINING for field in structs.fields(group)}


def schema() -> ParameterSchema:
    """Boxes start empty, since the UI would send a default as if it had been chosen."""
    fields = {"data": _DATA} | {name: _described(name) for name in (*_FIRST, *_FIELDS)}
    properties = {
        name: {**field, "title": name.replace("_", " ").capitalize(), "position": at}
        for at, (name, field) in enumerate(fields.items())
    }
    required = ["data", "target"]
    return ParameterSchema(
        title="Parameters", type="object", properties=properties, required=required
    )


def filled_in(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, each in the type of its field. A flag gives even a number as text."""
    parsed = {group: parse(group, options) for group in TRAINING}
    values = {}
    for name in (name for name, value in options.items() if value is not None):
        value = msgspec.to_builtins(getattr(parsed[_FIELDS[name][0]], name))
        kind = _described(name)["type"]
        values[name] = {"string": str, "array": list}.get(kind, lambda same: same)(value)
    return values


def without_blanks(options: Mapping[str, Any]) -> dict[str, Any]:
    """A box that was emptied is an option that was not given."""
    return {name: None if value == "" else value for name, value in options.items()}


def _described(name: str) -> dict[str, Any]:
    field = _FIELDS[name][1]
    text = get_args(field.type)[-1].description
    if isinstance(field.default, bool):  # a switch cannot be empty
        return {"type": "boolean", "default": field.default, "description": text}
    if field.default not in (None, (), 0, msgspec.NODEFAULT):
        text += f" Default: {field.default}."
    return {**_typed(inspect.type_info(field.type)), "description": text}


def _typed(kind: inspect.Type) -> dict[str, Any]:
    match kind:
        case inspect.Metadata():
            return _typed(kind.type)
        case inspect.UnionType():
            first, *rest = (each for each in kind.types if not isinstance(each, inspect.NoneType))
            return {"type": "string"} if rest else _typed(first)  # one box takes 0.2 or 7d
        case inspect.LiteralType():
            return {"type": "string", "enum": list(kind.values)}
        case inspect.CollectionType():
            return {"type": "array", "items": _typed(kind.item_type)}
    return {"type": _TYPES.get(type(kind), "string")}
