"""A live data file of a Delta or Iceberg table. Such files never change, so they cache well."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from linreg.base.errors import InputError, cause_of
from linreg.schema.chunk import PendingChunk, Request, clean_header
from linreg.sources.batches import as_chunks, bounded, gathered
from linreg.sources.files import naming_faults


@dataclass(frozen=True)
class LakeFile:
    label: str
    snapshot: str
    digest: str  # of which file it is, and of the rows that are deleted from it
    version: str  # also of the table's columns
    schema: pa.Schema
    size: int
    read: Callable[[Sequence[str]], Iterator[pa.RecordBatch]]  # these columns of its live rows

    constants = notices = ()
    stamp = None

    def identified(self, digest: str | None) -> Self:
        return self

    def chunks(self, request: Request) -> Iterator[PendingChunk]:
        clean_header(self.schema.names, self.label)
        with naming_faults(self.label, "://" not in self.label):
            batches = self.read(request.selects(self.schema.names))
            batches = batches if request.head_only else gathered(batches)
            sized = bounded(batches, self.size, self.label, request)
            yield from as_chunks(sized, self.schema, self.label)


@contextmanager
def reading_log(label: str, kind: str) -> Iterator[None]:
    """The libraries raise errors of many unrelated classes for a log that they cannot follow."""
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        cause = cause_of(error)
        raise InputError(f"{label} is {kind} table that cannot be read: {cause}") from None
