"""The docs' examples, run as written. Those of a team's servers have tests of their own."""

import json
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from stack import deliver, ended, interrupt, process, quick, start_run
from support import FLIGHTS, PENGUINS, ROOT, houses, linreg, save, write

NEEDS_A_SERVER = ("mlflow models serve", "postgresql://")


@pytest.fixture(autouse=True)
def samples(api, monkeypatch):
    shutil.copytree(ROOT / "data", "data")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # so that what an example sets is undone
    yield
    mlflow.set_tracking_uri(None)


def follow(page, run=linreg, **names):
    """Runs a page's examples in order. Gives the Python names, and what the commands printed."""
    text, printed = (ROOT / "docs" / page).read_text(), []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        elif language == "toml":
            write(code, "linreg.toml")
        lines = code.replace("\\\n", "").splitlines() if language == "sh" else []
        for line in (each for each in lines if not any(map(each.__contains__, NEEDS_A_SERVER))):
            program, *arguments = shlex.split(line, comments=True)
            if program == "cp":
                shutil.copy(*arguments)
                continue
            assert program == "linreg"
            outcome, status = run(*arguments), re.search(r"# exits with status (\d)", line)
            assert outcome.status == (int(status[1]) if status else 0), (line, outcome)
            printed.append(outcome.out + outcome.err)
    return names, printed


@pytest.mark.slow
def test_the_tutorial(api):
    def run(*arguments):
        if arguments[0] != "schedule":
            return linreg(*arguments)
        Path("forecast.csv").rename("by-hand.csv")
        with process(*arguments, "--json", PREFECT_API_URL=api) as child:
            assert json.loads(child.stdout.readline())["deployment"].endswith("/air_time")
            assert ended(api, start_run(api, "air_time"))["state_type"] == "COMPLETED"
            interrupt(child)
        return linreg("history", "air_time")

    _, (first, _, bad, good, _, _, back, _) = follow("tutorial.md", run)
    assert "last week" in first
    assert "version 1" in first
    assert all(word in bad for word in ("flown/week.csv", "air_time", "--accept"))
    assert "Promoted" in good
    assert "version 2" in good
    assert "version 1" in back.lower()
    assert {"lower", "upper", "flags", "effect:distance"} <= set(pd.read_csv("by-hand.csv"))
    flown = pd.read_csv(FLIGHTS).query("month == 12 and day == 8").air_time.to_numpy()
    assert np.nanmean(abs(pd.read_csv("forecast.csv").prediction - flown)) < 0.15 * np.nanmean(
        flown
    )
    assert "SELECT" in Path("forecast.sql").read_text()


@pytest.mark.parametrize("page", ["training.md", "reports.md", "explanation.md"])
def test_commands_on_the_samples(page):
    assert len(follow(page)[1]) >= 2


@pytest.mark.parametrize("page", ["time.md", "groups.md", "inference.md", "sources.md"])
def test_commands_on_a_users_tables(page):
    table = houses()
    save(table[["date", "price"]].rename(columns={"price": "units"}), "sales/2024.csv")
    save(
        table.drop(columns="date").rename(columns={"price": "sales", "city": "store"}), "sales.csv"
    )
    person, year = np.divmod(table.index, 6)
    wages = {"person": person, "year": 1980 + year, "married": table.rooms % 2}
    save(pd.DataFrame(wages).assign(union=table.area > 900, lwage=table.price / 1e5), "wages.csv")
    if page == "sources.md":
        quick(save(table), "--shape", "linear")
        with closing(sqlite3.connect("shop.db")) as database:
            table.to_sql("offers", database)
    assert follow(page)[1]


def test_scheduling(monkeypatch, listener):
    """The schedules are checked and built, but not served."""
    monkeypatch.setattr("linreg_flows.scheduling.serve", lambda *given: given[-1]())
    save(pd.read_csv(FLIGHTS, nrows=500), "deliveries/january.csv")
    for day in range(2):  # two champions for the registry's commands
        deliver(day)
        quick("days", "--name", "arr_delay", "--exclude", "date")

    def run(*arguments):
        return linreg(*(listener[0] if each == "$SLACK_URL" else each for each in arguments))

    assert len(follow("scheduling.md", run)[1]) >= 6


def test_python_and_then_export():
    names, _ = follow("python.md")
    assert len(names["predictions"]) == len(names["bounds"]) == 342
    assert len(follow("export.md", mlflow=mlflow, rows=pd.read_csv(PENGUINS))[1]) == 2


def test_config():
    follow("options.md")
    assert linreg("train", "--json").json["decision"] == "promoted"
