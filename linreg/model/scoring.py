"""Streams a table through a model, and puts the predictions beside its rows."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.errors import InputError, listed
from linreg.base.parallel import checkpoint, ordered_map
from linreg.base.settings import Reading
from linreg.model.fitted import Model
from linreg.schema.chunk import PendingChunk, Request, find_name
from linreg.schema.columns import usual_decimal
from linreg.sources.partition import Partition


def score_sources(
    model: Model,
    sources: Sequence[Partition],
    options: Reading,
    interval: float | None,
    explain: bool = False,
) -> Iterator[pa.Table]:
    """The input's rows, in order and as they were, with the model's columns added."""
    read, decimal = model.design.reader(sources, options), usual_decimal(model.design.columns)
    request = Request(
        tuple(model.design.required), options, decimal=decimal, empty_rows=True, is_copied=True
    )

    effects = model.attribution() if explain else None

    def score(pending: PendingChunk) -> tuple[pa.Table, pa.Table, str]:
        chunk = pending()
        added = model.score_rows(read(chunk), interval, effects)
        if taken := [name for name in added.column_names if name in chunk.header]:
            raise InputError(f"{chunk.origin} already has column {listed(taken)}; rename it first")
        return chunk.table, added, chunk.origin

    schema, rows = None, 0
    chunks = (pending for source in sources for pending in source.chunks(request))
    for table, added, origin in ordered_map(score, chunks):
        schema = schema or table.schema
        table = table if table.schema == schema else _conformed(table, schema, origin)
        rows += len(table)
        checkpoint(f"{origin}: {rows:,} rows scored")
        yield pa.table([*table.columns, *added.columns], [*table.column_names, *added.column_names])


def counting(tables: Iterator[pa.Table], counts: dict[str, int]) -> Iterator[pa.Table]:
    """Adds to the counts of `rows` and `flagged` rows as the scored tables pass."""
    for table in tables:
        counts["rows"] += len(table)
        counts["flagged"] += pc.sum(pc.not_equal(table["flags"], ""), min_count=0).as_py()
        yield table


def _conformed(table: pa.Table, schema: pa.Schema, origin: str) -> pa.Table:
    """With the first file's columns, in their order."""
    found = [find_name(name, table.column_names) for name in schema.names]
    if extra := [name for name in table.column_names if name not in found]:
        raise InputError(f"{origin} has column {listed(extra)}, which the first file lacks")
    columns = [
        table[name] if name else pa.nulls(len(table), f.type)
        for name, f in zip(found, schema, strict=True)
    ]
    return pa.table(columns, schema.names)
