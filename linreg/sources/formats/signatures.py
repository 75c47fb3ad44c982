"""What a file's first bytes say that it is."""

import re
from contextlib import suppress

from linreg.base.errors import InputError

SQLITE, DUCKDB = rb"SQLite format 3\0", rb".{8}DUCK..\0\0"
_TABLES = {
    ".parquet": rb"PAR1[\x00-\x08\x15]|PARE[^ -~]",
    ".arrow": rb"ARROW1\0\0|\xff\xff\xff\xff..\0\0|\xff\xff\xff\xff.{3}\0\x10\0\0\0",
    ".orc": rb"ORC[^\t\r\n]?[\x00-\x08\x0e-\x1f]|ORC\n.?[\x00-\x08]",
}
_EXPORT = "export the table to CSV or Parquet"
_NAME_IT = "give its own path on this machine, with `table` or `query`"
_OTHERS = {
    SQLITE: f"a SQLite database; {_NAME_IT}",
    DUCKDB: f"a DuckDB database; {_NAME_IT}",
    rb"Obj\x01": f"an Avro file; {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file; {_EXPORT}",
    rb"%PDF-": f"a PDF document; {_EXPORT}",
    rb"\x1f\x8b\x08": "compressed with gzip; end its name with .gz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; end its name with .zst",
    rb"PK\x03\x04": "a workbook or an archive; end its name with .xlsx, .ods or .zip",
    rb"PAR1\x15|ARROW1\0\0": "Parquet or Arrow inside an archive; unpack it",
}
_CONTROL = re.compile(r"[\x02-\x08\x0e-\x19]")


def table_ending(head: bytes) -> str | None:
    """The usual ending of the typed format that begins so."""
    return next((ending for ending, sign in _TABLES.items() if re.match(sign, head, re.S)), None)


def refuse_binary(data: bytes, label: str) -> None:
    """Also UTF-16, whose zero bytes can pass for UTF-8."""
    head = data[:4096]
    for sign, what in _OTHERS.items():
        if re.match(sign, head, re.S):
            raise InputError(f"{label} is {what}")
    text = head.decode(errors="replace")
    if "\0" in text[:16] and _is_wide_text(head):
        raise InputError(f"{label} is not UTF-8 text; name its encoding, such as `encoding=utf-16`")
    garbled = "\0" in text[:16] or "\ufffd" in text[:-1]
    if garbled and (_CONTROL.search(text) or "\0\0\0\0" in text[:64]) and not _is_wide_text(head):
        raise InputError(f"{label} is a binary file of a kind that linreg cannot read; {_EXPORT}")


def _is_wide_text(head: bytes) -> bool:
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        with suppress(UnicodeError):
            text = head.decode(encoding, "surrogatepass" if len(head) % 2 == 0 else "strict")
            if re.search(r"[\n\r,;\t]", text) and not re.search(r"[\x00-\x08]", text):
                return True
    return False
