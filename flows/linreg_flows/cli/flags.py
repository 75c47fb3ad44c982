"""Makes command-line flags of the settings, and lays them over `linreg.toml`."""

import tomllib
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from msgspec import NODEFAULT, Meta, Struct
from msgspec.structs import FieldInfo, fields

from linreg.base.errors import InputError
from linreg.base.options import refuse_unknown
from linreg.sources.databases.addresses import address_of
from linreg_flows.options import EVERY_GROUP

Command = TypeVar("Command", bound=Callable[..., Any])

DEFAULT_CONFIG = Path("linreg.toml")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def settings_flags(*groups: type[Struct]) -> Callable[[Command], Command]:
    file = click.Path(dir_okay=False, path_type=Path)
    flags: list[Callable[[Any], Any]] = [_flag_for(f) for group in groups for f in fields(group)]
    flags += [click.option("--config", type=file, help="Options as TOML. Default: linreg.toml.")]
    return lambda command: reduce(lambda inner, flag: flag(inner), reversed(flags), command)


def _flag_for(field: FieldInfo) -> Callable[[Command], Command]:
    kind, *marks = get_args(field.type)
    meta: Meta = marks[-1]
    text, name = meta.description or "", "--" + field.name.replace("_", "-")
    if kind is bool:
        return click.option(f"{name}/--no-{name[2:]}", default=None, help=text)
    if field.default not in (None, (), 0, NODEFAULT):
        text += f" Default: {field.default}."
    if value := (meta.extra or {})["value"]:
        return click.option(name, metavar=value, multiple=field.default == (), help=text)
    literal = next(each for each in (kind, *get_args(kind)) if get_origin(each) is Literal)
    return click.option(name, type=click.Choice(get_args(literal)), help=text)


def gather(flags: dict[str, Any], groups: Sequence[type[Struct]]) -> dict[str, Any]:
    """The options of these groups, and `data`: from the flags, or else from the file."""
    path = flags.pop("config") or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
    stored = _read_config(path) if path else {}
    names = {"data", *(name for group in groups for name in group.__struct_fields__)}
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }
    is_for_files = "data" in given and not any(map(address_of, given["data"]))
    # The file's choice of rows gives way to a flag's, and is not meant for a CSV file.
    if {"table", "query"} & given.keys() or is_for_files:
        stored = {name: value for name, value in stored.items() if name not in ("table", "query")}
    return {name: value for name, value in (stored | given).items() if name in names}


def _read_config(path: Path) -> dict[str, Any]:
    try:
        stored = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    options = {name.replace("-", "_"): value for name, value in stored.items()}
    if options.get("accept"):
        raise InputError(
            f"{path}: accept would wave through whatever the file comes to hold; "
            "give --accept to one run instead"
        )
    if "no_intercept" in options:
        options["intercept"] = not options.pop("no_intercept")
    settings = {name: value for name, value in options.items() if name != "data"}
    refuse_unknown(settings, EVERY_GROUP, f"{path}: ")
    return options
