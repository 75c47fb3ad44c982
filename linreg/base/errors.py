"""The errors that users are meant to read, and the wording they share."""

import math
import re
from collections.abc import Iterable

# A name without a password may be a token, except in PostgreSQL's URLs.
_PASSWORD = re.compile(
    r"(?<=://)(?:[^\s/@:]*:(?!\d+/)[^\s]*|(?<!postgres://)(?<!postgresql://)[^\s/@]+)@"
)
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&][\w-]*(?:token|secret|password|pwd|sig|signature|key|credential)=)[^&]*[^&']"
)
_URL = re.compile(r'://[^\s"]+')


class InputError(ValueError):
    """The data or the settings are at fault, so trying again cannot help."""


class ServiceError(RuntimeError):
    """A server or store that the run needs cannot be used."""


class Caution(str):
    """A notice that may mean a wrong model. It is shown ahead of the others, as a warning."""


def split_cautions(notices: Iterable[str]) -> tuple[list[str], list[str]]:
    """The cautions and the other notices, each of them once."""
    distinct = list(dict.fromkeys(notices))
    others = [each for each in distinct if not isinstance(each, Caution)]
    return [each for each in distinct if isinstance(each, Caution)], others


def in_order(notices: Iterable[str]) -> list[str]:
    """As plain text, each once and the cautions first."""
    return [str(each) for part in split_cautions(notices) for each in part]


def redact(text: str) -> str:
    """The text without the credentials of any URL in it."""
    return _URL.sub(
        lambda url: _SECRET_PARAMETER.sub(r"\1***", url[0]), _PASSWORD.sub("***@", text)
    )


def cause_of(error: BaseException) -> str:
    """What a library says went wrong, for a message: its first line, without credentials."""
    return redact(str(error)).strip().partition("\n")[0]


def quoted(value: object) -> str:
    """A user's name or value for a message: short, on one line, with no control characters."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    shown = ", ".join(quoted(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return "–"
    if 10**digits <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def as_in_data(value: float | None) -> str:
    """Without grouped digits, since it may be a year or a code."""
    return number(value, 6).replace(",", "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
