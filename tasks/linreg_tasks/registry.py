"""A model's versions, its champion and the audit trail of both."""

import contextlib
import getpass
import json
from dataclasses import replace
from datetime import UTC, datetime

from filelock import FileLock
from mlflow.entities import RunInfo
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from linreg.base.errors import InputError, ServiceError, listed, quoted
from linreg.base.errors import number as figure
from linreg.model.fitted import Model
from linreg.report.formatting import markdown
from linreg.training.gate import Basis, Champion, Decision, Identity, have_converged
from linreg.training.run import Run
from linreg.training.succession import Event, line_of
from linreg_tasks.experiment import Experiment
from linreg_tasks.faults import STORE_ERRORS, unless_missing
from linreg_tasks.pyfunc import MODEL_FILE, TRAINING_SIDE_FILE
from linreg_tasks.store import Store, all_pages

ALIAS = "champion"
_EVENT = "linreg.event."
_NUMBERED_EVENT = f"{_EVENT}n"
_HELD = "linreg.held"
_SETTLED = "linreg.settled"

_POINTED = "linreg.champion"  # where linreg last put the alias; it outlasts that version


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
            has_converged=self._has_converged(version),
        )

    def _has_converged(self, version: ModelVersion) -> bool:
        if "converged" in version.tags:
            return bool(version.tags["converged"] == "True")
        if not version.run_id or (run := self._store.run(version.run_id)) is None:
            return True
        # The first release noted it only on the solver's own run.
        chosen = f"tags.mlflow.parentRunId = '{version.run_id}' and tags.selected = 'true'"
        children = self._client.search_runs([run.info.experiment_id], chosen)
        return all(child.data.tags.get("status") == "converged" for child in children)

    def basis(self) -> Basis:
        """The newest version is asked for first, so that no promotion falls between the two."""
        settled = [int(each.version) for each in self.versions() if each.tags.get(_SETTLED) != "no"]
        return Basis(self.champion_version(), max(settled, default=0))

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

    def carry_out(self, run: Run, identity: Identity, parent: RunInfo) -> tuple[int, Decision]:
        """Registers and promotes as the gate decided, unless another workspace came first."""
        decision, evaluation = run.decision, run.evaluation
        assert decision.basis is not None
        before = decision.basis.champion
        if identical := self.identical_version(identity.signature):
            if decision.outcome == "promoted" and (now := self.champion_version()) != before:
                return identical, replace(decision, outcome="unchanged", reason=_lost_race(now))
            if decision.outcome == "promoted":
                self._move(_event("promoted", identical, before, decision.reason))
            return identical, decision
        if self._model() is None:
            try:
                self._client.create_registered_model(self.name)
            except STORE_ERRORS:
                if self._model() is None:  # or else another workspace has just made it
                    raise
        facts = identity._asdict() | {
            "solver": evaluation.selected.solver,
            "train_rmse": evaluation.selected_errors.train.rmse,
            "test_rmse": evaluation.selected_errors.test.rmse,
            "train_rows": evaluation.train.moments.rows,
            "decision": decision.outcome,
            "reason": decision.reason,
            "replaces": before or "",
            "follows": decision.basis.newest,
            "converged": have_converged(evaluation.selected, run.refitted),
            _SETTLED: "no",
        }
        tags, source = {k: str(v) for k, v in facts.items()}, f"{parent.artifact_uri}/model"
        version = self._client.create_model_version(
            self.name, source, parent.run_id, tags, description=_described(tags)
        )
        if lost := self._settle(version):
            decision = replace(decision, outcome="kept", reason=lost)
        return int(version.version), decision

    def catch_up(self) -> None:
        """Completes a registration that a kill cut off, and records a move made in MLflow."""
        for version in self.versions(f" and tags.`{_SETTLED}` = 'no'"):
            self._settle(version)
        if event := self._move_by_hand(self._recorded_events()):
            self._hold(str(event.version))
            self._record(event)
            self._client.set_registered_model_tag(self.name, _POINTED, str(event.version))

    def restore(self) -> Event | None:
        """If the champion was deleted, the last one before it that is left takes its place."""
        current = self.champion_version()
        if current and not self._is_purged(self.version(current)):
            return None
        if (number := self._last_of_line(but=current)) is None:
            return None
        lost = current or self._pointed()
        what = (
            f"The champion, version {lost}, was deleted"
            if lost not in (None, number)
            else "The alias was deleted"
        )
        return self._move(
            _event("restored", number, lost, f"{what}, so version {number} took its place.")
        )

    def _settle(self, version: ModelVersion) -> str | None:
        """Gives the reason, if it has lost a race for the alias."""
        tags, number, lost = dict(version.tags), int(version.version), None
        previous = int(tags["replaces"]) if tags["replaces"] else None
        if not any(key.startswith(_EVENT) for key in tags):
            if tags["decision"] == "promoted" and (lost := self._race(number, previous, tags)):
                tags |= {"reason": lost, "decision": "kept"}
                for key in ("reason", "decision"):
                    self._client.set_model_version_tag(self.name, str(number), key, tags[key])
                self._client.update_model_version(self.name, str(number), _described(tags))
            self._record(_event(tags["decision"], number, previous, tags["reason"]))
        if tags["decision"] == "promoted" and self.champion_version() == previous:
            self._point_at(number)
        with contextlib.suppress(*STORE_ERRORS):  # settling it again does no harm
            self._client.set_model_version_tag(self.name, str(number), _SETTLED, "yes")
        return lost

    def _race(self, number: int, previous: int | None, tags: dict[str, str]) -> str | None:
        """MLflow numbers versions one at a time, so the later of two rivals sees the earlier."""
        if (now := self.champion_version()) not in (previous, number):
            return _lost_race(now)
        for between in range(int(tags.get("follows", number)) + 1, number):
            rival = unless_missing(self._client.get_model_version, self.name, str(between))
            if rival and between != previous and rival.tags.get("decision") == "promoted":
                return _lost_race(between)
        return None

    def _move_by_hand(self, recorded: list[Event]) -> Event | None:
        """The alias is neither where the trail ends, nor where linreg last put it."""
        alias, pointed = self.champion_version(), self._pointed()
        last = next((each.version for each in recorded[::-1] if each.action != "kept"), None)
        if alias is None or alias == pointed:
            return None
        # Deleting a version deletes its events, so the trail may end early.
        if alias == last and (pointed is None or pointed in {each.version for each in recorded}):
            return None
        event = _event("moved", alias, pointed or last, "The alias was moved by hand in MLflow.")
        return replace(event, by="someone")

    def _pointed(self) -> int | None:
        model = self._model()
        return int(model.tags[_POINTED]) if model and _POINTED in model.tags else None

    def _last_of_line(self, but: int | None) -> int | None:
        left = {int(version.version): version for version in self.versions()}
        earlier = (each for each in line_of(self.events())[::-1] if each != but and each in left)
        return next((each for each in earlier if not self._is_purged(left[each])), None)

    def promote(self, number: int, reason: str) -> Event:
        with self.lock():
            self.catch_up()
            return self._move(_event("promote", number, self.champion_version(), reason))

    def rollback(self, reason: str) -> Event:
        with self.lock():
            self.catch_up()
            current = self.champion_version()
            self.require_versions()
            if number := self._last_of_line(but=current):
                return self._move(_event("rollback", number, current, reason))
            raise InputError(f"model {quoted(self.name)} has no earlier champion to roll back to")

    def is_held(self) -> bool:
        model = self._model()
        is_noted = model and model.tags.get(_HELD) == str(model.aliases.get(ALIAS))
        return bool(is_noted or self._move_by_hand(self._recorded_events()))

    def require_versions(self) -> list[ModelVersion]:
        if versions := self.versions():
            return versions
        names = [model.name for model in self._client.search_registered_models(max_results=10)]
        known = f"; there is {listed(names, 10)}" if names else ""
        raise InputError(f"there is no registered model {quoted(self.name)}{known}")

    def events(self) -> list[Event]:
        """With a move by hand that no run has recorded yet."""
        recorded = self._recorded_events()
        return [*recorded, *filter(None, [self._move_by_hand(recorded)])]

    def _recorded_events(self) -> list[Event]:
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
        with contextlib.suppress(*STORE_ERRORS):
            self._client.set_registered_model_tag(self.name, _POINTED, str(number))

    def _model(self) -> RegisteredModel | None:
        return unless_missing(self._client.get_registered_model, self.name)


def _described(tags: dict[str, str]) -> str:
    """Says what was `kept`: the tag's one word could as well mean this version."""
    before = f"version {tags['replaces']}" if tags["replaces"] else None
    if tags["decision"] == "promoted":
        outcome = "Promoted to champion" + (f" in place of {before}" if before else "")
    else:
        outcome = "Not promoted" + (f"; the champion, {before}, was kept" if before else "")
    return (
        f"{outcome}. {markdown(tags['reason'][:600])} Fitted by {tags['solver']}, "
        f"with a held-out RMSE of {figure(float(tags['test_rmse']))}."
    )


def _lost_race(champion: int | None) -> str:
    rival = f"made version {champion} champion" if champion else "removed the champion"
    return (
        f"It lost a race: another workspace or person {rival} while this run was deciding. "
        "`linreg promote` would adopt it anyway."
    )


def _event(action: str, number: int, previous: int | None, reason: str) -> Event:
    return Event(datetime.now(UTC).isoformat(), action, number, previous, _user(), reason)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
