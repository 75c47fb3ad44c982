"""What differs between databases in reading a cell, as SQL in each one's own dialect.

In a template `:x` is the cell and `:text` is the cell as text.
"""

from typing import NamedTuple


class Dialect(NamedTuple):
    number: str
    seconds: str  # since 1970; a time without a zone is in UTC
    local: str  # the time on the clock, for `:x` in the rest
    weekday: str
    day_of_year: str
    month: str = "EXTRACT(MONTH FROM :x)"
    day: str = "EXTRACT(DAY FROM :x)"
    hour: str = "EXTRACT(HOUR FROM :x)"
    longest_case: int = 64  # a look-up with more keys is a join


_NUMBER = "NULLIF(CAST(:x AS {0}), CAST('NaN' AS {0}))"
_HAS_ZONE = "SUBSTRING(:text, 17) LIKE '%+%' OR SUBSTRING(:text, 17) LIKE '%-%'"
_CLOCK = "CAST(SUBSTRING(:text, 1, 19) AS {})"
_EPOCH = (
    f"CASE WHEN {_HAS_ZONE} THEN EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMPTZ)) "
    "ELSE EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMP)) END"
)
_ISO = ("EXTRACT(ISODOW FROM :x) - 1", "EXTRACT(DOY FROM :x)")
_FIELD = "CAST(STRFTIME('{}', :x) AS INTEGER)"

DIALECTS = {
    "duckdb": Dialect(
        _NUMBER.format("DOUBLE"),
        _EPOCH,
        "CAST(SUBSTRING(:text, 1, 16) AS TIMESTAMP)",
        *_ISO,
        longest_case=8,  # it works out the key again for each branch
    ),
    "postgres": Dialect(_NUMBER.format("DOUBLE PRECISION"), _EPOCH, "CAST(:x AS TIMESTAMP)", *_ISO),
    "sqlite": Dialect(
        # A bare cast would read any text as 0, and its clock keeps only milliseconds.
        "CASE WHEN CAST(:x AS REAL) = :x OR TYPEOF(:x) = 'integer' THEN CAST(:x AS REAL) END",
        "CASE WHEN :x LIKE '____-__-__%' THEN "
        "STRFTIME('%s', SUBSTRING(:x, 1, 19) || LTRIM(SUBSTRING(:x, 20), '.0123456789')) "
        "+ CASE SUBSTRING(:x, 20, 1) WHEN '.' THEN CAST(SUBSTRING(:x, 20) AS REAL) ELSE 0 END END",
        "SUBSTRING(:x, 1, 16)",
        f"({_FIELD.format('%w')} + 6) % 7",
        _FIELD.format("%j"),
        _FIELD.format("%m"),
        _FIELD.format("%d"),
        _FIELD.format("%H"),
    ),
    "bigquery": Dialect(
        "IF(IS_NAN(CAST(:x AS FLOAT64)), NULL, CAST(:x AS FLOAT64))",
        "UNIX_MICROS(CAST(:x AS TIMESTAMP)) / 1e6",
        _CLOCK.format("DATETIME"),
        "MOD(EXTRACT(DAYOFWEEK FROM :x) + 5, 7)",
        "EXTRACT(DAYOFYEAR FROM :x)",
    ),
    "snowflake": Dialect(
        _NUMBER.format("DOUBLE"),
        f"CASE WHEN {_HAS_ZONE} THEN DATE_PART(EPOCH_MICROSECOND, CAST(:x AS TIMESTAMPTZ)) "
        "ELSE DATE_PART(EPOCH_MICROSECOND, CAST(:x AS TIMESTAMPNTZ)) END / 1e6",
        "CAST(:x AS TIMESTAMPNTZ)",
        "DAYOFWEEKISO(:x) - 1",
        "DAYOFYEAR(:x)",
    ),
    "spark": Dialect(
        _NUMBER.format("DOUBLE"),
        "UNIX_MICROS(CAST(:x AS TIMESTAMP)) / 1e6",
        _CLOCK.format("TIMESTAMP_NTZ"),
        "WEEKDAY(:x)",
        "DAYOFYEAR(:x)",
    ),
}
