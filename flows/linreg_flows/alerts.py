"""What a notification says: the cause, and the command that resolves it."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from linreg.training.checks import Finding
from linreg_flows.cli.output import as_flags
from linreg_tasks.notifying import Alert, cause_in


def blocked(result: Mapping[str, Any], findings: Sequence[Finding]) -> Alert:
    body = (
        f"{as_flags(result['reason'])}\n\nReport: {result['report']}\n\n"
        f"If the data are right, accept them:\n{_here(result['command'])}"
    )
    files = sorted({f"blocked {finding.file}" for finding in findings})
    return Alert(f"linreg: {result['name']} is blocked by a data check", body, files)


def failed(name: str, message: str, command: str) -> Alert:
    body = f"{as_flags(message)}\n\nOnce that is mended, run:\n{_here(command)}"
    return Alert(f"linreg: a run of {name} failed", body, [cause_in(message)])


def stale(result: Mapping[str, Any], command: str) -> Alert:
    name = result["name"]
    if result["decision"] == "kept":
        advice = "To adopt the newest model"
        command = shlex.join(["linreg", "promote", name, str(result["version"])])
    else:
        advice = "Look at the newest data and at the settings; to train again"
    history = _here(shlex.join(["linreg", "history", name]))
    body = (
        f"{result['stale_reason']}\n\nThe last run: {result['decision']}. "
        f"{as_flags(result['reason'])}\n\nTo see its errors:\n{history}\n\n"
        f"{advice}:\n{_here(command)}"
    )
    return Alert(f"linreg: {name} is stale", body, ["stale"])


def _here(command: str) -> str:
    return f"cd {shlex.quote(str(Path.cwd()))} && {command}"
