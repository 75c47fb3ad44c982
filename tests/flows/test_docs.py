"""The docs' examples that need only the samples, run as written."""

import re
import shlex
import shutil

import pytest

from stack import deliver, quick
from support import ROOT, linreg, write


@pytest.fixture(autouse=True)
def samples(api):
    shutil.copytree(ROOT / "data", "data")


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["docs/training.md", "docs/scheduling.md", "docs/reports.md"])
def test_commands(page):
    if "scheduling" in page:  # two champions for its registry commands
        for day in range(2):
            deliver(day)
            quick("days", "--name", "arr_delay", "--exclude", "date")
    lines = "".join(examples(page, "sh")).splitlines()
    commands = [shlex.split(line)[1:] for line in lines if "deliveries/" not in line]
    assert len(commands) >= 4
    for command in commands:
        outcome = linreg(*command)
        assert outcome.status == 0, outcome.err


def test_python(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # so that what the example sets is undone
    names = {}
    exec("".join(examples("docs/python.md", "python")), names)
    assert len(names["predictions"]) == len(names["bounds"]) == 342
    names["mlflow"].set_tracking_uri(None)


def test_config():
    write(examples("docs/options.md", "toml")[0], "linreg.toml")
    assert linreg("train", "--json").json["decision"] == "promoted"
