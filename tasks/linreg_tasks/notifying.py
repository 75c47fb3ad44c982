"""Tells people through Apprise, once for each cause. Its URLs are secrets, and are never shown."""

import contextlib
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from linreg.base.errors import InputError, redact
from linreg.base.files import write_atomically
from linreg.base.storage import digest
from linreg_tasks.deadline import within
from linreg_tasks.experiment import Experiment
from linreg_tasks.workspace import Workspace

_SECONDS = 20
_CAUSES_KEPT = 200  # so many fit in an MLflow tag
_LOGGERS = ("apprise", "urllib3.connectionpool", "urllib3.connection", "urllib3.util.retry")
# Counts move from night to night, where a number in a file's name says which file it is.
_COUNT = re.compile(r"(?<![\w./-])\d[\d,.]*(?![\w./-])")


@dataclass(frozen=True)
class Alert:
    title: str
    body: str
    causes: Sequence[str]


def cause_in(message: str) -> str:
    return _COUNT.sub("", message)


@dataclass(repr=False)
class Notifier:
    name: str
    urls: Callable[[], Sequence[str]] | None  # None where nobody asked to be told
    experiment: Experiment | None = None  # remembers what was told, also for other workers

    def update(self, topic: str, alert: Alert | None) -> list[str]:
        """Sends what is news; no alert ends the topic's causes. Gives notices, and never fails."""
        causes = [digest(each)[:12] for each in (alert.causes if alert else ())][:_CAUSES_KEPT]
        told: list[str] = []
        with contextlib.suppress(Exception):
            told = self._told(topic)
        if alert and not set(causes) <= set(told):
            if self.urls is None:
                return []
            sent = _send(self.urls, alert)
            notices = [
                f"The notification to URL {at} of `notify` could not be sent."
                for at, is_sent in enumerate(sent, 1)
                if not is_sent
            ]
            if not any(sent):  # the next run tries again
                return notices
        else:
            notices = []
        if causes != told:
            with contextlib.suppress(Exception):
                self._remember(topic, causes)
        return notices

    def _told(self, topic: str) -> list[str]:
        """The file is there only while MLflow could not be written."""
        if (file := self._file(topic)).exists():
            return list(json.loads(file.read_bytes()))
        return self.experiment.told(topic) if self.experiment else []

    def _remember(self, topic: str, causes: list[str]) -> None:
        with contextlib.suppress(Exception):
            if self.experiment and self.experiment.exists():
                self.experiment.keep_told(topic, causes)
                self._file(topic).unlink(missing_ok=True)
                return
        Workspace.here().folder("told")
        write_atomically(self._file(topic), json.dumps(causes).encode())

    def _file(self, topic: str) -> Path:
        return Workspace.here().root / ".linreg" / "told" / f"{self.name}.{topic}.json"


def refuse_unusable(urls: Sequence[str]) -> None:
    from apprise import Apprise

    with _unlogged():
        for at, url in enumerate(urls, 1):
            if not Apprise().add(url):
                raise InputError(f"URL {at} of `notify` is not one that Apprise knows")


def _send(urls: Callable[[], Sequence[str]], alert: Alert) -> list[bool]:
    """What went wrong is dropped, as it may quote the URL."""

    def to(url: str) -> bool:
        from apprise import Apprise, NotifyFormat, NotifyType

        service = Apprise()
        body, kind = redact(alert.body), NotifyType.WARNING
        return bool(service.add(url) and service.notify(body, alert.title, kind, NotifyFormat.TEXT))

    def is_sent(url: str) -> bool:
        with contextlib.suppress(Exception):
            return within(_SECONDS, partial(to, url))
        return False

    with contextlib.suppress(Exception), _unlogged():
        return [is_sent(url) for url in urls()]
    return [False]


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    import apprise  # noqa: F401  (it makes its own logger)

    loggers = [each for each in map(logging.getLogger, _LOGGERS) if not each.disabled]
    for logger in loggers:
        logger.disabled = True
    try:
        yield
    finally:
        for logger in loggers:
            logger.disabled = False
