"""Pickle-free stored forms, and their digests."""

import base64
import re
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from linreg.base.errors import quoted

T = TypeVar("T")

_PLAIN_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a group of named entries",
}


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, value.ravel().view(np.uint8).data]
    if isinstance(value, np.generic):
        return value.item()
    table = pa.table([value], names=[""]) if isinstance(value, pa.Array) else value
    if not isinstance(table, pa.Table):
        raise NotImplementedError(type(value))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue()).cast("B")


def _encode_readably(value: Any) -> Any:
    if isinstance(value, pa.Array):
        return value.to_pylist()
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return [value.dtype.str, value.shape, value.tolist()]
    return _encode(value)


def _decode(kind: Any, value: Any) -> Any:
    if kind is pa.Array and isinstance(value, list):
        return pa.array(value, pa.string())
    if kind is pa.Array or kind is pa.Table:
        table = pa.ipc.open_stream(pa.py_buffer(value)).read_all()  # text would be taken as a path
        return table if kind is pa.Table else table.column(0).combine_chunks()
    dtype, shape, data = value
    if not isinstance(dtype, str) or np.dtype(dtype).kind not in "biuf" or isinstance(data, int):
        raise ValueError("not an array of numbers")
    if isinstance(data, list):
        return np.array(data, dtype).reshape(shape)
    raw = base64.b64decode(data) if isinstance(data, str) else data
    return np.frombuffer(bytearray(raw), dtype).reshape(shape)


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_encode)


def unpack(data: bytes | memoryview, kind: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_decode)


def to_json(value: object) -> bytes:
    """JSON in which an undefined number is null."""
    return msgspec.json.encode(value, enc_hook=_encode_readably)


def from_json(data: bytes | str, kind: type[T]) -> T:
    return msgspec.json.decode(data, type=kind, dec_hook=_decode)


def damage(error: Exception) -> str:
    """Why `from_json` failed, in plain words."""
    if not isinstance(error, msgspec.ValidationError):
        return "it is cut short, or is not JSON"
    fault, _, path = str(error).partition(" - at ")
    place = f"its entry {quoted(path.strip('`$.'))}" if path else "it"
    if missing := re.match(r"Object missing required field `(.*)`", fault):
        return f"{place} lacks {quoted(missing[1])}"
    if (expected := re.match(r"Expected `(\w+)[^`]*`, got", fault)) and expected[1] in _PLAIN_TYPES:
        return f"{place} must be {_PLAIN_TYPES[expected[1]]}"
    return f"{place} is damaged"


def digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(pack(values))
