"""A spreadsheet is read as the CSV that it would be saved as, so both share every rule."""

import csv
import io
import re
from datetime import timedelta

from linreg.schema import numbers
from linreg.schema.chunk import Request
from linreg.sources.formats.json_lines import as_cell
from linreg.sources.formats.workbooks import sheet_rows

_AMBIGUOUS = re.compile(numbers.AMBIGUOUS)


def as_csv(data: bytes, label: str, request: Request) -> bytes:
    rows = sheet_rows(data, label, request)
    # True numbers take the decimal mark of those that were typed as text.
    texts = {cell for row in rows for cell in row if isinstance(cell, str)}
    decimal = request.options.decimal or numbers.decimal_mark(texts)
    if decimal is None and any(map(_AMBIGUOUS.match, texts)):
        decimal = request.decimal

    def spelled(cell: object) -> str:
        if isinstance(cell, timedelta):  # with its days, so that it is never a time of day
            return str(cell) if cell.days else f"0 days, {cell}"
        text = as_cell(cell)
        if not isinstance(cell, float):
            return text
        text += "0" if _AMBIGUOUS.match(text) else ""
        return text.replace(".", ",") if decimal == "comma" else text

    text = io.StringIO()
    csv.writer(text).writerows(map(spelled, row) for row in rows)
    return text.getvalue().encode()
