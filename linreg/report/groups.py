"""The groups of a model with `by`, the best and the worst first."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from linreg.base.errors import number
from linreg.fitting import Fit
from linreg.grouping.problem import squares_by_group
from linreg.report.columns import shown
from linreg.report.formatting import shortened, spreadsheet_text

if TYPE_CHECKING:  # `fit` should not wait for it to load
    from linreg.training.holdout import Side

_SHOWN_AT_EACH_END, _ENOUGH_ROWS = 10, 5
_LISTED, _TERMS_LISTED = 30, 5


class GroupError(NamedTuple):
    level: str
    training_rows: int
    rows: int
    rmse: float
    is_pooled: bool


class Ranking(NamedTuple):
    best: list[GroupError]
    worst: list[GroupError]
    least_rows: int
    is_sampled: bool


def description(fit: Fit) -> list[str]:
    if (problem := fit.prepared.groups) is None:
        return []
    how = "shrunk toward the pooled model" if problem.is_shrunk else "fitted separately"
    return [
        f"{problem.design.categories[problem.sums.by].name} has {len(problem.rows):,} groups, "
        f"{how}. Errors are those of the groups' own models. Coefficients and effects that name "
        "no group are the pooled model's."
    ]


def ranking(fit: Fit, side: "Side") -> Ranking | None:
    """By held-out error. It comes from all rows where the summary can give it."""
    problem, groups, sums, design = fit.prepared.groups, fit.groups, side.group_sums, side.design
    if problem is None or groups is None:
        return None
    by = problem.sums.by
    if is_whole := bool(sums and not sums.bases and side.is_sampled):
        assert sums is not None
        names, counts, weights = sums.levels[by], sums.rows, sums.weights
        squares = squares_by_group(design, fit.estimates, groups, sums)
    else:
        rows = side.batch.rows
        names, codes, each = rows.levels[by], rows.codes[by], rows.weight_column()
        counts, weights = np.bincount(codes), np.bincount(codes, each).astype(float)
        squares = np.bincount(codes, each * side.residuals(fit) ** 2).astype(float)
    least = min(_ENOUGH_ROWS, int(np.sort(counts[counts > 0])[-2 * _SHOWN_AT_EACH_END :][0]))
    judged = np.flatnonzero(counts >= least)
    judged = judged[np.argsort(squares[judged] / weights[judged], kind="stable")]
    known = design.lookup(by, names)

    def errors(places: Sequence[int]) -> list[GroupError]:
        return [
            GroupError(
                labels[at],
                int(problem.rows[known[at]]) if known[at] >= 0 else 0,
                int(counts[at]),
                float(np.sqrt(squares[at] / weights[at])),
                bool(known[at] < 0 or groups.is_small[known[at]]),
            )
            for at in places
        ]

    order, half = judged.tolist(), len(judged) // 2
    best, worst = order[:half][:_SHOWN_AT_EACH_END], order[half:][::-1][:_SHOWN_AT_EACH_END]
    whole = [shown(names[at].as_py()) for at in best + worst]
    labels = dict(zip(best + worst, shortened(whole, 60), strict=True))
    return Ranking(errors(best), errors(worst), least, side.is_sampled and not is_whole)


def coefficient_rows(fit: Fit) -> pa.Table:
    """A row for each coefficient of each group, with names that a spreadsheet keeps as text."""
    rows = [
        (level, own["rows"], own["pooled"], term, value, own["standard_errors"][term])
        for name, own in fit.group_results.items()
        for level in [spreadsheet_text(name)]
        for term, value in own["coefficients"].items()
    ]
    groups, counts, pooled, terms, *figures = zip(*rows, strict=True)
    texts = {term: spreadsheet_text(term) for term in set(terms)}
    columns = groups, counts, pooled, [texts[term] for term in terms], *figures
    names = ["group", "rows", "pooled", "term", "coefficient", "standard_error"]
    return pa.table([pa.array(each, from_pandas=True) for each in columns], names)


def training_table(fit: Fit) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the groups with the least and the greatest training error."""
    groups = sorted(fit.group_results.items(), key=lambda each: each[1]["rmse"])
    if len(groups) > _LISTED:
        groups = groups[: _LISTED // 2] + groups[-_LISTED // 2 :]
    terms = list(dict.fromkeys(term for _, own in groups for term in own["coefficients"]))
    terms, levels = terms[:_TERMS_LISTED], shortened([shown(level) for level, _ in groups], 24)
    rows = [
        [
            level + " (pooled)" * own["pooled"],
            f"{own['rows']:,}",
            number(own["rmse"]),
            *(number(own["coefficients"].get(term, np.nan)) for term in terms),
        ]
        for level, (_, own) in zip(levels, groups, strict=True)
    ]
    return ["group", "rows", "RMSE", *terms], rows
