import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from linreg import InputError, Model
from support import fit, houses, linreg, save, write


@pytest.fixture
def model():
    fit(save(houses()), "--exclude", "date", "-o", "m.json")
    return Model.load("m.json")


def predicted(*arguments):
    outcome = linreg("predict", "m.json", *arguments)
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), dtype=str, keep_default_na=False)


def test_rows_come_back_in_order_unchanged_and_flagged(model):
    text = 'ref,ROOMS,area,city\n007,2.0,"1,200.5",Lyon\n=1+1,2,,Ulm\nNA,2,99999,lyon \n'
    scored = predicted(write(text, "new.csv"), "--interval", "0.9")
    assert scored.iloc[:, :4].equals(pd.read_csv("new.csv", dtype=str, keep_default_na=False))
    assert list(scored["flags"]) == ["", "filled area; unseen level city", "outside range area"]
    c, table = model.coefficients, houses()
    average = sum(c.get(f"city={city}", 0) for city in table.city) / len(table)
    base = c["(intercept)"] + 2 * c["rooms"]
    expected = [
        base + 1200.5 * c["area"] + c["city=Lyon"],
        base + table.area.mean() * c["area"] + average,
    ]
    values = scored[["lower", "prediction", "upper"]].astype(float)
    assert list(values.prediction[:2]) == pytest.approx(expected)
    assert (values.diff(axis=1).iloc[:, 1:] > 0).all(axis=None)


@pytest.mark.parametrize("name", ["o.parquet", "o.csv.gz", "o.jsonl", "o.arrow"])
def test_output_formats_keep_the_order(model, name, small_batches):
    table = houses(3000)
    assert linreg("predict", "m.json", save(table, "in.parquet"), "-o", name).status == 0
    readers = {".parquet": pd.read_parquet, ".gz": pd.read_csv, ".arrow": pd.read_feather}
    read = readers.get(Path(name).suffix, lambda path: pd.read_json(path, lines=True))(name)
    np.testing.assert_allclose(read.prediction, model.predict(table), rtol=1e-12)
    assert list(read.city) == list(table.city)


def test_a_failure_leaves_the_old_output_and_the_input(model, small_batches):
    table = houses(3000).astype({"area": object})
    table.loc[2999, "area"] = "big"
    write("old", "out.csv")
    assert "line 3001" in linreg("predict", "m.json", save(table, "new.csv"), "-o", "out.csv").error
    assert "one of the inputs" in linreg("predict", "m.json", "table.csv", "-o", "table.csv").error
    assert (
        "no column 'rooms'"
        in linreg("predict", "m.json", save(houses().drop(columns="rooms"), "new.csv")).error
    )
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob(".*"))


def test_harmless_changes_of_type():
    table = houses().assign(
        code=np.tile(["04210", "30555"], 150), sold=np.tile([True, False, True], 100)
    )
    fit(save(table), "-o", "m.json")
    model = Model.load("m.json")
    dates = pd.to_datetime(table.date).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    changed = table.astype(
        {"code": int, "rooms": "Int64", "area": str, "city": "category", "sold": int}
    ).assign(date=dates)
    np.testing.assert_array_equal(model.predict(changed), model.predict(table))
    assert len(model.predict(table[:0])) == 0


def test_a_damaged_or_newer_model_is_refused(model):
    text = Path("m.json").read_text()
    for changed, words in (
        (text[:-40], "not a whole"),
        (text.replace('"format":', '"format":9', 1), "upgrade"),
    ):
        with pytest.raises(InputError, match=words):
            Model.load(write(changed, "other.json"))


def test_rows_with_only_missing_values_are_scored(model):
    assert len(predicted(write("city,area,rooms\nGraz,1,1\n,,\n\nGraz,2,1\n,,\n", "new.csv"))) == 3
    fit("table.csv", "--features", "area", "-o", "m.json")
    for index in (True, False):
        pd.DataFrame({"area": [100, None, 300, None]}).to_csv("new.csv", index=index)
        assert list(predicted("new.csv")["flags"]) == ["", "filled area"] * 2


def test_a_long_identifier_in_json_keeps_its_digits():
    fit(save(houses()), "-o", "m.json")
    rows = [row | {"id": 2**64 - 1 - at} for at, row in enumerate(houses(5).to_dict("records"))]
    write("\n".join(map(json.dumps, rows)), "new.jsonl")
    out = linreg("predict", "m.json", "new.jsonl").out
    assert all(f",{row['id']}," in out for row in rows)


def test_spaces_in_cells_survive_an_untidy_file(model):
    write('note,city,area,rooms\n a,Graz,50,2\n"b\nc",Graz,60,2\n', "new.csv")
    scored = pd.read_csv(io.StringIO(linreg("predict", "m.json", "new.csv").out))
    assert scored.note.tolist() == [" a", "b\nc"]


def test_a_row_gets_one_prediction_in_whatever_form_it_comes(model, small_batches):
    table = houses(1200).astype({"rooms": float})
    table.loc[3, "area"], table.loc[4, "city"] = np.nan, "Ulm"
    expected = model.predict(pa.table(table))
    assert list(model.predict(table)) == list(expected)
    assert list(model.predict(table.rename(columns=str.upper)[::-1])) == pytest.approx(
        expected[::-1]
    )
    for at in range(6):
        row = table.iloc[at]
        for form in (table[at : at + 1], row, row.to_dict(), [row.to_dict()]):
            assert model.predict(form) == pytest.approx([expected[at]], rel=1e-12)


def test_a_frame_of_floats_follows_its_columns_formats():
    x = np.arange(40.0)
    table = pd.DataFrame(
        {"x": np.where(x == 7, -999, x), "shop": x % 3, "y": x + x % 3 + np.sin(x)}
    )
    options = ("--missing=-999", "--categorical", "shop", "-o", "m.json")
    assert linreg("fit", save(table), "--target", "y", *options).status == 0
    model = Model.load("m.json")
    assert list(model.score(table[6:9])["flags"].to_pylist()) == ["", "filled x", ""]
    assert model.predict(table) == pytest.approx(model.predict(pa.table(table)))
    with pytest.raises(InputError, match="row 2: column 'x' holds inf"):
        model.predict({"x": np.array([1, np.inf]), "shop": np.zeros(2)})


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ([[80.0, 2, "Lyon"]], "matched by name"),
        ({"area": np.ones(2), "rooms": 2.0, "city": "Lyon"}, "differ in length"),
    ],
)
def test_what_is_no_table_is_refused(model, data, fault):
    with pytest.raises(InputError, match=fault):
        model.predict(data)


@pytest.mark.parametrize("name", ["o.parq", "o.tab", "o.csv.gzip", "o.jsonl.lz4"])
def test_an_output_is_what_its_ending_says(model, name):
    assert linreg("predict", "m.json", "table.csv", "-o", name).status == 0
    codec = {".gzip": "gzip", ".lz4": "lz4"}.get(Path(name).suffix)
    head = pa.input_stream(name, compression=codec).read(200)
    signs = {"parq": b"PAR1", "tab": b"\tprediction", "csv": b",prediction", "jsonl": b'{"'}
    assert signs[name.split(".")[1]] in head


@pytest.mark.parametrize("name", ["o.orc", "o.xlsm", "o.parquet.gzip"])
def test_an_ending_that_cannot_be_written_is_refused(model, name):
    assert "cannot write" in linreg("predict", "m.json", "table.csv", "-o", name).error
    assert not Path(name).exists()
