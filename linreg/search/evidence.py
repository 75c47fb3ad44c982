"""A penalised fit whose strengths maximise the marginal likelihood, or evidence."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from linreg.base.arrays import Codes, Floats
from linreg.search.components import Component
from linreg.search.kernels import combine, cross_products, project, quadratic_forms

# Bounds on a strength for each row: the lower keeps the equations solvable.
WEAKEST, STRONGEST = 1e-10, 1e4
# Degrees of freedom with which a strength is drawn to that of the components of its kind.
# It grows with their number for each row, as more of them then stand out by chance.
POOLING, WIDE_POOLING = 3.0, 15.0
# The same for a stiffness, which is drawn to this multiple of its component's tension.
BEND_POOLING, USUAL_STIFFNESS = 0.3, 0.015
# Components are chosen to fit these very rows, so strengths are tuned as if the noise were larger.
# Not a category's: with few rows for each level, that would erase real differences between them.
CAUTION = 1.25
# With this many rows for each coefficient, the mean leverage can stand in for each row's own.
ROWS_FOR_MEAN_LEVERAGE = 20


class Posterior:
    """Components with their cross-products and strengths. `tune` fills in the solution."""

    index: Codes
    value: Floats
    coefficients: Floats
    freedom: Floats
    noise: float
    _penalty: Floats
    _root: Floats

    def __init__(self, weights: Floats, unpenalised: frozenset[str]) -> None:
        self.weights, self.unpenalised = weights, unpenalised
        self.components: list[Component] = []
        self.spans: dict[Component, slice] = {}
        self.strengths = np.zeros((0, 2))
        self.gram = np.zeros((0, 0))

    def changed(
        self, drop: Sequence[Component], add: Mapping[Component, tuple[float, float]]
    ) -> "Posterior":
        """A fit without some components and with others, which start from the given strengths."""
        stays = np.array([each not in drop for each in self.components], bool)
        kept = np.flatnonzero(np.repeat(stays, [each.size for each in self.components] or 0))
        fit = copy(self)
        fit.components = [each for each in self.components if each not in drop] + list(add)
        edges = pairwise(accumulate((each.size for each in fit.components), initial=0))
        fit.spans = {each: slice(*edge) for each, edge in zip(fit.components, edges, strict=True)}
        fit.strengths = np.vstack([self.strengths[stays], *add.values()])
        fit.index = np.empty(
            (sum(len(each.index) for each in fit.components), len(fit.weights)), np.int32
        )
        np.concatenate([each.index for each in fit.components], out=fit.index)
        starts = [span.start for each, span in fit.spans.items() for _ in each.index]
        fit.index += np.array(starts, np.int32)[:, None]
        fit.value = np.concatenate([each.value for each in fit.components])
        size = fit.spans[fit.components[-1]].stop
        fit.gram = np.zeros((size, size))
        if add:
            first = len(fit.index) - sum(len(each.index) for each in add)
            cross_products(fit.index, fit.value, fit.weights, first, fit.gram)
            fit.gram = fit._rotate(fit._rotate(fit.gram + fit.gram.T).T)
        fit.gram[: len(kept), : len(kept)] = self.gram[np.ix_(kept, kept)]
        return fit

    def _rotate(self, array: Floats, back: bool = False) -> Floats:
        out = array.copy()
        for each, span in self.spans.items():
            if each.rotation is not None:
                out[span] = (each.rotation if back else each.rotation.T) @ out[span]
        return out

    def tune(self, target: Floats, steps: int) -> None:
        """Solve, taking Fellner-Schall steps on the strengths."""
        rows, starts = len(target), [span.start for span in self.spans.values()]
        sizes = [each.size for each in self.components]
        bends = np.concatenate([each.bends for each in self.components])
        kinds = np.array([each.kind for each in self.components])
        caution = np.repeat(np.where(kinds == "category", 1.0, CAUTION), sizes)
        fixed = np.isin(kinds, list(self.unpenalised))
        pools = [kinds == kind for kind in ("slope", "missing", "category") if kind in kinds]
        moments = self._rotate(project(self.index, self.value, self.weights * target, len(bends)))
        total = float(self.weights @ target**2)
        self.strengths[fixed] = WEAKEST * rows
        for step in range(steps + 1):
            tension, stiffness = np.repeat(self.strengths, sizes, axis=0).T
            self._penalty = tension + stiffness * bends
            system = self.gram.copy().T
            system[np.diag_indices(len(bends))] += self._penalty
            factor = cholesky(system, lower=True, overwrite_a=True, check_finite=False)
            self.coefficients = cho_solve((factor, True), moments, check_finite=False)
            self._root = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
            variances = np.einsum("ij,ij->j", self._root, self._root)
            self.freedom = np.maximum(1 - self._penalty * variances, 1e-12)
            self.noise = max(total - float(self.coefficients @ moments), 1e-12 * total) / (rows - 1)
            if step == steps:
                return
            share, squares = (
                tension / self._penalty,
                self.coefficients**2 / (caution * self.noise) + 1e-30,
            )
            used = np.add.reduceat(self.freedom * share, starts)
            spent = np.add.reduceat(squares, starts)
            for pool in pools:
                pooling = POOLING + WIDE_POOLING * pool.sum() / rows
                spent[pool] += pooling * spent[pool].sum() / used[pool].sum()
                used[pool] += pooling
            tension = np.clip(used / spent, WEAKEST * rows, STRONGEST * rows)
            used = np.add.reduceat(self.freedom * (1 - share), starts) + BEND_POOLING
            spent = np.add.reduceat(squares * bends, starts)
            stiffness = used / (spent + BEND_POOLING / (USUAL_STIFFNESS * tension))
            self.strengths[~fixed] = np.column_stack([tension, stiffness])[~fixed]

    def weak_components(
        self, costs: Mapping[Component, float]
    ) -> tuple[list[Component], dict[Component, float]]:
        """Remove, weakest first, those whose log evidence given the rest is below their cost.

        Returns those components, and the evidence for the others.
        """
        if not costs:
            return [], {}
        chosen = np.r_[tuple(self.spans[each] for each in costs)]
        edges = pairwise(accumulate((each.size for each in costs), initial=0))
        spans = {each: slice(*edge) for each, edge in zip(costs, edges, strict=True)}
        # In units of the prior's deviation, the evidence is a ratio of two densities at zero.
        scale = np.sqrt(self._penalty[chosen])
        root = self._root[:, chosen] * scale
        covariance = root.T @ root + 1e-13 * np.eye(len(chosen))
        mean = self.coefficients[chosen] * scale / np.sqrt(self.noise)

        def weigh(each: Component) -> tuple[float, Floats, Floats]:
            factor, failed = lapack.dpotrf(covariance[spans[each], spans[each]], lower=True)
            if failed:  # The rows fix it more exactly than rounding can show.
                return np.inf, factor, mean
            scores = lapack.dtrtrs(factor, mean[spans[each]], lower=True)[0]
            evidence = scores @ scores / 2 + np.log(factor.diagonal()).sum()
            return evidence, factor, scores

        weak, strong = [], {}
        for each in sorted(costs, key=lambda each: weigh(each)[0] - costs[each]):
            evidence, factor, scores = weigh(each)
            if evidence >= costs[each]:
                strong[each] = evidence
                continue
            weak.append(each)
            link = solve_triangular(factor, covariance[spans[each]], lower=True, check_finite=False)
            mean -= scores @ link
            covariance -= link.T @ link
        return weak, strong

    def strengths_by_component(self) -> dict[Component, tuple[float, float]]:
        pairs = zip(self.components, self.strengths.tolist(), strict=True)
        return {each: (tension, stiffness) for each, (tension, stiffness) in pairs}

    def effect(self, component: Component) -> Floats:
        own = self.coefficients[self.spans[component]]
        own = own if component.rotation is None else component.rotation @ own
        effect: Floats = combine(component.index, component.value, own)
        return effect

    def residuals(self, target: Floats) -> tuple[Floats, Floats]:
        """Each row's error, and its error had it been left out of the fit."""
        errors = target - combine(self.index, self.value, self._rotate(self.coefficients, True))
        if _telling_rows(target) > ROWS_FOR_MEAN_LEVERAGE * len(self.gram):
            return errors, errors / (1 - self.freedom.sum() / len(target))
        root = self._rotate(self._root.T, back=True)
        leverage = self.weights * quadratic_forms(self.index, self.value, root @ root.T)
        return errors, errors / np.maximum(1 - leverage, 1e-9)


def _telling_rows(centred: Floats) -> float:
    """How many normal values would fix the variance as well. A few wild ones make it small."""
    squares = centred**2
    return min(len(centred), 3 * float(squares.sum()) ** 2 / (float(squares @ squares) or 1.0))
