"""Brings the JSON of a model that an earlier release stored up to today's format."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from linreg.schema.levels import truth_pair

Stored = dict[str, Any]


def _gather_column_formats(model: Stored) -> None:
    design = model["design"]
    levels = dict(
        zip((term["name"] for term in design["categories"]), design["levels"], strict=True)
    )
    for column in (*design["columns"], *(model.get("split") or {}).get("columns", ())):
        column["format"] = {key: column.pop(key) for key in ("unit", "date_order") if key in column}
        names = [name for name in levels.get(column["name"], ()) if name]
        column["format"]["truth"] = truth_pair(pa.array(names, pa.string()))


# Each takes a model from the format of its number to the next, in place.
MIGRATIONS: dict[int, Callable[[Stored], None]] = {1: _gather_column_formats}
FORMAT = len(MIGRATIONS) + 1
