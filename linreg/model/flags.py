"""Says which predictions rest on something that training did not show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Mask
from linreg.model.groups import Groups
from linreg.terms.design import Design
from linreg.terms.nodes import Factor, is_on_calendar
from linreg.terms.rows import Rows

_FILLED, _OUTSIDE, _UNSEEN = "filled", "outside range", "unseen level"


class _Doubt(NamedTuple):
    kind: str
    factors: Sequence[Factor]
    where: Mask


def row_flags(design: Design, rows: Rows, groups: Groups | None = None) -> pa.Array:
    """What is doubtful about each row, by input column.

    Every flag starts with a word, so none reads as a formula.
    """
    kinds, texts = np.zeros(len(rows), np.intp), [""]
    doubts = list(_doubts(design, rows))
    if groups and design.by is not None:
        factors = design.categories[design.by].categories
        doubts.append(_Doubt("small group", factors, groups.small_rows(design, rows)))
    for flag, where in _by_column(design, doubts).items():
        if where.any():
            before, kind = np.unique(kinds[where], return_inverse=True)
            kinds[where] = len(texts) + kind
            texts += [f"{texts[each]}; {flag}" if each else flag for each in before]
    return pa.array(texts).take(kinds)


def _doubts(design: Design, rows: Rows) -> Iterator[_Doubt]:
    numbers_matter, categories_matter = design.matters
    span = design.high - design.low
    low, high = design.low - span / 2, design.high + span / 2
    least = rows.numbers.min(axis=0, initial=np.inf)
    most = rows.numbers.max(axis=0, initial=-np.inf)
    slopes = defaultdict(list)
    for at in np.flatnonzero(numbers_matter & ~((least >= low) & (most <= high))):
        values, term = rows.numbers[:, at], design.numbers[at]
        if term.level is None:
            yield _Doubt(_FILLED, term.numbers, np.isnan(values))
        else:
            slopes[term.numbers, term.categories].append(np.isnan(values))
        yield _Doubt(_OUTSIDE, term.numbers, (values < low[at]) | (values > high[at]))
    for (numbers, categories), gaps in slopes.items():
        # An unseen level empties all the slopes by level, and a missing number only its own.
        counts = np.sum(gaps, axis=0)
        unseen = counts > 1
        for term, codes in zip(design.categories, rows.codes, strict=True):
            if term.categories == categories:
                unseen = codes < 0
        for term, values in zip(design.numbers, rows.columns, strict=True):
            if term.level is None and term.numbers == numbers:
                unseen = unseen | ((counts > 0) & ~np.isnan(values))
        yield _Doubt(_FILLED, numbers, (counts > 0) & ~unseen)
        yield _Doubt(_UNSEEN, categories, unseen)
    pooled = {*design.in_effect, *(at for basis in design.shape.bases for at in basis.categories)}
    for place, (term, codes) in enumerate(zip(design.categories, rows.codes, strict=True)):
        # Groups are offered even a calendar term that the search found idle.
        is_idle = place not in pooled and all(map(is_on_calendar, term.categories))
        if categories_matter[place] and not (is_idle and design.shape.is_automatic):
            yield _Doubt(_UNSEEN, term.categories, codes < 0)


def _by_column(design: Design, doubts: list[_Doubt]) -> dict[str, Mask]:
    """A term of several columns is named only where no single column accounts for it."""
    flags: dict[str, Mask] = {}
    for kind, factors, where in sorted(doubts, key=lambda each: len(each.factors) > 1):
        names = list(dict.fromkeys(name for each in factors for name in each.columns()))
        if names[1:]:
            for name in names:
                where = where & ~flags.get(f"{kind} {name}", np.False_)
            terms = (*design.numbers, *design.categories)
            alone = {term.columns[0] for term in terms if len(term.columns) == 1}
            names = [name for name in names if kind == _OUTSIDE or name not in alone] or names
        flag = f"{kind} {':'.join(names)}"
        flags[flag] = flags.get(flag, np.False_) | where
    return flags
