"""A spreadsheet is read as the CSV that it would be saved as, so both share every rule."""

import csv
import io
import re
from datetime import timedelta
from typing import Any

from linreg.base.errors import InputError, listed, quoted
from linreg.schema import numbers
from linreg.schema.chunk import Request, loose
from linreg.sources.formats.json_lines import as_cell
from linreg.sources.formats.sheet_sizes import refuse_huge_sheets

_AMBIGUOUS = re.compile(numbers.AMBIGUOUS)


def as_csv(data: bytes, label: str, request: Request) -> bytes:
    rows = _sheet_rows(data, label, request)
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


def _sheet_rows(data: bytes, label: str, request: Request) -> list[list[Any]]:
    """Python values from cell A1 on, with "" for an empty cell."""
    from python_calamine import CalamineError, CalamineWorkbook

    chosen, knows_merges = request.options.sheet, not label.lower().endswith(".ods")
    refuse_huge_sheets(data, label, chosen)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if chosen is not None and chosen not in book.sheet_names:
            raise InputError(
                f"{label} has no sheet {quoted(chosen)}; it has {listed(book.sheet_names)}"
            )
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=knows_merges)
            for name in ([chosen] if chosen else book.sheet_names)
        }
    except CalamineError as error:
        raise OSError(str(error)) from None
    anchors = {loose(anchor) for anchor in request.anchors}
    holding = [
        name
        for name, sheet in sheets.items()
        if any(loose(str(cell)) in anchors for row in sheet.to_python(nrows=100) for cell in row)
    ]
    if len(holding) > 1:
        raise InputError(f"{label}: sheets {listed(holding)} may be meant; name one in `sheet`")
    sheet = sheets[next(iter(holding or sheets))]
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    # A cell merged over several rows is stored in the first, and stands for all that hold data.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if knows_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row) and any(cell != "" for cell in row):
                row[column] = rows[top][column]
    return rows
