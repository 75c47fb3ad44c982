"""What earlier releases stored must open whole. Add a folder for each new format version."""

import shutil

import numpy as np
import pandas as pd
import pytest

from linreg import Model
from linreg.training import ledger
from support import ROOT, check, ingested, save

STORED = ROOT / "tests" / "stored"
FEATURES = ("log(area)", "area", "rooms", "city", "month(date)")


@pytest.fixture(autouse=True)
def stored_table():
    shutil.copy(STORED / "table.csv", ".")


@pytest.mark.parametrize("version", [1])
def test_a_stored_model_predicts_as_it_did(version):
    expected = pd.read_csv(STORED / f"v{version}" / "predictions.csv")
    scored = Model.load(STORED / f"v{version}" / "model.json").score(pd.read_csv("table.csv"), 0.9)
    for column in ("prediction", "lower", "upper"):
        np.testing.assert_allclose(scored[column], expected[column], rtol=1e-10)


def history_of(version):
    return ledger.Ledger.from_bytes((STORED / f"v{version}" / "ledger.msgpack").read_bytes())


@pytest.mark.parametrize("version", range(1, ledger.FORMAT + 1))
@pytest.mark.parametrize(("column", "factor"), [("area", 1), ("area", 100), ("price", 100)])
def test_a_stored_history_still_checks_new_rows(version, column, factor):
    new = pd.read_csv("table.csv").assign(price=lambda table: table.price + 1)
    save(new.assign(**{column: new[column] * factor}), "new.csv")
    data = ingested("*.csv", cache="cache", features=FEATURES)
    findings = check(data, history_of(version), None, None)
    assert [f"'{column}'" in each.problem for each in findings] == [True] * (factor > 1)


@pytest.mark.parametrize("version", range(1, ledger.FORMAT + 1))
def test_a_stored_history_still_knows_its_rows(version):
    history = history_of(version)
    save(pd.read_csv("table.csv")[::-1], "again.csv")
    [finding] = check(ingested("*.csv", cache="cache", features=FEATURES), history, None, None)
    assert "duplicates" in finding.problem
