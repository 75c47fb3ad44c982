"""A terminal view as text that a notebook shows as tables."""

from html import escape
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from linreg.report.terminal import as_text


class Summary(str):
    _html: str

    @classmethod
    def of(cls, view: RenderableType) -> "Summary":
        summary = cls(as_text(view))
        summary._html = _as_html(view)
        return summary

    def _repr_html_(self) -> str:
        return self._html

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def _as_html(view: RenderableType) -> str:
    if isinstance(view, Group):
        return "".join(map(_as_html, view.renderables))
    if not isinstance(view, Table):
        return f"<p>{escape(str(view))}</p>" if str(view) else ""

    def row(tag: str, cells: Any) -> str:
        parts = (
            f'<{tag} style="text-align:{column.justify}">{escape(str(cell))}</{tag}>'
            for column, cell in zip(view.columns, cells, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    head = row("th", [column.header for column in view.columns])
    body = (row("td", cells) for cells in zip(*(each.cells for each in view.columns), strict=True))
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
