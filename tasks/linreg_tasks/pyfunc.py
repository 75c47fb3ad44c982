"""The MLflow pyfunc form of a model: its JSON, and a loader that takes raw rows."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc

from linreg.base.arrays import Floats
from linreg.model import Model

MODEL_FILE = "data/model.json"
_NEEDS = (
    "mlflow",
    "msgspec",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "scipy",
    "threadpoolctl",
    "xxhash",
)


class _Wrapper:
    def __init__(self, model: Model) -> None:
        self.model = model

    def get_raw_model(self) -> Model:
        return self.model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Floats:
        return self.model.predict(model_input)


def _load_pyfunc(path: str) -> _Wrapper:
    return _Wrapper(Model.load(path))


def save(model: Model, folder: Path) -> None:
    """It has no signature, which would reject raw rows such as integers for a float column."""
    with tempfile.TemporaryDirectory() as scratch:
        model.save(file := Path(scratch, "model.json"))
        # linreg itself is not listed: it is on no package index, where a stranger could claim it.
        needs = [f"{name}=={version(name)}" for name in _NEEDS]
        mlflow.pyfunc.save_model(
            str(folder), loader_module=__name__, data_path=str(file), pip_requirements=needs
        )
