"""The champion's error on rows that arrived after it was trained, in the target's units."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from linreg.base.arrays import Floats
from linreg.model.fitted import Model
from linreg.terms.nodes import is_on_calendar, level_name
from linreg.terms.rows import Rows

INTERVAL = 0.9
_WORST_GROUPS = 5


class GroupError(Struct, frozen=True):
    level: str  # as a coefficient is named: the column and its level
    rows: int
    rmse: float
    coverage: float | None


class LiveError(Struct, frozen=True):
    rows: int
    rmse: float
    mae: float
    bias: float  # the mean of prediction less target
    coverage: float | None  # of the 90% intervals; None if the champion has none
    worst: list[GroupError]  # the highest RMSE first


class ErrorSums(Struct):
    """Columns are rows, weight, and weighted sums: squared, absolute, signed, and covered."""

    overall: Floats
    by_level: Floats  # a row for each level of each of the champion's categories

    @classmethod
    def of(cls, model: Model, rows: Rows) -> "ErrorSums":
        """`rows` are aligned to the model, and have targets."""
        errors, weights = model.predict_rows(rows) - rows.target, rows.weight_column()
        covered = np.zeros(len(rows))
        if model.has_intervals and len(rows):
            lower, upper = model.bounds(rows, INTERVAL).T
            covered = (lower <= rows.target) & (rows.target <= upper)
        parts = [np.ones(len(rows)), weights]
        parts += [weights * each for each in (errors**2, np.abs(errors), errors, covered)]
        by_level = [
            np.column_stack([np.bincount(codes + 1, each, count + 1)[1:] for each in parts])
            for codes, count in zip(rows.codes, model.design.level_counts, strict=True)
        ]
        return cls(np.sum(parts, axis=1), np.vstack([np.zeros((0, len(parts))), *by_level]))

    @classmethod
    def merge(cls, parts: Sequence["ErrorSums"]) -> "ErrorSums":
        return cls(
            np.sum([part.overall for part in parts], axis=0),
            np.sum([part.by_level for part in parts], axis=0),
        )

    def told(self, model: Model) -> LiveError | None:
        if not self.overall[0]:
            return None

        def coverage(sums: Floats) -> float | None:
            return float(sums[5] / sums[1]) if model.has_intervals else None

        design, groups = model.design, []
        blocks = np.split(self.by_level, np.cumsum(design.level_counts))
        for term, names, block in zip(design.categories, design.levels, blocks, strict=False):
            if not any(map(is_on_calendar, term.categories)):
                seen = np.flatnonzero(block[:, 0])
                for at in seen[np.argsort(-block[seen, 2] / block[seen, 1])[:_WORST_GROUPS]]:
                    name, sums = level_name(term.name, names[int(at)].as_py()), block[at]
                    rmse = math.sqrt(sums[2] / sums[1])
                    groups.append(GroupError(name, int(sums[0]), rmse, coverage(sums)))
        rows, weight, squared, absolute, signed, _ = self.overall.tolist()
        return LiveError(
            int(rows),
            math.sqrt(squared / weight),
            absolute / weight,
            signed / weight,
            coverage(self.overall),
            sorted(groups, key=lambda group: -group.rmse)[:_WORST_GROUPS],
        )
