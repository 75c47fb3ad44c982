"""What reading a table has to tell its owner."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from linreg.base.errors import Caution, InputError, counted, listed, quoted
from linreg.schema.guessing import MIXED
from linreg.schema.levels import similar_groups
from linreg.summaries.dataset import Dataset
from linreg.summaries.moments import Moments
from linreg.summaries.summary import Summary
from linreg.terms.nodes import Within
from linreg.terms.schema import Schema

_MANY_LEFT_OUT = 0.1  # of the rows that are kept


def notices_of(dataset: Dataset, schema: Schema, summary: Summary) -> list[str]:
    many = _MANY_LEFT_OUT * sum(piece.rows for piece in summary.slices)
    rows = [
        (Caution if count > many else str)(f"Left out {counted(count, 'row')} {why}.")
        for why, count in summary.left_out.items()
    ]
    rows += [Caution(notice) for source in dataset.sources for notice in source.notices]
    return [*rows, *_column_notices(schema)]


def _column_notices(schema: Schema) -> Iterator[str]:
    used, unusable = schema.used(), set(schema.unusable)
    for name in schema.volatile:
        yield f"Column {quoted(name)} changes between deliveries, so rows are known without it."
    for column in schema.columns:
        told = f"Column {quoted(column.name)} {column.reason}"
        if column.reason and column.name in used and column.kind == "category":
            way = "`missing` for the words" if column.reason == MIXED else "`numeric`"
            yield f"{told}, so it is read as levels; {way} gives it a slope."
        elif column.name in unusable:
            yield f"{told} and is left out."
        elif column.reason and column.name in used and not schema.options.date_order:
            yield f"{told}, so it is read day-first, as is usual with points; see `date_order`."
        if codes := [each for each in column.format.missing if each not in schema.options.missing]:
            yield (
                f"Column {quoted(column.name)} holds {', '.join(codes)}, far from the rest, "
                "which is read as missing; `numeric` keeps it as a number."
            )


def similar_levels(schema: Schema, moments: Moments, policy: str | None) -> list[str]:
    """Refuses levels that differ only by case or the like, unless told what to do with them."""
    if policy == "keep":
        return []
    notices = []
    found = dict(zip((term.name for term in schema.categories), moments.levels, strict=True))
    for node in (term.node for term in schema.numbers):
        if isinstance(node, Within) and node.category.name not in found:
            spelled = [node.level, *node.other_levels, *filter(None, node.category.covered)]
            found[node.category.name] = pa.array(spelled).unique()
    for name, names in found.items():
        groups = similar_groups(names)
        if groups.max() + 1 == len(names):
            continue
        alike = listed(names.filter(groups == np.bincount(groups).argmax()).to_pylist())
        if policy is None:
            raise InputError(
                f"column {quoted(name)} has levels {alike}, which differ only by case, "
                "punctuation or leading zeros; say `similar_levels=merge` or `similar_levels=keep`"
            )
        notices.append(f"In column {quoted(name)}, levels such as {alike} count as one.")
    return notices
