"""Cross-products of the rows: all that least squares needs, in a form that merges."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.arrays import Codes, Floats, Indices, strips
from linreg.schema.levels import unite
from linreg.summaries.layout import BIAS, TARGET, Layout
from linreg.summaries.pairs import Pairs
from linreg.summaries.products import cross_products
from linreg.terms.bases import Basis, all_entries, block_sizes, entry_blocks
from linreg.terms.rows import Rows

_NO_PLACES = np.zeros(0, np.intp)
_ENTRIES_AT_ONCE = 1_500_000


class Moments(Struct, array_like=True, dict=True):
    """Weighted sums over the columns of a `Layout`.

    Numbers and the target are taken less `shift`, which is near their mean so that nothing
    cancels. A missing number counts as its shift.
    """

    rows: int
    shift: Floats  # numbers, then the target; so too `low` and `high`
    low: Floats
    high: Floats
    incomplete: Indices
    gram: Floats
    levels: list[pa.Array]
    level_sums: Floats  # for each slot of each category and basis, its products with the columns
    pairs: Pairs
    log_weights: float
    bases: tuple[Basis, ...]
    basis_squares: Floats  # each basis slot's product with itself

    @property
    def layout(self) -> Layout:
        return Layout(len(self.shift) - 1, self.incomplete)

    @property
    def weight(self) -> float:
        return float(self.gram[BIAS, BIAS])

    @property
    def is_huge(self) -> bool:
        """Whether a value was too large to be squared, which leaves the sums meaningless."""
        return bool(max(self.high.max(), -self.low.min()) > limits.LARGEST_VALUE)

    @property
    def level_weights(self) -> Floats:
        return self.level_sums[: len(self.level_sums) - len(self.basis_squares), BIAS]

    @property
    def squares(self) -> Floats:
        return np.concatenate([self.level_weights, self.basis_squares])

    def by_category(self, values: Floats) -> list[Floats]:
        """A value for each level, cut into one array for each category."""
        return [values[a:b] for a, b in pairwise(accumulate(map(len, self.levels), initial=0))]

    def missing_weights(self) -> Floats:
        missing = np.zeros(len(self.shift))
        missing[self.incomplete] = self.gram[BIAS, self.layout.indicators]
        return missing

    @cached_property
    def _present_and_means(self) -> tuple[Floats, Floats]:
        sums, has_values = self.gram[BIAS, self.layout.shifted], self.low <= self.high
        present = (self.weight - self.missing_weights()) * has_values
        return present, _bounded(
            self.shift + sums / np.maximum(present, 1e-300), self.low, self.high
        )

    def means(self) -> Floats:
        """The mean of each number's present values, and of the target."""
        return self._present_and_means[1]

    def target_mean(self) -> float:
        return float(self.means()[TARGET])

    def target_variance(self) -> float:
        mean = self.gram[BIAS, TARGET] / self.weight
        return max(float(self.gram[TARGET, TARGET] / self.weight - mean**2), 0.0)

    def halved(self, times: float) -> "Moments":
        """With every row's weight halved so many times."""
        factor = 0.5 ** min(times, 600)
        return replace(
            self,
            gram=self.gram * factor,
            level_sums=self.level_sums * factor,
            pairs=Pairs(self.pairs.first, self.pairs.second, self.pairs.weights * factor),
            log_weights=self.log_weights + self.rows * float(np.log(factor)),
            basis_squares=self.basis_squares * factor,
        )

    def about(self, shift: Floats, incomplete: Indices) -> tuple[Floats, Floats]:
        """The Gram matrix and level sums about another shift, with these indicators."""
        if len(incomplete) == len(self.incomplete) and (shift == self.shift).all():
            return self.gram, self.level_sums
        move = _Move(self, shift, incomplete)
        move.add_square(self.gram, gram := np.zeros((move.new.size, move.new.size)))
        return gram, move(self.level_sums)

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of(
        cls, rows: Rows, chosen: Indices | None = None, bases: tuple[Basis, ...] = ()
    ) -> "Moments":
        """The moments of the chosen rows: at least one, each with a target and some weight."""
        blocks = entry_blocks(bases, len(rows.codes))
        if bases:  # entries take memory, and are made from columns in one piece
            rows, chosen = rows if chosen is None else rows[chosen], None
            if len(rows) > (step := max(_ENTRIES_AT_ONCE // len(blocks), 20_000)):
                runs = (rows[at : at + step] for at in range(0, len(rows), step))
                return cls.merge([cls.of(run, None, bases) for run in runs])
        codes, levels = present_levels(rows, chosen)
        chosen, counts = np.arange(len(rows)) if chosen is None else chosen, list(map(len, levels))
        entries = all_entries(bases, rows.columns if bases else (), codes, counts)
        starts = np.array([*accumulate(block_sizes(bases, counts), initial=0)])
        firsts = starts[[*blocks, -1]]
        weights = None if rows.weights is None else rows.weights[chosen]
        probe = chosen[:: max(1, len(chosen) // 32)]
        incomplete = _NO_PLACES
        for _ in range(2):
            shift = _centre(probed := rows[probe])
            if found := cross_products(rows, chosen, shift, incomplete, entries, firsts, weights):
                break
            incomplete = np.flatnonzero([np.isnan(each)[chosen].any() for each in rows.columns])
            probe = chosen if np.isnan(probed.numbers).all(axis=0).any() else probe
        else:
            raise ValueError("a row to summarise has no target")
        low, high, gram, sums = found
        pairs, squares = Pairs.of(entries, blocks, starts, weights), np.zeros(starts[-1])
        for slots, loads, first in zip(
            entries.slots[len(codes) :], entries.loads, firsts[len(codes) :], strict=False
        ):
            own = np.bincount(slots, loads * loads if weights is None else weights * loads * loads)
            squares[first : first + len(own)] += own
        logs = 0.0 if weights is None else float(np.log(weights).sum())
        return cls(
            len(chosen),
            shift,
            low,
            high,
            incomplete,
            gram,
            levels,
            sums,
            pairs,
            logs,
            bases,
            squares[sum(counts) :],
        )

    @classmethod
    def merge(cls, parts: Sequence["Moments"]) -> "Moments":
        """The moments of all the parts' rows. Levels merge by name."""
        if len(parts) == 1:
            return parts[0]
        low = np.minimum.reduce([part.low for part in parts])
        high = np.maximum.reduce([part.high for part in parts])
        present, means = np.array([part._present_and_means for part in parts]).transpose(1, 0, 2)
        pooled = (present * means).sum(axis=0) / np.maximum(present.sum(axis=0), 1e-300)
        shift = _bounded(pooled, low, high)
        incomplete = np.array(
            sorted({gap for part in parts for gap in part.incomplete.tolist()}), np.intp
        )
        levels, places = _unite_levels(parts)
        bases, counts = parts[0].bases, list(map(len, levels))
        size, count = Layout(len(shift) - 1, incomplete).size, sum(block_sizes(bases, counts))
        squares = np.zeros(count)
        gram, sums, pairs = np.zeros((size, size)), np.zeros((count, size)), []
        for part, place in zip(parts, places, strict=True):
            move = _Move(part, shift, incomplete)
            move.add_square(part.gram, gram)
            if count:
                sums[place] += move(part.level_sums)
            if bases:
                squares[place] += part.squares
            pairs.append(
                Pairs(place[part.pairs.first], place[part.pairs.second], part.pairs.weights)
            )
        met = Pairs.join(pairs)
        if len(met.weights):
            met = Pairs.tally(met.first, met.second, met.weights, (count, count))
        rows, logs = sum(part.rows for part in parts), sum(part.log_weights for part in parts)
        return cls(
            rows,
            shift,
            low,
            high,
            incomplete,
            gram,
            levels,
            sums,
            met,
            logs,
            bases,
            squares[sum(counts) :],
        )


def cross_validation(folds: Sequence[Moments]) -> Iterator[tuple[Moments, Moments]]:
    """For each fold, the others merged and itself. One fold alone gives nothing."""
    for at, fold in enumerate(folds if folds[1:] else []):
        yield Moments.merge([*folds[:at], *folds[at + 1 :]]), fold


class _Move:
    """Maps the rows of a matrix from one shift and set of indicators to another."""

    def __init__(self, source: Moments, shift: Floats, incomplete: Indices) -> None:
        self.old, self.new = source.layout, Layout(len(shift) - 1, incomplete)
        self.change = np.zeros(self.new.size)
        self.change[self.new.shifted] = source.shift - shift

    def __call__(self, sums: Floats) -> Floats:
        old, new = self.old, self.new
        moved = sums[:, BIAS, None] * self.change
        if old.size == new.size:
            moved += sums
        else:
            moved[:, new.numbers] += sums[:, old.numbers]
            moved[:, new.indicators_of(old.incomplete)] = sums[:, old.indicators]
            moved[:, BIAS:] += sums[:, BIAS:]
        if len(old.incomplete):  # a missing number stays at zero
            moved[:, old.incomplete] -= sums[:, old.indicators] * self.change[old.incomplete]
        return moved

    def add_square(self, gram: Floats, total: Floats) -> None:
        """Moves both sides of a Gram matrix."""
        old, new = self.old, self.new
        if len(runs := strips(old.width, new.size)) <= 1:
            total += self(self(gram).T)
            return
        bias, marks = self(gram[BIAS][None]), gram[old.indicators]
        for rows in runs:
            strip = self(gram[rows])
            strip += self.change[rows, None] * bias
            first, last = old.incomplete.searchsorted([rows.start, rows.stop])
            if len(gaps := old.incomplete[first:last]):
                moved = self(marks[first:last])
                strip[gaps - rows.start] -= self.change[gaps, None] * moved
                total[new.indicators_of(gaps)] += moved
            total[rows] += strip
        total[BIAS:] += self(gram[BIAS:]) + self.change[BIAS:, None] * bias


def _bounded(means: Floats, low: Floats, high: Floats) -> Floats:
    """Exact for a constant column, and zero for an empty one."""
    return np.where(low <= high, np.minimum(np.maximum(means, low), high), 0)


def _centre(probe: Rows) -> Floats:
    values = np.concatenate([probe.numbers, probe.target[:, None]], axis=1)
    present = np.isfinite(values)
    weights = probe.weight_column()
    means = weights @ np.where(present, values, 0) / np.maximum(weights @ present, 1e-300)
    # A constant column must shift to exactly zero.
    return np.asarray(np.where((values == values[0]).all(axis=0) & present[0], values[0], means))


def present_levels(rows: Rows, chosen: Indices | None) -> tuple[Codes, list[pa.Array]]:
    """The chosen rows' codes, among only the levels that they have."""
    if chosen is None or len(chosen) == len(rows):
        codes = rows.codes.copy()
    else:
        codes = rows.codes.take(chosen, axis=1)
    levels = []
    for local, names in zip(codes, rows.levels, strict=True):
        present = np.bincount(local[: 4096 + 16 * len(names)], minlength=len(names)) > 0
        if not present.all():
            present[local] = True
        if not present.all():
            local[:], names = (np.cumsum(present) - 1).take(local), names.filter(present)
        levels.append(names)
    return codes, levels


def _unite_levels(parts: Sequence[Moments]) -> tuple[list[pa.Array], list[Indices]]:
    """The levels of all parts, and where each part's slots stand among all slots."""
    levels, bases = [], parts[0].bases
    found: list[list[Any]] = [[] for _ in parts]
    for names in zip(*(part.levels for part in parts), strict=True):
        united, places = unite(names)
        levels.append(united)
        for own, (a, b) in zip(
            found, pairwise(accumulate(map(len, names), initial=0)), strict=True
        ):
            own.append(places[a:b])
    counts = list(map(len, levels))
    starts = list(accumulate(block_sizes(bases, counts), initial=0))
    for own in found:
        own += [
            basis.places(own, counts) if basis.categories else np.arange(basis.size(counts))
            for basis in bases
        ]
    return levels, [np.concatenate([_NO_PLACES, *map(np.add, own, starts)]) for own in found]
