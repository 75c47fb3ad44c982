"""Numbers and users' text, made fit for a page, a terminal or Markdown."""

import math
import re

from linreg.base.errors import number

_MARKDOWN = re.compile(r"[!#$&*<>@\[\\\]^_`{|}~=:]")


def gap(value: float) -> str:
    return "–" if not math.isfinite(value) else "< 1e-12" if value < 1e-12 else f"{value:.1e}"


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:,.2f} s"


def p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else number(value, 2)


def printable(text: str) -> str:
    """Without the characters that would command a terminal."""
    return "".join(
        each if each.isprintable() or each in "\n\u3000\xa0" else repr(each)[1:-1] for each in text
    )


def markdown(text: str) -> str:
    """Character references, since the UIs' Markdown dialects disagree about backslashes."""
    return _MARKDOWN.sub(lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def spreadsheet_text(text: str) -> str:
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
