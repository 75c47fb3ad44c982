"""Where a run came from, and the folder that holds its files until MLflow has them."""

import hashlib
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from linreg.base.files import writing
from linreg.report.formatting import moment
from linreg_tasks import pyfunc
from linreg_tasks.artifacts import REPORT, Artifacts
from linreg_tasks.workspace import Workspace

_REPORTS_KEPT = 10


@dataclass(frozen=True)
class Origin:
    started: float
    title: str
    folder: Path
    params: Mapping[str, Any]
    tags: Mapping[str, str]
    flow_run_page: str  # as a link in MLflow should name it

    @classmethod
    def now(
        cls,
        name: str,
        workspace: Workspace,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
        flow_run_page: str,
    ) -> "Origin":
        now = datetime.now(UTC)
        folder = workspace.folder() / "runs" / name / f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        title = f"{name} {now:%Y-%m-%d %H:%M:%S}"
        return cls(now.timestamp(), title, folder, params, tags, flow_run_page)

    @property
    def when(self) -> str:
        return moment(self.started)

    def write_report(self, page: str) -> Path:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            (path := self.folder / REPORT).write_text(page, "utf-8")
        return path

    def tidy(self, files: Artifacts) -> Path:
        """Removes the folder, which MLflow has now. Gives a report that a browser can open."""
        folder, report = self.folder, self.folder / REPORT
        with suppress(OSError):
            if code := files.on_disk(f"model/{pyfunc.CODE_FILE}"):
                _share(code)
        with suppress(OSError):
            if (stored := files.on_disk(REPORT)) is None:
                reports = Workspace.here().folder("reports", folder.parent.name)
                for old in sorted(reports.glob("*.html"))[: 1 - _REPORTS_KEPT]:
                    old.unlink()
                stored = report.replace(reports / f"{folder.name}.html")
            shutil.rmtree(folder, ignore_errors=True)
            return stored
        return report


def _share(file: Path) -> None:
    """Makes equal files links to one copy. Each stays whole when another is deleted."""
    shared = Workspace.here().folder("code") / hashlib.sha256(file.read_bytes()).hexdigest()
    if not shared.exists():
        shared.hardlink_to(file)
    elif shared.read_bytes() == file.read_bytes() and not shared.samefile(file):
        (link := file.with_suffix(".link")).hardlink_to(shared)
        link.replace(file)
