"""A table's history as one summary for each period, with or without a shape."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from linreg.base.arrays import Floats, Indices
from linreg.summaries.dataset import Dataset
from linreg.summaries.gathering import merged_by_time
from linreg.summaries.ingest import Ingested, shaped_plan
from linreg.summaries.moments import Moments
from linreg.summaries.split import Split, Timeline
from linreg.summaries.summary import Cell, Slice
from linreg.terms.schema import Schema
from linreg.terms.shape import Shape


@dataclass(frozen=True)
class Periods:
    dataset: Dataset
    schema: Schema
    timelines: list[Timeline]
    starts: Floats
    moments: list[Moments]
    length: float | None  # in days; None where each distinct number is a period
    notices: list[str]

    def place(self, times: Floats) -> Indices:
        return np.searchsorted(self.starts, times, "right") - 1

    def before(self, end: int) -> Ingested:
        """The periods before this one, as training rows."""
        assert self.schema.time is not None
        cutoff = float(self.starts[end]) if end < len(self.starts) else np.inf
        split = Split((self.schema.column(self.schema.time),), by_time=True, cutoff=cutoff)
        rows = Slice(float(self.starts[0]), cutoff, {Cell(): Moments.merge(self.moments[:end])})
        return Ingested(self.dataset, self.schema, rows, None, split, None, [], {})

    def shaped(self, shape: Shape, end: int) -> list[Moments]:
        """The periods before `end`, with the shape's bases and on its scale."""
        shape = replace(shape, half_life=None)  # a replay weighs whole periods
        if not shape.needs_own_summary:
            return self.moments[:end]
        plan = shaped_plan(replace(self.schema, shape=shape), folds=False)
        edges = self.starts[: end + 1].tolist()  # all later rows are one slice
        slices = merged_by_time(self.dataset, plan, self.timelines, edges).slices
        return [piece.moments() for piece in slices[:end]]
