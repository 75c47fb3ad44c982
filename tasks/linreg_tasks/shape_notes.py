"""Keeps the notes on each specification's shape in MLflow, beside the experiment's runs."""

import msgspec

from linreg.base.storage import pack, unpack
from linreg.training.reshaping import ShapeNotes
from linreg_tasks.artifacts import Artifacts
from linreg_tasks.experiment import Experiment


def read(experiment: Experiment, specification: str) -> ShapeNotes | None:
    """Notes that are lost or damaged cost one more search, and nothing else."""
    data = _files(experiment).read(_path(specification))
    try:
        return unpack(data, ShapeNotes) if data else None
    except (msgspec.DecodeError, ValueError):
        return None


def write(experiment: Experiment, specification: str, notes: ShapeNotes) -> None:
    _files(experiment).write(_path(specification), pack(notes))


def _files(experiment: Experiment) -> Artifacts:
    store = experiment.store
    return store.artifacts(store.client.get_experiment(experiment.id).artifact_location)


def _path(specification: str) -> str:
    return f"shapes/{specification}.msgpack"
