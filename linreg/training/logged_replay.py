"""Scores a backtest's models of a logged target in the target's own units, which takes the rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.base.parallel import checkpoint, ordered_map
from linreg.model.response import Response
from linreg.schema.chunk import PendingChunk
from linreg.schema.columns import to_floats
from linreg.summaries import sampling
from linreg.summaries.layout import TARGET
from linreg.summaries.moments import Moments
from linreg.summaries.scan import by_label, usable
from linreg.summaries.summary import sample_size
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.terms.schema import Batch
from linreg.training.periods import Periods

_FACTOR_ROWS = 5_000


class Logged(NamedTuple):
    design: Design
    coefficients: Floats
    response: Response

    def squares(self, rows: Rows) -> float:
        linear = self.design.apply(self.design.align(rows), self.coefficients)
        return float(rows.weight_column() @ (self.response(linear) - rows.target) ** 2)


class EarlierRows:
    """A sample of the periods before `end`, from which a model learns the way back to the units."""

    def __init__(self, periods: Periods, end: int) -> None:
        schema, earlier = periods.schema, periods.before(end)
        share = 10 * sample_size(len(schema.columns)) / earlier.train.rows
        batch = schema.read_typed(
            sampling.draw(periods.dataset, schema, earlier.split, share).ordered()
        )
        self._rows, self._places = batch.rows, _places(batch, periods)

    def complete(self, design: Design, coefficients: Floats, seen: Moments, span: range) -> Logged:
        """As in training, a factor makes the mean right on the rows that the model saw."""
        inside = np.flatnonzero((self._places >= span.start) & (self._places < span.stop))
        rows, shape = design.align(self._rows[inside[:_FACTOR_ROWS]]), design.shape
        ceiling, factor = float(seen.high[TARGET]) + shape.headroom, 1.0
        if len(rows):
            bare = Response(1.0, ceiling)(design.apply(rows, coefficients))
            weights = rows.weight_column()
            factor = float(weights @ (rows.target + shape.log_offset) / (weights @ bare))
        return Logged(design, coefficients, Response(factor, ceiling, shape.log_offset))


def squared_errors(periods: Periods, models: Sequence[Mapping[int, Logged]]) -> list[Floats]:
    """For each policy's models, by period, their mean squared errors there. It is one pass."""
    schema, totals = periods.schema, np.zeros((len(models), len(periods.starts)))
    columns = schema.needed(whole=False)

    def score(pending: PendingChunk) -> Floats:
        batch, sums = schema.read(pending(), columns), np.zeros(totals.shape)
        for period, chosen in by_label(_places(batch, periods)):
            rows = batch.rows[chosen]
            sums[:, period] = [
                each[period].squares(rows) if period in each else 0 for each in models
            ]
        return sums

    for source in periods.dataset.sources:
        for sums in ordered_map(score, source.chunks(schema.request(columns))):
            checkpoint("replaying")
            totals += sums
    totals /= [each.weight for each in periods.moments]
    return [errors[list(each)] for errors, each in zip(totals, models, strict=True)]


def _places(batch: Batch, periods: Periods) -> Indices:
    """Each row's period, or -1 if it does not count."""
    times = to_floats(batch.table[str(periods.schema.time)])
    return np.where(usable(batch.rows) & ~np.isnan(times), periods.place(times), -1)
