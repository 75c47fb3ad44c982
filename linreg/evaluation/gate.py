"""Decides whether a new model takes the champion's place, and says why."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from linreg.base.arrays import Floats, Indices
from linreg.base.errors import InputError, number, quoted
from linreg.base.settings import Holdout, Tuning
from linreg.base.storage import digest
from linreg.evaluation.coefficients import standardising_factors
from linreg.evaluation.holdout import Evaluation
from linreg.fitting import Fit
from linreg.model import Model
from linreg.reading.chunk import loose, matching
from linreg.reading.columns import to_floats, typed
from linreg.summaries.ingest import Ingested

Outcome = Literal["promoted", "kept", "blocked", "unchanged"]

# A refresh that is surely worse, but by less than this, is still better for being current.
MEANINGFUL = 0.01
_LEAST_ROWS = 5


class Champion(NamedTuple):
    version: int
    model: Model
    specification: str
    usual_rmse: float
    is_held: bool  # someone rolled back to it


class Comparison(NamedTuple):
    """The challenger's error relative to the champion's, on rows that neither trained on."""

    measure: str
    rows: int
    periods: int | None
    champion: float
    challenger: float
    low: float  # of the 95% interval of `change`
    high: float

    @property
    def change(self) -> float:
        return self.challenger / self.champion - 1

    def __str__(self) -> str:
        periods = f" in {self.periods} periods" if self.periods else ""
        return (
            f"{self.measure} {number(self.challenger)} against the "
            f"champion's {number(self.champion)} "
            f"({self.change:+.1%}; 95% interval {self.low:+.1%} to {self.high:+.1%}) "
            f"on {self.rows:,} rows{periods} that neither trained on"
        )


class Change(NamedTuple):
    term: str
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    reason: str
    comparison: Comparison | None = None
    changes: list[Change] = field(default_factory=list)


class Identity(NamedTuple):
    specification: str  # the same for two runs that ask for the same kind of model
    signature: str  # the same for two runs that must give the same model


def identity(fit: Fit, ingested: Ingested, holdout: Holdout, tuning: Tuning) -> Identity:
    assert ingested.test is not None
    schema, objective = fit.prepared.schema, fit.prepared.objective
    terms = {
        tuple(
            tuple(loose(factor.name) for factor in part) for part in (term.numbers, term.categories)
        )
        for term in (*schema.numbers, *schema.categories)
    }
    roles = (loose(schema.target), loose(schema.weight or ""), schema.intercept)
    aim = (objective.l1, objective.l2, objective.noise, holdout.window)
    specification = digest(sorted(terms), roles, aim)[:16]
    how = (fit.solver, None if fit.solver == "analytic" else tuning, objective, len(fit.weights))
    sides = (ingested.train.checksum, ingested.test.checksum)
    # The checksums pass over volatile columns, which matter if they are features.
    unseen = fit.prepared.problem.design.required & set(schema.volatile)
    files = sorted(ingested.digests.values()) if unseen else []
    return Identity(specification, digest(specification, sides, how, files)[:16])


def decide(
    evaluation: Evaluation, spec: str, champion: Champion | None, twin: int | None
) -> Decision:
    """`twin` is an existing version with the same signature."""
    if twin is not None:
        return Decision("unchanged", f"The data and settings are those of version {twin}.")
    if champion is None:
        return _against_baseline(evaluation, "It is the first model")
    name, changes = f"version {champion.version}", _changes(evaluation.selected, champion.model)
    theirs, ours = champion.model.design.target, evaluation.test.design.target
    if loose(theirs) != loose(ours):
        return Decision(
            "kept", f"The champion, {name}, predicts {quoted(theirs)}; use another --name."
        )
    try:
        comparison = _compare(evaluation, champion.model)
    except InputError as error:
        comparison, unable = None, f"The champion, {name}, cannot score the new data ({error})"
    else:
        unable = ""
    promoted, routine = False, spec == champion.specification
    if champion.is_held:
        reason = f"The champion was rolled back to {name}, and stays until `linreg promote` is run"
    elif unable or (comparison is None and routine):
        return _against_baseline(
            evaluation, unable or "Too few held-out rows are known to be new to the champion"
        )
    elif comparison is None:
        reason = (
            "The specification changed, and too few held-out rows are known to be new "
            "to the champion to show a win"
        )
    elif routine:
        promoted = not (comparison.low > 0 and comparison.change > MEANINGFUL)
        reason = f"A routine refresh that is {'not ' * promoted}meaningfully worse than {name}"
    else:
        promoted = comparison.high < 0
        reason = (
            "The specification changed, and "
            f"{'beats' if promoted else 'shows no real win over'} {name}"
        )
    reason += f": {comparison}." if comparison else "."
    return Decision("promoted" if promoted else "kept", reason, comparison, changes)


def _against_baseline(evaluation: Evaluation, situation: str) -> Decision:
    # The outliers that a robust fit ignores would swamp squared errors.
    measure = "mae" if evaluation.selected.is_robust else "rmse"
    ours, mean = (getattr(score.test, measure) for score in (evaluation.score, evaluation.baseline))
    wins = ours < mean * (1 - 1e-9)
    return Decision(
        "promoted" if wins else "kept",
        f"{situation}, and it {'beats' if wins else 'does not beat'} predicting the mean: "
        f"held-out {measure.upper()} {number(ours)} against {number(mean)}.",
    )


def _compare(evaluation: Evaluation, champion: Model) -> Comparison | None:
    test, split = evaluation.test, champion.split
    chunk = test.batch.chunk
    theirs = test.rows.target - champion.design.apply(champion.design.read(chunk), champion.weights)
    names = [column.name for column in split.columns] if split else []
    volatile = evaluation.selected.prepared.schema.volatile
    if split is None or matching(names, volatile) or any(chunk.find(n) is None for n in names):
        return None  # its training rows can no longer be told
    table = {column.name: typed(chunk, column, strict=False) for column in split.columns}
    unseen = np.flatnonzero(~split.trains(split.positions(table)))
    if len(unseen) < _LEAST_ROWS:
        return None
    power = 1 if evaluation.selected.is_robust else 2
    weights = test.rows.weight_column()[unseen]
    weights = weights / weights.sum()
    old, new = (
        np.abs(each[unseen]) ** power
        for each in (theirs, test.residuals(evaluation.selected.weights))
    )
    # Errors at the level of rounding are equal.
    floor = (1e-7 * math.sqrt(test.moments.target_variance())) ** power + 1e-300
    before, after = max(float(weights @ old), floor), max(float(weights @ new), floor)
    time = evaluation.selected.prepared.schema.time
    clusters = (
        _periods(to_floats(test.batch.table[time])[unseen]) if time else np.arange(len(unseen))
    )
    totals = np.bincount(clusters, weights * (new - old * after / before))
    count = len(totals)
    error = math.sqrt(totals @ totals * count / (count - 1)) / before
    margin = float(stdtrit(count - 1, 0.975)) * error
    low, high = (max(after / before + side * margin, 0) ** (1 / power) - 1 for side in (-1, 1))
    measure = "MAE" if power == 1 else "RMSE"
    periods = count if count < len(unseen) else None
    return Comparison(
        measure, len(unseen), periods, before ** (1 / power), after ** (1 / power), low, high
    )


def _periods(times: Floats) -> Indices:
    """Rows of one day share its weather, so days are the units of evidence, if there are a few."""
    for units in (np.floor(times), np.floor(times * 24), times):
        distinct, periods = np.unique(units, return_inverse=True)
        if len(distinct) >= 3:
            return periods * min(len(distinct), 400) // len(distinct)
    return np.arange(len(times))


def _changes(fit: Fit, champion: Model) -> list[Change]:
    """The coefficients that moved most, by their effect on predictions."""
    before, after = champion.coefficients, fit.model.coefficients
    reach = fit.model.by_name(np.nan_to_num(standardising_factors(fit)))
    moved = {term: abs(value - before.get(term, 0)) * reach[term] for term, value in after.items()}
    largest = sorted(moved, key=moved.__getitem__, reverse=True)[:8]
    dropped = [term for term in before if term not in after][:4]
    return [Change(term, before.get(term), after.get(term)) for term in largest + dropped]
