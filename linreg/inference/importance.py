"""How much each input column moves the predictions, from the summary alone."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.model.explanation import Interaction
from linreg.model.pieces import Names, Piece
from linreg.summaries.layout import BIAS, TARGET
from linreg.summaries.moments import Moments
from linreg.terms.design import Design

# Effects that cancel to less than this share of their variance count by what is left of them.
_CANCELLING = 0.03
_MOST_STEPS = 60

Sparse = tuple[Indices, Floats]  # a sum of the summary's columns, and after them its slots


def training_means(design: Design, moments: Moments) -> Floats:
    """The mean of each coefficient's column."""
    missing = moments.missing_weights()[design.incomplete] / moments.weight
    slots = np.zeros(design.size - design.offsets[0])
    if len(slots):
        np.add.at(slots, design.places(moments.levels), moments.level_sums[:, BIAS])
    return np.concatenate([design.fills, missing, [1], slots / moments.weight])


def importance(
    design: Design, moments: Moments, pieces: Sequence[Piece]
) -> tuple[dict[str, float], list[Interaction]]:
    """Each column's share of the effects' variance, and the interactions, the largest first."""
    summary = _Covariance(design, moments)
    own: dict[str, list[Sparse]] = defaultdict(list)
    shared: dict[Names, list[Sparse]] = defaultdict(list)
    for piece in pieces:
        places, values = summary.sparse(piece)
        for name in piece.columns:
            own[name].append((places, values / len(piece.columns)))
        if piece.columns[1:]:
            shared[piece.columns].append((places, values))
    effects = [_added(parts) for parts in own.values()]
    sizes = np.ones(len(effects))  # with nothing to explain, no column leads
    if effects and moments.low[TARGET] < moments.high[TARGET]:
        net = _net_spreads(summary, effects) ** 2
        sizes = net if net.any() else sizes
    names = [column.name for column in design.columns]
    shares = dict.fromkeys(names, 0.0 if effects else 1 / max(len(names), 1))
    shares |= zip(own, (sizes / sizes.sum()).tolist(), strict=True)
    found = [Interaction(names, summary.spread(_added(parts))) for names, parts in shared.items()]
    return (
        dict(sorted(shares.items(), key=lambda each: -each[1])),
        sorted(found, key=lambda each: -each.strength),
    )


def _added(parts: list[Sparse]) -> Sparse:
    if len(parts) == 1:
        return parts[0]
    places, values = map(np.concatenate, zip(*parts, strict=True))
    distinct, same = np.unique(places, return_inverse=True)
    return distinct, np.bincount(same, values).astype(float)


def _net_spreads(summary: "_Covariance", effects: list[Sparse]) -> Floats:
    """The effects' standard deviations, less what collinear columns merely cancel.

    Along each eigenvector of their correlations, e² / (e² + c²) is kept. Squares make the cut
    sharp, so that columns which are only somewhat alike keep their whole share.
    """
    spreads = np.array([summary.spread(each) for each in effects])
    owners = np.repeat(np.arange(len(effects)), [len(places) for places, _ in effects])
    places, values = map(np.concatenate, zip(*effects, strict=True))
    values = values / np.where(spreads > 1e-9 * spreads.max(), spreads, np.inf)[owners]

    def correlated(sizes: Floats) -> Floats:
        total = np.bincount(places, values * sizes[owners], summary.size).astype(float)
        return np.bincount(owners, values * summary.times(total)[places]).astype(float)

    # Conjugate gradients, since a factor of thousands of columns would cost as much as the fit.
    net = spreads / (spreads.max() or 1)
    rest = direction = _CANCELLING**2 * (correlated(correlated(net)) - net)
    for _ in range(_MOST_STEPS):
        if (size := rest @ rest) < 1e-24:
            break
        curved = correlated(correlated(direction)) + _CANCELLING**2 * direction
        step = size / (direction @ curved)
        net, rest = net + step * direction, rest - step * curved
        direction = rest + (rest @ rest) / size * direction
    # It may lean on a column that the model hardly uses, which must not gain by that.
    return np.asarray(np.minimum(np.abs(net), spreads / (spreads.max() or 1)))


class _Covariance:
    def __init__(self, design: Design, moments: Moments) -> None:
        self.design, self.moments, self.width = design, moments, moments.layout.size
        self.size = self.width + len(moments.level_sums)
        self.means = np.append(moments.gram[BIAS], moments.level_sums[:, BIAS]) / moments.weight
        self.squares, self.incomplete = moments.squares, set(moments.incomplete.tolist())
        self.slots = design.places(moments.levels) if design.offsets[1:] else np.zeros(0, np.int32)

    def sparse(self, piece: Piece) -> Sparse:
        design, moments, at = self.design, self.moments, piece.start
        if at > design.bias:
            first = at - design.offsets[0]
            own = np.flatnonzero((self.slots >= first) & (self.slots < first + len(piece.values)))
            values = piece.values[self.slots[own] - first]
            if at < design.offsets[len(design.categories)]:  # a large common effect would cancel
                values = values - self.means[self.width + own] @ values
            return self.width + own, values
        if at >= len(design.numbers):
            number = design.incomplete[[at - len(design.numbers)]]
            return moments.layout.indicators_of(number), piece.values
        if at not in self.incomplete:
            return np.array([at]), piece.values
        places = np.append(at, moments.layout.indicators_of(np.array([at])))
        return places, piece.values * [1, design.fills[at] - moments.shift[at]]

    def spread(self, effect: Sparse) -> float:
        (places, values), moments = effect, self.moments
        is_dense = places < self.width
        dense, slopes = places[is_dense], values[is_dense]
        total = slopes @ moments.gram[dense[:, None], dense] @ slopes
        if not is_dense.all():
            slots, loads = places[~is_dense] - self.width, values[~is_dense]
            crossed = moments.level_sums[slots[:, None], dense] @ slopes
            total += loads @ (2 * crossed + self.squares[slots] * loads)
            ends = self.slots[slots[[0, -1]]] + self.design.offsets[0]
            first, last = np.searchsorted(self.design.offsets, ends, "right")
            if first != last or last > len(self.design.categories):  # levels exclude each other
                table, pairs = np.zeros(len(self.squares)), moments.pairs
                table[slots] = loads
                total += 2 * pairs.weights @ (table[pairs.first] * table[pairs.second])
        return math.sqrt(max(float(total / moments.weight - (self.means[places] @ values) ** 2), 0))

    def times(self, vector: Floats) -> Floats:
        moments, pairs = self.moments, self.moments.pairs
        dense, slots = vector[: self.width], vector[self.width :]
        by_slot = moments.level_sums @ dense + self.squares * slots
        for own, other in ((pairs.first, pairs.second), (pairs.second, pairs.first)):
            by_slot += np.bincount(own, pairs.weights * slots[other], len(slots))
        products = np.append(moments.gram @ dense + slots @ moments.level_sums, by_slot)
        return np.asarray(products / moments.weight - self.means * (self.means @ vector))
