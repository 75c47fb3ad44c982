"""Results go to standard output; progress and messages to standard error."""

import contextlib
import json
import shutil
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from linreg.base import parallel
from linreg.base.errors import in_order, redact
from linreg.report.formatting import message_parts, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_LOG_EVERY_SECONDS = 3


def as_flags(text: str) -> str:
    """With settings spelled as flags. A command keeps its backticks."""
    parts = message_parts(text)
    return "".join(f"`{part}`" if is_code and part[0] != "-" else part for part, is_code in parts)


def say(message: str) -> None:
    print(printable(as_flags(redact(message))), file=sys.stderr, flush=True)


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """Around writes to standard output, which may lead to a full disk."""
    from linreg.base.files import writing

    with writing("standard output"):
        yield
        sys.stdout.flush()


def show_json(result: dict[str, Any]) -> None:
    if "reason" in result:
        result = result | {"reason": as_flags(result["reason"])}
    if "notices" in result:
        result = result | {"notices": list(map(as_flags, in_order(result["notices"])))}
    with printing():
        print(json.dumps(result, allow_nan=False), flush=True)


def width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 160


def show(*parts: "RenderableType") -> None:
    from rich.console import Console

    console = Console(width=width())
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
