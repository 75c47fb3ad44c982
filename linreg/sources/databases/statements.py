"""The one statement that is sent. A table's name is looked up, so the user's text is never SQL."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from linreg.base.errors import InputError, listed, quoted
from linreg.base.settings import Reading
from linreg.sources.databases.addresses import Address

_ENDING = re.compile(r"""(?:;(?:\s|--[^\n'"$]*+)*+)+\Z""")  # it would break an enclosing statement


class Table(NamedTuple):
    schema: str
    name: str
    is_default: bool  # whether its name alone means it

    @property
    def shown(self) -> str:
        return self.name if self.is_default else f"{self.schema}.{self.name}"

    def spellings(self) -> list[str]:
        names = [self.name, identifier(self.name)]
        schemas = [self.schema, identifier(self.schema)]
        return names * self.is_default + [f"{each}.{name}" for each in schemas for name in names]


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def statement(
    address: Address, options: Reading, catalogue: Callable[[], Iterable[tuple[str, str, bool]]]
) -> str:
    if options.query:
        return _ENDING.sub("", options.query)
    tables = sorted(Table(schema, name, bool(default)) for schema, name, default in catalogue())
    names = [table.shown for table in tables]
    hint = f"it has {listed(names, 20)}" if names else "it has no tables"
    if not (wanted := options.table):
        raise InputError(
            f"{address.label} is a {address.engine} database, so give `table` or `query`; {hint}"
        )
    found = [each for each in tables if wanted in each.spellings()] or [
        each for each in tables if wanted.lower() in map(str.lower, each.spellings())
    ]
    written = [f"{identifier(each.schema)}.{identifier(each.name)}" for each in found]
    if found[1:]:
        raise InputError(f"`table` {quoted(wanted)} could be any of {listed(written)}; give one")
    if not found:
        if close := difflib.get_close_matches(wanted, names, n=1):
            hint = f"did you mean {quoted(close[0])}?"
        raise InputError(f"{address.label} has no table {quoted(wanted)}; {hint}")
    return f"SELECT * FROM {written[0]}"
