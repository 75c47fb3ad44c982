"""The MLflow pyfunc form of a model: its JSON, the code that predicts, and a loader."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.models
import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models.utils import _save_example
from mlflow.protos.databricks_pb2 import BAD_REQUEST
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

from linreg.base.errors import InputError
from linreg.model.fitted import Model
from linreg.schema import dates
from linreg_tasks import bundle, raw_inputs

MODEL_FILE = "data/model.json"
TRAINING_SIDE_FILE = "data/training-side.json"  # for the gate; the first release has none
CODE_FILE = "code.zip"
# linreg itself is not listed: it is on no package index, where a stranger could claim it.
_NEEDS = ("mlflow", "msgspec", "numpy", "pandas", "pyarrow", "scipy", "threadpoolctl", "xxhash")


class _RefusedRowsError(MlflowException, InputError):
    """MLflow's server passes on the message of its own errors only."""


class _Wrapper:
    def __init__(self, model: Model) -> None:
        self.model = model

    def get_raw_model(self) -> Model:
        return self.model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """An array of predictions, or a data frame if a parameter asks for more."""
        asked = params or {}
        interval, explain = asked.get("interval") or None, bool(asked.get("explain"))
        try:
            if not (interval or explain or asked.get("flags")):
                return self.model.predict(model_input)
            return self.model.score(model_input, interval, explain=explain).to_pandas()
        except InputError as error:
            raise _RefusedRowsError(str(error), BAD_REQUEST) from None


def _load_pyfunc(path: str) -> _Wrapper:
    model = Model.load(path)
    raw_inputs.let_through(bundle.LOADER, _inputs(model))
    return _Wrapper(model)


def save(model: Model, folder: Path) -> None:
    """`save_model` would spend half a second checking the installed packages."""
    (folder / MODEL_FILE).parent.mkdir(parents=True)
    model.save(folder / MODEL_FILE)
    (folder / CODE_FILE).write_bytes(bundle.archive())
    needs = "".join(f"{name}=={version(name)}\n" for name in _NEEDS)
    (folder / "requirements.txt").write_text(needs)
    (folder / "python_env.yaml").write_text(
        f"python: {platform.python_version()}\nbuild_dependencies: [pip]\n"
        "dependencies: [-r requirements.txt]\n"
    )
    params = [
        ParamSpec("flags", "boolean", False),
        ParamSpec("interval", "double", 0.0),
        ParamSpec("explain", "boolean", False),
    ]
    outputs = Schema([TensorSpec(np.dtype(float), (-1,))])
    signature = mlflow.models.ModelSignature(_inputs(model), outputs, ParamSchema(params))
    description = mlflow.models.Model(signature=signature)
    if example := _example(model):
        _save_example(description, pd.DataFrame([example]), str(folder))
    mlflow.pyfunc.add_to_model(
        description, bundle.LOADER, MODEL_FILE, CODE_FILE, python_env="python_env.yaml"
    )
    description.save(str(folder / "MLmodel"))


def _inputs(model: Model) -> Any:
    specs = [
        ColSpec("string" if isinstance(value, str) else "double", name)
        for name, value in _example(model).items()
    ]
    return Schema([*specs]) if specs else None


def _example(model: Model) -> dict[str, float | str]:
    """Means and commonest levels, so that it shows no one's row."""
    design = model.design
    usual: dict[str, Any] = dict(zip((t.name for t in design.numbers), design.fills, strict=True))
    for at, term in enumerate(design.categories):
        usual[term.name] = design.levels[at][int(design.shares_of(at).argmax())].as_py()
    example: dict[str, float | str] = {}
    for column in (each for each in design.columns if each.name in design.required):
        value = usual.get(column.name)
        if column.kind == "category":
            example[column.name] = value or ""
        elif column.kind == "date":
            example[column.name] = dates.show(round(value)) if value else "2024-01-31"
        else:
            mean = 1.0 if value is None else value
            example[column.name] = float(round(mean) if column.kind == "boolean" else f"{mean:.6g}")
    return example
