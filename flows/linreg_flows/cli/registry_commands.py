"""The commands that read or change what MLflow holds."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from linreg.base.errors import InputError, number, quoted
from linreg.base.files import write_atomically
from linreg.model.fitted import Model
from linreg.report.formatting import moment
from linreg.report.history import history_page, stamped, with_history
from linreg.training.settings import checked_name
from linreg_flows.cli.outcome import report_line
from linreg_flows.cli.output import say, show, show_json
from linreg_tasks import life
from linreg_tasks.artifacts import REPORT
from linreg_tasks.registry import Registry
from linreg_tasks.store import open_store
from linreg_tasks.workspace import Workspace

_LISTED = 30


@contextmanager
def _registry(name: str) -> Iterator[Registry]:
    store = open_store(Workspace.here(), create=False)
    with store.failing_clearly():
        yield Registry(store, checked_name(name))


def load_registered(reference: str) -> Model:
    name, _, version = reference.partition("/")
    if version and not version.isdigit():
        raise InputError(f"{quoted(reference)} is neither a model file nor NAME or NAME/VERSION")
    with _registry(name) as registry:
        chosen = int(version) if version else registry.champion_version()
        if chosen is None:
            latest = registry.require_versions()[-1].version
            raise InputError(
                f"model {quoted(name)} has no champion; name a version, such as {name}/{latest}"
            )
        return registry.load(registry.version(chosen))


def history(name: str, output: Path | None, as_json: bool) -> None:
    from linreg.report import results

    with _registry(name) as registry:
        found, past = registry.require_versions(), life.recalled(registry)
    serving, stale = past.serving, past.stale
    champion, held, events = serving.champion, serving.is_held, serving.events
    live = list(map(results.live, past.nights))
    output = output or life.history_file(registry)
    write_atomically(output, history_page(past).encode())
    versions: list[dict[str, Any]] = [
        {
            "version": int(each.version),
            "created": moment(each.creation_timestamp / 1000),
            "run_id": each.run_id,
            "champion": int(each.version) == champion,
            **{key: each.tags.get(key) for key in ("solver", "decision", "reason")},
            **{
                key: float(each.tags[key]) if key in each.tags else None
                for key in ("train_rmse", "test_rmse")
            },
        }
        for each in found
    ]
    if as_json:
        state = {"name": name, "champion": champion, "held": held, "live": live}
        state |= results.staleness(stale) | {"report": str(output)}
        show_json(state | {"versions": versions, "events": list(map(asdict, events))})
        return
    from linreg.report.terminal import line, table

    rows = [
        (
            f"{each['version']}{' (champion)' * each['champion']}",
            each["created"],
            each["solver"] or "",
            each["decision"] or "",
            number(each["test_rmse"]),
        )
        for each in versions
        if each["champion"] or each["version"] > versions[-1]["version"] - _LISTED
    ]
    header = ("version", "created", "solver", "decision", "test RMSE")
    trail = [
        f"{e.time[:19].replace('T', ' ')}  {e.action} version {e.version}, by {e.by}. {e.reason}"
        for e in events[-_LISTED:]
    ]
    show(table(header, rows, left=4, bold=f"{champion} (champion)"))
    show(line("\nAudit trail", "bold"), *map(line, trail))
    if live:
        header_live = (
            "run",
            "worst group",
            "version",
            "rows",
            "RMSE",
            "bias",
            "90% intervals held",
        )
        show(line("\nLive error, on rows that came after training", "bold"))
        show(table(header_live, map(_live_row, live[-_LISTED:]), left=2))
    if stale:
        show(line(stale, "yellow"))
    show(line(f"\n{serving.headline}.", "bold"), line(serving.why))
    if held:
        show(line(_hold_notice(name, champion), "yellow"))
    show(line(report_line(output)))


def _live_row(night: dict[str, Any]) -> tuple[str, ...]:
    worst = night["worst"][0] if night["worst"] else None
    return (
        night["time"][:16].replace("T", " ") + " (blocked)" * night["blocked"],
        f"{worst['level']} (RMSE {number(worst['rmse'])})" if worst else "",
        str(night["champion"]),
        f"{night['rows']:,}",
        number(night["rmse"]),
        number(night["bias"]),
        "–" if night["coverage"] is None else f"{night['coverage']:.0%}",
    )


def _hold_notice(name: str, version: int | None) -> str:
    return (
        "Training will not replace it until you run: "
        f"linreg promote {shlex.quote(name)} {version} (or a later version)"
    )


def move_champion(name: str, version: int | None, reason: str, as_json: bool) -> None:
    """To a version, or without one back to the previous champion."""
    with _registry(name) as registry:
        event = registry.rollback(reason) if version is None else registry.promote(version, reason)
        life.restamp(registry, event)
    if as_json:
        show_json({"name": name, "champion": event.version, "held": event.holds, **asdict(event)})
        return
    print(f"Version {event.version} is the champion of {name}.")
    if event.holds:
        say(_hold_notice(name, event.version))


def report(name: str, run_id: str | None, output: Path | None, as_json: bool) -> None:
    with _registry(name) as registry:
        store, runs = registry.experiment.store, registry.experiment.parent_runs()
        past = life.recalled(registry, runs)
    chosen = next((run for run in runs[::-1] if run.info.run_id.startswith(run_id or "")), None)
    page = store.artifacts(chosen.info.artifact_uri).read(REPORT) if chosen else None
    if chosen is None or page is None:
        raise InputError(
            f"model {quoted(name)} has no report for run {quoted(run_id or runs[-1].info.run_id)}"
        )
    output = output or store.workspace.folder("reports") / f"{name}.html"
    text = stamped(page.decode(), past.serving, life.version_of(chosen))
    write_atomically(output, with_history(text, past).encode())
    if as_json:
        show_json(
            {"name": name, "run_id": chosen.info.run_id, "runs": len(runs), "report": str(output)}
        )
    else:
        print(output)
