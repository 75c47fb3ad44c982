"""Decides whether a new model takes the champion's place, and says why."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from linreg.base.errors import InputError, listed, number, quoted
from linreg.base.storage import digest
from linreg.fitting import Fit
from linreg.inference.coefficients import readable_coefficients, standardising_factors
from linreg.model.fitted import Model
from linreg.schema.chunk import loose, not_among
from linreg.summaries.ingest import Ingested
from linreg.terms.bases import Levels
from linreg.terms.design import Design
from linreg.terms.schema import Schema
from linreg.training.frozen import Frozen
from linreg.training.holdout import Evaluation
from linreg.training.leaks import leaks
from linreg.training.paired_errors import Comparison, compare
from linreg.training.settings import Training

Outcome = Literal["promoted", "kept", "blocked", "unchanged", "compared"]

# A refresh that is surely worse, but by less than this, is still better for being current.
MEANINGFUL = 0.01
_GROSS = 0.5  # needs no proof: a few held-out days can prove little


class Champion(NamedTuple):
    version: int
    model: Model
    specification: str
    usual_rmse: float
    is_held: bool  # someone rolled back to it, or moved the alias there
    train_rows: int = 0
    training_side: Model | None = None  # set where `model` was refitted on all rows
    has_converged: bool = True

    @property
    def scored(self) -> Model:
        """The fit that has not seen its held-out rows."""
        return self.training_side or self.model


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
    has_shrunk: bool = False  # most of the champion's rows are gone, perhaps by mistake
    basis: "Basis | None" = None
    version: int | None = None  # the number that the model has, or is about to get


class Basis(NamedTuple):
    """The registry as the gate saw it. Another workspace may change it before it is written."""

    champion: int | None
    newest: int


class Identity(NamedTuple):
    specification: str  # the same for two runs that ask for the same kind of model
    signature: str  # the same for two runs that must give the same model


def specification(schema: Schema, settings: Training, *, as_written: bool = False) -> str:
    """A digest of what was asked for; `as_written` gives that of `shape=linear`."""
    objective = settings.objective
    terms = {
        tuple(
            tuple(loose(factor.name) for factor in part) for part in (term.numbers, term.categories)
        )
        for term in (*schema.numbers, *schema.categories)
        if term.name not in schema.added
    }
    roles = (loose(schema.target), loose(schema.weight or ""), schema.intercept)
    aim = (objective.l1, objective.l2, objective.noise, settings.holdout.window)
    shaping = [*_by_hand(schema), *["auto"] * (settings.searches_shape and not as_written)]
    if schema.half_life != ("auto" if schema.added else None) and settings.roles.half_life:
        shaping.append(f"half-life {schema.half_life}")
    if schema.by is not None:
        shaping.append(f"by {loose(schema.categories[schema.by].name)}")
    return digest(sorted(terms), roles, aim, *shaping)[:16]


def _by_hand(schema: Schema) -> list[str]:
    shape = schema.shape
    bases = (
        ":".join(
            loose(schema.categories[axis.category].name)
            if isinstance(axis, Levels)
            else f"{type(axis).__name__} {loose(schema.numbers[axis.number].name)}"
            for axis in basis.axes
        )
        for basis in shape.bases
    )
    only_in_bases = (
        f"no {loose(term.name)}"
        for term, ridge in zip(
            schema.terms, (*shape.slope_ridges, *shape.category_ridges), strict=False
        )
        if ridge
    )
    return sorted([*bases, *only_in_bases, *[f"log {shape.log_offset:g}"] * shape.log_target])


def identity(fit: Fit, ingested: Ingested, settings: Training, spec: str) -> Identity:
    assert ingested.test is not None
    schema, objective = fit.prepared.schema, fit.prepared.objective
    tuning = None if fit.solver == "analytic" else settings.tuning
    how = (fit.solver, tuning, objective, len(fit.estimates))
    sides = (ingested.train.checksum, ingested.test.checksum)
    # The checksums pass over volatile columns, which matter if they are features.
    unseen = fit.prepared.problem.design.required & set(schema.volatile)
    files = sorted(ingested.digests.values()) if unseen else []
    is_found = schema.shape.searched_rows or schema.shape.bases
    shape = [Frozen.of(schema.shape, schema).fingerprint()] if is_found else []
    return Identity(spec, digest(spec, sides, how, files, *shape)[:16])


def have_converged(*fits: Fit) -> bool:
    return all(fit.status == "converged" for fit in fits)


def decide(
    evaluation: Evaluation,
    spec: str,
    champion: Champion | None,
    identical: int | None,
    deleted_champion: int | None = None,
    refitted: Fit | None = None,
) -> Decision:
    """`identical` is an existing version with the same signature."""
    if not have_converged(evaluation.selected, refitted or evaluation.selected):
        return Decision(
            "kept" if identical is None else "unchanged",
            f"The {evaluation.selected.solver} solver did not converge, so its model cannot be "
            "champion; raise `max_epochs`, or use the default solvers.",
        )
    if deleted_champion:  # even an identical version may have to take its place
        return _against_baseline(evaluation, f"It follows the deleted version {deleted_champion}")
    same = f"The data and settings are those of version {identical}"
    if identical is not None and (champion is None or champion.version == identical):
        return Decision("unchanged", f"{same}.")
    if champion is None:
        return _against_baseline(evaluation, "It is the first model")
    decision = _against_champion(evaluation, spec, champion)
    if identical is None:
        return decision
    # Mended data bring back an earlier model, which should not wait behind a worse one.
    comparison = decision.comparison
    if (
        identical < champion.version
        and decision.outcome == "promoted"
        and comparison
        and comparison.high < 0
    ):
        reason = f"{same}, which beats version {champion.version}: {comparison}."
        return replace(decision, reason=reason)
    return Decision("unchanged", f"{same}; the champion is version {champion.version}.")


def _against_champion(evaluation: Evaluation, spec: str, champion: Champion) -> Decision:
    name, design = f"version {champion.version}", champion.model.design
    if loose(design.target) != loose(evaluation.test.design.target):
        return Decision(
            "kept", f"The champion, {name}, predicts {quoted(design.target)}; use another `name`."
        )
    try:
        comparison, unable = compare(evaluation, champion.scored), ""
    except InputError as error:
        comparison, unable = None, f"The champion, {name}, cannot score the new data ({error})"
    rows, routine = evaluation.train.moments.rows, spec == champion.specification
    shrunk = routine and rows < champion.train_rows / 2
    promoted, advice = False, " `linreg promote` would adopt it anyway."
    if champion.is_held:
        reason = f"The champion was rolled back or moved by hand to {name}, and stays "
        reason += "until `linreg promote` is run"
        advice = ""
    elif suspects := _unasked_leaks(evaluation, design):
        reason = f"The new column {listed(suspects)} all but equals the target, and may be leakage"
    elif not champion.has_converged and not shrunk:  # stopping early can win by luck
        return _against_baseline(evaluation, f"The champion, {name}, had not converged")
    elif unable or (comparison is None and routine and not shrunk):
        return _against_baseline(
            evaluation, unable or "Too few held-out rows are known to be new to the champion"
        )
    elif comparison and routine and not shrunk:
        is_useless = _against_baseline(evaluation, "").outcome == "kept"
        is_sure = comparison.low > 0 or comparison.change > _GROSS
        promoted = not (comparison.change > MEANINGFUL and (is_sure or is_useless))
        reason = f"A routine refresh that is {'not ' * promoted}meaningfully worse than {name}"
        reason += ", and no better than predicting the mean" * (is_useless and not promoted)
        advice = ""
    else:
        promoted = bool(comparison and comparison.high < 0)
        reason = (
            f"The training rows fell from {champion.train_rows:,} to {rows:,}"
            if shrunk
            else f"The specification changed ({_difference(evaluation.test.design, design)})"
        )
        if comparison:
            reason += f", and the model {'beats' if promoted else 'shows no real win over'} {name}"
        else:
            reason += (
                ", and too few held-out rows are known to be new to the champion to show a win"
            )
    reason += (f": {comparison}." if comparison else ".") + advice * (not promoted)
    if (
        (rmse := evaluation.selected_errors.test.rmse)
        > 2 * champion.usual_rmse
        > 1e-6 * evaluation.baseline.test.rmse
    ):
        reason += (
            f" Its held-out RMSE is {rmse / champion.usual_rmse:.1f} times what the champion's "
            "was, so look at the newest rows."
        )
    changes = _changes(evaluation.selected, champion.scored)
    return Decision(
        "promoted" if promoted else "kept", reason, comparison, changes, shrunk and not promoted
    )


def _unasked_leaks(evaluation: Evaluation, before: Design) -> list[str]:
    """Suspect columns that became features only by turning up in the table."""
    prepared, known = evaluation.selected.prepared, _terms(before)
    if prepared.schema.only_columns is None or not not_among(
        _terms(evaluation.train.design), known
    ):
        return []
    found = not_among(leaks(evaluation.train), known)
    return [name for name in found if not_among(name.split("=")[:1], known)]


def _terms(design: Design) -> list[str]:
    return [term.name for term in (*design.numbers, *design.categories)]


def _difference(ours: Design, theirs: Design) -> str:
    parts = [
        f"{verb} {listed(names, 3)}"
        for verb, one, other in (("adds", ours, theirs), ("drops", theirs, ours))
        if (names := not_among(_terms(one), _terms(other)))
    ]
    if not parts and ours.by != theirs.by:
        return "its groups"
    if not parts and ours.shape != theirs.shape:
        return "its shape"
    return "; ".join(parts) or "its weights, intercept, penalty, noise or window"


def _against_baseline(evaluation: Evaluation, situation: str) -> Decision:
    # The outliers that a robust fit ignores would swamp squared errors.
    measure = "mae" if evaluation.selected.is_student_t else "rmse"
    ours = getattr(evaluation.selected_errors.test, measure)
    mean = getattr(evaluation.baseline.test, measure)
    wins = ours < mean * (1 - 1e-9)
    return Decision(
        "promoted" if wins else "kept",
        f"{situation}, and it {'beats' if wins else 'does not beat'} predicting the mean: "
        f"held-out {measure.upper()} {number(ours)} against {number(mean)}.",
    )


def _changes(fit: Fit, champion: Model) -> list[Change]:
    """The coefficients that moved most, by their effect on predictions."""
    before, after = readable_coefficients(champion), readable_coefficients(fit.model)
    reach = fit.model.by_name(np.nan_to_num(standardising_factors(fit.prepared.problem)))
    moved = {term: abs(value - before.get(term, 0)) * reach[term] for term, value in after.items()}
    largest = sorted(moved, key=moved.__getitem__, reverse=True)[:8]
    dropped = [term for term in before if term not in after][:4]
    return [Change(term, before.get(term), after.get(term)) for term in largest + dropped]
