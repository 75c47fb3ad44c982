"""A model's versions, its champion and the audit trail of both."""

import contextlib
import getpass
import json
from dataclasses import dataclass
from datetime import UTC, datetime

from filelock import FileLock
from mlflow.entities import RunInfo
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from linreg.base.errors import InputError, ServiceError, listed, quoted
from linreg.model.fitted import Model
from linreg.training.gate import Champion, Identity
from linreg.training.run import Run
from linreg_tasks.experiment import Experiment
from linreg_tasks.faults import STORE_ERRORS, unless_missing
from linreg_tasks.pyfunc import MODEL_FILE, TRAINING_SIDE_FILE
from linreg_tasks.store import Store, all_pages

ALIAS = "champion"
_EVENT = "linreg.event."
_NUMBERED_EVENT = f"{_EVENT}n"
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

    @property
    def holds(self) -> bool:
        """Going back by hand holds the version; any other move ends a hold."""
        went_back = self.action == "promote" and self.version < (self.previous or 0)
        return self.action == "rollback" or went_back


class Registry:
    """Moving the alias is the last step of a change that may fail it."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._client, self.name = store, store.client, name
        self.experiment = Experiment(store, name)  # where its versions come from

    def lock(self) -> FileLock:
        """MLflow has no compare-and-swap, so deciding and promoting happen under this."""
        return self._store.workspace.lock(f"model-{self.name}")

    def versions(self, condition: str = "") -> list[ModelVersion]:
        found = all_pages(self._client.search_model_versions, f"name = '{self.name}'{condition}")
        return sorted(found, key=lambda each: int(each.version))

    def champion_version(self) -> int | None:
        model = self._model()
        return int(model.aliases[ALIAS]) if model and ALIAS in model.aliases else None

    def champion(self) -> Champion | None:
        """None also if it was deleted for good with its run."""
        number = self.champion_version()
        if number is None or self._is_purged(version := self.version(number)):
            return None
        side = self._model_file(version, TRAINING_SIDE_FILE)
        return Champion(
            int(version.version),
            self.load(version),
            version.tags.get("specification", ""),
            max(float(version.tags.get(name, "inf")) for name in ("train_rmse", "test_rmse")),
            is_held=self.is_held(),
            train_rows=int(version.tags.get("train_rows", 0)),
            training_side=Model.from_json(side, f"version {number}") if side else None,
        )

    def identical_version(self, signature: str) -> int | None:
        found = self.versions(f" and tags.signature = '{signature}'")
        return next((int(each.version) for each in found[::-1] if not self._is_purged(each)), None)

    def _is_purged(self, version: ModelVersion) -> bool:
        """`mlflow gc` leaves the version behind. A run that only lacks its files is a fault."""
        has_lost_run = version.run_id and self._store.run(version.run_id) is None
        return bool(has_lost_run and self._model_file(version) is None)

    def _model_file(self, version: ModelVersion, name: str = MODEL_FILE) -> bytes | None:
        location = self._client.get_model_version_download_uri(self.name, version.version)
        return self._store.artifacts(location).read(name)

    def version(self, number: int) -> ModelVersion:
        if found := unless_missing(self._client.get_model_version, self.name, str(number)):
            return found
        raise InputError(f"model {quoted(self.name)} has no version {number}")

    def load(self, version: ModelVersion) -> Model:
        data = self._model_file(version)
        where = f"version {version.version} of {quoted(self.name)}"
        if data is None:
            raise ServiceError(
                f"{where} has no linreg model file; restore it, promote another version, "
                "or use another `name`"
            )
        return Model.from_json(data, where)

    def carry_out(self, run: Run, identity: Identity, parent: RunInfo) -> int:
        """Registers and promotes as the gate decided, under its lock. Gives the model's version."""
        decision, evaluation, before = run.decision, run.evaluation, self.champion_version()
        if identical := self.identical_version(identity.signature):
            if decision.outcome == "promoted":
                self._move(_event("promoted", identical, before, decision.reason))
            return identical
        if self._model() is None:
            self._client.create_registered_model(self.name)
        facts = identity._asdict() | {
            "solver": evaluation.selected.solver,
            "train_rmse": evaluation.selected_errors.train.rmse,
            "test_rmse": evaluation.selected_errors.test.rmse,
            "train_rows": evaluation.train.moments.rows,
            "decision": decision.outcome,
            "reason": decision.reason,
            "replaces": before or "",
            _SETTLED: "no",
        }
        tags, source = {k: str(v) for k, v in facts.items()}, f"{parent.artifact_uri}/model"
        version = self._client.create_model_version(self.name, source, parent.run_id, tags)
        self._settle(version)
        return int(version.version)

    def finish_interrupted(self) -> None:
        """Completes a registration that a kill cut off between the version and its alias."""
        for version in self.versions(f" and tags.`{_SETTLED}` = 'no'"):
            self._settle(version)

    def _settle(self, version: ModelVersion) -> None:
        tags, number = version.tags, int(version.version)
        previous = int(tags["replaces"]) if tags["replaces"] else None
        if not any(key.startswith(_EVENT) for key in tags):
            self._record(_event(tags["decision"], number, previous, tags["reason"]))
        if tags["decision"] == "promoted" and self.champion_version() == previous:
            self._point_at(number)
        with contextlib.suppress(*STORE_ERRORS):  # settling it again does no harm
            self._client.set_model_version_tag(self.name, str(number), _SETTLED, "yes")

    def promote(self, number: int, reason: str) -> Event:
        with self.lock():
            self.finish_interrupted()
            return self._move(_event("promote", number, self.champion_version(), reason))

    def rollback(self, reason: str) -> Event:
        with self.lock():
            self.finish_interrupted()
            current = self.champion_version()
            others = {int(version.version): version for version in self.require_versions()}
            others.pop(current or 0, None)
            line: list[int] = []  # the champions that led here, less those rolled back
            for event in self.events():
                if event.action == "rollback" and event.version in line:
                    del line[len(line) - line[::-1].index(event.version) :]
                elif event.action != "kept":
                    line.append(event.version)
            for number in reversed(line):
                if number in others and not self._is_purged(others[number]):
                    return self._move(_event("rollback", number, current, reason))
            raise InputError(f"model {quoted(self.name)} has no earlier champion to roll back to")

    def is_held(self) -> bool:
        model = self._model()
        return bool(model and model.tags.get(_HELD) == str(model.aliases.get(ALIAS)))

    def require_versions(self) -> list[ModelVersion]:
        if versions := self.versions():
            return versions
        names = [model.name for model in self._client.search_registered_models(max_results=10)]
        known = f"; there is {listed(names, 10)}" if names else ""
        raise InputError(f"there is no registered model {quoted(self.name)}{known}")

    def events(self) -> list[Event]:
        return [event for _, event in self._numbered_events()]

    def _numbered_events(self) -> list[tuple[int, Event]]:
        """Clocks can disagree, so time orders only the first release's events, which count as 0."""
        events = [
            (
                int(key.removeprefix(_NUMBERED_EVENT)) if key.startswith(_NUMBERED_EVENT) else 0,
                Event(**json.loads(value)),
            )
            for version in self.versions()
            for key, value in version.tags.items()
            if key.startswith(_EVENT)
        ]
        return sorted(events, key=lambda each: (each[0], each[1].time))

    def _record(self, event: Event) -> str:
        """Gives the key of its tag."""
        last = max((number for number, _ in self._numbered_events()), default=0)
        key = f"{_NUMBERED_EVENT}{last + 1}"
        self._client.set_model_version_tag(
            self.name, str(event.version), key, json.dumps(vars(event))
        )
        return key

    def _move(self, event: Event) -> Event:
        self.require_versions()
        self.load(self.version(event.version))  # never point at a model that does not load
        number = str(event.version)
        hold = self._client.get_registered_model(self.name).tags.get(_HELD, "no")
        key = self._record(event)
        try:
            # A hold names its version, so one on another version ends as the alias moves.
            if event.holds or hold == number:
                self._hold(number if event.holds else "no")
            self._point_at(event.version)
        except STORE_ERRORS:
            with contextlib.suppress(*STORE_ERRORS):
                self._hold(hold)
                self._client.delete_model_version_tag(self.name, number, key)
            raise
        if not event.holds:
            with contextlib.suppress(*STORE_ERRORS):
                self._hold("no")
        return event

    def _hold(self, version: str) -> None:
        self._client.set_registered_model_tag(self.name, _HELD, version)

    def _point_at(self, number: int) -> None:
        try:
            self._client.set_registered_model_alias(self.name, ALIAS, str(number))
        except STORE_ERRORS:
            if self.champion_version() != number:  # or else only the answer was lost
                raise

    def _model(self) -> RegisteredModel | None:
        return unless_missing(self._client.get_registered_model, self.name)


def _event(action: str, number: int, previous: int | None, reason: str) -> Event:
    return Event(datetime.now(UTC).isoformat(), action, number, previous, _user(), reason)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
