"""Names what is degenerate or suspicious about the training table."""

import numpy as np

from linreg.base.arrays import Indices
from linreg.base.errors import Caution, listed, quoted
from linreg.solvers.problem import Problem
from linreg.summaries.layout import FEATURES, TARGET
from linreg.terms.design import Design
from linreg.terms.nodes import is_on_calendar

_MOST_DEPENDENCIES = 5


def notices(problem: Problem) -> list[str]:
    return [
        *map(Caution, _suspicious_fit(problem)),
        *map(Caution, _dependencies(problem)),
        *_constant_columns(problem),
        *_groups(problem),
    ]


def _constant_columns(problem: Problem) -> list[str]:
    design, moments = problem.design, problem.moments
    numbers = design.matters[0]
    empty = moments.low > moments.high
    kinds: dict[str, list[str]] = {"empty": [], "constant": []}
    for at in np.flatnonzero(~numbers & (design.low == design.high)).tolist():
        kinds["empty" if empty[at] else "constant"].append(design.numbers[at].name)
    for at, term in enumerate(design.categories):
        if design.level_counts[at] < 2 and at != design.unreferenced:
            kinds["constant"].append(term.name)
    if design.shape.searched_rows:  # a search is offered the whole calendar, unasked
        offered = (*design.numbers, *design.categories)
        unasked = {
            term.name for term in offered if is_on_calendar((term.numbers or term.categories)[0])
        }
        kinds["constant"] = [name for name in kinds["constant"] if name not in unasked]
    return [
        f"Left out as {kind} in the training rows: {listed(names, 30)}."
        for kind, names in kinds.items()
        if names
    ]


def _dependencies(problem: Problem) -> list[str]:
    design, factor, quadratic = problem.design, problem.factor, problem.quadratic
    rows, count = problem.moments.rows, len(design.reported)
    if problem.penalised:
        return []
    if rows <= count and rows <= factor.rank:
        return [
            f"{rows} rows cannot determine {count} coefficients and the noise: this is the exact "
            "fit of least norm, and has no standard errors. Add rows, or a penalty: `l2=auto`."
        ]
    found: dict[frozenset[int], dict[str, None]] = {}
    for move in factor.null_space.T[:200]:
        involved = quadratic.dense[np.abs(move) > 1e-6 * np.abs(move).max()]
        names = _term_names(design, involved)
        offsets = np.zeros(design.size)
        offsets[design.absorbed_block] = factor.absorbed_means[:, FEATURES] @ move
        names += [
            design.categories[at].name
            for at in design.in_effect
            if np.ptp(offsets[design.block(at)]) > 1e-6
        ]
        owners = np.searchsorted(design.offsets, involved, "right")
        terms = frozenset(np.where(owners > 0, -owners, involved).tolist())
        found.setdefault(terms, {}).update(dict.fromkeys(names))
    messages = [
        f"These depend on each other exactly: {listed(names, 12)}. Predictions are unaffected, "
        "but their coefficients share the effect and have no standard errors."
        for names in list(found.values())[:_MOST_DEPENDENCIES]
    ]
    if len(found) > _MOST_DEPENDENCIES:
        messages.append(f"{factor.width - factor.dense_rank:,} columns in all depend on others.")
    if (unstable := quadratic.dense[factor.inflation > 1e6]).size:
        messages.append(
            f"These are nearly collinear: {listed(_term_names(design, unstable))}. Their "
            "coefficients will swing with small changes in the data; `l2=auto` steadies them."
        )
    return messages


def _groups(problem: Problem) -> list[str]:
    design = problem.design
    if design.absorbed is None or (extra := problem.factor.redundant - len(design.linked)) <= 0:
        return []
    names = [design.categories[at].name for at in (design.absorbed, *design.linked)]
    return [
        f"The levels of {listed(names)} are nested, or fall into groups that no row connects, "
        f"which lowers the rank by {extra:,}. Slopes are unaffected, but effects of levels "
        "compare only within a group."
    ]


def _term_names(design: Design, coefficients: Indices) -> list[str]:
    """The coefficients' names; a block with many of them is named as a whole."""
    owners = np.searchsorted(design.offsets, coefficients, "right") - 1
    names = (
        design.block_names[owner]
        if owner >= 0 and (owners == owner).sum() > 2
        else design.names[at]
        for at, owner in zip(coefficients, owners, strict=True)
    )
    return list(dict.fromkeys(names))


def leaking_terms(problem: Problem) -> list[str]:
    """Those that alone explain all but a thousandth of the target."""
    quadratic = problem.quadratic
    if not problem.design.centred or problem.moments.rows < 10:
        return []
    explains = quadratic.gram[TARGET, FEATURES] ** 2 > 0.999 * quadratic.target_spread
    return _term_names(problem.design, quadratic.dense[explains])


def _suspicious_fit(problem: Problem) -> list[str]:
    design, quadratic, moments = problem.design, problem.quadratic, problem.moments
    target = quoted(design.target)
    if moments.low[TARGET] == moments.high[TARGET]:
        return [f"The target {target} is constant, so there is nothing to explain and no R²."]
    messages = []
    if leaking := leaking_terms(problem):
        messages.append(
            f"{listed(leaking)} all but equals the target {target}, up to "
            "scale. If it is not known at prediction time, that is leakage: `exclude` it."
        )
    if problem.is_perfect and moments.rows > problem.factor.rank:
        used = quadratic.dense[
            np.abs(problem.factor.minimum[: quadratic.width]) ** 2 > 1e-12 * quadratic.target_spread
        ]
        messages.append(
            f"The fit is perfect: {target} can be computed from "
            f"{listed(_term_names(design, used)) or 'the features'}. Check for leakage."
        )
    return messages
