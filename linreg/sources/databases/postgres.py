"""Reads PostgreSQL through ADBC, which turns its binary COPY into Arrow batches."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.errors import InputError, cause_of
from linreg.base.extras import require
from linreg.base.settings import Reading
from linreg.schema.chunk import clean_header
from linreg.sources.databases.addresses import Address
from linreg.sources.databases.statements import identifier, statement

_TABLES = """
    SELECT nspname::text, relname::text, pg_table_is_visible(pg_class.oid)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'
"""
_AS_THEY_ARE = "bool int2 int4 int8 float4 float8 numeric text varchar bytea time interval"
# Any other type, such as an enum or a UUID, is read as the server would print it.
_EXPRESSIONS = {
    **dict.fromkeys(_AS_THEY_ARE.split(), "{0}"),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), "CASE WHEN isfinite({0}) THEN {0} END"),
    "money": "{0}::numeric",
}
# Connection faults, a shutdown, a lack of connections, and a standby's conflict with recovery.
_PASSING_STATES = ("08", "57P", "53300", "40")
_PASSING = re.compile(
    r"connection refused|timeout expired|timed out|closed the connection|terminating connection"
    r"|connection (to server was lost|reset|not open)|no connection|could not (receive|send|transl)"
    r"|SSL SYSCALL|unreachable|no route|the database system is|too many|slots are reserved",
    re.I,
)
_DRIVER_WORDS = re.compile(r"^.*?(ERROR|FATAL): +|^[A-Z_]+: (\[libpq\] )?")


def read(address: Address, options: Reading) -> Iterator[pa.RecordBatch]:
    driver = require("adbc_driver_postgresql.dbapi", "postgres", "PostgreSQL")
    try:
        with (
            driver.connect(_with_timeouts(address.target), autocommit=True) as connection,
            connection.cursor() as cursor,
        ):
            cursor.executescript("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            # Otherwise the scan of a large table starts wherever the last one stopped.
            cursor.executescript("SET LOCAL synchronize_seqscans = off")
            rows = statement(address, options, lambda: cursor.execute(_TABLES).fetchall())
            reader = cursor.execute(_in_known_types(cursor, rows, address)).fetch_record_batch()
            yield _with_numbers(pa.RecordBatch.from_pylist([], reader.schema))
            yield from map(_with_numbers, reader)
    except (driver.Error, pa.ArrowException, OSError) as error:
        cause = _DRIVER_WORDS.sub("", cause_of(error))
        state = getattr(error, "sqlstate", None) or ""
        if state.startswith(_PASSING_STATES) or _PASSING.search(cause):
            raise ConnectionError(f"the connection to {address.label} failed: {cause}") from None
        hint = "; set PGPASSWORD, or use ~/.pgpass" * ("password" in cause and not state)
        raise InputError(f"cannot read {address.label}: {cause}{hint}") from None


def _with_timeouts(url: str) -> str:
    """A silent server must not hold a run for hours. The URL's own values come later, and win."""
    defaults = "keepalives_idle=30&keepalives_interval=10&keepalives_count=3"
    defaults += "&connect_timeout=10" * ("PGCONNECT_TIMEOUT" not in os.environ)
    user, at, rest = url.rpartition("@")
    place, _, parameters = rest.partition("?")
    return f"{user}{at}{place}?{defaults}&{parameters}".removesuffix("&")


def _in_known_types(cursor: Any, rows: str, address: Address) -> str:
    source = f"(\n{rows}\n) AS chosen"
    schema = cursor.adbc_execute_schema(f"SELECT * FROM {source}")
    clean_header(schema.names, address.label)
    columns = []
    for field in schema:
        name, expression = identifier(field.name), _EXPRESSIONS.get(_tag(field, "type"))
        expression = expression or ("{0}" if pa.types.is_list(field.type) else "{0}::text")
        columns.append(f"{expression.format(name)} AS {name}")
    return f"SELECT {', '.join(columns)} FROM {source}"


def _tag(field: pa.Field, name: str) -> str:
    return str((field.metadata or {}).get(f"POSTGRESQL:{name}".encode(), b"").decode())


def _with_numbers(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        _numbers(cells.storage, int(_tag(field, "typmod") or -1))
        if _tag(field, "type") == "numeric"
        else cells
        for field, cells in zip(batch.schema, batch.columns, strict=True)
    ]
    return pa.record_batch(columns, batch.schema.names)


def _numbers(text: pa.Array, modifier: int) -> pa.Array:
    """NUMERIC arrives as text. It stays exact if its digits are declared, or if it is whole."""
    precision, scale = divmod(modifier - 4, 2**16)
    if 0 <= scale <= precision <= 38:
        return pc.if_else(pc.equal(text, "nan"), None, text).cast(pa.decimal128(precision, scale))
    with suppress(pa.ArrowInvalid):
        return text.cast(pa.int64())
    return text.cast(pa.float64())
