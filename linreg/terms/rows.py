"""A batch of rows as a model sees them: numbers, and integer codes in place of one-hot columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from linreg.base import limits
from linreg.base.arrays import Codes, Floats, Indices, pooled
from linreg.base.errors import InputError, quoted
from linreg.schema.chunk import Chunk
from linreg.terms.nodes import Cells, Term

_FEW_COLUMNS = 16
_FEW_ROWS = 100  # are copied sooner than each of their columns is visited
_NAN = np.array(np.nan).tobytes()


@dataclass(frozen=True)
class Rows:
    values: Floats | list[Floats]  # rows × terms, or the columns where they lie; NaN where missing
    codes: Codes  # categories × rows
    levels: Sequence[pa.Array]  # what each category's codes stand for
    target: Floats
    weights: Floats | None = None
    clusters: tuple[pa.Array, ...] = ()  # the cells of the columns that errors are clustered by
    _matrix: list[Floats] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def of_matrix(cls, numbers: Floats, target: Floats, weights: Floats | None = None) -> "Rows":
        if not numbers.flags.aligned or any(step < 0 or step % 8 for step in numbers.strides):
            numbers = numbers.copy()  # the summary's loops step forwards, by whole cells
        return cls(numbers, np.empty((0, len(numbers)), np.int32), (), target, weights)

    @property
    def numbers(self) -> Floats:
        """The values as one matrix. Python 3.11's `cached_property` would make threads queue."""
        if not isinstance(self.values, list):
            return self.values
        if self._matrix:
            return self._matrix[0]
        # The padding keeps columns a power of two apart from evicting each other from the cache.
        matrix = pooled(len(self.values), len(self) + 40)[:, : len(self)]
        for column, values in zip(matrix, self.values, strict=True):
            column[:] = values
        self._matrix.append(matrix.T)
        return matrix.T

    @property
    def columns(self) -> list[Floats]:
        return self.values if isinstance(self.values, list) else list(self.values.T)

    @property
    def by_row(self) -> bool:
        """Whether each row's numbers lie together in memory, rather than each column's."""
        return not isinstance(self.values, list) and self.values.strides[0] > self.values.strides[1]

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Indices | slice) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        if isinstance(rows, slice):
            codes, clusters = self.codes[:, rows], tuple(each[rows] for each in self.clusters)
            # A run of a few columns is best made a matrix when it is used, in the cache.
            is_narrow = isinstance(self.values, list) and 0 < len(self.values) <= _FEW_COLUMNS
            values = [each[rows] for each in self.columns] if is_narrow else self.numbers[rows]
            return Rows(values, codes, self.levels, self.target[rows], weights, clusters)
        # Taking along the contiguous axis is several times faster than indexing.
        if self.by_row:
            contiguous = self.numbers.flags.c_contiguous
            numbers = self.numbers.take(rows, axis=0) if contiguous else self.numbers[rows]
        else:
            numbers = pooled(len(columns := self.columns), len(rows)).T
            for source, column in zip(columns, numbers.T, strict=True):
                source.take(rows, out=column, mode="clip")
        codes, clusters = (
            self.codes.take(rows, axis=1),
            tuple(each.take(rows) for each in self.clusters),
        )
        return Rows(numbers, codes, self.levels, self.target[rows], weights, clusters)

    def weight_column(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def reweighted(self, factors: Floats) -> "Rows":
        return replace(self, weights=self.weight_column() * factors)


def build_rows(
    numbers: Sequence[Term], categories: Sequence[Term], table: Mapping[str, pa.Array], chunk: Chunk
) -> Rows:
    """Evaluates the terms on typed columns. The target is left missing."""
    count, cells = len(chunk.table), Cells(table, chunk.where)
    with np.errstate(over="ignore", invalid="ignore"):
        columns = [np.ascontiguousarray(term.node.numbers(cells), np.float64) for term in numbers]
    columns = [each if each.flags.aligned else each.copy() for each in columns]
    codes = np.empty((len(categories), count), np.int32)
    crossed = [term.node.levels(cells) for term in categories]
    for index, column in enumerate(crossed):
        codes[index] = column.indices.to_numpy()
    target = np.ndarray(count, np.float64, _NAN, strides=(0,))  # `broadcast_to`, less its checks
    return Rows(columns, codes, [each.dictionary for each in crossed], target)


def refuse_huge_numbers(rows: Rows, terms: Sequence[Term], chunk: Chunk) -> None:
    if len(rows) <= _FEW_ROWS and terms and _is_moderate(np.concatenate(rows.columns)):
        return
    for term, values in zip(terms, rows.columns, strict=True):
        refuse_huge(values, term.name, chunk)


def _is_moderate(values: Floats) -> bool:
    """The quickest proof that all is well."""
    return bool(np.vdot(values, values) < limits.LARGEST_VALUE)


def refuse_huge(values: Floats, name: str, chunk: Chunk) -> None:
    if _is_moderate(values):
        return
    if (bad := np.flatnonzero(np.abs(values) > limits.LARGEST_VALUE)).size:
        value = values[bad[0]]
        cause = "no model can fit an infinity" if np.isinf(value) else "the limit is 1e140"
        raise InputError(
            f"{chunk.where(int(bad[0]))}: column {quoted(name)} holds {value:g}, and {cause}; "
            "mend the cell, or empty it"
        )
