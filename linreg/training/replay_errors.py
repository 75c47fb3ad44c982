"""Scores a backtest's models on what they would predict: from moments, or else from the rows."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from linreg.base.arrays import Floats, Indices
from linreg.base.parallel import checkpoint, ordered_map
from linreg.model.response import Response
from linreg.schema.chunk import PendingChunk
from linreg.summaries import sampling
from linreg.summaries.errors import squared_error
from linreg.summaries.layout import TARGET
from linreg.summaries.moments import Moments
from linreg.summaries.scan import by_label, usable
from linreg.summaries.summary import sample_size
from linreg.terms.schema import Batch
from linreg.training.least_squares import LeastSquares
from linreg.training.periods import Periods

_FACTOR_ROWS = 5_000
_WAITING_COEFFICIENTS = 10_000_000  # of the models that share a pass over the rows


class EarlierRows:
    """A sample of the periods before `end`, from which a model learns the way back to the units."""

    def __init__(self, periods: Periods, end: int) -> None:
        schema, earlier = periods.schema, periods.before(end)
        share = 10 * sample_size(len(schema.columns)) / earlier.train.rows
        batch = schema.read_typed(
            sampling.draw(periods.dataset, schema, earlier.split, share).ordered()
        )
        self._rows, self._places = batch.rows, _places(batch, periods)

    def complete(self, model: LeastSquares, seen: Moments, span: range) -> LeastSquares:
        inside = np.flatnonzero((self._places >= span.start) & (self._places < span.stop))
        shape = model.design.shape
        response = Response(1.0, float(seen.high[TARGET]) + shape.headroom, shape.log_offset)
        return model.with_response(response, self._rows[inside[:_FACTOR_ROWS]])


class Scorer:
    """Models that need the rows wait, so that one pass serves many."""

    def __init__(self, periods: Periods) -> None:
        self._periods = periods
        self._errors: dict[str, Floats] = defaultdict(lambda: np.zeros(len(periods.starts)))
        self._waiting: dict[int, list[tuple[Floats, LeastSquares]]] = defaultdict(list)
        self._coefficients = 0

    def add(
        self, policy: str, model: LeastSquares, scored: range, shaped: Sequence[Moments]
    ) -> None:
        """`shaped` has each period's moments with the model's shape."""
        errors, waits = self._errors[policy], False
        for period in scored:
            if model.is_linear_on(self._periods.moments[period]):
                errors[period] = squared_error(model.design, model.coefficients, shaped[period])
            else:
                self._waiting[period].append((errors, model))
                waits = True
        self._coefficients += waits * model.design.size
        if self._coefficients > _WAITING_COEFFICIENTS:
            self._score_on_rows()

    def squared_errors(self) -> dict[str, Floats]:
        """Each policy's mean, for each period."""
        if self._waiting:
            self._score_on_rows()
        return dict(self._errors)

    def _score_on_rows(self) -> None:
        periods, schema = self._periods, self._periods.schema
        columns = schema.needed(whole=False)

        def score(pending: PendingChunk) -> list[tuple[Floats, int, float]]:
            batch, found = schema.read(pending(), columns), []
            for period, chosen in by_label(_places(batch, periods)):
                if waiting := self._waiting.get(period):
                    rows = batch.rows[chosen]
                    found += [(errors, period, model.squares(rows)) for errors, model in waiting]
            return found

        for source in periods.dataset.sources:
            for found in ordered_map(score, source.chunks(schema.request(columns))):
                checkpoint("replaying")
                for errors, period, squares in found:
                    errors[period] += squares / periods.moments[period].weight
        self._waiting.clear()
        self._coefficients = 0


def _places(batch: Batch, periods: Periods) -> Indices:
    """Each row's period, or -1 if it does not count."""
    times = periods.schema.times(batch)
    return np.where(usable(batch.rows) & ~np.isnan(times), periods.place(times), -1)
