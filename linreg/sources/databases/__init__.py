"""PostgreSQL, SQLite and DuckDB: one statement's rows, copied once and then read from the copy."""
