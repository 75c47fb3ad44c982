"""A spreadsheet is read as the CSV that it would be saved as, so both share every rule."""

import csv
import io

from linreg.reading.chunk import Request
from linreg.reading.json_lines import as_cell
from linreg.reading.workbooks import sheet_rows


def as_csv(data: bytes, label: str, request: Request) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, row) for row in sheet_rows(data, label, request))
    return text.getvalue().encode()
