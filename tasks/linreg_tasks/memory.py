"""Fetches from MLflow what a model's earlier runs left for the checks."""

import os
import shlex
from collections.abc import Sequence

from linreg.base.errors import ServiceError, redact
from linreg.training.ledger import Ledger
from linreg.training.review import Memory, files_named
from linreg_tasks.experiment import Experiment, LostLedgerError
from linreg_tasks.registry import Registry


def recall(registry: Registry, files: dict[str, str], accept: Sequence[str]) -> Memory:
    """`files` has digests by label. Those that `accept` names are first noted as accepted."""
    experiment = registry.experiment
    named = [label for text in accept for label in files_named(text, list(files))]
    with experiment.store.failing_clearly():
        notices = experiment.open()
        experiment.accept((label, files[label]) for label in named)
        with registry.lock():
            registry.catch_up()
            if restored := registry.restore():
                notices.append(restored.reason)
            ledger, champion = _ledger(experiment, files, notices), registry.champion()
            if champion is None and (deleted := registry.champion_version()):
                notices.append(
                    f"The champion, version {deleted}, was deleted with its MLflow run, "
                    "so this model only has to beat predicting the mean."
                )
        return Memory(ledger, champion, experiment.accepted(files), notices)


def _ledger(experiment: Experiment, files: dict[str, str], notices: list[str]) -> Ledger | None:
    """A lost history stops training, until someone vouches for all of the data."""
    try:
        return experiment.ledger()
    except LostLedgerError as error:
        if experiment.accepted(files) == set(files):
            notices.append(f"The accepted files start a new history, as {redact(str(error))}.")
            return None
        common = os.path.commonprefix(list(files))  # noqa: RUF071  (they may be URLs)
        everything = common if len(files) == 1 else common[: common.rfind("/") + 1] or "."
        raise ServiceError(
            redact(
                f"{error}, so new rows cannot be checked; restore it or, if all the data are "
                f"right, start a new one: train once with `accept={shlex.quote(everything)}`"
            )
        ) from None
