"""The groups' objective: for each, its squared residuals and a penalty of its own.

A point has a row for each group, over `own_places`, with numbers less the group's `centres`.
It is what the group adds to the `base` model.
"""

from functools import cached_property

import numpy as np

from linreg.base.arrays import Floats, Indices, Mask
from linreg.base.errors import listed
from linreg.grouping.algebra import diagonals, inner, times, whiten
from linreg.grouping.shrinkage import learn_prior
from linreg.model.groups import Groups, level_columns, own_places
from linreg.solvers import lasso
from linreg.solvers.problem import Problem
from linreg.summaries.errors import squared_error
from linreg.summaries.groups import ONE, GroupSums
from linreg.terms.bases import Levels
from linreg.terms.design import Design

_FEWEST_TO_SHRINK = 3


def is_shrunk(design: Design) -> bool:
    """Only a searched shape gives `by` an effect in the pooled model."""
    return design.by in design.in_effect


class GroupProblem:
    """Its products count rows of average weight as 1."""

    def __init__(self, pooled: Problem, sums: GroupSums) -> None:
        self.pooled, self.design = pooled, (design := pooled.design)
        self.unit, self.places = pooled.moments.weight / pooled.moments.rows, own_places(design)
        self.is_shrunk = is_shrunk(design)
        if is_discounted := self.is_shrunk and design.shape.half_life:
            self.unit = design.shape.row_weight  # an old row counts as less than a row
        self.count = pooled.moments.weight / self.unit
        # Without an intercept, a category's levels hold the constant, which a penalty leaves free.
        self.has_constant = design.centred if pooled.l1 or pooled.l2 else design.intercept
        # Separate fits with a constant are free to start from their own first row.
        self._is_local = self.has_constant and not self.is_shrunk
        shift = np.append(pooled.moments.target_mean(), design.fills) * self.has_constant
        self.sums = sums = sums.aligned(design, None if self._is_local else shift)
        self.rows, self.centres = sums.rows, np.nan_to_num(sums.shifts[:, 1:])
        self.counts = sums.weights / self.unit if is_discounted else self.rows
        self._columns = np.r_[
            2 : 2 + sums.width,
            2 + sums.width + sums.incomplete.searchsorted(design.incomplete),
            ONE,
            sums.starts[0] : sums.products.shape[1],
        ]
        cells = self._columns[:, None] * sums.starts[-1] + self._columns
        self.gram = sums.products.reshape(len(self.rows), -1).take(cells, axis=1)
        self.gram /= self.unit
        self.order, self.base = self._order(), np.zeros(design.size)
        self.thresholds = None
        if self.is_shrunk:
            self.ridges = np.broadcast_to(self._shrink(), self.gram.shape[:2])
        elif pooled.l1 or pooled.l2:
            scales, weights = self._penalty_scales(), sums.weights[:, None] / self.unit
            self.ridges = pooled.l2 * weights * scales**2
            self.thresholds = pooled.l1 * weights * scales if pooled.l1 else None
        else:
            self.ridges = np.zeros(self.gram.shape[:2])
        self.is_penalised = bool(self.is_shrunk or pooled.l1 or pooled.l2)
        self.whitening = whiten(self.gram, self.ridges, self.order)
        self.is_small: Mask = (
            self.rows < _FEWEST_TO_SHRINK
            if self.is_shrunk or pooled.l2
            else self.rows <= self.determined.sum(axis=1)
        )
        self.whitening[self.is_small] = 0

    @property
    def determined(self) -> Mask:
        """Each group's coefficients that are estimated."""
        return diagonals(self.whitening) > 0

    @cached_property
    def spent(self) -> Floats:
        """Each group's degrees of freedom."""
        shrunk = inner(self.ridges, np.einsum("gij,gij->gi", self.whitening, self.whitening))
        return np.asarray(self.determined.sum(axis=1) - shrunk)

    def pool_small(self, estimates: Floats) -> None:
        """Takes from the small groups any curves of their own, in place."""
        design, by = self.design, Levels(self.sums.by)
        for basis, block in design.bases():
            if by in basis.axes:
                grid = estimates[block].reshape(basis.sizes(design.level_counts))
                np.moveaxis(grid, basis.axes.index(by), 0)[self.is_small] = 0

    def base_of(self, estimates: Floats) -> Floats:
        """The curves and interactions stay as the pooled model has them."""
        shared = self.design.offsets[len(self.design.categories)]
        return np.append(self.base[:shared], estimates[shared:])

    def pulls(self, base: Floats) -> tuple[Floats, Floats]:
        """The products of the base's residuals with the columns; and, without bases, themselves."""
        loads = self.sums.residual_loads(self.design, base)
        if self._is_local:
            loads[:, ONE] = 0
        products = times(self.sums.products, loads) / self.unit
        squares = inner(products, loads[:, : products.shape[1]])
        return products[:, self._columns], squares * (np.nan if self.sums.bases else 1)

    def gradient(self, point: Floats, pulls: Floats) -> Floats:
        return times(self.gram, point) + self.ridges * point - pulls

    def in_units(self, points: Floats) -> Floats:
        """Points, or several for each group along a last axis, as the design's coefficients."""
        design, count = self.design, len(self.design.numbers)
        result, gaps = points.copy(), design.incomplete
        result[:, design.bias] -= np.einsum("gj,gj...->g...", self.centres, points[:, :count])
        steps = (design.fills - self.centres)[:, gaps]
        result[:, count : design.bias] -= np.einsum("gj,gj...->gj...", steps, points[:, gaps])
        return result

    def coefficients(self, point: Floats) -> Floats:
        own = self.in_units(point) + self.base[self.places]
        if self._is_local:
            own[:, self.design.bias] += self.sums.shifts[:, 0]
        return own

    def groups(self, point: Floats, estimates: Floats) -> Groups:
        """What a group never met, such as a level or a gap, keeps its pooled effect."""
        design = self.design
        assert design.by is not None
        deviations = self.coefficients(point) - estimates[self.places]
        if not self.is_shrunk:
            weights = diagonals(self.gram)
            deviations[:, len(design.numbers) : design.bias] *= (
                weights[:, len(design.numbers) : design.bias] > 0
            )
            for _, block in level_columns(design):
                average = inner(weights[:, block], deviations[:, block]) / weights[:, design.bias]
                deviations[:, design.bias] += average
                deviations[:, block] -= average[:, None]
                deviations[:, block] *= weights[:, block] > 0
        effects = estimates[design.block(design.by)]
        deviations[self.is_small] = 0
        deviations[self.is_small, design.bias] = design.shares_of(design.by) @ effects
        deviations[:, design.bias] -= effects
        return Groups(deviations, self.is_small)

    def _order(self) -> Indices:
        """Levels go backwards, so that a group's first is the one left out, as its reference."""
        design, count = self.design, len(self.design.numbers)
        numbers = design.low < design.high if self.is_shrunk else design.varying
        parts = [np.arange(design.bias, design.bias + self.has_constant)]
        for at, block in level_columns(design):
            if self.is_shrunk or at in design.in_effect:
                parts.append(np.arange(block.start, block.stop)[::-1])
        gaps = np.arange(count, design.bias) if self.is_shrunk else design.indicators
        return np.concatenate([*parts, np.flatnonzero(numbers), gaps])

    def _penalty_scales(self) -> Floats:
        """As in a fit to the group alone: standardised slopes, and levels as they are."""
        design, count = self.design, len(self.design.numbers)
        weights, squares = self.gram[:, design.bias], diagonals(self.gram)[:, :count]
        present = weights[:, design.bias, None].repeat(count, axis=1)
        present[:, design.incomplete] -= weights[:, count : design.bias]
        if self.has_constant:
            squares = squares - weights[:, :count] ** 2 / present.clip(1e-300)
        scales = np.ones(weights.shape)
        scales[:, :count] = np.sqrt(squares.clip(0) / weights[:, design.bias, None])
        scales[:, design.bias] = 0
        return scales

    def _shrink(self) -> Floats:
        """Sets the base to what the groups scatter about, and gives the strengths."""
        pooled, design = self.pooled, self.design
        assert design.by is not None
        quadratic, block = pooled.quadratic, design.block(design.by)
        best = lasso.minimum(quadratic, pooled.l1, pooled.l2) if pooled.l1 else None
        base = quadratic.coefficients(pooled.factor.minimum if best is None else best)
        base[design.bias] += design.shares_of(design.by) @ base[block]
        base[block] = 0
        terms, held = np.arange(len(self.places)), design.ridges[self.places]
        for _, levels in level_columns(design):
            terms[levels] = levels.start
        if pooled.l1 or pooled.l2:
            held = np.where(terms == design.bias, 0, np.inf)
        rows = self.count
        squares = squared_error(design, base, pooled.moments) * rows
        prior = learn_prior(self.gram, self.pulls(base)[0], squares, rows, self.order, terms, held)
        base[self.places] += self.in_units(np.tile(prior.mean, (len(self.rows), 1)))[0]
        self.base = base
        return prior.ridges


def notices(problem: GroupProblem | None) -> list[str]:
    if problem is None or not (small := np.flatnonzero(problem.is_small)).size:
        return []
    names = problem.sums.levels[problem.sums.by].take(small).to_pylist()
    return [
        f"Too small for a fit of their own, {len(small):,} of {len(problem.rows):,} groups get "
        f"the pooled model and a flag: {listed(names, 5)}."
    ]


def change_in_squares(design: Design, estimates: Floats, groups: Groups, sums: GroupSums) -> Floats:
    """By how much each summarised group's deviations change its weighted squared residuals."""
    residual, added = _loads(design, estimates, groups, sums)
    plain = sums.products.shape[1]
    return inner(added[:, :plain], times(sums.products, added - 2 * residual))


def squares_by_group(design: Design, estimates: Floats, groups: Groups, sums: GroupSums) -> Floats:
    """Each summarised group's weighted squared residuals, for a design without bases."""
    residual, added = _loads(design, estimates, groups, sums)
    return inner(residual - added, times(sums.products, residual - added)).clip(0)


def _loads(
    design: Design, estimates: Floats, groups: Groups, sums: GroupSums
) -> tuple[Floats, Floats]:
    """Of the pooled model's residuals, and of the deviations."""
    codes = design.lookup(sums.by, sums.levels[sums.by])
    deviations = groups.deviations[codes] * (codes >= 0)[:, None]
    residual, added = sums.residual_loads(design, estimates), sums.loads(design, deviations)
    effects = estimates[design.block(sums.by)]
    residual[:, ONE] -= (effects[codes] - design.shares_of(sums.by) @ effects) * (codes >= 0)
    for at, block in level_columns(design):
        found = design.lookup(at, sums.levels[at])
        added[:, sums.starts[at] : sums.starts[at + 1]] = deviations[:, block][:, found] * (
            found >= 0
        )
    return residual, added
