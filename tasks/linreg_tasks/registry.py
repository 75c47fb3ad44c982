"""A model's versions, its champion and the audit trail of both."""

import getpass
import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from linreg.base.errors import InputError, ServiceError, quoted
from linreg.evaluation.gate import Champion, Decision
from linreg.model import Model
from linreg_tasks.experiment import Experiment
from linreg_tasks.pyfunc import MODEL_FILE
from linreg_tasks.store import Store, is_missing

ALIAS = "champion"
_EVENT = "linreg.event."
_HELD = "linreg.held"
_SETTLED = "linreg.settled"


@dataclass(frozen=True)
class Event:
    time: str
    action: str  # promoted, kept, promote or rollback
    version: int
    previous: int | None
    by: str
    reason: str


class Registry:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._client, self.name = store, store.client, name
        self.experiment = Experiment(store, name)  # where its versions come from

    def lock(self) -> FileLock:
        """MLflow has no compare-and-swap, so deciding and promoting happen under this."""
        return self._store.workspace.lock(f"model-{self.name}")

    def versions(self, condition: str = "") -> list[ModelVersion]:
        found: list[ModelVersion] = []
        token = None
        while True:
            page = self._client.search_model_versions(
                f"name = '{self.name}'{condition}", 1000, page_token=token
            )
            found += page
            if not (token := page.token):
                return sorted(found, key=lambda each: int(each.version))

    def champion_version(self) -> int | None:
        model = self._model()
        return int(model.aliases[ALIAS]) if model and ALIAS in model.aliases else None

    def champion(self) -> Champion | None:
        model = self._model()
        if model is None or ALIAS not in model.aliases:
            return None
        version = self.version(int(model.aliases[ALIAS]))
        return Champion(
            int(version.version),
            self.load(version),
            version.tags.get("specification", ""),
            max(float(version.tags.get(name, "inf")) for name in ("train_rmse", "test_rmse")),
            is_held=model.tags.get(_HELD) == str(version.version),
            train_rows=int(version.tags.get("train_rows", 0)),
        )

    def twin(self, signature: str) -> int | None:
        twins = self.versions(f" and tags.signature = '{signature}'")
        return int(twins[-1].version) if twins else None

    def version(self, number: int) -> ModelVersion:
        try:
            return self._client.get_model_version(self.name, str(number))
        except MlflowException as error:
            if is_missing(error):
                raise InputError(f"model {quoted(self.name)} has no version {number}") from None
            raise

    def load(self, version: ModelVersion) -> Model:
        data = (
            self._store.download(version.run_id, f"model/{MODEL_FILE}") if version.run_id else None
        )
        where = f"version {version.version} of {quoted(self.name)}"
        if data is None:
            raise ServiceError(
                f"{where} has no linreg model file; restore it, promote another version, "
                "or use another --name"
            )
        return Model.from_json(data, where)

    def register(self, run_id: str, source: str, decision: Decision, tags: dict[str, Any]) -> int:
        if self._model() is None:
            self._client.create_registered_model(self.name)
        facts = tags | {
            "decision": decision.outcome,
            "reason": decision.reason,
            "replaces": self.champion_version() or "",
            _SETTLED: "no",
        }
        version = self._client.create_model_version(
            self.name, source, run_id, {key: str(value) for key, value in facts.items()}
        )
        self._settle(version)
        return int(version.version)

    def finish_interrupted(self) -> None:
        """Completes a registration that a kill cut off between the version and its alias."""
        for version in self.versions(f" and tags.`{_SETTLED}` = 'no'"):
            self._settle(version)

    def _settle(self, version: ModelVersion) -> None:
        tags, number = version.tags, int(version.version)
        previous = int(tags["replaces"]) if tags["replaces"] else None
        if tags["decision"] == "promoted" and self.champion_version() == previous:
            self._client.set_registered_model_alias(self.name, ALIAS, str(number))
        self._record(tags["decision"], number, previous, tags["reason"], key="0")
        self._client.set_model_version_tag(self.name, str(number), _SETTLED, "yes")

    def reinstate(self, number: int, reason: str) -> None:
        """For the gate, which holds the lock."""
        self._move("promoted", number, self.champion_version(), reason, hold=False)

    def promote(self, number: int, reason: str) -> Event:
        """Going back to an older version holds it, as a rollback does; any other ends a hold."""
        with self.lock():
            self.finish_interrupted()
            previous = self.champion_version()
            return self._move("promote", number, previous, reason, hold=number < (previous or 0))

    def rollback(self, reason: str) -> Event:
        with self.lock():
            self.finish_interrupted()
            current = self.champion_version()
            existing = {int(version.version) for version in self.require_versions()}
            line: list[int] = []  # the champions that led here, less those rolled back
            for event in self.events():
                if event.action == "rollback" and event.version in line:
                    del line[len(line) - line[::-1].index(event.version) :]
                elif event.action != "kept":
                    line.append(event.version)
            earlier = [number for number in line if number != current and number in existing]
            if not earlier:
                raise InputError(
                    f"model {quoted(self.name)} has no earlier champion to roll back to"
                )
            return self._move("rollback", earlier[-1], current, reason, hold=True)

    def is_held(self) -> bool:
        model = self._model()
        return bool(
            model and ALIAS in model.aliases and model.tags.get(_HELD) == str(model.aliases[ALIAS])
        )

    def require_versions(self) -> list[ModelVersion]:
        if versions := self.versions():
            return versions
        names = [model.name for model in self._client.search_registered_models(max_results=10)]
        known = f"; there is {', '.join(map(quoted, names))}" if names else ""
        raise InputError(f"there is no registered model {quoted(self.name)}{known}")

    def events(self) -> list[Event]:
        tags = [tag for version in self.versions() for tag in version.tags.items()]
        events = [Event(**json.loads(value)) for key, value in tags if key.startswith(_EVENT)]
        return sorted(events, key=lambda event: event.time)

    def _move(
        self, action: str, number: int, previous: int | None, reason: str, *, hold: bool
    ) -> Event:
        self.require_versions()
        self.load(self.version(number))  # never point at a model that does not load
        # The hold names its version, so it takes effect only together with the alias.
        if hold:
            self._client.set_registered_model_tag(self.name, _HELD, str(number))
        self._client.set_registered_model_alias(self.name, ALIAS, str(number))
        if not hold:
            self._client.set_registered_model_tag(self.name, _HELD, "no")
        return self._record(action, number, previous, reason, key=secrets.token_hex(4))

    def _record(
        self, action: str, number: int, previous: int | None, reason: str, key: str
    ) -> Event:
        event = Event(datetime.now(UTC).isoformat(), action, number, previous, _user(), reason)
        self._client.set_model_version_tag(
            self.name, str(number), _EVENT + key, json.dumps(vars(event))
        )
        return event

    def _model(self) -> RegisteredModel | None:
        try:
            return self._client.get_registered_model(self.name)
        except MlflowException as error:
            if is_missing(error):
                return None
            raise


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
