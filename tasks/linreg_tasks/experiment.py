"""A model's MLflow experiment: its runs, and what it remembers of accepted data."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

import msgspec
from mlflow.entities import Experiment as Entity
from mlflow.entities import Run

from linreg.base.errors import InputError, ServiceError, quoted
from linreg.base.storage import digest, pack
from linreg.training.ledger import Ledger
from linreg_tasks.artifacts import Artifacts
from linreg_tasks.faults import STORE_ERRORS
from linreg_tasks.store import Store, all_pages
from linreg_tasks.workspace import is_dead

OWNER = "linreg.owner"
COEFFICIENTS, EFFECTS = "linreg.coefficients", "linreg.effects"
_LEDGER_RUN = "linreg.ledger"
_CHECKS, _LEDGER_FILE = "checks", "ledger.msgpack"
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # or its UI expects a language model
_VOLATILE = "linreg.volatile"
_TOLD = "linreg.told."
_ACCEPTED = "linreg.accepted."


class LostLedgerError(ServiceError):
    """There was a history of accepted data, and it cannot be read."""


class Experiment:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self._client, self.name = store, store.client, name

    @cached_property
    def id(self) -> str:
        with self.store.workspace.lock("experiments"):
            if (found := self._entity()) is None:
                folder = self.store.workspace.mlruns / "artifacts" / self.name
                return self._client.create_experiment(
                    self.name, folder.as_uri() if self.store.is_embedded else None, _KIND
                )
        return str(found.experiment_id)

    def open(self) -> list[str]:
        """Makes it ready for a run, before the work is done. Gives notices."""
        entity, notices = self._client.get_experiment(self.id), []
        self.store.artifacts(entity.artifact_location).names(_CHECKS)  # can it be reached?
        if entity.lifecycle_stage != "active":
            # MLflow reserves its name, and it holds the files of the registered versions.
            self._client.restore_experiment(self.id)
            notices.append(f"The deleted MLflow experiment {quoted(self.name)} was restored.")
        for run in all_pages(self._client.search_runs, [self.id], "attributes.status = 'RUNNING'"):
            if OWNER in run.data.tags and is_dead(run.data.tags[OWNER]):
                self._client.set_terminated(run.info.run_id, "KILLED")
        return notices

    def parent_runs(self) -> list[Run]:
        if runs := self.decided_runs():
            return runs
        raise InputError(f"there is no run of a model named {quoted(self.name)}")

    def decided_runs(self, latest: int | None = None) -> list[Run]:
        """The runs that came to a decision, oldest first."""
        if (found := self._entity()) is None:
            return []
        asked = [found.experiment_id], "tags.decision != '' and attributes.status != 'KILLED'"
        search = partial(self._client.search_runs, *asked, order_by=["start_time DESC"])
        return list(search(max_results=latest) if latest else all_pages(search))[::-1]

    def ledger(self) -> Ledger | None:
        """What the last accepted run saw, if there was one."""
        run_id = self._tags().get(_LEDGER_RUN)
        if run_id is None:
            return None
        for files, folder in self._ledger_places(run_id):
            if (data := files.read(f"{folder}/{_LEDGER_FILE}")) is None:
                continue
            try:
                return Ledger.from_bytes(data)
            except InputError:  # of a newer release, and so not to be replaced
                raise
            except (msgspec.DecodeError, ValueError, LookupError, TypeError, OSError):
                raise LostLedgerError(
                    f"the checks' history in {files.location}/{folder} cannot be read"
                ) from None
        raise LostLedgerError(f"the checks' history from run {run_id} is missing")

    def _ledger_places(self, run_id: str) -> Iterator[tuple[Artifacts, str]]:
        """Beside the runs, where it outlasts their deletion. The first release used the run."""
        location = self._client.get_experiment(self.id).artifact_location
        yield self.store.artifacts(location), f"{_CHECKS}/{run_id}"
        if run := self.store.run(run_id):
            yield self.store.artifacts(run.info.artifact_uri), _CHECKS

    def volatile_columns(self) -> list[str]:
        """Kept beside the ledger, since reading the data depends on them."""
        found = self._entity()
        return list(json.loads(found.tags.get(_VOLATILE, "[]"))) if found else []

    def keep_ledger(self, run_id: str, ledger: Ledger, volatile: Sequence[str]) -> None:
        if volatile:
            self._client.set_experiment_tag(self.id, _VOLATILE, json.dumps(volatile))
        files, folder = next(self._ledger_places(run_id))
        files.write(f"{folder}/{_LEDGER_FILE}", pack(ledger))
        before = self._tags().get(_LEDGER_RUN)
        self._client.set_experiment_tag(self.id, _LEDGER_RUN, run_id)
        if before:  # only the latest is ever read, and each can take megabytes
            with contextlib.suppress(ServiceError, *STORE_ERRORS):
                for files, folder in self._ledger_places(before):
                    if files.names(folder):
                        files.delete(folder)

    def accepted(self, files: dict[str, str]) -> set[str]:
        """The labels, of those given with their digests, that were accepted as they are now."""
        tags = self._tags()
        return {
            label for label, content in files.items() if _ACCEPTED + digest(label, content) in tags
        }

    def accept(self, files: Iterable[tuple[str, str]]) -> None:
        for label, content in files:
            self._client.set_experiment_tag(self.id, _ACCEPTED + digest(label, content), label)

    def told(self, topic: str) -> list[str]:
        """The causes that people have been notified of."""
        found = self._entity()
        return list(json.loads(found.tags.get(_TOLD + topic, "[]"))) if found else []

    def keep_told(self, topic: str, causes: list[str]) -> None:
        self._client.set_experiment_tag(self.id, _TOLD + topic, json.dumps(causes))

    def exists(self) -> bool:
        return self._entity() is not None

    def _entity(self) -> Entity | None:
        return self._client.get_experiment_by_name(self.name)

    def _tags(self) -> dict[str, str]:
        return dict(self._client.get_experiment(self.id).tags)
