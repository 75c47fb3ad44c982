"""Cuts a model into main effects and interactions, however its terms were written.

A term of several columns also carries a main effect of each: its value with the other columns at
their averages. That part moves to the single column, and the rest is the interaction.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats
from linreg.terms.bases import Axis, Basis, Curve, Levels, Line
from linreg.terms.design import Design
from linreg.terms.nodes import COVERED, Factor, Term, Within

Names = tuple[str, ...]


class Piece(NamedTuple):
    """Coefficients from `start` on, within one term. All pieces add up to the model."""

    columns: Names
    start: int
    values: Floats
    axis: Axis | None = None  # for a basis's main effect: the axis, and the values along it
    along: Floats | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.values))


def columns_of(*terms: Term) -> Names:
    return tuple(sorted({name for term in terms for name in term.columns}))


def axis_term(design: Design, axis: Axis) -> Term:
    if isinstance(axis, Levels):
        return design.categories[axis.category]
    return design.numbers[axis.number]


def basis_columns(design: Design, basis: Basis) -> Names:
    return columns_of(*(axis_term(design, axis) for axis in basis.axes))


def known_means(design: Design) -> Floats:
    """What a design alone tells of the training mean of each coefficient's column."""
    means = np.zeros(design.size)
    means[: len(design.fills)], means[design.bias] = design.fills, 1
    means[design.offsets[0] :][: len(design.shares)] = design.shares
    return means


def terms_in_use(design: Design) -> list[str]:
    numbers = (design.numbers[at] for at in np.flatnonzero(design.varying))
    names = [term.name if term.level is None else term.node.name for term in numbers]
    names += [design.categories[at].name for at in design.in_effect if design.matters[1][at]]
    for basis in design.shape.bases:
        axes = ((axis, axis_term(design, axis).name) for axis in basis.axes)
        names.append(
            ":".join(f"spline({name})" if isinstance(axis, Curve) else name for axis, name in axes)
        )
    names += [f"{design.numbers[at].name}:missing" for at in _flagged_numbers(design)]
    return list(dict.fromkeys(names))


def _flagged_numbers(design: Design) -> list[int]:
    return [int(design.incomplete[at - len(design.numbers)]) for at in design.indicators]


def cut(design: Design, means: Floats, coefficients: Floats) -> list[Piece]:
    """Linear in the coefficients, of which there may be several columns."""
    dense = [(at, at) for at in np.flatnonzero(design.varying).tolist()]
    dense += zip(design.indicators.tolist(), _flagged_numbers(design), strict=True)
    pieces = [
        Piece(columns_of(design.numbers[number]), at, coefficients[at : at + 1])
        for at, number in dense
    ]
    for at in design.in_effect:
        if design.matters[1][at]:
            block = design.block(at)
            pieces.append(
                Piece(columns_of(design.categories[at]), block.start, coefficients[block])
            )
    for basis, block in design.bases():
        values, axis = coefficients[block], None if basis.axes[1:] else basis.axes[0]
        pieces.append(Piece(basis_columns(design, basis), block.start, values, axis, values))
    if any(piece.columns[1:] for piece in pieces):
        for shared, main in _MainEffects(design, means, coefficients):
            if main.columns != shared:
                pieces += [main, Piece(shared, main.start, -main.values)]
    return pieces


class _MainEffects:
    """Each main effect within a term of several columns, after the names of those."""

    def __init__(self, design: Design, means: Floats, coefficients: Floats) -> None:
        self.design, self.means, self.coefficients = design, means, coefficients
        self.numbers = {
            frozenset(term.numbers): at
            for at, term in enumerate(design.numbers)
            if term.level is None
        }
        self.categories = {term.categories: at for at, term in enumerate(design.categories)}

    def __iter__(self) -> Iterator[tuple[Names, Piece]]:
        design, slopes = self.design, defaultdict(list)
        for at, term in enumerate(design.numbers):
            if term.level is not None:
                slopes[term.node.name].append(at)
            elif term.numbers[1:] and design.varying[at]:
                yield from ((columns_of(term), main) for main in self._of_product(at))
        for places in slopes.values():
            shared = columns_of(design.numbers[places[0]])
            yield from ((shared, main) for main in self._of_slopes(places))
        for at in design.in_effect:
            if len(design.categories[at].categories) == 2:
                shared = columns_of(design.categories[at])
                yield from ((shared, main) for main in self._of_crossing(at))
        for basis, block in design.bases():
            if basis.axes[1:]:
                shared = basis_columns(design, basis)
                yield from ((shared, main) for main in self._of_basis(basis, block))

    def _of_product(self, at: int) -> Iterator[Piece]:
        term = self.design.numbers[at]
        places = {
            name: self.numbers.get(frozenset(f for f in term.numbers if name in f.columns()))
            for name in columns_of(term)
        }
        found = {name: place for name, place in places.items() if place is not None}
        for name, place in found.items() if len(found) == len(places) else ():
            others = np.prod([self.means[each] for each in found.values() if each != place])
            yield Piece((name,), place, others * self.coefficients[at : at + 1])

    def _of_slopes(self, places: list[int]) -> Iterator[Piece]:
        term, slopes = self.design.numbers[places[0]], self.coefficients[places]
        assert isinstance(term.node, Within)
        levels = [self.design.numbers[at].level or "" for at in places]
        shares = self._shares(term.categories, levels, 1 + len(term.node.other_levels))
        common = self.numbers.get(frozenset(term.numbers))
        # Without a common slope every level has its own, and together they are the number.
        number = places if common is None else [common]
        for at in number:
            yield Piece(tuple(sorted(set(term.node.number.columns()))), at, (shares @ slopes)[None])
        yield from self._by_level(term.categories, levels, self.means[number].sum() * slopes)

    def _of_crossing(self, at: int) -> Iterator[Piece]:
        factors, names = self.design.categories[at].categories, self.design.levels[at].to_pylist()
        values, is_covered = self.coefficients[self.design.block(at)], names[0] == COVERED
        values = values[1:] - values[0] if is_covered else values
        pairs = [name.split(":") for name in names[is_covered:]]
        if not pairs or any(len(pair) != 2 for pair in pairs):
            return
        for own, other in ((0, 1), (1, 0)):
            partners = [pair[other] for pair in pairs]
            shares = self._shares((factors[other],), partners, len(set(partners)) + is_covered)
            levels = [pair[own] for pair in pairs]
            yield from self._by_level((factors[own],), levels, (values.T * shares).T)

    def _codes(self, category: int, levels: Sequence[str]) -> list[int]:
        known = {name: at for at, name in enumerate(self.design.levels[category].to_pylist())}
        return [known.get(level, -1) for level in levels]

    def _shares(self, factors: tuple[Factor, ...], levels: Sequence[str], count: int) -> Floats:
        """Equal, where the category is no term of its own."""
        if (category := self.categories.get(factors)) is None:
            return np.full(len(levels), 1 / count)
        return np.append(self.design.shares_of(category), 0.0)[self._codes(category, levels)]

    def _by_level(
        self, factors: tuple[Factor, ...], levels: Sequence[str], values: Floats
    ) -> Iterator[Piece]:
        if (category := self.categories.get(factors)) is not None:
            sums = np.zeros((self.design.level_counts[category] + 1, *values.shape[1:]))
            np.add.at(sums, self._codes(category, levels), values)
            term, block = self.design.categories[category], self.design.block(category)
            yield Piece(columns_of(term), block.start, sums[:-1])

    def _of_basis(self, basis: Basis, block: slice) -> Iterator[Piece]:
        design, values = self.design, self.coefficients[block]
        grid = values.reshape(*basis.sizes(design.level_counts), *values.shape[1:])
        for at, axis in enumerate(basis.axes):
            main, others = grid, [each for each in basis.axes if each is not axis]
            for place, other in enumerate(basis.axes):
                if place != at:
                    averaged = np.tensordot(self._axis_means(other), main, (0, place))
                    main = np.expand_dims(averaged, place)
            along = main.reshape(grid.shape[at], *values.shape[1:])
            columns = columns_of(axis_term(design, axis))
            if isinstance(axis, Levels):
                yield Piece(columns, design.block(axis.category).start, along)
            # The loads of a curve or of levels add up to 1. A line is centred, and leaves nothing.
            elif not any(isinstance(other, Line) for other in others):
                spread = np.broadcast_to(main, grid.shape).reshape(values.shape)
                yield Piece(columns, block.start, spread, axis, along)

    def _axis_means(self, axis: Axis) -> Floats:
        design = self.design
        if isinstance(axis, Levels):
            return design.shares_of(axis.category)
        if isinstance(axis, Line):
            return axis.entries(design.fills[[axis.number]]).loads.ravel()
        for basis, block in sorted(design.bases(), key=lambda each: each[0].axes != (axis,)):
            if axis in basis.axes and not any(isinstance(each, Line) for each in basis.axes):
                joint = self.means[block].reshape(basis.sizes(design.level_counts))
                masses = np.moveaxis(joint, basis.axes.index(axis), 0)
                masses = masses.reshape(len(axis.knots), -1).sum(axis=1)
                return np.asarray(masses / (masses.sum() or 1))
        return _quantile_masses(axis)


def _quantile_masses(curve: Curve) -> Floats:
    """Knots are quantiles, so each segment holds about as many rows."""
    segments = len(curve.knots) - 1
    return np.convolve(np.full(segments, 1 / segments), [0.5, 0.5])
