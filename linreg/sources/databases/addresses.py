"""Which locations are databases, and what to call them."""

import re
from typing import Literal, NamedTuple

from linreg.base.errors import InputError
from linreg.base.files import with_home
from linreg.sources.formats.signatures import DUCKDB, SQLITE

Engine = Literal["PostgreSQL", "SQLite", "DuckDB"]

_SERVER = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.I)
_WELL_FORMED = re.compile(r'(?!.*(?:[\s"]|%(?![0-9a-f]{2})|%00))(?:[^/@]*@)?[^@]*', re.I | re.S)
_KEYWORDS = re.compile(r"(?=.*\S\s+\w+ *=).*(?<!\S)password *=", re.S)
_SCHEMES: dict[str, Engine] = {"sqlite:///": "SQLite", "duckdb:///": "DuckDB"}
_SIGNS: dict[bytes, Engine] = {SQLITE: "SQLite", DUCKDB: "DuckDB"}


class Address(NamedTuple):
    engine: Engine
    target: str  # a URL, which may hold a password, or a path
    label: str


def address_of(location: str) -> Address | None:
    """None for anything but a database."""
    if scheme := _SERVER.match(location):
        refuse_malformed(location)
        rest = location[scheme.end() :]
        place = rest.rpartition("@")[2].partition("?")[0].rstrip("/")
        return Address("PostgreSQL", f"postgresql://{rest}", f"postgresql://{place}")
    for prefix, engine in _SCHEMES.items():
        if location.startswith(prefix):
            return _file(engine, location.removeprefix(prefix))
    try:
        if not (path := with_home(location)).is_file():
            return None
        with path.open("rb") as file:
            head = file.read(16)
    except OSError:  # the readers of files will say why
        return None
    found = (engine for sign, engine in _SIGNS.items() if re.match(sign, head, re.S))
    return next((_file(engine, location) for engine in found), None)


def refuse_malformed(location: str) -> None:
    """In such a URL nobody can tell where the password ends, so no message may show any of it."""
    if _KEYWORDS.match(location):
        raise InputError(
            "give PostgreSQL as a URL, postgresql://user@host:5432/database, and set PGPASSWORD"
        )
    if (scheme := _SERVER.match(location)) and not _WELL_FORMED.fullmatch(location, scheme.end()):
        raise InputError(
            'a PostgreSQL URL must have spaces, @, /, % and " in its values percent-encoded; '
            "or leave the password out, and set PGPASSWORD"
        )


def _file(engine: Engine, path: str) -> Address:
    file = with_home(path)
    return Address(engine, str(file.absolute()), str(file))
