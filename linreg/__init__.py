"""Linear models on real tables. Loads neither Prefect nor MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from linreg.base.errors import InputError
    from linreg.comparison import compare
    from linreg.estimator import LinearRegression
    from linreg.model.fitted import Model

__all__ = ["InputError", "LinearRegression", "Model", "compare"]

_HOMES = {
    "InputError": "base.errors",
    "LinearRegression": "estimator",
    "Model": "model.fitted",
    "compare": "comparison",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line does not pay for scikit-learn.
    if name not in _HOMES:
        raise AttributeError(f"module 'linreg' has no attribute {name!r}")
    return getattr(import_module(f"linreg.{_HOMES[name]}"), name)
