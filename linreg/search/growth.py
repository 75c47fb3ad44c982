"""Grow a model on one scale of the target: slopes, then curves, then interactions."""

from collections.abc import Iterable, Mapping, Sequence
from math import log

import numpy as np

from linreg.base.arrays import Floats
from linreg.search.background import Background
from linreg.search.evidence import USUAL_STIFFNESS, Fit
from linreg.search.screen import score_curve, score_products
from linreg.search.terms import Sample, Term

Columns = tuple[int, ...]

MOST_COEFFICIENTS, MOST_SEGMENTS = 1200, 192
# What one round may try.
ROUND_CURVES, ROUND_PRODUCTS, ROUND_COEFFICIENTS = 24, 10, 400
FIRST_PRODUCT_SIZE = 260
# The log evidence that a curve, each further axis, and a slope's tails must bring.
CURVE_COST, AXIS_COST, TAIL_COST = 0.5, 2.0, 2.0
# A basis must also bring this much for each row, which is 0.03% of the error.
LEAST_GAIN = 3e-4
# The shares of its coefficients that a basis uses when its knots are halved, and doubled.
ROOMY, CROWDED = 0.2, 0.25
# The shares of the squared error that are worth twice the knots, and slopes without limits.
KNOT_PRICE, LIMIT_PRICE = 0.002, 0.05
CANCELLING = 2.0


class Growth:
    """A fit that changes in rounds. The leave-one-out error decides whether a round stands."""

    def __init__(
        self,
        sample: Sample,
        target: Floats,
        linear: Fit,
        backgrounds: Mapping[int, Background],
        total_rows: int,
    ) -> None:
        self.sample, self.backgrounds, self.total_rows = sample, backgrounds, total_rows
        self.target = self.remainder = self.residuals = self.left_out = target
        self.offsets = {key: np.zeros(sample.rows) for key in backgrounds}
        self.background_ridges: dict[int, float] = {}
        self.tried: set[tuple[Columns, int]] = set()
        self.costs: dict[Columns, float] = {}
        self.fit = linear.changed([], {})
        for steps in (1, 1, 1, 1) if backgrounds else (4,):
            self._settle(steps)

    @property
    def bases(self) -> dict[Columns, Term]:
        return {term.columns: term for term in self.fit.terms if term.kind == "basis"}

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
        new = self._affordable(((key, self._first_segments(key)) for key in ranked), ROUND_CURVES)
        self._select(new, CURVE_COST, hurdle=0.0 if bases else log(len(numbers) + 1) + 1)

    def force_curves(self, numbers: Sequence[int]) -> None:
        new = [self.sample.basis((number,), self._first_segments((number,))) for number in numbers]
        self.fit = self._with(new)
        self._settle(8)

    def add_products(self, modes: Mapping[Columns, Floats]) -> None:
        """Try pairs of columns, and each pair in the model times a third column."""
        if len(modes) < 2:
            return
        factors, bases = dict(modes), self.bases
        for columns, term in bases.items():
            if len(columns) == 2:
                effect = self.fit.effect(term)
                factors[columns] = (effect - effect.mean())[None]
        scores = score_products(factors, modes, self.sample.weights * self.residuals)
        scores = {key: score / (len(key) - 1) for key, score in scores.items() if key not in bases}
        # The best of many useless candidates has about this much evidence by chance.
        chance = log(len(modes) ** 2 / 2) - 2
        cost = max(AXIS_COST, chance)
        ranked = _ranked(scores, max(cost, LEAST_GAIN * self.sample.rows) / 2)
        new = self._affordable(((key, self._first_segments(key)) for key in ranked), ROUND_PRODUCTS)
        self._select(new, cost, hurdle=chance + (0 if bases else 3))

    def refine(self) -> bool:
        """Double the knots of crowded bases, and say whether that helped."""
        use = self._use()
        crowded = [t for t in use if use[t] > CROWDED and 2 * t.segments <= MOST_SEGMENTS]
        wanted = [(t.columns, 2 * t.segments) for t in sorted(crowded, key=lambda t: -use[t])]
        new = self._affordable(wanted, len(wanted))
        price = KNOT_PRICE * self.sample.rows / self.total_rows
        return bool(new) and self._adopt(self._with(new), -price)

    def coarsen(self) -> None:
        """Take knots from the curves that have no use for them."""
        new = []
        for term, use in self._use().items():
            segments = term.segments
            while segments > 6 and use * term.size < ROOMY * segments:
                segments //= 2
            if self.sample.size(term.columns, segments) < term.size:
                new.append(self.sample.basis(term.columns, segments))
        if new:
            self._adopt(self._with(new), KNOT_PRICE)

    def limit_slopes(self, numbers: Sequence[int]) -> None:
        """Let these numbers, and the curved ones, level off unless their tails show a slope."""
        bases, strengths = self.bases, self.fit.strengths_by_term()
        slopes = [
            term
            for term in strengths
            if term.kind == "slope" and (term.columns in bases or term.columns[0] in numbers)
        ]
        # Slopes far larger than the target cancel each other, which limits would upset.
        sizes = [self.fit.coefficients[self.fit.spans[t]] for t in slopes if t.columns not in bases]
        if np.square(sizes).sum() > CANCELLING:
            slopes = [term for term in slopes if term.columns in bases]
        if not slopes:
            return
        twins = {
            t: self.sample.limited_slope(t.columns[0]) for t in slopes if t.columns not in bases
        }
        fit = self.fit.changed([], {twin: strengths[slope] for slope, twin in twins.items()})
        fit.tune(self.remainder, 0)
        weak, strong = fit.weak_terms(dict.fromkeys(slopes, TAIL_COST))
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

    def _first_segments(self, columns: Columns) -> int:
        if len(columns) == 1:
            return 12 if self.sample.rows < 500 else 24
        choices = (4, 2) if len(columns) == 2 else (2,)
        return next((s for s in choices if self.sample.size(columns, s) <= FIRST_PRODUCT_SIZE), 1)

    def _use(self) -> dict[Term, float]:
        """The share of its coefficients that each basis would use, given all the training rows."""
        more, freedom = self.total_rows / self.sample.rows, self.fit.freedom
        freedom = freedom * more / (1 + freedom * (more - 1))
        return {term: float(freedom[self.fit.spans[term]].mean()) for term in self.bases.values()}

    def _affordable(self, wanted: Iterable[tuple[Columns, int]], most: int) -> list[Term]:
        """The first of the wanted bases that are untried and fit within the budgets."""
        room = min(MOST_COEFFICIENTS - len(self.fit.gram), ROUND_COEFFICIENTS)
        sizes = {columns: term.size for columns, term in self.bases.items()}
        terms: list[Term] = []
        for columns, segments in wanted:
            extra = self.sample.size(columns, segments) - sizes.get(columns, 0)
            if 0 < extra <= room and (columns, segments) not in self.tried:
                self.tried.add((columns, segments))
                room -= extra
                terms.append(self.sample.basis(columns, segments))
                if len(terms) == most:
                    break
        return terms

    def _with(self, new: Sequence[Term]) -> Fit:
        """The fit with new bases, each replacing any basis on the same columns."""
        old, strengths = self.bases, self.fit.strengths_by_term()
        starts = {}
        for term in new:
            tension = 2.0 / len(term.columns)
            fresh = tension, tension * USUAL_STIFFNESS
            starts[term] = strengths[old[term.columns]] if term.columns in old else fresh
        return self.fit.changed([old[t.columns] for t in new if t.columns in old], starts)

    def _select(self, new: Sequence[Term], cost: float, hurdle: float) -> None:
        """Keep the bases that pay their cost, if the new ones' surplus clears the hurdle."""
        if not new:
            return
        for term in new:
            own = cost + AXIS_COST * (len(term.columns) > 2)
            self.costs[term.columns] = max(own, LEAST_GAIN * self.sample.rows)
        fit = self._with(new)
        fit.tune(self.remainder, 3)
        costs = {term: self.costs[term.columns] for term in fit.terms if term.kind == "basis"}
        weak, evidence = fit.weak_terms(costs)
        if sum(evidence[term] - costs[term] for term in new if term in evidence) > hurdle:
            self._adopt(fit.changed(weak, {}), 0.0)

    def _adopt(self, fit: Fit, tolerance: float) -> bool:
        """Take the fit unless it raises the leave-one-out loss by more than a share."""
        fit.tune(self.remainder, 2)
        residuals, left_out = fit.residuals(self.remainder)
        if np.average(left_out**2, weights=self.sample.weights) >= (1 + tolerance) * self.loss:
            return False
        self.fit, self.residuals, self.left_out = fit, residuals, left_out
        if self.backgrounds:
            self._settle(0)
        return True


def _ranked(scores: Mapping[Columns, float], least: float) -> list[Columns]:
    passed = [key for key, score in scores.items() if score > least]
    return sorted(passed, key=lambda key: (-round(scores[key], 2), key))[:100]
