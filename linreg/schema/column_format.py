"""How a column's cells are spelled. It is settled once for a data set, and stored in the model."""

from msgspec import Struct
from msgspec.structs import replace

from linreg.base.settings import Reading


class ColumnFormat(Struct, frozen=True, omit_defaults=True):
    decimal: str | None = None  # None where no cell has shown it
    own_decimal: bool = False  # the other columns of a file say nothing of this one's mark
    unit: str = ""
    date_order: str | None = None
    serial_dates: bool = False  # its numbers are a spreadsheet's counts of days
    missing: tuple[str, ...] = ()  # beside the usual marks
    truth: tuple[str, ...] = ()  # the levels that stand for false and for true
    order: tuple[str, ...] = ()  # of the levels, where the file stored one

    def decimal_in(self, file_mark: str | None) -> str | None:
        """A file that plainly shows a mark is read with it, so that files may differ."""
        return self.decimal if self.own_decimal else file_mark or self.decimal

    def overruled(self, options: Reading) -> "ColumnFormat":
        decimal = self.decimal if self.own_decimal else None
        return replace(
            self,
            decimal=decimal or options.decimal or self.decimal,
            date_order=options.date_order or self.date_order,
            missing=tuple(dict.fromkeys((*self.missing, *options.missing))),
        )
