"""Results go to standard output; progress and messages to standard error."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from linreg.base import parallel
from linreg.base.errors import redact
from linreg.report.formatting import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_LOG_EVERY_SECONDS = 3


def as_flags(text: str) -> str:
    """The library names a setting as `date_order` or `totals=drop`. Quoted text is the user's."""

    def spell(match: re.Match[str]) -> str:
        name, value = match.groups("")
        gap = "=" if value.startswith("-") else " " * bool(value)
        return f"--{name.replace('_', '-')}{gap}{value}" if name else match[0]

    return re.sub(r"(?<!\w)'[^'\n]*'|`([a-z][a-z0-9_]*)(?:=([^`\n]+))?`", spell, text)


def say(message: str) -> None:
    print(printable(as_flags(redact(message))), file=sys.stderr, flush=True)


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """Around writes to standard output, which may lead to a full disk."""
    from linreg.base.storage import writing

    with writing("standard output"):
        yield
        sys.stdout.flush()


def show_json(result: dict[str, Any]) -> None:
    if "reason" in result:
        result = result | {"reason": as_flags(result["reason"])}
    if "notices" in result:
        result = result | {"notices": list(map(as_flags, result["notices"]))}
    with printing():
        print(json.dumps(result, allow_nan=False), flush=True)


def show(*parts: "RenderableType") -> None:
    from rich.console import Console

    console = Console(width=None if sys.stdout.isatty() else 160)
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=hasattr(part, "plain"))  # so that paths can be copied
    with printing():
        print(as_flags(captured.get()), end="", flush=True)


@contextlib.contextmanager
def progress(first: str) -> Iterator[None]:
    """A spinner on a terminal; elsewhere a line now and then, and none for quick work."""
    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            status = stack.enter_context(Console(stderr=True).status(first))

            def watch(doing: str) -> None:
                status.update(Text(printable(doing)))
        else:
            last = time.monotonic()

            def watch(doing: str) -> None:
                nonlocal last
                if time.monotonic() - last > _LOG_EVERY_SECONDS:
                    last = time.monotonic()
                    say(doing)

        with parallel.supervised(tell=watch):
            yield
