"""Finds the columns that change in rows that are otherwise the same, such as an export time.

In a row's hash they would deal the split anew with each delivery, and the gate would take rows that
the champion trained on for new ones.
"""

from collections.abc import Mapping

import numpy as np

from linreg.base.arrays import Hashes
from linreg.schema.chunk import loose
from linreg.schema.hashing import row_hashes
from linreg.summaries.ingest import Ingested

Cells = Mapping[str, Hashes]  # for the same rows, each column's hashes

_LEAST_ROWS = 10
_MOST_REPEATED = 0.2  # beyond this, the other columns do not tell rows apart


def hashed_cells(ingested: Ingested, most: int | None = None) -> dict[str, Hashes]:
    """Of the sampled rows, those with the smallest hashes first."""
    samples = [side.sample for side in ingested.sides if side.sample]
    order = np.concatenate([sample.hashes for sample in samples]).argsort()[:most]

    def hashed(name: str) -> Hashes:
        parts = (each.table[name].combine_chunks() for each in samples)
        return np.concatenate([row_hashes({name: cells}, [name], len(cells)) for cells in parts])

    return {loose(each.name): hashed(each.name)[order] for each in ingested.schema.identifying()}


def newly_volatile(before: Cells, ingested: Ingested) -> list[str]:
    now = hashed_cells(ingested)
    shared = [name for name in now if name in before]
    if not shared:
        return []
    old, new = (np.sum([cells[name] for name in shared], axis=0) for cells in (before, now))
    lost = ~np.isin(old, new)
    least = max(_LEAST_ROWS, (~lost).sum() / 10)
    if lost.sum() < least:
        return []

    def regained(without: list[str]) -> float:
        """How many lost rows are found again, beyond what rows that are merely alike explain."""
        theirs, ours = (
            whole - sum(cells[name] for name in without)
            for whole, cells in ((old, before), (new, now))
        )
        counts = np.unique(ours, return_counts=True)[1]
        repeated = counts[counts > 1].sum() / len(ours)
        found = np.isin(theirs[lost], ours).sum() - 3 * repeated * lost.sum()
        return float(found) if repeated < _MOST_REPEATED else 0

    roles = set(map(loose, ingested.schema.role_columns()))
    suspects = [name for name in shared if name not in roles]
    stamps = [name for name in suspects if not np.isin(before[name][lost], now[name]).any()]
    others = [name for name in suspects if name not in stamps][:200]
    best = max([stamps, *([*stamps, name] for name in others)], key=regained)
    return best if best and regained(best) >= least else []
