"""What a model's audit trail says of its champions."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Event:
    time: str
    # By training: promoted, kept or restored. By a person: promote, rollback or, in MLflow, moved.
    action: str
    version: int
    previous: int | None
    by: str
    reason: str

    @property
    def timestamp(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()

    @property
    def holds(self) -> bool:
        """Going back by hand, or any move in MLflow, holds the version; other moves end a hold."""
        went_back = self.action == "promote" and self.version < (self.previous or 0)
        return self.action in ("rollback", "moved") or went_back


def line_of(events: Sequence[Event]) -> list[int]:
    """The champions that led to the latest, less those that were turned away from."""
    line: list[int] = []
    for event in events:
        if event.action in ("rollback", "restored") and event.version in line:
            del line[len(line) - line[::-1].index(event.version) :]
        elif event.action == "moved":
            line = [*(each for each in line if each < event.version), event.version]
        elif event.action != "kept":
            line.append(event.version)
    return line
