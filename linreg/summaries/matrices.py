"""Summaries of a matrix of numbers in memory, which needs no reading."""

from functools import lru_cache

import pyarrow as pa

from linreg.base.errors import InputError
from linreg.schema.columns import Column
from linreg.schema.hashing import row_hashes
from linreg.summaries.moments import Moments
from linreg.summaries.scan import by_label
from linreg.summaries.split import fold_of
from linreg.summaries.stream import HeldRows
from linreg.summaries.summary import Cell, Slice
from linreg.terms.nodes import Term
from linreg.terms.rows import Rows
from linreg.terms.schema import Schema
from linreg.terms.shape import Shape


def summarise_matrix(rows: Rows, shape: Shape, *, folds: bool) -> Slice:
    def of_batch(batch: Rows) -> Slice:
        batch = shape.on_its_scale(batch)
        if not folds:
            return Slice(0, 0, {Cell(): Moments.of(batch, None, shape.bases)})
        # A few columns tell rows apart well enough to deal them into folds.
        some = {
            str(at): pa.array(each) for at, each in enumerate([batch.target, *batch.numbers.T[:3]])
        }
        dealt = by_label(fold_of(row_hashes(some, some, len(batch))))
        return Slice(
            0,
            0,
            {Cell(fold=fold): Moments.of(batch, chosen, shape.bases) for fold, chosen in dealt},
        )

    parts: list[Slice] = []
    for part in HeldRows(rows).map(of_batch):
        if any(cell.is_huge for cell in part.cells.values()):
            raise InputError("Input X contains infinity or a value too large")
        parts = [Slice.merge([*parts, part])] if len(parts) >= 32 else [*parts, part]
    return Slice.merge(parts)


@lru_cache(maxsize=8)
def matrix_schema(names: tuple[str, ...] | int, target: str, intercept: bool) -> Schema:
    names = tuple(f"x{at}" for at in range(names)) if isinstance(names, int) else names
    columns = tuple(Column(name, "number") for name in names)
    return Schema(columns, target, tuple(map(Term.of_column, names)), intercept=intercept)
