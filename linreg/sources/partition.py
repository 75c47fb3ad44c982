"""A part of a table that can be read by itself, such as one file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, Self

import pyarrow as pa

from linreg.schema.chunk import Chunk, Header, PendingChunk, Request, find_name

# Columns that hold one value in all rows of a partition, as names and texts.
Constants = tuple[tuple[str, str], ...]


class Partition(Protocol):
    """One version of some rows. It can be read again and again, and pickled."""

    @property
    def label(self) -> str:
        """Its name in messages and in the checks' history: unique, and without credentials."""

    @property
    def constants(self) -> Constants:
        """Columns that its place gives it, such as Hive keys. `chunks` includes them."""

    @property
    def notices(self) -> Sequence[str]:
        """What the user should know about how it was found."""

    @property
    def snapshot(self) -> str:
        """Which state of a table it is part of, for the record. Empty for a plain file."""

    @property
    def stamp(self) -> str | None:
        """A cheap mark that never stands for two contents, or None if there is none."""

    def identified(self, digest: str | None) -> Self:
        """Itself with `digest` and `version` known. The argument is what this stamp had before."""

    @property
    def digest(self) -> str:
        """Of its content alone. The checks' history stores it, so its form must not change."""

    @property
    def version(self) -> str:
        """Covers all that decides its rows, so results can be cached under it."""

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        """At least one. Raises `ChangedError` rather than yield rows of another version."""


class ChangedError(ConnectionError):
    """As with a lost connection, starting again can help."""

    @classmethod
    def of(cls, label: str) -> "ChangedError":
        return cls(f"{label} changed while it was being read; run again once it is complete")


def is_stored_in(file: Path, labels: Iterable[str]) -> bool:
    """Whether writing the file would destroy a partition. A table's label extends its file's."""
    if not file.exists():
        return False
    paths = (Path(label.removeprefix("file://")) for label in labels)
    places = {place for path in paths for place in (path, *path.parents)}
    return any(os.path.isfile(place) and file.samefile(place) for place in places)  # noqa: PTH113


def with_constants(chunk: Chunk, constants: Constants) -> Chunk:
    """A column that the rows hold themselves takes precedence."""
    for name, value in constants:
        if find_name(name, chunk.header) is None:
            table = chunk.table.append_column(name, pa.repeat(value, len(chunk.table)))
            chunk = replace(chunk, table=table, header=Header([*chunk.header, name]))
    return chunk
