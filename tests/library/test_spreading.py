"""A file that is shared out among workers gives what it gives when it is read whole."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from linreg.base.errors import InputError
from linreg.base.settings import Holdout, Objective, Reading, Roles, Tuning
from linreg.features import prepare
from linreg.fitting import run_solver
from linreg.schema.chunk import Request
from linreg.sources.discovery import discover
from linreg.summaries import spreading
from linreg.summaries.dataset import Dataset, on_threads
from linreg.summaries.ingest import ingest
from linreg.training.ledger import Ledger
from linreg.training.review import Memory, review
from support import bends, houses, save, write

PRICE = Roles("price")


class Workers:
    """Work and results travel by pickle."""

    def __init__(self, slots=3, options=None):
        self.labels = []
        self.executor = partial(spreading.on_workers, self.submit, slots, options or Reading())

    def submit(self, label, work):
        self.labels.append(label)
        return lambda: pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(work))()))


@pytest.fixture(autouse=True)
def small_shares(monkeypatch):
    monkeypatch.setattr(spreading, "LEAST_SHARE_BYTES", 2000)


def read(path, executor=on_threads, roles=PRICE, options=None):
    cache = Path("here" if executor is on_threads else "there")
    dataset = Dataset.open([path], options or Reading(), cache, executor)
    return ingest(dataset, roles, Holdout(0.2), is_checked=True)


def assert_same(path, roles=PRICE, options=None, shape=False):
    workers = Workers(options=options)
    here, there = (read(path, each, roles, options) for each in (on_threads, workers.executor))
    assert (there.schema, there.notices) == (here.schema, here.notices)
    assert there.fingerprint() == here.fingerprint()
    fits = [
        run_solver("analytic", prepare(each, Objective(), None, shape), Tuning())
        for each in (here, there)
    ]
    if shape:  # only a faint penalty shares the constant between a curve and the bias
        assert fits[1].prepared.schema.shape == fits[0].prepared.schema.shape
        rows = fits[0].prepared.problem.probe()
        np.testing.assert_allclose(fits[1].predict(rows), fits[0].predict(rows), 1e-11, 1e-11)
    else:
        np.testing.assert_allclose(fits[1].estimates, fits[0].estimates, rtol=1e-8, atol=1e-10)
    return workers.labels


@pytest.mark.parametrize("seed", range(20))
def test_shares_hold_each_row_once_and_know_its_place(seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": range(random.integers(30, 400)), "text": 'a "b", c'})
    path = save(rows, "t.parquet", row_group_size=random.integers(1, 500))
    if seed % 2:
        ending = random.choice(["\n", "\r\n", "\r"])
        path = write(f"\ufeffA title{ending}" + rows.to_csv(index=False, lineterminator=ending))
    [file] = discover([path])
    shares = file.shares(int(random.integers(2, 9)), Reading())
    chunks = [each() for share in shares for each in share.chunks(Request(("id",)))]
    ids = pa.concat_tables(chunk.table for chunk in chunks)["id"].cast(pa.int64())
    assert shares[1:] and ids.to_pylist() == list(rows.id)
    assert [chunk.first for chunk in chunks] == [True] + [False] * (len(chunks) - 1)
    last = f"line {len(rows) + 2}" if seed % 2 else f"row {len(rows)}"
    assert chunks[-1].locate(len(chunks[-1].table) - 1) == last


@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("time", [None, "date"])
def test_the_model_is_the_same(path, time):
    rows = houses(3000)
    rows.loc[2900:, "city"] = "Riga"
    rows.loc[2950:2960, "rooms"] = -999
    assert f"{path}, share 3 of 3" in assert_same(save(rows, path), Roles("price", time=time))


def test_the_shape_is_the_same():
    assert_same(save(bends(30_000), "t.parquet"), Roles("y", shape="auto"), shape=True)


def test_a_cut_within_a_quoted_value_is_noticed():
    rows = houses(900).assign(note="see\n" + "2024-01-01,Graz,1,1,1,x\n" * 30 + "end")
    assert assert_same(save(rows))[-1] == "table.csv"


@pytest.mark.parametrize(
    ("path", "options"),
    [("t.csv.gz", Reading()), ("t.csv", Reading(encoding="utf-16"))],
)
def test_text_that_cannot_be_entered_midway_is_read_whole(path, options):
    save(houses(3000), path, encoding=options.encoding)
    assert set(assert_same(path, options=options)) == {path}


def test_totals_are_refused_or_dropped_as_on_one_machine():
    rows = houses(3000)
    rows.loc[3000] = ["", "Total", *rows[["area", "rooms", "price"]].sum()]
    with pytest.raises(InputError, match="line 3002 looks like a totals row"):
        read(save(rows), Workers().executor)
    assert_same("table.csv", options=Reading(totals="drop"))


def test_the_checks_find_the_same_rows():
    memory = Memory(Ledger.of(read(save(houses(3000)))))
    grown = pd.concat([houses(3000), houses(3000, 1)], ignore_index=True)
    grown.loc[[3500, 5900], "price"] = 1e9
    workers, path = Workers(), save(grown)
    ingested, before = read(path, workers.executor), len(workers.labels)
    findings = review(ingested, memory).findings
    assert findings == review(read(path), memory).findings
    assert "line 5902" in str(findings) and len(workers.labels) == before + 3


def test_small_files_are_bundled_beside_a_large_one():
    save(houses(20_000), "data/0.csv")
    for day in range(1, 41):
        save(houses(20, day), f"data/{day}.csv")
    labels = assert_same("data")
    assert {"0.csv, share 3 of 3", "1.csv and 7 more"} <= set(labels)
