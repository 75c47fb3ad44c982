"""Long look-ups as joined lists of values, which a database hashes. It would walk a CASE."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

Sql = Any  # a node of sqlglot's
_MOST_JOINS, _MOST_COLUMNS = 60, 1000  # SQLite joins 64 tables, and PostgreSQL has 1,664 columns


@dataclass
class _List:
    alias: str
    key: Sql
    columns: list[Sequence[Sql]] = field(default_factory=list)  # the first holds the keys

    def add(self, cells: Sequence[Sql]) -> Sql:
        self.columns.append(cells)
        return exp.column(f"column{len(self.columns)}", self.alias)


class Joins:
    def __init__(self) -> None:
        self._lists: list[_List] = []  # a key may use those before it
        self._latest: dict[Hashable, _List] = {}

    def __len__(self) -> int:
        return len(self._lists)

    def column(self, key: Sql, keys: Sequence[Sql], values: Sequence[Sql]) -> Sql | None:
        """The value beside a row's key, or NULL. None if no further list can be joined."""
        identity = (key.this, *(each.this for each in keys))
        shared = self._latest.get(identity)
        if shared is None or len(shared.columns) == _MOST_COLUMNS:
            if len(self) == _MOST_JOINS:
                return None
            shared = self._latest[identity] = _List(f"k{len(self) + 1}", key, [keys])
            self._lists.append(shared)
        return shared.add(values)

    def clauses(self, dialect: str) -> Iterator[Sql]:
        for each in self._lists:
            rows = [exp.Tuple(expressions=list(row)) for row in zip(*each.columns, strict=True)]
            values: Sql = exp.Values(expressions=rows)
            names = [exp.to_identifier(f"column{at + 1}") for at in range(len(each.columns))]
            if dialect == "sqlite":
                # It gives those names itself. Ungrouped, 40,000 rows would get no index.
                select = exp.select("*").from_(exp.Paren(this=values), copy=False)
                values, names = exp.Subquery(this=select.group_by("column1", copy=False)), []
            values.set("alias", exp.TableAlias(this=exp.to_identifier(each.alias), columns=names))
            matches = exp.EQ(this=exp.column("column1", each.alias), expression=each.key)
            yield exp.Join(this=values, side="LEFT", on=matches)
