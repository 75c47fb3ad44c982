"""A model's MLflow experiment: its runs, and what it remembers of accepted data."""

import contextlib
import json
import math
import tempfile
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from mlflow.entities import Experiment as Entity
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from linreg.base.errors import InputError, quoted
from linreg.base.storage import digest, pack, unpack
from linreg.evaluation.ledger import Ledger
from linreg_tasks.store import Store
from linreg_tasks.workspace import is_dead

OWNER = "linreg.owner"
COEFFICIENTS = "linreg.coefficients"
_LEDGER_RUN = "linreg.ledger"
_LEDGER_FILE = "checks/ledger.msgpack"
_VOLATILE = "linreg.volatile"
_ACCEPTED = "linreg.accepted."


class Experiment:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self._client, self.name = store, store.client, name

    @cached_property
    def id(self) -> str:
        with self.store.workspace.lock("experiments"):
            if (found := self._entity()) is None:
                folder = self.store.workspace.mlruns / "artifacts" / self.name
                return self._client.create_experiment(
                    self.name, folder.as_uri() if self.store.is_embedded else None
                )
        if found.lifecycle_stage != "active":
            raise InputError(
                f"the MLflow experiment {quoted(self.name)} was deleted; restore it, "
                "or use another --name"
            )
        return str(found.experiment_id)

    def close_abandoned(self) -> None:
        """Ends the runs that a killed process left running."""
        for run in self._client.search_runs([self.id], "attributes.status = 'RUNNING'"):
            if OWNER in run.data.tags and is_dead(run.data.tags[OWNER]):
                self._client.set_terminated(run.info.run_id, "KILLED")

    def parent_runs(self) -> list[Run]:
        """The latest runs that came to a decision, oldest first."""
        found = self._entity()
        runs = (
            self._client.search_runs(
                [found.experiment_id],
                "tags.decision != '' and attributes.status != 'KILLED'",
                order_by=["start_time DESC"],
            )
            if found
            else []
        )
        if not runs:
            raise InputError(f"there is no run of a model named {quoted(self.name)}")
        return list(reversed(runs))

    def ledger(self) -> tuple[Ledger | None, list[str]]:
        """What the last accepted run saw, or a notice that this is lost."""
        run_id = self._tags().get(_LEDGER_RUN)
        if run_id is None:
            return None, []
        exists = self._client.search_runs(
            [self.id], f"attributes.run_id = '{run_id}'", run_view_type=3
        )
        if exists and (data := self.store.download(run_id, _LEDGER_FILE)):
            with contextlib.suppress(msgspec.DecodeError, ValueError):
                return unpack(data, Ledger), []
        return None, [
            f"The data history in run {run_id} is lost, so new rows were not checked against it."
        ]

    def volatile_columns(self) -> list[str]:
        """Kept beside the ledger, since reading the data depends on them."""
        found = self._entity()
        return list(json.loads(found.tags.get(_VOLATILE, "[]"))) if found else []

    def keep_ledger(self, run_id: str, ledger: Ledger, volatile: Sequence[str]) -> None:
        if volatile:
            self._client.set_experiment_tag(self.id, _VOLATILE, json.dumps(volatile))
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, Path(_LEDGER_FILE).name)).write_bytes(pack(ledger))
            self._client.log_artifact(run_id, str(file), str(Path(_LEDGER_FILE).parent))
        before = self._tags().get(_LEDGER_RUN)
        self._client.set_experiment_tag(self.id, _LEDGER_RUN, run_id)
        if before:  # only the latest is ever read, and each can take megabytes
            with contextlib.suppress(MlflowException, OSError):
                location = self._client.get_run(before).info.artifact_uri
                get_artifact_repository(location, self.store.uri).delete_artifacts(
                    str(Path(_LEDGER_FILE).parent)
                )

    def accepted(self, files: dict[str, str]) -> set[str]:
        """The labels, of those given with their digests, that were accepted as they are now."""
        tags = self._tags()
        return {
            label for label, content in files.items() if _ACCEPTED + digest(label, content) in tags
        }

    def accept(self, files: Iterable[tuple[str, str]]) -> None:
        for label, content in files:
            self._client.set_experiment_tag(self.id, _ACCEPTED + digest(label, content), label)

    def _entity(self) -> Entity | None:
        return self._client.get_experiment_by_name(self.name)

    def _tags(self) -> dict[str, str]:
        return dict(self._client.get_experiment(self.id).tags)


def show_time(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M} UTC"


def summary_of(run: Run) -> dict[str, Any]:
    tags, metrics = run.data.tags, run.data.metrics
    return {
        "started": show_time(run.info.start_time),
        "decision": tags["decision"],
        "version": tags.get("version", ""),
        "test_rmse": metrics.get("test_rmse", math.nan),
        "baseline_rmse": metrics.get("baseline_rmse", math.nan),
        "coefficients": json.loads(tags.get(COEFFICIENTS, "{}")),
    }
