"""Checks what callers hand to the estimator: names, tables, targets and weights."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.utils.validation import check_array, column_or_1d

from linreg.base import limits
from linreg.base.arrays import Floats
from linreg.base.errors import InputError, quoted
from linreg.base.options import parse
from linreg.base.settings import Names, Roles
from linreg.terms.schema import Schema, as_chunk

TARGET_COLUMN, WEIGHT_COLUMN = "(target)", "(weight)"


def as_names(given: Any) -> tuple[str, ...]:
    return () if given is None else (given,) if isinstance(given, str) else tuple(map(str, given))


@lru_cache(maxsize=8)  # parsing is a twentieth of a small fit
def as_roles(shape: str | None, intercept: bool, by: str | None, cluster: Names) -> Roles:
    given = {"shape": shape, "intercept": intercept, "by": by, "cluster": cluster}
    return parse(Roles, {"target": TARGET_COLUMN, **given})


def batch_stretch(table: pa.Table, numeric: Sequence[str]) -> int:
    """Each batch looks up all its levels by name, so many levels call for long batches."""
    head = table[:10_000].drop_columns(
        [*numeric, *{TARGET_COLUMN, WEIGHT_COLUMN} & set(table.column_names)]
    )
    flat = (cells for cells in head.columns if not pa.types.is_nested(cells.type))
    return 5 if len(table) > 200_000 and any(len(cells.unique()) > 5_000 for cells in flat) else 1


def as_references(given: Any) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{name}={level}" for name, level in given.items())
    return as_names(given)


def refuse_late_columns(schema: Schema, table: pa.Table) -> None:
    for name in schema.unusable:
        cells = as_chunk(table).find(name)
        if schema.column(name).kind == "empty" and cells and cells.null_count < len(cells):
            raise InputError(
                f"column {quoted(name)} was empty in the first batch, which left it out; "
                "name it in categorical, or give it a numeric type"
            )


def is_table(X: Any) -> bool:
    return hasattr(X, "columns") and (hasattr(X, "iloc") or hasattr(X, "__arrow_c_stream__"))


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    )


def is_numeric(X: Any) -> bool:
    if hasattr(X, "iloc"):
        return all(dtype.kind in "fiub" for dtype in X.dtypes)
    return isinstance(X, pa.Table | pa.RecordBatch) and all(map(is_number, X.schema.types))


def as_target(y: Any, count: int) -> Floats:
    if not (type(y) is np.ndarray and y.dtype == np.float64 and y.ndim == 1):
        y = column_or_1d(
            check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), warn=True
        )
    if len(y) != count:
        raise InputError(f"X has {count} rows but y has {len(y)}: inconsistent numbers of samples")
    if not -limits.LARGEST_VALUE < y.min() <= y.max() < limits.LARGEST_VALUE:
        raise InputError("Input y contains NaN, infinity or a value too large")
    return np.asarray(y)


def as_weights(sample_weight: Any, count: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    weights = np.full(count, weights) if weights.ndim == 0 else weights
    if weights.shape != (count,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {count} rows")
    if not (weights.min() >= 0 and 0 < weights.max() < limits.LARGEST_VALUE):
        raise InputError(
            "sample weights must be finite and not negative, with at least one non-zero"
        )
    return weights


def with_roles(table: pa.Table, y: Any, sample_weight: Any) -> pa.Table:
    table = table.append_column(TARGET_COLUMN, [as_target(y, len(table))])
    weights = as_weights(sample_weight, len(table))
    return table if weights is None else table.append_column(WEIGHT_COLUMN, [weights])
