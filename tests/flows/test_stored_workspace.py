"""A workspace made by an earlier release opens whole. Only public interfaces are used here."""

import json
import shutil
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from linreg import Model
from support import ROOT, linreg

ARCHIVE = ROOT / "tests" / "stored" / "workspace" / "workspace.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))
NAMES = list(EXPECTED["train"])


@pytest.fixture
def workspace(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def raw_rows(expected):
    return pd.read_csv(expected["rows"], sep=";" if "shop" in expected["rows"] else ",", dtype=str)


def assert_as_stored(scored, expected):
    for found, stored in zip(scored["flags"].fillna(""), expected["flags"], strict=True):
        # The same rows are flagged, but a term's flag now names its columns.
        plain = [flag for flag in stored.split("; ") if not set(flag) & set(":(^")]
        if plain == stored.split("; "):
            assert found == stored
        else:
            assert found and set(plain) <= set(found.split("; "))
    for column in {"prediction", "lower", "upper"} & set(expected):
        np.testing.assert_allclose(scored[column], expected[column], rtol=1e-10)


def train(name):
    return linreg(
        "train", *EXPECTED["train"][name], "--name", name, "--solvers", "analytic", "--json"
    )


@pytest.mark.parametrize("model", EXPECTED["predictions"])
def test_the_command_predicts_as_it_did(workspace, model):
    expected = EXPECTED["predictions"][model]
    interval = ["--interval", 0.9] if "lower" in expected else []
    outcome = linreg("predict", model, expected["rows"], *interval, "-o", "out.parquet")
    assert outcome.status == 0, outcome.err
    assert_as_stored(pd.read_parquet("out.parquet"), expected)


@pytest.mark.parametrize("path", [each for each in EXPECTED["predictions"] if ".json" in each])
def test_a_loaded_model_predicts_as_it_did(workspace, path):
    expected = EXPECTED["predictions"][path]
    interval = 0.9 if "lower" in expected else None
    scored = Model.load(path).score(raw_rows(expected), interval=interval)
    assert_as_stored(scored.to_pandas(), expected)


@pytest.mark.parametrize("name", NAMES)
def test_the_history_and_the_pyfunc_models_are_as_they_were(workspace, name, monkeypatch):
    history, stored = linreg("history", name, "--json").json, EXPECTED["history"][name]
    assert (history["champion"], history["held"]) == (stored["champion"], stored["held"])
    for part in ("versions", "events"):
        for now, then in zip(history[part], stored[part], strict=True):
            assert {key: now[key] for key in then} == then
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace}/mlruns/mlflow.db")
    for uri, model in ((f"{name}@champion", name), (f"{name}/1", f"{name}/1")):
        expected = EXPECTED["predictions"][model]
        predictions = mlflow.pyfunc.load_model(f"models:/{uri}").predict(raw_rows(expected))
        np.testing.assert_allclose(predictions, expected["prediction"], rtol=1e-10)


@pytest.mark.parametrize("name", NAMES)
def test_the_next_night(api, name):
    champion = EXPECTED["history"][name]["champion"]
    shutil.copytree("next/faulty", ".", dirs_exist_ok=True)
    faulty = train(name)
    assert (faulty.status, faulty.json["decision"]) == (3, "blocked")
    # Only the stored history knows a column's usual size.
    assert {"hashed": "05.csv: column 'price'", "timed": "21.csv: column 'age'"}[name] in faulty.err

    for path in Path("next/faulty").glob("*/*"):
        path.relative_to("next/faulty").unlink()
    same = train(name).json
    assert (same["decision"], same["version"]) == ("unchanged", champion)
    assert same["rows"].items() >= EXPECTED["rows"][name].items()

    shutil.copytree("next/good", ".", dirs_exist_ok=True)
    good = train(name).json
    assert (good["decision"], good["champion"]) == ("promoted", champion + 1)
    assert "refresh" in good["reason"]
    assert linreg("rollback", name, "--json").json["champion"] == champion
