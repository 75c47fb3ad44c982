"""`compare`, and the nightly decisions, without any server."""

import html
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import linreg
from linreg.base.errors import InputError
from linreg.base.storage import pack, unpack
from linreg.training import gate, ledger
from linreg.training.holdout import evaluate
from linreg.training.review import Memory, review
from support import houses, ingested, save, trained


@pytest.mark.parametrize("kind", [lambda table: table, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_compares_as_its_file_does(kind):
    table = houses()
    of_file, of_frame = (linreg.compare(data, "price") for data in (save(table), kind(table)))
    assert of_frame.to_dict()["rows"] == of_file.to_dict()["rows"]
    np.testing.assert_allclose(of_frame.model.predict(table), of_file.model.predict(table))


def test_it_shows_itself_and_keeps_names_as_text():
    result = linreg.compare(houses().rename(columns={"area": '"><script>'}), "price", solvers="gd")
    assert "Solvers compared" in result.to_html()
    assert "<script>" not in result.to_html()
    assert html.unescape(result._repr_html_().split('"')[1]) == result.to_html()
    with pytest.raises(InputError, match="did you mean 'solvers'"):
        linreg.compare(houses(), "price", solvrs="gd")
    with pytest.raises(InputError, match="belong to the flow"):
        linreg.compare(houses(), "price", dask="local")


def test_it_loads_no_server_and_writes_nothing(tmp_path):
    code = (
        f"import sys, linreg; linreg.compare({save(houses())!r}, 'price', solvers='analytic');"
        "assert not {'prefect', 'mlflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert [each.name for each in tmp_path.iterdir()] == ["table.csv"]


def night(table, **roles):
    data = ingested(save(table), cache="cache", **roles)
    return data, evaluate([trained(data)], data)


def test_the_gate():
    table = houses(2000)
    _, first = night(table[:1500])
    champion = gate.Champion(1, first.selected.model, "same", first.selected.rmse, False, 1200)
    grown, cut = night(table)[1], night(table[:400])[1]
    poorer = night(table.drop(columns="rooms"))[1]
    narrower = night(table, features=("rooms",))[1]
    for arguments, outcome, words in [
        ((first, "same", None, None), "promoted", "first model"),
        ((first, "same", None, 1, 2), "promoted", "deleted version 2"),
        ((first, "same", champion, 1), "unchanged", "those of version 1"),
        ((grown, "same", champion, None), "promoted", "routine refresh"),
        ((grown, "same", champion._replace(is_held=True), None), "kept", "rolled back"),
        ((narrower, "other", champion, None), "kept", "no real win"),
        ((poorer, "other", champion, None), "promoted", "cannot score"),
        ((cut, "same", champion, None), "kept", "rows fell"),
    ]:
        decision = gate.decide(*arguments)
        assert (decision.outcome, words in decision.reason) == (outcome, True), decision.reason


def test_an_accepted_respelling_becomes_a_rule():
    save(houses(1000), "days/1.csv")
    known = ledger.Ledger.of(ingested("days", cache="cache"))
    assert not review(ingested("days", cache="cache"), Memory(known)).is_new
    late = houses(200, 1)
    bad = save(late.assign(city=late.city.str.lower()), "days/2.csv")
    data = ingested("days", cache="cache")
    assert review(data, Memory(known)).reason.endswith(f"`accept={bad}`")
    passed = review(data, Memory(known, accepted={bad}))
    assert (passed.findings, passed.similar_levels, passed.is_new) == ([], "merge", True)


def test_a_ledger_is_migrated_or_refused_by_its_version(monkeypatch):
    stored = unpack(pack(ledger.Ledger.of(night(houses())[0], ["late targets"])), dict)
    assert stored["habits"] == ["late targets"]
    with pytest.raises(InputError, match="format 99, from a newer linreg"):
        ledger.Ledger.from_bytes(pack({"format": 99}))
    monkeypatch.setitem(ledger.MIGRATIONS, ledger.FORMAT, lambda old: old.update(newest=7.0))
    monkeypatch.setattr(ledger, "FORMAT", ledger.FORMAT + 1)
    assert ledger.Ledger.from_bytes(pack(stored)).newest == 7
