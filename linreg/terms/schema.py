"""What is read from a table and what for. It holds nothing that was fitted."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
from msgspec import Struct

from linreg.base.arrays import Floats, Hashes
from linreg.base.errors import InputError, quoted
from linreg.base.settings import Reading
from linreg.schema.chunk import Chunk, Header, Request, find_name, row_locator
from linreg.schema.columns import Column, request_for, to_floats, typed_table
from linreg.schema.hashing import row_hashes
from linreg.terms.nodes import Term
from linreg.terms.rows import Rows, build_rows, refuse_huge
from linreg.terms.shape import Shape

Table = dict[str, pa.Array]

_MOST_HALVINGS = 300  # so that no row's weight becomes zero


def decay(times: Floats, now: float, half_life: float | None) -> Floats:
    """Each time's weight, which is 1 at `now`."""
    halvings = np.nan_to_num((now - times) / (half_life or np.inf))
    return np.asarray(0.5 ** halvings.clip(-_MOST_HALVINGS, _MOST_HALVINGS))


@dataclass(frozen=True)
class Batch:
    table: Table
    rows: Rows
    chunk: Chunk


class Schema(Struct, frozen=True):
    columns: tuple[Column, ...]
    target: str
    numbers: tuple[Term, ...]
    categories: tuple[Term, ...] = ()
    weight: str | None = None
    time: str | None = None
    key: tuple[str, ...] = ()
    intercept: bool = True
    options: Reading = Reading()
    # Set when every usable column is a feature: then no file may have a column beyond these.
    only_columns: tuple[str, ...] | None = None
    unusable: tuple[str, ...] = ()  # columns that were to be features, and cannot be
    shape: Shape = Shape()
    volatile: tuple[str, ...] = ()  # columns that change in rows that are otherwise the same
    added: tuple[str, ...] = ()  # the terms that `shape=auto` brings with `time`
    half_life: float | Literal["auto"] | None = None  # as asked; the shape has the one in use
    now: float | None = None  # if set, rows are read with their weights as of this time
    cluster: tuple[str, ...] = ()
    references: tuple[tuple[str, str], ...] = ()  # each is also first in its column's order
    by: int | None = None  # the category whose levels each get a model

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    @property
    def terms(self) -> tuple[Term, ...]:
        return (*self.numbers, *self.categories)

    @property
    def trend(self) -> int | None:
        """The number that is time itself, if it was added."""
        names = [term.name for term in self.numbers]
        return names.index(self.time) if self.time in self.added else None

    def times(self, batch: Batch) -> Floats:
        return to_floats(batch.table[str(self.time)])

    def feature_columns(self) -> set[str]:
        return {name for term in self.terms for name in term.columns}

    def role_columns(self) -> set[str]:
        return {name for name in (self.target, self.weight, self.time, *self.key) if name}

    def used(self) -> set[str]:
        return self.feature_columns() | self.role_columns() | set(self.cluster)

    def identifying(self) -> tuple[Column, ...]:
        """The columns that tell rows apart. A saved row index changes when rows are re-sorted."""
        telling = (each for each in self.columns if each.kind not in ("ignored", "empty"))
        return tuple(column for column in telling if column.name not in self.volatile)

    def hashes(self, batch: Batch) -> tuple[Hashes, Hashes]:
        """Each row's identity, and that of its key, which without a key is the same."""
        names = [column.name for column in self.identifying() if column.name in batch.table]
        rows = row_hashes(batch.table, names, len(batch.rows))
        return rows, row_hashes(batch.table, self.key, len(rows)) if self.key else rows

    def request(self, columns: Iterable[Column]) -> Request:
        return request_for(list(columns), [self.target], self.options)

    def needed(self, *, whole: bool) -> list[Column]:
        used = self.used()
        others = {*(column.name for column in self.identifying()), *self.volatile} if whole else ()
        return [column for column in self.columns if column.name in used or column.name in others]

    def read(self, chunk: Chunk, columns: Iterable[Column]) -> Batch:
        if chunk.first:
            self._refuse_extra_columns(chunk)
        table = typed_table(chunk, columns, self.used())
        rows = build_rows(self.numbers, self.categories, table, chunk)
        target = to_floats(table[self.target])
        refuse_huge(target, self.target, chunk)
        clusters = tuple(table[name] for name in self.cluster)
        rows = replace(rows, target=target, weights=self._weights(table, chunk), clusters=clusters)
        if self.now is not None:
            times = to_floats(table[str(self.time)])
            rows = rows.reweighted(decay(times, self.now, self.shape.half_life) * ~np.isnan(times))
        return Batch(table, rows, chunk)

    def read_typed(self, table: pa.Table) -> Batch:
        """A batch from rows that were read before, such as a summary's sample."""
        present = set(table.column_names)
        return self.read(as_chunk(table), [c for c in self.needed(whole=True) if c.name in present])

    def _weights(self, table: Table, chunk: Chunk) -> Floats | None:
        if self.weight is None:
            return None
        weights = to_floats(table[self.weight])
        refuse_huge(weights, self.weight, chunk)
        counts = ~np.isnan(to_floats(table[self.target]))
        if (bad := np.flatnonzero(~(weights >= 0) & counts)).size:
            value = "nothing" if np.isnan(weights[bad[0]]) else f"{weights[bad[0]]:g}"
            raise InputError(
                f"{chunk.where(int(bad[0]))}: weight column {quoted(self.weight)} holds {value}; "
                "a weight must be a number that is not negative"
            )
        return weights

    def _refuse_extra_columns(self, chunk: Chunk) -> None:
        if self.only_columns is None or chunk.header == self.only_columns:
            return
        known = Header(self.only_columns)
        for name in chunk.header:
            if find_name(name, known) is None and not name.startswith(("Unnamed: ", "__index")):
                raise InputError(
                    f"{chunk.origin} has column {quoted(name)}, which the first file lacks; "
                    "leave it out with `exclude`, or list the `features`"
                )


def as_chunk(table: pa.Table) -> Chunk:
    header = Header(table.column_names)
    return Chunk(table, header, "the table", row_locator(0), first=False, is_typed=True)
