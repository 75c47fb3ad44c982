"""Grow a model on one scale of the target: slopes, then curves, then interactions."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import log, sqrt

import numpy as np

from linreg.base import limits
from linreg.base.arrays import Floats
from linreg.search.background import JOINT_LEVELS, Background
from linreg.search.components import Component, SearchRows
from linreg.search.evidence import USUAL_STIFFNESS, Posterior
from linreg.search.screen import column_modes, explained, score_code, score_curve, score_products

Columns = tuple[int, ...]

# The budget of coefficients: one for so many rows, within these bounds. A round may add a share.
ROWS_A_COEFFICIENT, BUDGETS, ROUND_SHARE = 4, (1200, 2000), 1 / 3
MOST_SEGMENTS = 192
# A number may be a code if it has this many values. Codes have a budget of their own.
FEWEST_CODES, MOST_CODES = 8, 1500
# What one round may try.
ROUND_CURVES, ROUND_CODES, ROUND_PRODUCTS = 24, 2, 10
FIRST_PRODUCT_SIZE = 260
SURFACE_CURVES, SURFACE_SEGMENTS = 3, 8
# The log evidence asked of a curve, a code or surface, each further axis, and a slope's tails.
CURVE_COST, CODE_COST, AXIS_COST, TAIL_COST = 0.5, 8.0, 2.0, 2.0
# A basis must also bring this much for each row, which is 0.03% of the error.
LEAST_GAIN = 3e-4
# The shares of its coefficients that a basis uses when its knots are halved, and doubled.
ROOMY, CROWDED = 0.2, 0.25
# The shares of the squared error that are worth twice the knots, and slopes without limits.
KNOT_PRICE, LIMIT_PRICE = 0.002, 0.05
# The share of the squared error that each further knot, or value of a code, must promise.
COEFFICIENT_PRICE = 5e-5
# The further log evidence asked of a first basis: one for so many rows, up to a bound.
ROWS_FOR_SURETY, SURETY = 200, 6.0
# The sum of squared standard slopes beyond which they must be cancelling each other.
CANCELLING = 2.0
# With fewer rows than this for each number, even tails that look short cannot be trusted.
FEW_ROWS_A_SLOPE = 5
FIRST_STEPS = 10


class Growth:
    """A fit that changes in rounds. The leave-one-out error decides whether a round stands."""

    def __init__(
        self,
        sample: SearchRows,
        target: Floats,
        linear: Posterior,
        backgrounds: Mapping[int, Background],
        total_rows: int,
    ) -> None:
        self.sample, self.backgrounds, self.total_rows = sample, backgrounds, total_rows
        self.allowance = _allowance(sample)
        self.target = self.remainder = self.residuals = self.left_out = target
        self.offsets = {key: np.zeros(sample.rows) for key in backgrounds}
        self.background_ridges: dict[int, float] = {}
        self.tried: set[tuple[Columns, int]] = set()
        self.costs: dict[Columns, float] = {}
        self.fit = linear.changed([], {})
        for steps in (1, 1, 1, 1) if backgrounds else (FIRST_STEPS,):
            self._settle(steps)

    @property
    def bases(self) -> dict[Columns, Component]:
        return {each.columns: each for each in self.fit.components if each.kind == "basis"}

    @property
    def loss(self) -> float:
        return float(np.average(self.left_out**2, weights=self.sample.weights))

    def add_curves(self, numbers: Sequence[int]) -> None:
        bases = self.bases
        scores: dict[Columns, float] = {
            (number,): score_curve(self.sample, number, self.residuals)
            for number in numbers
            if (number,) not in bases
        }
        # Curves that are worth little alone often help together, so the screen is lenient.
        ranked = _ranked(scores, (LEAST_GAIN * self.sample.rows - 1) / 2)
        self._select(self._first_bases(ranked, ROUND_CURVES), CURVE_COST, self._single_hurdle)

    def add_codes(self, numbers: Sequence[int], most_values: int) -> None:
        """Give an effect to each value of a number that names something, such as a shop."""
        sample, bases = self.sample, self.bases
        counts = {
            number: len(sample.ladder(number)[0])
            for number in numbers
            if number not in sample.clocks[:1]
        }
        scores: dict[Columns, float] = {
            (sample.first_code + number,): score_code(sample, number, self.residuals)
            - COEFFICIENT_PRICE * sample.rows * count / 2
            for number, count in counts.items()
            if (sample.first_code + number,) not in bases
            and FEWEST_CODES <= count <= min(most_values, sample.rows / 2)
        }
        ranked = _ranked(scores, CODE_COST / 2)
        new = self._affordable(((key, 1) for key in ranked), ROUND_CODES, MOST_CODES)
        self._select(new, CODE_COST, self._single_hurdle)

    def force_curves(self, numbers: Sequence[int]) -> None:
        new = [self.sample.basis((number,), self._first_segments((number,))) for number in numbers]
        self.fit = self._with(new)
        self._settle(8)

    def add_products(self, modes: Mapping[Columns, Floats]) -> None:
        """Try pairs of columns, and each pair in the model times a third column."""
        if len(modes) < 2:
            return
        bases = self.bases
        modes = dict(modes) | {
            key: column_modes(self.sample, key[0])
            for key, basis in bases.items()
            if self._is_code(key) and basis.size <= JOINT_LEVELS
        }
        factors = dict(modes)
        for columns, each in bases.items():
            if len(columns) == 2:
                effect = self.fit.effect(each)
                factors[columns] = (effect - effect.mean())[None]
        scores = score_products(factors, modes, self.sample.weights * self.residuals)
        scores = {key: score / (len(key) - 1) for key, score in scores.items() if key not in bases}
        clocks = {at + shift for at in self.sample.clocks for shift in (0, self.sample.first_code)}
        scores = {key: score for key, score in scores.items() if len(clocks & {*key}) < 2}
        # The best of many useless candidates has about this much evidence by chance.
        chance = log(len(modes) ** 2 / 2) - 2
        cost = max(AXIS_COST, chance)
        ranked = _ranked(scores, max(cost, LEAST_GAIN * self.sample.rows) / 2)
        self._select(self._first_bases(ranked, ROUND_PRODUCTS), cost, chance + self._hurdle(3))

    def add_surfaces(self) -> None:
        """Try fine products of the strongest curves: the screen sees only broad patterns."""
        sample, bases = self.sample, self.bases
        effects: dict[int, Floats] = {}
        for each in self.fit.components:
            if each.columns in bases and len(each.columns) == 1 and each.kind != "missing":
                effects[each.columns[0]] = effects.get(each.columns[0], 0) + self.fit.effect(each)
        curved = [at for at in effects if at < sample.number_count and at not in sample.clocks]
        strongest = sorted(sorted(curved, key=lambda at: -effects[at].var())[:SURFACE_CURVES])
        wanted = ((key, SURFACE_SEGMENTS) for key in combinations(strongest, 2) if key not in bases)
        new = [
            each
            for each in self._affordable(wanted, ROUND_PRODUCTS, self._room)
            if explained(each, sample.weights, self.residuals) > each.size
        ]
        self._select(new, CODE_COST, 0.0)

    def refine(self) -> bool:
        """Double the knots of crowded bases, and say whether that helped."""
        use = self._use()
        crowded = [
            each for each in use if use[each] > CROWDED and 2 * each.segments <= MOST_SEGMENTS
        ]
        wanted = (
            (basis.columns, 2 * basis.segments)
            for basis in sorted(crowded, key=lambda basis: -use[basis])
            if self._wants_knots(basis) and not self._is_fine_in_time(basis)
        )
        new = self._affordable(wanted, len(crowded), self._room)
        price = KNOT_PRICE * self.sample.rows / self.total_rows
        return bool(new) and self._adopt(self._with(new), -price)

    def _is_fine_in_time(self, basis: Component) -> bool:
        """Rows of one day share their noise, which a finer product with time would only follow."""
        is_timed = any(at in self.sample.clocks for at in basis.columns)
        return is_timed and basis.segments >= {1: MOST_SEGMENTS, 2: 8}.get(len(basis.columns), 1)

    def coarsen(self) -> None:
        """Take knots from the curves that have no use for them."""
        new = []
        for each, use in self._use().items():
            segments = each.segments
            while segments > 6 and use * each.size < ROOMY * segments:
                segments //= 2
            if self.sample.size(each.columns, segments) < each.size:
                new.append(self.sample.basis(each.columns, segments))
        if new:
            self._adopt(self._with(new), KNOT_PRICE)

    def limit_slopes(self, numbers: Sequence[int]) -> None:
        """Let curved numbers, and long-tailed ones of these, level off unless the tails slope."""
        bases, strengths = self.bases, self.fit.strengths_by_component()
        if self.total_rows >= FEW_ROWS_A_SLOPE * len(numbers):
            numbers = [
                number for number in numbers if _is_long_tailed(self.sample.standard[number])
            ]
        slopes = [
            each
            for each in strengths
            if each.kind == "slope" and (each.columns in bases or each.columns[0] in numbers)
        ]
        # Slopes far larger than the target cancel each other, which limits would upset.
        sizes = [
            self.fit.coefficients[self.fit.spans[each]]
            for each in slopes
            if each.columns not in bases
        ]
        if np.square(sizes).sum() > CANCELLING:
            slopes = [each for each in slopes if each.columns in bases]
        if not slopes:
            return
        twins = {
            each: self.sample.limited_slope(each.columns[0])
            for each in slopes
            if each.columns not in bases
        }
        fit = self.fit.changed([], {twin: strengths[slope] for slope, twin in twins.items()})
        fit.tune(self.remainder, 0)
        weak, strong = fit.weak_components(dict.fromkeys(slopes, TAIL_COST))
        idle = weak + [twins[slope] for slope in strong if slope in twins]
        self._adopt(fit.changed(idle, {}), LIMIT_PRICE)

    def _settle(self, steps: int) -> None:
        """Let the backgrounds and then the fit explain what the others leave."""
        for key, background in self.backgrounds.items():
            partial = self.residuals + self.offsets[key]
            self.offsets[key], self.background_ridges[key] = background.explain(partial)
            self.residuals = partial - self.offsets[key]
        self.remainder = self.target - sum(self.offsets.values())
        self.fit.tune(self.remainder, steps)
        self.residuals, self.left_out = self.fit.residuals(self.remainder)

    def _wants_knots(self, basis: Component) -> bool:
        """Whether the residuals show enough detail to pay for twice the knots."""
        sample, segments = self.sample, 2 * basis.segments
        extra = sample.size(basis.columns, segments) - basis.size
        if not 0 < extra <= self._room or (basis.columns, segments) in self.tried:
            return False
        price = COEFFICIENT_PRICE * sample.rows * extra
        if price < sqrt(2 * extra):  # so few rows could not show it
            return True
        finer = sample.basis(basis.columns, segments)
        return bool(explained(finer, sample.weights, self.residuals) > extra + price)

    def _hurdle(self, chance: float) -> float:
        """What the first basis must bring, so that a straight table stays straight."""
        return 0.0 if self.bases else chance + min(SURETY, self.sample.rows / ROWS_FOR_SURETY)

    @property
    def _single_hurdle(self) -> float:
        return self._hurdle(log(self.sample.number_count + 1) + 0.5)

    @property
    def _room(self) -> int:
        """The coefficients that this round may add, other than for codes."""
        codes = sum(basis.size for key, basis in self.bases.items() if self._is_code(key))
        budget = int(np.clip(self.sample.rows // ROWS_A_COEFFICIENT, *BUDGETS))
        return min(int(ROUND_SHARE * budget), budget + codes - len(self.fit.gram))

    def _first_bases(self, ranked: Sequence[Columns], most: int) -> list[Component]:
        wanted = ((key, self._first_segments(key)) for key in ranked)
        return self._affordable(wanted, most, self._room)

    def _is_code(self, columns: Columns) -> bool:
        return columns[0] >= self.sample.first_code and len(columns) == 1

    def _first_segments(self, columns: Columns) -> int:
        if len(columns) == 1:
            # Many rows make each knot dear, and can show where more are needed.
            return 24 if 500 <= self.sample.rows < 20_000 else 12
        choices = (4, 2) if len(columns) == 2 else (2,)
        return next((s for s in choices if self.sample.size(columns, s) <= FIRST_PRODUCT_SIZE), 1)

    def _use(self) -> dict[Component, float]:
        """The share of its coefficients that each basis would use, given all the training rows."""
        more, freedom = self.total_rows / self.sample.rows, self.fit.freedom
        freedom = freedom * more / (1 + freedom * (more - 1))
        return {each: float(freedom[self.fit.spans[each]].mean()) for each in self.bases.values()}

    def _affordable(
        self, wanted: Iterable[tuple[Columns, int]], most: int, room: int
    ) -> list[Component]:
        """The first of the wanted bases that are untried and add at most `room` coefficients."""
        room = min(room, self.allowance - sum(basis.size for basis in self.bases.values()))
        sizes = {columns: each.size for columns, each in self.bases.items()}
        components: list[Component] = []
        for columns, segments in wanted:
            extra = self.sample.size(columns, segments) - sizes.get(columns, 0)
            if 0 < extra <= room and (columns, segments) not in self.tried:
                self.tried.add((columns, segments))
                room -= extra
                components.append(self.sample.basis(columns, segments))
                if len(components) == most:
                    break
        return components

    def _with(self, new: Sequence[Component]) -> Posterior:
        """The fit with new bases, each replacing any basis on the same columns."""
        old, strengths = self.bases, self.fit.strengths_by_component()
        starts = {}
        for each in new:
            tension = 2.0 / len(each.columns)
            fresh = tension, tension * USUAL_STIFFNESS
            starts[each] = strengths[old[each.columns]] if each.columns in old else fresh
        return self.fit.changed([old[each.columns] for each in new if each.columns in old], starts)

    def _select(self, new: Sequence[Component], cost: float, hurdle: float) -> None:
        """Keep the bases that pay their cost, if the new ones' surplus clears the hurdle."""
        if not new:
            return
        for each in new:
            own = cost + AXIS_COST * (len(each.columns) > 2)
            self.costs[each.columns] = max(own, LEAST_GAIN * self.sample.rows)
        fit = self._with(new)
        fit.tune(self.remainder, _steps(fit) + 1)
        costs = {each: self.costs[each.columns] for each in fit.components if each.kind == "basis"}
        weak, evidence = fit.weak_components(costs)
        if sum(evidence[each] - costs[each] for each in new if each in evidence) > hurdle:
            self._adopt(fit.changed(weak, {}), 0.0)

    def _adopt(self, fit: Posterior, tolerance: float) -> bool:
        """Take the fit unless it raises the leave-one-out loss by more than a share."""
        fit.tune(self.remainder, _steps(fit))
        residuals, left_out = fit.residuals(self.remainder)
        if np.average(left_out**2, weights=self.sample.weights) >= (1 + tolerance) * self.loss:
            return False
        self.fit, self.residuals, self.left_out = fit, residuals, left_out
        if self.backgrounds:
            self._settle(0)
        return True


def _steps(fit: Posterior) -> int:
    """A step costs the cube of the size, and a large fit's strengths have had many already."""
    return 2 if len(fit.gram) < 800 else 1


def _is_long_tailed(standard: Floats) -> bool:
    """Whether it reaches further than so many normal values would."""
    return bool(np.abs(standard).max() > sqrt(2 * log(len(standard))))


def _allowance(sample: SearchRows) -> int:
    """The coefficients that the stated limits leave for bases, less some for levels to come."""
    largest = max(sample.level_counts, default=1)
    others = sorted(sample.level_counts)[:-1]
    plain = 2 * sample.number_count + sum(n for n in others if not limits.is_linked(n, largest))
    return int(0.9 * min(limits.DENSE_COEFFICIENTS, limits.LEVEL_CELLS // largest) - plain)


def _ranked(scores: Mapping[Columns, float], least: float) -> list[Columns]:
    passed = [key for key, score in scores.items() if score > least]
    return sorted(passed, key=lambda key: (-round(scores[key], 2), key))[:100]
