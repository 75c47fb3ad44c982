"""What earlier releases stored must open whole. Add a folder for each new format version."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from linreg import Model, model
from linreg.base.storage import unpack
from linreg.evaluation import ledger
from linreg.evaluation.checks import check
from linreg.summaries import cache
from support import ROOT, ingested, save, trained

STORED = ROOT / "tests" / "stored"
FEATURES = ("log(area)", "area", "rooms", "city", "month(date)")


@pytest.fixture(autouse=True)
def stored_table():
    shutil.copy(STORED / "table.csv", ".")


@pytest.mark.parametrize("version", range(1, model.FORMAT + 1))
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


def test_the_stored_cache_is_used_and_right():
    """If this fails after a change to reading or summaries, raise the cache's format."""
    shutil.copytree(STORED / f"v{cache.FORMAT}" / "cache", Path("cache") / f"v{cache.FORMAT}")
    warm = ingested("table.csv", cache="cache", features=FEATURES)
    assert warm.files_read == 0
    cold = trained(ingested("table.csv", features=FEATURES)).model
    assert trained(warm).model.coefficients == pytest.approx(cold.coefficients, rel=1e-9)
