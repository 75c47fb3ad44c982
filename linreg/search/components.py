"""The sampled rows, and the components that a search can build on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Literal

import numpy as np
from scipy.linalg import eigh

from linreg.base.arrays import Codes, Floats
from linreg.terms.bases import (
    Axis,
    Basis,
    Curve,
    Levels,
    Line,
    axis_size,
    curve_penalties,
    is_joined,
    kronecker,
)

Kind = Literal["intercept", "slope", "missing", "category", "basis"]

# Knots follow the quantiles, except for a share that is spread evenly to serve the tails. It grows
# with the rows, which the tails need to support knots.
EVEN_SHARES, ROWS_FOR_EVEN = (0.15, 0.45), 60_000
# Standard deviations from the mean at which a limited slope stops.
FENCE = 3.0


@dataclass(frozen=True, eq=False)
class Component:
    """Sparse columns, and a rotation of them under which the penalty is diagonal.

    A rotated coefficient's penalty is `tension + stiffness * bends`. `columns` counts the numbers
    first, then the categories, and then the numbers again, read as codes.
    """

    kind: Kind
    columns: tuple[int, ...]
    index: Codes
    value: Floats
    bends: Floats
    rotation: Floats | None = None
    axes: tuple[Axis, ...] = ()
    segments: int = 0

    @property
    def size(self) -> int:
        return len(self.bends)


@cache
def curve_modes(knots: int) -> tuple[Floats, Floats]:
    """The bends and the shapes of a curve's independent modes, smoothest first."""
    steps, bends = curve_penalties(knots)
    amounts, shapes = eigh(bends, steps)
    amounts[:2] = 0.0
    shapes[:, 0] = 1.0 / np.sqrt(steps.sum())
    ramp = np.linspace(-1.0, 1.0, knots)
    shapes[:, 1] = ramp / np.sqrt(ramp @ steps @ ramp)
    return amounts, shapes


def single(kind: Kind, columns: tuple[int, ...], values: Floats) -> Component:
    return Component(kind, columns, np.zeros((1, len(values)), np.int32), values[None], np.zeros(1))


class SearchRows:
    """Rows with weights of mean 1. `standard` holds each number centred, scaled and filled."""

    clocks: Sequence[int] = ()

    def __init__(
        self, numbers: Floats, codes: Codes, level_counts: Sequence[int], weights: Floats
    ) -> None:
        self.numbers = np.ascontiguousarray(numbers.T)
        self.codes, self.level_counts = codes, level_counts
        self.weights = weights / weights.mean()
        self.rows, self.number_count = numbers.shape
        self.first_code = self.number_count + len(codes)
        self.missing = np.isnan(self.numbers)
        # Subtracting a value of the column first makes a constant column exactly zero.
        lowest = np.fmin.reduce(self.numbers, axis=1)
        self.standard = self.numbers - lowest[:, None]
        self.standard[self.missing] = 0.0
        present = np.array([self.weights.sum(where=~gaps) for gaps in self.missing])
        means = self.standard @ self.weights / np.where(present > 0, present, 1.0)
        self.standard -= means[:, None]
        self.standard[self.missing] = 0.0
        self.centres = lowest + means
        squares = np.einsum("ji,ji,i->j", self.standard, self.standard, self.weights)
        self.scales = np.sqrt(squares / self.rows)
        self.standard /= np.where(self.scales > 0, self.scales, 1.0)[:, None]
        self._ladders: dict[int, tuple[Floats, Floats]] = {}

    def ladder(self, number: int) -> tuple[Floats, Floats]:
        """A number's distinct values, and a place for each between 0 and 1."""
        if number not in self._ladders:
            values, counts = np.unique(
                self.numbers[number, ~self.missing[number]], return_counts=True
            )
            # A value that many rows share needs one knot, however many they are.
            counts = np.minimum(counts, max(1, self.rows // 10))
            ranks = np.cumsum(counts) - (counts + counts[0]) / 2
            even = (values - values[0]) / (values[-1] - values[0])
            share = np.clip(self.rows / ROWS_FOR_EVEN, *EVEN_SHARES)
            self._ladders[number] = values, share * even + (1 - share) * ranks / ranks[-1]
        return self._ladders[number]

    def axis(self, column: int, segments: int) -> Axis:
        """The column as an axis. Doubling `segments` keeps the knots and adds more between them."""
        if column >= self.first_code:
            number = column - self.first_code
            return Curve(number, tuple(self.ladder(number)[0].tolist()), joined=False)
        if column >= self.number_count:
            return Levels(column - self.number_count)
        values, places = self.ladder(column)
        if len(values) == 2 or segments == 1:
            centre, scale = float(self.centres[column]), float(self.scales[column])
            return Line(column, centre, scale, float(values[0]), float(values[-1]))
        if len(values) > segments + 1:
            positions = np.interp(np.linspace(0, 1, segments + 1), places, np.arange(len(values)))
            values = values[np.unique(positions.round().astype(int))]
        return Curve(column, tuple(values.tolist()))

    def size(self, columns: tuple[int, ...], segments: int) -> int:
        sizes = [axis_size(self.axis(column, segments), self.level_counts) for column in columns]
        return prod(map(int, sizes))

    def category(self, column: int) -> Component:
        """The levels that occur in the sample."""
        levels, codes = np.unique(self.codes[column - self.number_count], return_inverse=True)
        index = codes.astype(np.int32)[None]
        return Component("category", (column,), index, np.ones(index.shape), np.zeros(len(levels)))

    def limited_slope(self, number: int) -> Component:
        centre, scale = float(self.centres[number]), float(self.scales[number])
        axis = Line(number, centre, scale, centre - FENCE * scale, centre + FENCE * scale)
        index, value = axis.entries(self.numbers[number])
        return Component("slope", (number,), index, value, np.zeros(1), axes=(axis,))

    def basis(self, columns: tuple[int, ...], segments: int) -> Component:
        axes = tuple(self.axis(column, segments) for column in columns)
        index, value = Basis(axes).entries(list(self.numbers), self.codes, self.level_counts)
        bends, rotations = np.zeros(1), []
        for axis in axes:
            size = axis_size(axis, self.level_counts)
            modes = curve_modes(size) if is_joined(axis) else (np.zeros(size), np.eye(size))
            bends = np.add.outer(bends, modes[0]).ravel()
            rotations.append(modes[1])
        rotation = kronecker(rotations) if any(map(is_joined, axes)) else None
        return Component("basis", columns, index, value, bends, rotation, axes, segments)
