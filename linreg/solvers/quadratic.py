"""The training loss as a quadratic form in well-scaled coordinates.

A point is [dense coordinates, absorbed levels]. Dense columns are centred and scaled. The absorbed
levels are those of the design's largest category, whose block of XᵀX is diagonal; without such a
category there is one, the intercept. The levels of further large categories follow, and `links`
holds what they add off the diagonal.
"""

from dataclasses import dataclass

import numpy as np

from linreg.base.arrays import Floats, Indices, strips
from linreg.solvers.links import Links
from linreg.summaries.layout import BIAS, FEATURES, TARGET
from linreg.summaries.moments import Moments
from linreg.terms.design import Design


@dataclass(frozen=True)
class Quadratic:
    design: Design
    rows: int
    dense: Indices  # the coefficient behind each dense coordinate
    centre: Floats
    scale: Floats
    target_centre: float
    gram: Floats  # mean products of the dense coordinates and, last, the target
    cross: Floats  # absorbed levels × the same
    shares: Floats  # each absorbed level's share of the weight; 0 where there is no intercept
    # What a penalty sees of a point: standardised slopes, and effects of levels as they are.
    penalty_scales: Floats
    ridges: Floats  # for each coordinate, the shape's penalty on its square
    smoothing: list[tuple[slice, Floats]]  # the shape's penalty on each basis
    links: Links | None = None

    @classmethod
    def of(cls, design: Design, moments: Moments, *, penalised: bool = False) -> "Quadratic":
        """A penalised form has every level, so that the fit does not depend on the reference."""
        target_mean = moments.target_mean()
        dense = _free_coefficients(design, penalised)
        gram, cross, shares, links = _products(design, moments, dense, target_mean)
        origin = np.zeros(design.size + 1)
        origin[: len(design.fills)], origin[TARGET] = design.fills, target_mean
        totals = cross[: links.counts[0] if links else None].sum(axis=0)
        origin, means = origin[np.concatenate([dense, [TARGET]])], totals.copy()
        if design.centred:
            # The target's origin is its mean already, and the bias must stay a column of ones.
            means[TARGET] = 0
            means[FEATURES][dense == design.bias] = 0
            centre, move = origin + means, -means
        else:
            centre, move = np.zeros(len(origin)), origin
        half, runs = totals + move / 2, strips(*gram.shape)
        for rows in runs:
            gram[rows] += move[rows, None] * half + half[rows, None] * move
        cross += shares[:, None] * move
        per_weight = design.shape.row_weight / moments.weight
        ridges, smoothing = design.ridges[dense] * per_weight, _smoothing(design, dense, per_weight)
        # A penalty counts in a column's scale, which is otherwise zero for a knot with no rows.
        spread, curvature = np.maximum(gram.diagonal()[FEATURES], 1e-300), ridges.copy()
        for block, matrix in smoothing:
            curvature[block] += matrix.diagonal()
        scale = np.ones(len(gram))
        scale[FEATURES] = np.sqrt(spread + curvature)
        for rows in runs:
            gram[rows] /= scale[rows, None] * scale
        cross /= scale
        units = np.where(dense < len(design.numbers), np.sqrt(spread), dense != design.bias)
        penalty_scales = units / scale[FEATURES]
        return cls(
            design,
            moments.rows,
            dense,
            centre[FEATURES],
            scale[FEATURES],
            float(centre[TARGET]),
            gram,
            cross * design.centred,
            shares * design.centred,
            np.concatenate([penalty_scales, np.zeros(len(shares)) + (design.absorbed is not None)]),
            np.concatenate(
                [ridges / scale[FEATURES] ** 2, design.ridges[design.absorbed_block] * per_weight]
            ),
            [(at, matrix / np.outer(scale[at], scale[at])) for at, matrix in smoothing],
            links,
        )

    @property
    def width(self) -> int:
        return len(self.dense)

    @property
    def size(self) -> int:
        return len(self.dense) + len(self.shares)

    @property
    def constant(self) -> Floats:
        """The move of the absorbed levels that adds 1 to every row."""
        count = self.links.counts[0] if self.links else len(self.shares)
        return (np.arange(len(self.shares)) < count).astype(float)

    @property
    def target_spread(self) -> float:
        return float(self.gram[TARGET, TARGET])

    def coefficients(self, point: Floats) -> Floats:
        """A point, or each column of several, in the data's units and the design's order."""
        shifted = point.copy()
        shifted[self.width :].T[...] += self.target_centre * self.constant
        return self.directions(shifted)

    def directions(self, moves: Floats) -> Floats:
        """How the coefficients change when a point moves."""
        design = self.design
        result = np.zeros((design.size, *moves.shape[1:]))
        result[self.dense] = moves[: self.width]
        scale, centre = np.ones(design.size), np.zeros(design.size)
        scale[self.dense], centre[self.dense] = self.scale, self.centre
        result.T[...] /= scale
        uncentring = centre @ result
        if design.centred:
            result[design.absorbed_block] = moves[self.width :]
        result[design.bias] -= uncentring
        return rebased(design, result)


def rebased(design: Design, coefficients: Floats) -> Floats:
    """The same model with every reference level at zero, in place."""
    for category in design.in_effect:
        effects = coefficients[design.block(category)]
        reference = effects[0].copy()
        effects -= reference
        coefficients[design.bias] += reference
    if design.unreferenced is not None:
        coefficients[design.block(design.unreferenced)] += coefficients[design.bias]
        coefficients[design.bias] = 0
    return coefficients


def _free_coefficients(design: Design, penalised: bool) -> Indices:
    free = [design.varying.nonzero()[0], design.indicators]
    for category in design.in_effect:
        block = design.block(category)
        is_shrunk = penalised or design.ridges[block.start] > 0
        if category == design.absorbed:
            free += [np.array([design.bias])] * int(is_shrunk)  # the levels shrink towards it
        elif design.level_counts[category] > 1 and category not in design.linked:
            free.append(np.arange(block.start + (not is_shrunk), block.stop))
    return np.sort(np.concatenate([*free, design.in_bases]))


def _smoothing(design: Design, dense: Indices, factor: float) -> list[tuple[slice, Floats]]:
    return [
        (
            slice(*dense.searchsorted([block.start, block.stop])),
            factor * basis.penalty(design.level_counts),
        )
        for basis, block in design.bases()
        if basis.tension
    ]


def _products(
    design: Design, moments: Moments, dense: Indices, target_mean: float
) -> tuple[Floats, Floats, Floats, Links | None]:
    """Mean products about the fills, of dense columns and target with themselves and the levels."""
    gram, sums = moments.about(np.concatenate([design.fills, [target_mean]]), moments.incomplete)
    width, layout = len(dense), moments.layout
    indicators = layout.indicators_of(design.incomplete)
    in_moments = np.concatenate([np.arange(layout.width), indicators, [BIAS]])
    plain = np.concatenate([(dense <= design.bias).nonzero()[0], [width]])
    columns = np.concatenate([in_moments[dense[plain[:-1]]], [TARGET]])
    if not len(sums):
        weight = moments.weight
        means = gram[BIAS, columns][None] / weight
        products = np.empty((width + 1, width + 1))
        for rows in strips(*products.shape):
            np.divide(gram.take(columns[rows], 0).take(columns, 1), weight, out=products[rows])
        return products, means, np.ones(1), None
    # Each slot of the moments gets a dense column's row, an absorbed one's, or a spare last one.
    absorbed = 0 if design.absorbed is None else len(design.absorbed_block)
    row_of = np.full(design.size, width + 1 + absorbed)
    row_of[dense] = np.arange(width)
    if design.absorbed is not None:
        row_of[design.absorbed_block] = width + 1 + np.arange(absorbed)
    place = row_of[design.offsets[0] + design.places(moments.levels)]
    table = np.zeros((width + absorbed + 2, width + 1))
    if len(place) == design.size - design.offsets[0]:
        table[place[:, None], plain] = sums[:, columns]
    else:  # similar levels share a row
        np.add.at(table, (place[:, None], plain), sums[:, columns])
    weights = np.bincount(place, sums[:, BIAS], len(table))
    first, second = place[moments.pairs.first], place[moments.pairs.second]
    for row, column in ((first, second), (second, first)):
        kept = column < width
        np.add.at(table.ravel(), (row * (width + 1) + column)[kept], moments.pairs.weights[kept])
    products = table[: width + 1]
    levels = np.flatnonzero(dense > design.bias)
    products[plain] = products[:, plain].T
    products[plain[:, None], plain] = gram[columns[:, None], columns]
    products[levels, levels] = np.bincount(place, moments.squares, len(table))[levels]
    if absorbed:
        cross, shares = table[width + 1 : -1], weights[width + 1 : -1]
    else:
        cross, shares = np.zeros((1, width + 1)), np.array([moments.weight])
        cross[0, plain], cross[0, levels] = gram[BIAS, columns], weights[levels]
    links = None
    if design.linked and design.absorbed is not None:
        met = (np.minimum(first, second) > width) & (np.maximum(first, second) <= width + absorbed)
        links = Links.of(
            [design.level_counts[at] for at in (design.absorbed, *design.linked)],
            (first[met] - (width + 1)).astype(np.int32),
            (second[met] - (width + 1)).astype(np.int32),
            moments.pairs.weights[met] / moments.weight,
        )
    return products / moments.weight, cross / moments.weight, shares / moments.weight, links
