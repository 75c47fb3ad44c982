"""Says which predictions rest on something that training did not show."""

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Mask
from linreg.terms.design import Design
from linreg.terms.rows import Rows


def row_flags(design: Design, rows: Rows) -> pa.Array:
    """What is doubtful about each row.

    Every flag starts with a word, so none reads as a formula.
    """
    numbers_matter, categories_matter = design.matters
    span = design.high - design.low
    low, high = design.low - span / 2, design.high + span / 2
    doubts: dict[str, Mask] = {}
    least, most = (
        rows.numbers.min(axis=0, initial=np.inf),
        rows.numbers.max(axis=0, initial=-np.inf),
    )
    for index in np.flatnonzero(numbers_matter & ~((least >= low) & (most <= high))):
        values, name = rows.numbers[:, index], design.numbers[index].name
        doubts[f"filled {name}"] = np.isnan(values)
        doubts[f"outside range {name}"] = (values < low[index]) | (values > high[index])
    for term, codes, matters in zip(design.categories, rows.codes, categories_matter, strict=True):
        if matters:
            doubts[f"unseen level {term.name}"] = codes < 0
    kinds, texts = np.zeros(len(rows), np.intp), [""]
    for flag, where in doubts.items():
        if where.any():
            before, kind = np.unique(kinds[where], return_inverse=True)
            kinds[where] = len(texts) + kind
            texts += [f"{texts[each]}; {flag}" if each else flag for each in before]
    return pa.array(texts).take(kinds)
