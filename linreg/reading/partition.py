"""A part of a table that can be read by itself, such as one file."""

from collections.abc import Iterator
from typing import Protocol

from linreg.reading.chunk import PendingChunk, Request


class Partition(Protocol):
    """It can be read again and again, and pickled."""

    @property
    def label(self) -> str: ...

    def chunks(self, request: Request) -> Iterator[PendingChunk]: ...
