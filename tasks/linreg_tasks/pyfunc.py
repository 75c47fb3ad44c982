"""The MLflow pyfunc form of a model: its JSON, and a loader that takes raw rows."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.models
import mlflow.pyfunc

from linreg.base.arrays import Floats
from linreg.model.fitted import Model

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
    """It has no signature, which would reject raw rows such as integers for a float column.

    `save_model` would spend half a second checking the installed packages.
    """
    (folder / MODEL_FILE).parent.mkdir(parents=True)
    model.save(folder / MODEL_FILE)
    # linreg itself is not listed: it is on no package index, where a stranger could claim it.
    (folder / "requirements.txt").write_text(
        "".join(f"{name}=={version(name)}\n" for name in _NEEDS)
    )
    description = mlflow.models.Model()
    mlflow.pyfunc.add_to_model(description, loader_module=__name__, data=MODEL_FILE)
    description.save(str(folder / "MLmodel"))
