"""Prediction intervals from the errors on rows that the fit did not see. Plain NumPy.

A row's error, on the scale of the fit, is its spread times a draw from a table of quantiles.
The names of the fields are how a model file stores them.
"""

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Floats
from linreg.terms.design import Design
from linreg.terms.rows import Rows

_TAILS = np.array([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.35])
PROBABILITIES = np.concatenate([_TAILS, [0.5], 1 - _TAILS[::-1]])


class Profile(Struct):
    """A factor that is straight between knots, level beyond them, and 1 for a missing value."""

    knots: Floats
    factors: Floats

    def __call__(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), 1.0, np.interp(values, self.knots, self.factors))


class Doubts(Struct):
    """The variance that a row gains where the model knows little, as multiples of the noise's."""

    rows: int  # that the model trained on
    unseen: Floats  # for each category
    missing: Floats  # for each number
    outside: Floats  # for each number, when it lies a whole training range beyond that range

    def of_levels(self, design: Design, rows: Rows, left_out: int = 0) -> Floats:
        """`left_out` is 1 for training rows, whose level would be one row rarer without them."""
        variance = np.zeros(len(rows))
        for at in np.flatnonzero(self.unseen).tolist():
            counts = np.append(design.shares_of(at) * self.rows - left_out, 0).clip(0)
            variance += (1 / (counts + 1 / self.unseen[at]))[rows.codes[at]]
        return variance

    def of_numbers(self, design: Design, rows: Rows) -> Floats:
        variance, numbers = np.zeros(len(rows)), rows.numbers
        least, most = numbers.min(axis=0, initial=np.inf), numbers.max(axis=0, initial=-np.inf)
        is_usual = (least >= design.low) & (most <= design.high)
        for at in np.flatnonzero(design.matters[0] & ~is_usual):
            values, low, high = numbers[:, at], design.low[at], design.high[at]
            variance += np.isnan(values) * self.missing[at]
            if low < high:
                beyond = np.fmax(np.maximum(low - values, values - high), 0) / (high - low)
                variance += self.outside[at] * np.minimum(beyond, 1e50) ** 2
        return variance


class ErrorTable(Struct):
    """The distribution of errors over their spreads, for some predictions and between them."""

    knots: Floats
    quantiles: Floats  # knots × PROBABILITIES
    at_floor: Floats  # the share of rows whose target is at its floor

    def reach(self, predictions: Floats, level: float) -> Floats:
        """In spreads, down and up: 2 × rows. Minus infinity stands for the floor."""
        pairs = zip(self.quantiles, self.at_floor.tolist(), strict=True)
        reaches = np.array([_reach(quantiles, share, level) for quantiles, share in pairs])
        down, up, to_floor = (np.interp(predictions, self.knots, each) for each in reaches.T)
        return np.array([np.where(to_floor > 0.5, -np.inf, down), up])


class Calibration(Struct):
    doubts: Doubts
    by_prediction: Profile
    by_number: dict[int, Profile]
    by_level: dict[int, Floats]  # for a category, each level's factor
    table: ErrorTable
    floor: float | None  # the least target, if many rows have it, in the target's units

    def spread(self, design: Design, rows: Rows, predictions: Floats) -> Floats:
        doubt = self.doubts.of_levels(design, rows) + self.doubts.of_numbers(design, rows)
        spread = np.sqrt(1 + doubt) * self.by_prediction(predictions)
        for at, profile in self.by_number.items():
            spread *= profile(rows.numbers[:, at])
        for at, factors in self.by_level.items():
            spread *= np.append(factors, max(1.0, float(design.shares_of(at) @ factors)))[
                rows.codes[at]
            ]
        return np.asarray(spread)

    def margins(self, design: Design, rows: Rows, predictions: Floats, level: float) -> Floats:
        """What to add to each prediction for its lower bound, and for its upper: 2 × rows."""
        return self.table.reach(predictions, level) * self.spread(design, rows, predictions)

    def check(self, design: Design) -> None:
        """Raises `ValueError` unless it suits the design."""
        numbers, doubts, table = len(design.numbers), self.doubts, self.table
        profiles = (self.by_prediction, *self.by_number.values())
        if not (
            table.quantiles.shape == (len(table.knots), len(PROBABILITIES))
            and len(table.at_floor) == len(table.knots) > 0
            and len(doubts.missing) == len(doubts.outside) == numbers
            and len(doubts.unseen) == len(design.categories)
            and all(0 <= at < numbers for at in self.by_number)
            and all(len(each.knots) == len(each.factors) > 0 for each in profiles)
            and all(len(each) == design.level_counts[at] for at, each in self.by_level.items())
        ):
            raise ValueError("its intervals do not match its terms")


def _reach(quantiles: Floats, at_floor: float, level: float) -> tuple[float, float, bool]:
    """Equal tails, moved as little as it takes to hold an error of zero.

    The rows at the floor cannot be split, so they are all inside, or all outside.
    """
    at_zero = float(np.interp(0, quantiles, PROBABILITIES))
    below = min(max((1 - level) / 2, at_zero - level), at_zero)
    to_floor = below < at_floor and (at_zero <= level or at_floor + level >= 1)
    below = below if to_floor else max(below, at_floor)
    above = max(1 - level - (0 if to_floor else below), min((1 - level) / 2, PROBABILITIES[0]))
    down, up = _quantile(quantiles, below), -_quantile(-quantiles[::-1], above)
    return min(down, 0), max(up, 0), to_floor


def _quantile(quantiles: Floats, probability: float) -> float:
    """Straight in the log odds, which makes the tail beyond the table exponential."""
    odds = np.log(PROBABILITIES / (1 - PROBABILITIES))
    wanted = np.log(probability / (1 - probability))
    slope = (quantiles[3] - quantiles[0]) / (odds[3] - odds[0])
    return float(np.interp(wanted, odds, quantiles) + slope * min(wanted - odds[0], 0))
