"""Small files that would take much time or memory get a result or a clear refusal."""

import bz2
import json
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc

from support import fit, houses, ingested, linreg, write


def workbook(change):
    houses().to_excel("t.xlsx", index=False, sheet_name="data")
    book = openpyxl.load_workbook("t.xlsx")
    change(book)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(("row", "column"), [(1_000_000, 60), (1_048_576, 16_384), (900, 16_000)])
def test_a_stray_cell_is_located(row, column):
    message = fit(workbook(lambda book: book["data"].cell(row, column, "x"))).error
    assert f"'data' reaches to row {row:,} and column {column:,}" in message


def test_far_formats_and_other_sheets_do_no_harm():
    def change(book):
        book["data"].cell(1_000_000, 60).number_format = "0.00"
        book.create_sheet("notes").cell(1_000_000, 60, "x")

    assert fit(workbook(change), "--sheet", "data").json["rows"] == 300


def test_a_stray_cell_in_an_open_document():
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr(
            "content.xml",
            f'<table:table table:name="data"><table:table-row>{cell}</table:table-row>'
            '<table:table-row table:number-rows-repeated="999998"/><table:table-row>'
            f'<table:table-cell table:number-columns-repeated="59"/>{cell}'
            '<table:table-cell table:number-columns-repeated="900"/></table:table-row>',
        )
    assert "row 1,000,000 and column 60" in fit("t.ods").error


def records(extra, rows):
    lines = (json.dumps({"x": at % 7, "price": at % 5, **extra(at)}) for at in range(rows))
    return write("\n".join(lines), "t.jsonl")


@pytest.mark.parametrize("before", [0, 100])
@pytest.mark.parametrize("depth", [300, 200_000])
def test_deep_json_is_refused(before, depth):
    text = '{"price":1,"a":[]}\n' * before + '{"price":1,"a":' + "[" * depth + "]" * depth + "}\n"
    assert "deeper than the limit" in fit(write(text, "t.jsonl")).error


def test_many_nested_keys_are_passed_through_and_many_top_keys_refused(small_batches):
    data = records(lambda at: {"tags": {f"k{at}": at}}, 20_000)
    assert fit(data, "-o", "model.json").json["rows"] == 20_000
    assert linreg("predict", "model.json", data, "-o", "out.jsonl").status == 0
    assert json.loads(Path("out.jsonl").read_text().splitlines()[-1])["tags"] == {"k19999": 19999}
    assert "different keys" in fit(records(lambda at: {f"k{at}": at}, 21_000)).error


def with_notes(notes):
    return pa.table(houses(len(notes))).append_column("note", notes)


@pytest.mark.parametrize("form", ["parquet", "bare parquet", "arrow"])
def test_huge_dictionary_strings_are_left_out_or_refused(form):
    levels = pa.array(["a" * 400_000, "b" * 400_000])
    table = with_notes(pa.DictionaryArray.from_arrays(np.arange(60_000) % 2, levels))
    if form == "arrow":
        feather.write_feather(table, "t")
    else:
        pq.write_table(table, "t", store_schema=form == "parquet", compression="zstd")
    assert "'note' unpacks to too much text" in fit("t", "-o", "model.json").json["notices"][0]
    assert ingested("t").schema.column("note").kind == "ignored"
    assert "'note'" in fit("t", "--features", "note").error
    assert "limit of 128 MiB" in linreg("predict", "model.json", "t").error


def test_other_ways_to_pack_much_into_little(monkeypatch):
    monkeypatch.setattr("linreg.base.limits.UNPACKED_BYTES", 10**6)
    table = with_notes(pa.array([f"{'a' * 20_000}{at}" for at in range(300)]))
    pq.write_table(table, "plain", use_dictionary=False, compression="zstd")
    pq.write_table(
        table, "delta", use_dictionary=False, column_encoding={"note": "DELTA_BYTE_ARRAY"}
    )
    orc.write_table(table, "orc", compression="zstd")
    for name in ("plain", "delta", "orc"):
        assert "too much text" in fit(name).json["notices"][0]
    feather.write_feather(table, "t.arrow", compression="zstd")
    assert "smaller batches" in fit("t.arrow").error
    bomb = write(bz2.compress(b"x,price\n" + b"1,2\n" * 10**6), "t.csv.bz2")
    assert "500 times" in fit(bomb).error


def test_one_long_text_shared_by_many_cells():
    with zipfile.ZipFile(workbook(lambda book: None)) as whole:
        members = {name: whole.read(name) for name in whole.namelist()}
    rows = (f'<row r="{at}"><c r="A{at}" t="s"><v>0</v></c></row>' for at in range(1, 60_000))
    members["xl/worksheets/sheet1.xml"] = (
        f"<worksheet><sheetData>{''.join(rows)}</sheetData></worksheet>"
    )
    members["xl/sharedStrings.xml"] = f"<sst><si><t>{'a' * 32_000}</t></si></sst>"
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    assert "unpacks to 1,8" in fit("t.xlsx").error


@pytest.mark.timeout(60)
@pytest.mark.parametrize(("separator", "filler"), [(" ", " "), (",", "0")])
def test_a_long_run_of_one_character_is_searched_once(separator, filler):
    rows = [f'"{at % 3}"{separator}{at % 5}{separator}{at}' for at in range(20)]
    rows[9] = f'"{filler * 4_000_000}x"{separator}1{separator}1'
    head = separator.join(['"shop"', '"rooms"', '"price"'])
    assert fit(write("\n".join([head, *rows])), "--exclude", "shop").json["rows"] == 20
