"""What earlier releases stored must open whole. Add a folder for each new format version."""

import shutil

import numpy as np
import pandas as pd
import pytest

from linreg import Model
from linreg.base.storage import unpack
from linreg.training import ledger
from linreg.training.checks import check
from support import ROOT, ingested, save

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


@pytest.mark.parametrize("version", range(1, ledger.FORMAT + 1))
def test_a_stored_history_still_knows_its_rows(version):
    history = unpack((STORED / f"v{version}" / "ledger.msgpack").read_bytes(), ledger.Ledger)
    save(pd.read_csv("table.csv")[::-1], "again.csv")
    [finding] = check(ingested("*.csv", cache="cache", features=FEATURES), history, None, None)
    assert "duplicates" in finding.problem
