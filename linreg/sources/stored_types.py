"""Gives columns the types that pandas, Polars and Arrow note in a table's metadata."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Conversion = Callable[[pa.Array], pa.Array]


class StoredTypes:
    def __init__(self, schema: pa.Schema) -> None:
        notes = _pandas_notes(schema)
        columns = {each.get("field_name"): each for each in notes.get("columns", [])}
        self._conversions = {
            field.name: conversion
            for field in schema
            if (conversion := _conversion(field, columns.get(field.name, {})))
        }
        # Parquet keeps a category only if its levels are text. The values say which are ordered.
        self.lost_categories = {
            field.name: bool((note.get("metadata") or {}).get("ordered"))
            for field in schema
            if (note := columns.get(field.name, {})).get("pandas_type") == "categorical"
            and not pa.types.is_dictionary(field.type)
        }
        # pandas saves an evenly spaced index as a note alone. One with a name was a column.
        self.ranges = {
            index["name"]: range(index["start"], index["stop"], index["step"])
            for index in notes.get("index_columns", [])
            if isinstance(index, dict)
            and isinstance(index.get("name"), str)
            and index["name"] not in schema.names
        }

    def restore(self, table: pa.Table) -> pa.Table:
        for at, name in enumerate(table.column_names if self._conversions else ()):
            if convert := self._conversions.get(name):
                parts = table[at].chunks or [table[at].combine_chunks()]
                table = table.set_column(at, name, pa.chunked_array(map(convert, parts)))
        return table


def as_category(cells: pa.Array, order: pa.Array | None) -> pa.Array:
    if order is None:
        return cells.dictionary_encode()
    return pa.DictionaryArray.from_arrays(pc.index_in(cells, order), order, ordered=True)


def _pandas_notes(schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(schema.pandas_metadata or {})
    except (ValueError, TypeError):  # the columns are readable without them
        return {}


def _conversion(field: pa.Field, note: dict[str, Any]) -> Conversion | None:
    if (kind := field.type) == pa.float64():
        return None
    tags = field.metadata or {}
    is_category = pa.types.is_dictionary(kind)
    values = kind.value_type if is_category else kind
    # An extension is a type only once its library is imported; until then it is a tag.
    if isinstance(values, pa.BaseExtensionType):
        extension = values.extension_name
        details = values.__arrow_ext_serialize__() if extension.startswith("pandas.") else b""
    else:
        extension = tags.get(b"ARROW:extension:name", b"").decode(errors="replace")
        details = tags.get(b"ARROW:extension:metadata", b"")
    if extension == "pandas.period":
        periods = partial(_periods, json.loads(details)["freq"], is_category)
        return partial(_on_levels, periods) if is_category else periods
    if extension == "pandas.interval":
        intervals = partial(_intervals, json.loads(details)["closed"])
        return partial(_on_levels, intervals) if is_category else intervals
    if extension == "arrow.bool8":
        return lambda cells: _storage(cells).cast(pa.bool_())
    if isinstance(kind, pa.BaseExtensionType) and not extension.startswith("arrow."):
        return lambda cells: _without_views(_storage(cells))
    if is_category and (listing := tags.get(b"_PL_ENUM_VALUES2")):
        return partial(_reordered, _polars_levels(listing))
    if values == pa.string_view():
        return partial(_on_levels, _without_views) if is_category else _without_views
    if pa.types.is_run_end_encoded(kind):
        return lambda cells: _without_views(pc.run_end_decode(cells))
    return _pandas_conversion(kind, note) if note else None


def _pandas_conversion(kind: pa.DataType, note: dict[str, Any]) -> Conversion | None:
    """For writers that leave pandas' notes, and no Arrow schema."""
    dtype, zone = str(note.get("numpy_type")), (note.get("metadata") or {}).get("timezone")
    if zone and pa.types.is_timestamp(kind) and kind.tz in (None, "UTC") and kind.tz != zone:
        return lambda cells: cells.cast(pa.timestamp(cells.type.unit, zone))
    if kind == pa.int64() and (period := re.fullmatch(r"period\[(.+)\]", dtype)):
        return partial(_periods, period[1], False)
    if duration := re.fullmatch(r"timedelta64\[(s|ms|us|ns)\]", dtype):
        if pa.types.is_time64(kind):
            return lambda cells: cells.view(pa.duration(kind.unit))
        if kind == pa.int64():
            return lambda cells: cells.view(pa.duration(duration[1]))
    return None


def _storage(cells: pa.Array) -> pa.Array:
    return cells.storage if isinstance(cells, pa.ExtensionArray) else cells


def _without_views(cells: pa.Array) -> pa.Array:
    """Polars writes text as views, which few of Arrow's functions take."""
    return cells.cast(pa.string()) if cells.type == pa.string_view() else cells


def _on_levels(convert: Conversion, cells: pa.Array) -> pa.Array:
    codes, levels = cells.indices.cast(pa.int32()), convert(cells.dictionary)
    return pa.DictionaryArray.from_arrays(codes, levels, ordered=cells.type.ordered)


def _periods(frequency: str, as_names: bool, cells: pa.Array) -> pa.Array:
    """Their first instants, or their names."""
    import pandas as pd

    ordinals = pc.fill_null(_storage(cells), np.iinfo(np.int64).min).to_numpy()  # that is NaT
    periods = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
    return (
        pa.array(periods.astype(str), pa.string()) if as_names else pa.array(periods.to_timestamp())
    )


def _intervals(closed: str, cells: pa.Array) -> pa.Array:
    """As pandas prints them: (0, 5]."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    lefts, rights = (ends.to_pylist() for ends in _storage(cells).flatten())
    names = [
        None if left is None or left != left else f"{opening}{left}, {right}{closing}"
        for left, right in zip(lefts, rights, strict=True)
    ]
    return pa.array(names, pa.string())


def _polars_levels(listing: bytes) -> pa.Array:
    """Each level follows its length: 3;low4;high."""
    levels, at = [], 0
    while (mark := listing.find(b";", at)) > 0:
        at = mark + 1 + int(listing[at:mark])
        levels.append(listing[mark + 1 : at].decode())
    return pa.array(levels, pa.string())


def _reordered(order: pa.Array, cells: pa.Array) -> pa.Array:
    codes = pc.index_in(cells.dictionary.cast(pa.string()), order).take(cells.indices)
    return pa.DictionaryArray.from_arrays(codes, order, ordered=True)
