"""Reads a DuckDB file through its own Arrow interface."""

from collections.abc import Iterator

import pyarrow as pa

from linreg.base.errors import InputError, cause_of
from linreg.base.extras import require
from linreg.base.settings import Reading
from linreg.sources.databases.addresses import Address
from linreg.sources.databases.statements import statement

_TABLES = """
    SELECT table_schema, table_name, table_schema = current_schema()
    FROM information_schema.tables WHERE table_catalog = current_database()
"""
_SETTINGS = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
_ROWS_AT_ONCE = 32_768


def read(address: Address, options: Reading) -> Iterator[pa.RecordBatch]:
    duckdb = require("duckdb", "duckdb", "DuckDB")
    try:
        with duckdb.connect(address.target, read_only=True, config=_SETTINGS) as connection:
            connection.execute("BEGIN TRANSACTION READ ONLY")
            rows = statement(address, options, lambda: connection.execute(_TABLES).fetchall())
            kinds = [each.type for each in connection.extract_statements(rows)]
            if kinds != [duckdb.StatementType.SELECT]:  # read-only would still let COPY write files
                raise InputError("`query` must be one SELECT statement")
            reader = connection.sql(rows).to_arrow_reader(_ROWS_AT_ONCE)
            # It labels instants with this machine's zone, on which no model should depend.
            schema = pa.schema(
                field.with_type(pa.timestamp(field.type.unit, "UTC"))
                if pa.types.is_timestamp(field.type) and field.type.tz
                else field
                for field in reader.schema
            )
            yield pa.RecordBatch.from_pylist([], schema)
            yield from (batch.cast(schema) for batch in reader)
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        cause = cause_of(error)
        kind = ConnectionError if "Could not set lock" in cause else InputError
        raise kind(f"DuckDB cannot read {address.label}: {cause}") from None
