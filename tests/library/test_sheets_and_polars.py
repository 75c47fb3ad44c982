"""Workbooks and Polars' tables give the model that the same rows give as CSV."""

import pandas as pd
import polars as pl
import pytest

from linreg import LinearRegression
from support import fit, houses, linreg, save

TABLE, OTHER = houses(60), houses(40, seed=1)
workbooks = pytest.mark.parametrize("path", ["book.xlsx", "book.ods"])


def coefficients(*arguments):
    return pytest.approx(fit(*arguments).json["coefficients"], rel=1e-9)


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False)
    return path


@workbooks
def test_the_sheet_with_the_target_is_read_with_its_dates(path):
    dated = TABLE.assign(date=pd.to_datetime(TABLE.date))
    workbook(path, cover=pd.DataFrame({"note": ["Sales"]}), sales=dated)
    assert fit(path).json["coefficients"] == coefficients(save(TABLE))


@workbooks
def test_sheet_chooses_among_several(path):
    workbook(path, north=TABLE, south=OTHER)
    assert "--sheet" in fit(path).error
    assert "no sheet 'west'" in fit(path, "--sheet", "west").error
    for name, table in {"north": TABLE, "south": OTHER}.items():
        result = fit(path, "--sheet", name, "-o", "m.json").json
        assert result["coefficients"] == coefficients(save(table))
        scored = linreg("predict", "m.json", path, "--sheet", name, "--json").json
        assert scored == linreg("predict", "m.json", "table.csv", "--json").json


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["Graz", "Lyon", "Porto"])])
def test_polars_frames_and_files(kind):
    frame = pl.read_csv(save(TABLE), try_parse_dates=True).cast({"city": kind})
    frame.write_parquet("t.parquet")
    frame.write_ipc("t.arrow")
    for path in ("t.parquet", "t.arrow"):
        assert fit(path).json["coefficients"] == coefficients("table.csv")
    names = ["city", "area", "rooms"]
    expected = LinearRegression().fit(TABLE[names], TABLE.price).predict(TABLE[names])
    model = LinearRegression().fit(frame[names], frame["price"])
    assert model.predict(frame[names]) == pytest.approx(expected, rel=1e-9)
