"""Lends a table in memory to code that takes only locations, such as a flow's parameters."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from linreg.base.errors import InputError
from linreg.sources.memory import MemoryTable

SCHEME = "frame://"
_LENT: dict[str, MemoryTable] = {}


@contextmanager
def located(data: Any) -> Iterator[Any]:
    """For a frame, a location that this process can read meanwhile. Anything else is itself."""
    if not (hasattr(data, "__arrow_c_stream__") or hasattr(data, "iloc")):
        yield data
        return
    location = SCHEME + secrets.token_hex(8)
    _LENT[location] = MemoryTable.of(data)
    try:
        yield location
    finally:
        del _LENT[location]


def lent(location: str) -> MemoryTable:
    if location not in _LENT:
        raise InputError("this run's data was a frame in memory; call `train` with it again")
    return _LENT[location]
