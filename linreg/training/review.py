"""What the data checks mean for a run, given what earlier runs and people have accepted."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from linreg.base.errors import InputError, quoted
from linreg.summaries.ingest import Ingested
from linreg.training.checks import Finding, inspect
from linreg.training.gate import Champion
from linreg.training.ledger import Delivery, Ledger, Waivable, digests_of
from linreg.training.live import LiveError
from linreg.training.run import Run
from linreg.training.volatility import newly_volatile


@dataclass(frozen=True)
class Memory:
    """What earlier runs left behind. A first run has none of it."""

    ledger: Ledger | None = None
    champion: Champion | None = None
    accepted: Collection[str] = ()  # the files that someone vouched for, as they are now
    notices: Sequence[str] = ()  # about what was lost or restored


@dataclass(frozen=True)
class Review:
    findings: list[Finding]  # those that block the run
    notices: list[str]
    waived: set[Waivable]
    similar_levels: str | None  # the setting, or what an accepted respelling implies
    is_new: bool  # whether the files differ from the last accepted run's
    volatile: list[str]  # columns that have now turned out to change between deliveries
    live: LiveError | None = None  # None without a champion, or without new rows with a target
    delivery: Delivery | None = None
    is_table: bool = False  # of a database or a lake, or in memory: it has no file to remove

    @property
    def advice(self) -> str:
        if self.is_table:
            return "Correct the rows in the table or, if they are right"
        return "Mend or remove the file or, if it is right"

    @property
    def reason(self) -> str:
        """Why the run is blocked."""
        more = f" And {len(self.findings) - 5} more." if self.findings[5:] else ""
        told = " ".join(f"{finding}." for finding in self.findings[:5])
        files = list(dict.fromkeys(finding.file for finding in self.findings))
        named = " ".join(f"`accept={shlex.quote(file)}`" for file in files)
        how = f"`accept` for each of the {len(files)} files" if files[5:] else named
        return f"{told}{more} {self.advice}, train with {how}"

    def next_ledger(self, run: Run) -> Ledger | None:
        """None if the old one stands: a table cut short must not become what is normal."""
        is_due = self.is_new and not run.decision.has_shrunk
        return Ledger.of(run.ingested, self.waived, self.delivery) if is_due else None


def review(ingested: Ingested, memory: Memory, similar: str | None = None) -> Review:
    ledger = memory.ledger
    findings, live, delivery = inspect(ingested, ledger, memory.champion, similar)
    accepted = [finding for finding in findings if finding.file in memory.accepted]
    waived = {*(ledger.waived if ledger else ()), *(each.kind for each in accepted if each.kind)}
    is_known = ledger and ledger.files == digests_of(ingested) and ledger.covers(ingested.schema)
    return Review(
        [finding for finding in findings if finding.file not in memory.accepted],
        [*memory.notices, *(f"Accepted despite a data check: {each}." for each in accepted)],
        waived,
        similar or ("merge" if "respelled levels" in waived else None),
        not is_known,
        newly_volatile(ledger.cells, ingested) if ledger and not is_known else [],
        live,
        delivery,
        any(source.snapshot for source in ingested.sources),
    )


def files_named(text: str, labels: Sequence[str]) -> list[str]:
    path = Path(text).absolute()
    exact = [
        label
        for label in labels
        if label == text.partition("?")[0] or Path(label).absolute().is_relative_to(path)
    ]
    if found := exact or [label for label in labels if label.endswith(f"/{text}")]:
        return found
    raise InputError(f"`accept` {quoted(text)} is not one of the data's files")
