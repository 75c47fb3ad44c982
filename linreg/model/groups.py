"""What each level of the `by` column adds to the pooled model. Plain NumPy.

The names of the fields are how a model file stores them.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Codes, Floats, Indices, Mask
from linreg.terms.design import Design
from linreg.terms.nodes import Term
from linreg.terms.rows import Rows

_CELLS_AT_ONCE = 500_000


def own_places(design: Design) -> Indices:
    """The coefficients that a group can change: all but those of `by` and of the bases."""
    assert design.by is not None
    return np.delete(np.arange(design.offsets[len(design.categories)]), design.block(design.by))


def level_columns(design: Design) -> Iterator[tuple[int, slice]]:
    """Each category but `by`, and where its levels stand among `own_places`."""
    start = design.bias + 1
    for at, count in enumerate(design.level_counts):
        if at != design.by:
            yield at, slice(start, start := start + count)


def group_codes(design: Design, rows: Rows) -> Codes:
    return np.asarray(rows.codes[design.by])


def own_columns(design: Design, rows: Rows, centres: Floats) -> Floats:
    """The rows × `own_places`, with numbers less their group's centres, and zero if missing."""
    count, matrix = len(design.numbers), np.zeros((len(rows), len(own_places(design))))
    np.subtract(rows.numbers, centres[group_codes(design, rows)], out=matrix[:, :count])
    if (missing := np.isnan(matrix)).any():
        matrix[missing] = 0
        matrix[:, count : design.bias] = missing[:, design.incomplete]
    matrix[:, design.bias] = 1
    for at, block in level_columns(design):
        matrix[np.arange(len(rows)), block.start + rows.codes[at].clip(0)] = rows.codes[at] >= 0
    return matrix


class GroupSpread(Struct):
    """How far a row's error reaches in each group, as a multiple of the usual noise."""

    noise: Floats  # for each group
    pooled: float  # for a row that gets the pooled model
    centres: Floats  # groups × numbers
    whitening: Floats  # groups × own places × the same

    def leverage(self, design: Design, rows: Rows) -> Floats:
        """For rows of average weight."""
        step, parts = _CELLS_AT_ONCE // self.whitening[0].size + 1, [np.zeros(0)]
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            columns = own_columns(design, some, self.centres)[:, None]
            parts.append(((columns @ self.whitening[group_codes(design, some)]) ** 2).sum((1, 2)))
        return np.concatenate(parts)


class Groups(Struct):
    """A row's linear prediction is the pooled one plus its design row times its group's row here.

    An unseen group adds nothing, and nor does an unseen level of another category.
    """

    deviations: Floats  # the levels of `by` × `own_places`, in the data's units
    is_small: Mask  # these get the pooled model
    spread: GroupSpread | None = None

    def __call__(self, design: Design, rows: Rows) -> Floats:
        codes = group_codes(design, rows)
        added = np.einsum(
            "ij,ij->i", design.matrix(rows), self.deviations[codes, : design.bias + 1]
        )
        for at, block in level_columns(design):
            added += self.deviations[:, block][codes, rows.codes[at]] * (rows.codes[at] >= 0)
        return np.where(codes < 0, 0, added)

    def small_rows(self, design: Design, rows: Rows) -> Mask:
        return np.asarray(np.append(self.is_small, False)[group_codes(design, rows)])

    def stretch(self, design: Design, rows: Rows) -> Floats:
        """The factor on each row's interval."""
        assert self.spread is not None
        codes = group_codes(design, rows)
        own = self.spread.noise[codes] * np.sqrt(1 + self.spread.leverage(design, rows))
        return np.where((codes < 0) | self.is_small[codes], self.spread.pooled, own)

    def effects(self, design: Design, means: Floats, rows: Rows) -> Iterator[tuple[Term, Floats]]:
        """What each term adds against its training mean. `by` gets the rest: the group's level."""
        assert design.by is not None
        codes, means = group_codes(design, rows), means[own_places(design)]
        own, matrix = self.deviations[codes] * (codes >= 0)[:, None], design.matrix(rows)
        for at, number in enumerate([*range(len(design.numbers)), *design.incomplete]):
            yield design.numbers[number], own[:, at] * (matrix[:, at] - means[at])
        for at, block in level_columns(design):
            its = own[:, block][np.arange(len(rows)), rows.codes[at]] * (rows.codes[at] >= 0)
            yield design.categories[at], its - own[:, block] @ means[block]
        yield design.categories[design.by], own @ means

    def check(self, design: Design) -> None:
        """Raises `ValueError` unless it suits the design."""
        if design.by is None or not 0 <= design.by < len(design.categories):
            raise ValueError("its groups have no column")
        count, size, spread = design.level_counts[design.by], len(own_places(design)), self.spread
        shapes = [(self.deviations, (count, size)), (self.is_small, (count,))]
        if spread:
            shapes += [(spread.noise, (count,)), (spread.whitening, (count, size, size))]
            shapes += [(spread.centres, (count, len(design.numbers)))]
        if any(values.shape != shape for values, shape in shapes):
            raise ValueError("its groups do not match its terms")


def linear_predictions(
    design: Design, coefficients: Floats, groups: Groups | None, rows: Rows
) -> Floats:
    rows = design.held(rows)
    pooled = design.apply(rows, coefficients)
    return pooled + groups(design, rows) if groups else pooled
