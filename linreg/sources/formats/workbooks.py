"""From a workbook's bytes to the rows of the sheet that is meant."""

import io
from typing import Any

from linreg.base.errors import InputError, listed, quoted
from linreg.schema.chunk import Request, loose
from linreg.sources.formats.sheet_sizes import refuse_oversized


def sheet_rows(data: bytes, label: str, request: Request) -> list[list[Any]]:
    """Python values from cell A1 on, with "" for an empty cell."""
    from python_calamine import CalamineError, CalamineWorkbook

    chosen, knows_merges = request.options.sheet, not label.lower().endswith(".ods")
    refuse_oversized(data, label, chosen)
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
    if knows_merges:
        _fill_down(rows, sheet.merged_cell_ranges)
    return rows


def _fill_down(
    rows: list[list[Any]], merges: list[tuple[tuple[int, int], tuple[int, int]]]
) -> None:
    """A cell merged over several rows is stored in the first, and stands for all that hold data."""
    for (top, column), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row) and any(cell != "" for cell in row):
                row[column] = rows[top][column]
