"""The command line that repeats a run, for people to copy."""

import shlex
from collections.abc import Sequence

from msgspec import structs

from linreg.base.errors import redact
from linreg.sources import frames
from linreg.training.settings import Training, model_name

_NOT_REPEATED = ("notify", "accept")  # one is secret, and the other is remembered


def train_command(data: Sequence[str], settings: Training, accept: Sequence[str] = ()) -> str:
    if data[0].startswith(frames.SCHEME):  # no command line can name it
        accepted = f", accept={list(dict.fromkeys(accept))}" if accept else ""
        return f"train(frame, target={settings.roles.target!r}, ...{accepted})"
    words = ["linreg", "train", *(f"./{each}" if each[0] == "-" else each for each in data)]
    if settings.name != model_name({"target": settings.roles.target}):
        words += _flag("name", settings.name)
    for group in structs.astuple(settings)[1:]:
        for field in structs.fields(group):
            value = getattr(group, field.name)
            if value != field.default and field.name not in _NOT_REPEATED:
                words += _flag(field.name, value)
    return shlex.join(map(redact, [*words, *_flag("accept", tuple(dict.fromkeys(accept)))]))


def _flag(name: str, value: object) -> list[str]:
    name = name.replace("_", "-")
    if isinstance(value, tuple):
        return [word for each in value for word in _flag(name, each)]
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no-{name}"]
    return [f"--{name}={value}"] if str(value).startswith("-") else [f"--{name}", str(value)]
