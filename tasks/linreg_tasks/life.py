"""Gathers a model's life from MLflow, and keeps stored reports true to which version serves."""

import contextlib
import json
import math
import re
import time
from collections.abc import Sequence
from pathlib import Path

from mlflow.entities import Run

from linreg.base.errors import InputError, ServiceError
from linreg.base.files import write_atomically
from linreg.report.history import Life, PastRun, Serving, history_page, stamped
from linreg.report.outlines import Outlines
from linreg.training.succession import Event
from linreg_tasks import watching
from linreg_tasks.artifacts import REPORT
from linreg_tasks.experiment import COEFFICIENTS, EFFECTS
from linreg_tasks.faults import STORE_ERRORS
from linreg_tasks.registry import Registry

_LATEST_RUNS = 3
_VERSION_IN_TITLE = re.compile(r", version (\d+) · linreg</title>")


def serving(registry: Registry) -> Serving:
    champion, is_held = registry.champion_version(), registry.is_held()
    return Serving(registry.name, champion, is_held, registry.events(), time.time())


def recalled(registry: Registry, runs: Sequence[Run] | None = None) -> Life:
    now, nights = serving(registry), watching.nights(registry.experiment)
    runs = registry.experiment.decided_runs() if runs is None else runs
    rmse = registry.version(now.champion).tags.get("test_rmse") if now.champion else None
    stale = watching.staleness(registry, nights)
    return Life(now, list(map(_past, runs)), nights, stale, float(rmse) if rmse else None)


def history_file(registry: Registry) -> Path:
    return registry.experiment.store.workspace.folder("reports") / f"{registry.name}-history.html"


def version_of(run: Run) -> int | None:
    return int(run.data.tags.get("version", 0)) or None


def _past(run: Run) -> PastRun:
    tags, coefficients = run.data.tags, {}
    with contextlib.suppress(ValueError):  # the first release could mask part of the JSON
        coefficients = json.loads(tags.get(COEFFICIENTS, "{}"))
    errors = (
        run.data.metrics.get(f"{of}_rmse", math.nan) for of in ("test", "baseline", "seasonal")
    )
    return PastRun(
        run.info.start_time / 1000,
        tags["decision"],
        tags.get("reason", ""),
        tags.get("version", ""),
        next(errors),
        next(errors),
        next(errors),
        coefficients,
        Outlines.from_text(tags.get(EFFECTS, "")),
    )


def restamp(registry: Registry, event: Event) -> None:
    """After a move by hand, on the reports that people will open. The move stands if this fails."""
    store = registry.experiment.store
    with contextlib.suppress(OSError, InputError, ServiceError, *STORE_ERRORS):
        now, reports = serving(registry), store.workspace.folder("reports")
        for copy in (
            *reports.glob(f"{registry.name}/*.html"),
            *reports.glob(f"{registry.name}.html"),
        ):
            found = _VERSION_IN_TITLE.search(text := copy.read_text("utf-8"))
            write_atomically(copy, stamped(text, now, int(found[1]) if found else None).encode())
        moved = {str(event.version), str(event.previous)}
        ids = {each.run_id for each in registry.versions() if str(each.version) in moved}
        runs = [store.run(each) for each in ids if each]
        for run in filter(None, [*runs, *registry.experiment.decided_runs(_LATEST_RUNS)]):
            files = store.artifacts(run.info.artifact_uri)
            if page := files.read(REPORT):
                files.write(REPORT, stamped(page.decode(), now, version_of(run)).encode())
        if (history := history_file(registry)).exists():
            write_atomically(history, history_page(recalled(registry)).encode())
