"""Small files that would take much time or memory get a result or a clear refusal."""

import zipfile

import openpyxl
import pytest

from support import fit, houses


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
