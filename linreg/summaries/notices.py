"""What reading a table has to tell its owner."""

from collections.abc import Iterator

import numpy as np

from linreg.base.errors import InputError, counted, listed, quoted
from linreg.base.settings import Roles
from linreg.features.design import similar_groups
from linreg.features.schema import Schema
from linreg.reading.chunk import loose
from linreg.summaries.dataset import Dataset
from linreg.summaries.moments import Moments
from linreg.summaries.summary import Summary


def notices_of(dataset: Dataset, schema: Schema, roles: Roles, summary: Summary) -> list[str]:
    rows = [f"Left out {counted(count, 'row')} {why}." for why, count in summary.left_out.items()]
    if others := getattr(dataset.sources[0], "passed_over", ()):
        rows.append(
            f"Not read, as their endings are not a table's: {listed(others)}; "
            "name them to read them."
        )
    return [*rows, *_column_notices(schema, roles)]


def _column_notices(schema: Schema, roles: Roles) -> Iterator[str]:
    asked = " ".join(map(loose, roles.features))
    passed_over = {loose(name) for text in roles.exclude for name in (text, *text.split(","))}
    used = schema.used()
    for name in schema.volatile:
        yield f"Column {quoted(name)} changes between deliveries, so rows are known without it."
    for column in schema.columns:
        told, name = f"Column {quoted(column.name)} {column.reason}", loose(column.name)
        if not column.reason or name in passed_over:
            continue
        if column.name in used and column.kind == "category":
            yield f"{told}, so it is read as levels; --numeric gives it a slope."
        elif column.name not in used and column.kind != "category" and (not asked or name in asked):
            yield f"{told} and is left out."


def similar_levels(schema: Schema, moments: Moments, policy: str | None) -> list[str]:
    """Refuses levels that differ only by case or the like, unless told what to do with them."""
    notices = []
    for term, names in zip(schema.categories, moments.levels, strict=True):
        groups = similar_groups(names)
        if policy == "keep" or groups.max() + 1 == len(names):
            continue
        alike = listed(names.filter(groups == np.bincount(groups).argmax()).to_pylist())
        if policy is None:
            raise InputError(
                f"column {quoted(term.name)} has levels {alike}, which differ only by case, "
                "punctuation or leading zeros; say --similar-levels merge or --similar-levels keep"
            )
        notices.append(f"In column {quoted(term.name)}, levels such as {alike} count as one.")
    return notices
