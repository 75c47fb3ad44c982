"""The endings of file names that reading and writing agree on."""

TABBED = (".tsv", ".tab")
PARQUET = (".parquet", ".pq", ".parq")
ARROW = (".arrow", ".feather", ".ipc")
JSON_LINES = (".jsonl", ".ndjson")
SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
ARCHIVES = (".xz", ".zip")
