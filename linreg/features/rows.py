"""A batch of rows as a model sees them: numbers, and integer codes in place of one-hot columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from linreg.base import limits
from linreg.base.arrays import Codes, Floats, Indices, pooled
from linreg.base.errors import InputError, quoted
from linreg.features.terms import Term, level_values, number_values
from linreg.reading.chunk import Chunk


@dataclass(frozen=True)
class Rows:
    numbers: Floats  # rows × terms, NaN where missing
    codes: Codes  # categories × rows
    levels: Sequence[pa.Array]  # what each category's codes stand for
    target: Floats
    weights: Floats | None = None

    @classmethod
    def of_matrix(cls, numbers: Floats, target: Floats, weights: Floats | None = None) -> "Rows":
        return cls(numbers, np.empty((0, len(numbers)), np.int32), (), target, weights)

    @property
    def by_row(self) -> bool:
        """Whether each row's numbers lie together in memory, rather than each column's."""
        return self.numbers.strides[0] > self.numbers.strides[1]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Indices | slice) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        if isinstance(rows, slice):
            return Rows(
                self.numbers[rows], self.codes[:, rows], self.levels, self.target[rows], weights
            )
        # Taking along the contiguous axis is several times faster than indexing.
        if self.numbers.flags.c_contiguous:
            numbers = self.numbers.take(rows, axis=0)
        elif self.numbers.strides[0] == self.numbers.itemsize and len(rows) > 1000:
            numbers = pooled(self.numbers.shape[1], len(rows)).T
            for source, column in zip(self.numbers.T, numbers.T, strict=True):
                source.take(rows, out=column, mode="clip")
        else:
            numbers = self.numbers[rows]
        return Rows(numbers, self.codes.take(rows, axis=1), self.levels, self.target[rows], weights)

    def weight_column(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def reweighted(self, factors: Floats) -> "Rows":
        return replace(self, weights=self.weight_column() * factors)


def build_rows(
    numbers: Sequence[Term], categories: Sequence[Term], table: Mapping[str, pa.Array], chunk: Chunk
) -> Rows:
    """Evaluates the terms on typed columns. The target is left missing."""
    count = len(chunk.table)
    # The padding keeps columns a power of two apart from evicting each other from the cache.
    matrix = pooled(len(numbers), count + 40)[:, :count]
    with np.errstate(over="ignore", invalid="ignore"):
        for index, term in enumerate(numbers):
            matrix[index] = number_values(term, table, chunk)
            refuse_huge(matrix[index], term.name, chunk)
    codes = np.empty((len(categories), count), np.int32)
    crossed = [level_values(term, table) for term in categories]
    for index, column in enumerate(crossed):
        codes[index] = column.indices.to_numpy()
    return Rows(matrix.T, codes, [each.dictionary for each in crossed], np.full(count, np.nan))


def refuse_huge(values: Floats, name: str, chunk: Chunk) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        if values @ values < limits.LARGEST_VALUE:  # the quickest proof that all is well
            return
    if (bad := np.flatnonzero(np.abs(values) > limits.LARGEST_VALUE)).size:
        value = values[bad[0]]
        cause = "no model can fit an infinity" if np.isinf(value) else "the limit is 1e140"
        raise InputError(
            f"{chunk.where(int(bad[0]))}: column {quoted(name)} holds {value:g}, and {cause}; "
            "mend the cell, or empty it"
        )
