"""Curves and interactions: products of axes, in which a row has only a few non-zero entries.

An axis's tag and the order of its fields are how a model file stores it.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Codes, Floats

# How firmly a curve is pulled to zero, against how firmly it is kept level.
_PULL_TO_ZERO = 4.0
# For fewer knots and more values than this, counting is quicker than a binary search.
_COUNTED_KNOTS = 200


class Entries(NamedTuple):
    """Sparse rows, as entries × rows: each puts its load in its slot. An unseen level has -1."""

    slots: Codes
    loads: Floats


class Curve(Struct, frozen=True, array_like=True, dict=True, tag="curve"):
    """Straight between knots, level beyond the ends, and zero where the number is missing.

    If it is not `joined`, the number is a code: a value that is no knot counts as missing.
    """

    number: int
    knots: tuple[float, ...]
    joined: bool = True

    @cached_property
    def _knots_and_steps(self) -> tuple[Floats, Floats]:
        return np.array(self.knots), np.diff(self.knots)

    def entries(self, values: Floats) -> Entries:
        (knots, steps), values = self._knots_and_steps, np.ascontiguousarray(values)
        slots, loads = np.empty((2, len(values)), np.int32), np.empty((2, len(values)))
        if len(knots) > _COUNTED_KNOTS or len(values) < _COUNTED_KNOTS:
            left = knots[1:-1].searchsorted(values, "right")
        else:
            below = (values >= knots[1:-1, None]).view(np.uint8)
            left = below.sum(axis=0, dtype=np.uint8).astype(np.intp)
        slots[0], slots[1] = left, left + 1
        if not self.joined:
            return Entries(slots, np.equal(knots.take(slots), values, out=loads))
        share = (values - knots.take(left)) / steps.take(left)
        np.subtract(1, np.minimum(np.maximum(share, 0, out=share), 1, out=loads[1]), out=loads[0])
        return Entries(slots, np.fmax(loads, 0, out=loads))


class Line(Struct, frozen=True, array_like=True, tag="line"):
    """The one value (x − centre) / scale, with x held between `low` and `high`."""

    number: int
    centre: float
    scale: float
    low: float
    high: float
    when_missing: float = 0.0

    def entries(self, values: Floats) -> Entries:
        loads = (np.clip(values, self.low, self.high) - self.centre) / self.scale
        loads[np.isnan(loads)] = self.when_missing
        return Entries(np.zeros((1, len(values)), np.int32), loads[None])


class Levels(Struct, frozen=True, array_like=True, tag="levels"):
    category: int


Axis = Curve | Line | Levels


class Basis(Struct, frozen=True, array_like=True):
    """A coefficient for each combination of its axes' places; the last axis varies fastest."""

    axes: tuple[Axis, ...]
    tension: float = 0.0  # the penalty on steps, and on size
    stiffness: float = 0.0  # the penalty on bends

    @property
    def numbers(self) -> list[int]:
        return [axis.number for axis in self.axes if not isinstance(axis, Levels)]

    @property
    def categories(self) -> list[int]:
        return [axis.category for axis in self.axes if isinstance(axis, Levels)]

    @property
    def entry_count(self) -> int:
        return math.prod(1 + isinstance(axis, Curve) for axis in self.axes)

    def sizes(self, level_counts: Sequence[int]) -> list[int]:
        return [axis_size(axis, level_counts) for axis in self.axes]

    def size(self, level_counts: Sequence[int]) -> int:
        return math.prod(self.sizes(level_counts))

    def entries(self, columns: Sequence[Floats], codes: Codes, counts: Sequence[int]) -> Entries:
        """`columns` are the numbers, `codes` the rows' levels and `counts` each category's size."""

        def of_axis(axis: Axis) -> Entries:
            if isinstance(axis, Levels):
                return Entries(codes[axis.category][None], np.ones((1, codes.shape[1])))
            return axis.entries(columns[axis.number])

        slots, loads = of_axis(self.axes[0])
        for axis in self.axes[1:]:
            inner, shape = of_axis(axis), (len(slots) * (1 + isinstance(axis, Curve)), -1)
            slots = (slots[:, None] * np.int32(axis_size(axis, counts)) + inner.slots).reshape(
                shape
            )
            loads = (loads[:, None] * inner.loads).reshape(shape)
        for category in self.categories:
            if codes[category].min(initial=0) < 0:
                slots = np.where(codes[category] < 0, np.int32(-1), slots)
        return Entries(slots, loads)

    def places(self, found: Sequence[Codes], counts: Sequence[int]) -> Codes:
        """Where its slots move when each category's levels move to `found` among `counts`."""
        moves = [
            found[axis.category] if isinstance(axis, Levels) else np.arange(axis_size(axis, ()))
            for axis in self.axes
        ]
        grid = np.array(np.meshgrid(*moves, indexing="ij")).reshape(len(moves), -1)
        places = np.ravel_multi_index(tuple(grid), self.sizes(counts), mode="clip")
        return np.where(grid.min(axis=0) < 0, -1, places).astype(np.int32)

    def penalty(self, level_counts: Sequence[int]) -> Floats:
        """Tension times the product of all axes' steps, plus stiffness times each curve's bends."""
        sizes = self.sizes(level_counts)
        steps = [
            curve_penalties(size)[0] if is_joined(axis) else np.eye(size)
            for axis, size in zip(self.axes, sizes, strict=True)
        ]
        penalty: Floats = self.tension * kronecker(steps)
        for at, axis in enumerate(self.axes):
            if is_joined(axis):
                factors = [*steps[:at], curve_penalties(sizes[at])[1], *steps[at + 1 :]]
                penalty += self.stiffness * kronecker(factors)
        return penalty


def kronecker(matrices: Sequence[Floats]) -> Floats:
    return reduce(lambda left, right: np.asarray(np.kron(left, right), np.float64), matrices)


def is_joined(axis: Axis) -> bool:
    return isinstance(axis, Curve) and axis.joined


def axis_size(axis: Axis, level_counts: Sequence[int]) -> int:
    if isinstance(axis, Levels):
        return level_counts[axis.category]
    return len(axis.knots) if isinstance(axis, Curve) else 1


@cache
def curve_penalties(knots: int) -> tuple[Floats, Floats]:
    """Penalties on a curve's steps and on its bends, scaled to mean the same for any knot count."""
    identity = np.eye(knots)
    first, second = np.diff(identity, 1, axis=0), np.diff(identity, 2, axis=0)
    steps = (knots - 1) * first.T @ first + _PULL_TO_ZERO / knots * identity
    return steps, (knots - 1) ** 3 * second.T @ second


def block_sizes(bases: Sequence[Basis], level_counts: Sequence[int]) -> list[int]:
    """A block is the slots of one category or one basis. The categories come first."""
    return [*level_counts, *(basis.size(level_counts) for basis in bases)]


def entry_blocks(bases: Sequence[Basis], categories: int) -> Codes:
    """The block of each entry."""
    counts = [1] * categories + [basis.entry_count for basis in bases]
    return np.arange(len(counts), dtype=np.int32).repeat(counts)


def all_entries(
    bases: Sequence[Basis], columns: Sequence[Floats], codes: Codes, level_counts: Sequence[int]
) -> Entries:
    """Slots within each block. The categories' loads are all 1, and are left out."""
    if not bases or not codes.shape[1]:
        count = sum(basis.entry_count for basis in bases)
        slots = np.zeros((len(codes) + count, 0), np.int32) if bases else codes
        return Entries(slots, np.zeros((count, codes.shape[1])))
    parts = [basis.entries(columns, codes, level_counts) for basis in bases]
    return Entries(
        np.concatenate([codes, *(part.slots for part in parts)]),
        np.concatenate([part.loads for part in parts]),
    )
