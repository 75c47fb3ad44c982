"""Keeps the champion's live error with each run in MLflow, and says if it is stale."""

import math
import time

import msgspec

from linreg.training.staleness import NIGHTS_JUDGED, Night, why_stale
from linreg_tasks import tracking
from linreg_tasks.experiment import Experiment
from linreg_tasks.registry import Registry
from linreg_tasks.store import all_pages

_NIGHT = "linreg.live"


def record(experiment: Experiment, run_id: str, night: Night) -> None:
    error = night.error
    figures = {name: getattr(error, name) for name in ("rows", "rmse", "mae", "bias", "coverage")}
    figures["worst_rmse"] = error.worst[0].rmse if error.worst else None
    known = {f"live_{name}": value for name, value in figures.items() if value is not None}
    tracking.log_values(experiment, run_id, {}, tracking.metrics_of(known))
    # A tag has room for 5,000 characters.
    worst = [msgspec.structs.replace(group, level=group.level[:120]) for group in error.worst]
    short = msgspec.structs.replace(night, error=msgspec.structs.replace(error, worst=worst))
    experiment.store.client.set_tag(run_id, _NIGHT, msgspec.json.encode(short).decode())


def nights(experiment: Experiment, *, latest_only: bool = False) -> list[Night]:
    """Oldest first."""
    if not experiment.exists():
        return []
    search, asked = experiment.store.client.search_runs, ([experiment.id], f"tags.`{_NIGHT}` != ''")
    order = ["start_time DESC"]
    if latest_only:
        runs = list(search(*asked, max_results=NIGHTS_JUDGED, order_by=order))
    else:
        runs = all_pages(search, *asked, order_by=order)
    texts = [run.data.tags[_NIGHT] for run in runs[::-1]]
    return [msgspec.json.decode(text, type=Night) for text in texts if '"rmse":null' not in text]


def staleness(registry: Registry, seen: list[Night]) -> str | None:
    """Why the champion is stale, if it is."""
    if (number := registry.champion_version()) is None:
        return None
    refreshes = [
        event.timestamp
        for event in registry.events()
        # Going back to an older version refreshes nothing.
        if event.action != "kept" and event.version > (event.previous or 0)
    ]
    test_rmse = float(registry.version(number).tags.get("test_rmse", math.inf))
    return why_stale(number, refreshes, seen, test_rmse, time.time())
