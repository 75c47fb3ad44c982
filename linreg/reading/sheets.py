"""A spreadsheet is read as the CSV that it would be saved as, so both share every rule."""

import csv
import io
from typing import Any

from linreg.base.errors import InputError, listed, quoted
from linreg.reading.chunk import Request, loose
from linreg.reading.json_lines import as_cell


def as_csv(data: bytes, label: str, request: Request) -> bytes:
    from python_calamine import CalamineError, CalamineWorkbook

    chosen, knows_merges = request.options.sheet, not label.lower().endswith(".ods")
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
        raise InputError(f"{label}: sheets {listed(holding)} could each be meant; give --sheet")
    sheet = sheets[next(iter(holding or sheets))]
    rows = sheet.to_python(skip_empty_area=False)
    if knows_merges:
        _fill_down(rows, sheet.merged_cell_ranges)
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, row) for row in rows)
    return text.getvalue().encode()


def _fill_down(
    rows: list[list[Any]], merges: list[tuple[tuple[int, int], tuple[int, int]]]
) -> None:
    """A cell merged over several rows is stored in the first, and stands for all that hold data."""
    for (top, column), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row) and any(cell != "" for cell in row):
                row[column] = rows[top][column]
