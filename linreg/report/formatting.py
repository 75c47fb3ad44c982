"""Numbers and users' text, made fit for a page, a terminal or Markdown."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from linreg.base.errors import number

_MARKDOWN = re.compile(r"[!#$&*<>@\[\\\]^_`{|}~=:]")
_MARKED = re.compile(r"(?<!\w)'[^'\n]*'|`([a-z][a-z0-9_]*)(?:=([^`\n]+))?`|`(linreg [^`\n]+)`")
_LETTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_RIGHT_TO_LEFT = re.compile(rf"{_LETTER}(?:[ _\d\u200c\u200d-]*{_LETTER})*")
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")


def gap(value: float) -> str:
    return "–" if not math.isfinite(value) else "< 1e-12" if value < 1e-12 else f"{value:.1e}"


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:,.2f} s"


def moment(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def share(value: float) -> str:
    return "< 0.1%" if 0 < value < 0.0005 else f"{value:.1%}"


def p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else number(value, 2)


def printable(text: str) -> str:
    """Without the characters that would command a terminal."""
    return "".join(
        each if each.isprintable() or each in "\n\u3000\xa0" else repr(each)[1:-1] for each in text
    )


def message_parts(text: str) -> Iterator[tuple[str, bool]]:
    """Its pieces, and whether each is a flag or a command.

    The library names a setting as `date_order` or `totals=drop`. Quoted text is the user's.
    """
    done = 0
    for match in _MARKED.finditer(text):
        name, value, command = match.groups("")
        if name or command:
            yield text[done : match.start()], False
            joint = "=" if value.startswith("-") else " " * bool(value)
            yield command or f"--{name.replace('_', '-')}{joint}{value}", True
            done = match.end()
    yield text[done:], False


def shortened(names: Sequence[str], width: int) -> list[str]:
    """Long names lose their end. Those that would then look alike show where they differ."""
    head = width // 3
    short = [name if len(name) <= width else _cut(name, width) for name in names]
    alike = defaultdict(list)
    for at, name in enumerate(short):
        alike[name].append(at)
    for places in alike.values():
        if len(own := {names[at] for at in places}) > 1:
            start = max(len(os.path.commonprefix(list(own))) - 3, 0)  # noqa: RUF071
            for at in places:
                short[at] = f"{names[at][:head]}…{names[at][start : start + width - head - 2]}…"
    owners: dict[str, str] = {}
    for at, name in enumerate(names):
        if owners.setdefault(short[at], name) != name:
            short[at] = f"{short[at][: -len(str(at + 1)) - 2]}…#{at + 1}"
    return short


def _cut(name: str, width: int) -> str:
    space = name.rfind(" ", width // 2, width)
    return name[: space if space > 0 else width - 1] + "…"


def isolated_in_html(page: str) -> str:
    """A right-to-left name would otherwise pull the figures and names beside it out of order."""
    page = _REORDERING.sub(lambda match: repr(match[0])[1:-1], page)
    if not _RIGHT_TO_LEFT.search(page):
        return page
    parts = re.split(r"(<title>.*?</title>|<[^>]*>)", page)
    parts[::2] = [_RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", text) for text in parts[::2]]
    return "".join(parts)


def isolated_in_a_cell(text: str) -> str:
    """The same for a terminal's table: a left-to-right mark ends the name."""
    return text + "\u200e" if _RIGHT_TO_LEFT.search(text) else text


def markdown(text: str) -> str:
    """Character references, since the UIs' Markdown dialects disagree about backslashes."""
    return _MARKDOWN.sub(lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def spreadsheet_text(text: str) -> str:
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
