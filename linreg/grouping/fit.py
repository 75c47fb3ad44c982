"""The groups' part of a fit: their deviations, errors, standard errors and intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from linreg.base.arrays import Floats
from linreg.base.deferred import Deferred
from linreg.base.settings import Tuning
from linreg.grouping.algebra import diagonals, inner, solved, times
from linreg.grouping.problem import GroupProblem, change_in_squares, squares_by_group
from linreg.grouping.solving import solve
from linreg.inference.calibrating import calibrate
from linreg.inference.unseen_errors import UnseenErrors, as_forecasts
from linreg.model.calibration import Calibration
from linreg.model.explanation import Explanation
from linreg.model.fitted import Model
from linreg.model.groups import Groups, GroupSpread, group_codes, level_columns, own_columns
from linreg.solvers.problem import Solution, Status, Step
from linreg.summaries.errors import squared_error
from linreg.terms.row_map import blocks
from linreg.terms.rows import Rows

_STATUSES: tuple[Status, ...] = ("converged", "not_converged", "diverged")
_FEWEST_ROWS = 3


@dataclass(eq=False)
class GroupFit:
    problem: GroupProblem
    estimates: Floats  # the pooled model's
    point: Floats

    @cached_property
    def groups(self) -> Groups:
        return self.problem.groups(self.point, self.estimates)

    @cached_property
    def squares(self) -> Floats | None:
        """Each group's squared residuals. With bases, the summary holds only their total."""
        problem = self.problem
        if problem.sums.bases:
            return None
        sums = squares_by_group(problem.design, self.estimates, self.groups, problem.sums)
        return sums / problem.unit

    @cached_property
    def squared_error(self) -> float:
        design, moments = self.problem.design, self.problem.pooled.moments
        if self.squares is not None:
            return float(self.squares.sum() / self.problem.count)
        change = change_in_squares(design, self.estimates, self.groups, self.problem.sums)
        return max(
            squared_error(design, self.estimates, moments) + change.sum() / moments.weight, 0
        )

    def _rmse(self, model: Model) -> Floats:
        """Each group's, in the target's units. NaN where that takes rows that are gone."""
        problem = self.problem
        if self.squares is not None and not model.response:
            return np.asarray(np.sqrt(self.squares * problem.unit / problem.sums.weights))
        if problem.pooled.rows is None:
            return np.full(len(problem.rows), np.nan)
        squares, weights = sum(problem.pooled.rows.map(partial(_tally, model)), np.zeros((2, 1)))
        return np.asarray(np.sqrt(squares / weights))

    def _variances(self, model: Model, *, robust: bool) -> Floats:
        """Of each group's coefficients. NaN where they would not be valid."""
        problem, rows = self.problem, self.problem.pooled.rows
        if self.squares is None or problem.is_penalised:
            return np.full(self.point.shape, np.nan)
        moves = problem.in_units(problem.whitening)
        if not (robust and rows):
            noise = self.squares / (problem.rows - problem.spent).clip(1)
            return np.asarray(noise[:, None] * (moves**2).sum(axis=2))

        def sandwich(batch: Rows) -> Floats:
            """HC3. A row of leverage 1 shows no residual, so what rests on it has no such error."""
            total = np.zeros(self.point.shape)
            for some in blocks(batch, moves[0].size):
                codes, weights = (
                    group_codes(model.design, some),
                    some.weight_column() / problem.unit,
                )
                columns = own_columns(model.design, some, problem.centres)
                whitened = times(problem.whitening[codes].transpose(0, 2, 1), columns)
                room, pulls = 1 - weights * inner(whitened, whitened), times(moves[codes], whitened)
                errors = weights * (some.target - model.linear(some)) / room.clip(1e-8)
                squares = (pulls * errors[:, None]) ** 2
                blind = np.flatnonzero(room < 1e-8)
                own = weights[blind, None] * pulls[blind] ** 2
                squares[blind] = np.where(own > 1e-8 * (moves[codes[blind]] ** 2).sum(2), np.nan, 0)
                np.add.at(total, codes, squares)
            return total

        return sum(rows.map(sandwich), np.zeros(self.point.shape))

    def by_level(self, model: Model, *, robust: bool) -> dict[str, dict[str, Any]]:
        """Each group's own regression."""
        problem, design = self.problem, self.problem.design
        assert design.by is not None
        values = problem.coefficients(self.point)
        margins = np.sqrt(self._variances(model, robust=robust))
        shown = problem.determined.copy()
        if problem.thresholds is not None:
            shown |= self.point != 0
        if problem.has_constant and design.unreferenced is not None:
            levels = dict(level_columns(design))[design.unreferenced]
            values[:, levels] += values[:, design.bias, None]
            shown[:, levels], shown[:, design.bias] = diagonals(problem.gram)[:, levels] > 0, False
        small, places = problem.is_small, problem.places
        values[small] = self.estimates[places] + self.groups.deviations[small]
        values[small, design.bias] += self.estimates[design.block(design.by)][small]
        shown[small], margins[small] = np.isin(places, design.reported), np.nan
        order = np.argsort(places != design.bias, kind="stable")
        names = np.array([design.names[at] for at in places[order]], object)
        return {
            level: {
                "rows": rows,
                "coefficients": dict(zip(names[kept], own[kept].tolist(), strict=True)),
                "standard_errors": dict(zip(names[kept], margin[kept].tolist(), strict=True)),
                "rmse": error,
                "pooled": is_small,
            }
            for level, rows, own, margin, kept, error, is_small in zip(
                design.levels[design.by].to_pylist(),
                problem.rows.tolist(),
                values[:, order],
                margins[:, order],
                shown[:, order],
                self._rmse(model).tolist(),
                small.tolist(),
                strict=True,
            )
        }

    @cached_property
    def _noise(self) -> tuple[float, Floats, Floats]:
        """The usual variance, and each group's squares and degrees of freedom with a prior's.

        The prior is as firm as the groups' variances are alike.
        """
        from scipy.special import polygamma

        problem, own = self.problem, ~self.problem.is_small
        freedom = (problem.counts - problem.spent).clip(0.5)
        usual = self.squared_error * problem.count / freedom.sum() + 1e-300
        if self.squares is None or own.sum() < 2:
            return usual, np.full(len(own), usual * 1e9), np.full(len(own), 1e9)
        usual = self.squares[own].sum() / freedom[own].sum() + 1e-300
        logs = np.log(self.squares[own] / freedom[own] / usual + 1e-6)
        excess = logs.var(ddof=1) - polygamma(1, freedom[own] / 2).mean()
        prior = 2 / max(excess, 2e-3) + 1
        return usual, self.squares + prior * usual, freedom + prior

    def completed(
        self, pooled: Model, explain: Callable[[], Explanation], sample: Callable[[], Rows] | None
    ) -> Model:
        """The pooled model with its groups, and with intervals and importance that know them."""
        known = pooled.uncertainty and replace(pooled.uncertainty, whitening=None)
        model = replace(pooled, uncertainty=known, groups=self._with_spread())
        if sample:
            model.calibration = Deferred(None, partial(self._calibration, replace(model), sample))
        model.explained = Deferred(None, partial(self._explained, explain))
        return model

    def _with_spread(self) -> Groups:
        problem, (usual, squares, freedom) = self.problem, self._noise
        spread = GroupSpread(
            np.sqrt(squares / freedom / usual),
            math.sqrt(max(self._pooled_error / usual, 1)),
            problem.centres,
            problem.whitening,
        )
        return replace(self.groups, spread=spread)

    @cached_property
    def _pooled_error(self) -> float:
        """The mean squared residual, had every row's group been unseen."""
        design, unseen = self.problem.design, self.estimates.copy()
        assert design.by is not None
        effects = unseen[design.block(design.by)]
        effects[:] = design.shares_of(design.by) @ effects
        for basis, block in design.bases():
            unseen[block] *= design.by not in basis.categories
        return squared_error(design, unseen, self.problem.pooled.moments)

    def _explained(self, explain: Callable[[], Explanation]) -> Explanation:
        """`by` gets the share of the predictions' variance that the groups add."""
        design, moments = self.problem.design, self.problem.pooled.moments
        assert design.by is not None
        if not (pooled := explain()).importance:
            return pooled
        name, shares = design.categories[design.by].name, dict(pooled.importance)
        explained = max(moments.target_variance() - self.squared_error, 1e-300)
        share = min(max(self._pooled_error - self.squared_error, 0) / explained, 1)
        shares.pop(name, None)
        others = sum(shares.values())
        shares = {key: (1 - share) * each / (others or 1) for key, each in shares.items()}
        shares[name] = share if others else 1.0
        return replace(pooled, importance=dict(sorted(shares.items(), key=lambda each: -each[1])))

    def _calibration(self, model: Model, sample: Callable[[], Rows]) -> Calibration | None:
        """From the error that each sampled row would have had, had its group not seen it."""
        problem, design, groups = self.problem, model.design, model.groups
        assert groups is not None and groups.spread is not None and design.by is not None
        rows, (usual, squares, freedom) = sample(), self._noise
        codes, weights = group_codes(design, rows), rows.weight_column() / problem.unit
        leverage = groups.spread.leverage(design, rows)
        room = (1 - weights * leverage).clip(1e-9)
        errors = (rows.target - model.linear(rows)) / room
        others = (squares[codes] - weights * errors**2 * room).clip(1e-6 * usual)
        stretch = np.sqrt(others / (freedom[codes] - 1) / usual * (1 + leverage / room))
        stretch[problem.is_small[codes]] = groups.spread.pooled
        if len(kept := np.flatnonzero(room > 1e-6)) < _FEWEST_ROWS:
            return None
        common = model.estimates.copy()
        common[design.block(design.by)] = 0  # `stretch` covers what a group is in doubt about
        lift = math.log(model.response.factor) if model.response else 0.0
        scaled, predictions = (errors - lift) / stretch, rows.target - errors
        unseen = UnseenErrors(rows[kept], scaled[kept], np.zeros(len(kept)), predictions[kept])
        if design.shape.half_life or design.shape.forecast_ratio:
            unseen = as_forecasts(unseen, design.shape)
        model, total = replace(model, estimates=common), problem.pooled.moments.rows
        return calibrate(model, unseen.rows, unseen.fitted, unseen.errors, total)


def fit_groups(
    name: str, problem: GroupProblem, estimates: Floats, pooled: Solution, tuning: Tuning
) -> Floats:
    """The solver's point. The pooled solution's status and trace come to cover the groups too."""
    problem.pool_small(estimates)
    pulls, squares = problem.pulls(problem.base_of(estimates))
    best = solved(problem.whitening, pulls)
    if pooled.status == "diverged":
        return best
    rows = problem.count
    if problem.sums.bases:
        least = GroupFit(problem, estimates, best).squared_error * rows
    else:
        least = float((squares - inner(pulls, best))[~problem.is_small].sum())
    least = max(least, 1e-14 * float(np.vdot(pulls, best)), 1e-300)
    found, last = solve(name, problem, pulls, least, tuning), pooled.trace[-1]
    pooled.status = max(pooled.status, found.status, key=_STATUSES.index)
    passes = last.passes + found.passes * (name != "analytic")
    loss = least * (1 + found.gap) / (2 * rows)
    pooled.trace[-1] = Step(passes, last.seconds, loss, max(last.gap, found.gap))
    if pooled.details:  # the pooled likelihood is not this model's
        pooled.details = {
            "sigma": math.sqrt(GroupFit(problem, estimates, found.point).squared_error)
        }
    return found.point


def _tally(model: Model, rows: Rows) -> Floats:
    """Each group's squared errors and weight, from rows on the scale of the fit."""
    design, shape = model.design, model.design.shape
    assert model.groups is not None
    actual = np.exp(rows.target) - shape.log_offset if shape.log_target else rows.target
    weights, codes = rows.weight_column(), group_codes(design, rows)
    squares, count = weights * (actual - model.predict_rows(rows)) ** 2, len(model.groups.is_small)
    return np.array([np.bincount(codes, each, count) for each in (squares, weights)])
