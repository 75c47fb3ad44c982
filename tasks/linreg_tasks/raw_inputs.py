"""Lets a model's rows reach it as they were sent, though it has a signature.

MLflow would refuse integers for a double, drop a column that is spelled nearly right, and read
the level NA in a CSV as missing. It has no setting for that, so three of its steps are wrapped.
Other models pass through them as before.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.pyfunc import scoring_server

_schemas: list[Any] = []


def let_through(loader: str, schema: Any) -> None:
    _wrap_steps(loader)
    if schema is not None and schema not in _schemas:
        _schemas.append(schema)


@cache
def _wrap_steps(loader: str) -> None:
    def enforce(usual: Any, data: Any, schema: Any, flavor: str | None = None) -> Any:
        return data if flavor == loader else usual(data, schema, flavor)

    def parse_csv(usual: Any, csv_input: Any, schema: Any = None) -> Any:
        if schema not in _schemas:
            return usual(csv_input, schema)
        return pd.read_csv(csv_input, dtype=str, na_filter=False)

    def parse_json(usual: Any, data: Any, schema: Any = None) -> Any:
        return usual(data, None if schema in _schemas else schema)

    _wrap(mlflow.pyfunc, "_enforce_schema", enforce)
    _wrap(scoring_server, "parse_csv_input", parse_csv)
    _wrap(scoring_server, "infer_and_parse_data", parse_json)


def _wrap(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    usual = getattr(module, name)
    setattr(module, name, lambda *given, **named: wrapper(usual, *given, **named))
