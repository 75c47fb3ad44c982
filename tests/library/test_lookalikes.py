"""Ordinary cells that only look like a special spelling are read as what they are."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from linreg.schema import dates
from linreg.schema.census import Census
from linreg.sources import settling
from support import fit, linreg, save, write


def table(cells, values, name="x"):
    return save(pd.DataFrame({name: cells, "price": 2.0 * np.asarray(values) + 1}))


@pytest.mark.parametrize("prices", [[49, 199, 299, 999], [4.99, 9.99, 19.99, 99.99]])
def test_the_dearest_price_is_no_placeholder(prices):
    found = fit(table(prices * 10, prices * 10)).json["coefficients"]
    assert "x:missing" not in found
    assert found["x"] == pytest.approx(2)


def test_a_placeholder_far_above_prices_is_still_missing():
    prices = [49, 199, 299, 99999] * 10
    assert "x:missing" in fit(table(prices, prices)).json["coefficients"]


def test_an_open_bound_is_no_signed_number():
    assert "'5+'" in fit(table(["1", "2", "3", "4", "5+"] * 8, range(40))).error
    signed = table(["1.50-", "2.25+", "4.00-"] * 5, [-1.5, 2.25, -4] * 5)
    assert fit(signed).json["coefficients"]["x"] == pytest.approx(2)


@pytest.mark.parametrize("name", ["sales to date", "year_to_date_sales", "salesToDate"])
def test_an_amount_to_date_is_no_date(name):
    values = 45_000 + 7 * np.arange(30)
    found = fit(table(values, values, name)).json["coefficients"]
    assert list(found.values()) == pytest.approx([1, 2], abs=1e-5)


def test_two_shapes_of_clock_do_not_stop_a_fit():
    times = [f"1:{minute:02}:10" if minute % 3 else f"{minute}:30" for minute in range(60)]
    data = pd.DataFrame({"time": times, "x": range(60), "price": np.arange(60) ** 1.5})
    assert "'time' looks like an identifier" in fit(save(data)).json["notices"][0]


def test_a_datetime_as_sas_writes_it():
    values, bad = dates.parse(pa.array(["05JAN2024:10:20:30", "2024-01-05 10:20:30"]), None)
    assert bad is None
    assert values.to_pylist() == [pd.Timestamp("2024-01-05 10:20:30")] * 2


def test_a_last_row_that_reads_like_the_others_is_no_note():
    fit(table(range(20), range(20)), "-o", "m.json")
    path = write("title,x\nA flat by the river,3\nA house on the hill,\n", "new.csv")
    assert linreg("predict", "m.json", path, "--json").json["flags"] == ["", "filled x"]


def test_a_codec_that_is_no_encoding_is_refused():
    assert "--encoding 'hex'" in fit(table(range(9), range(9)), "--encoding", "hex").error


def test_a_census_stops_at_long_text_and_counts_the_other_columns(monkeypatch):
    monkeypatch.setattr(settling, "_CENSUS_BYTES", 80_000)
    parts = (
        {"long": Census.of(pa.array([f"{at:1000}"])), "short": Census.of(pa.array(["a"]))}
        for at in range(500)
    )
    found = settling.merge_censuses(parts)
    assert found["long"].values.nbytes < 20_000
    assert found["short"].counts.to_pylist() == [500]
