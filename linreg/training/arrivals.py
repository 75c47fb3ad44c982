"""The one pass over a changed partition. It looks at every new row, and keeps a bounded record."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Floats, Hashes, Mask
from linreg.base.errors import InputError
from linreg.base.parallel import ordered_map
from linreg.model.fitted import Model
from linreg.schema.chunk import PendingChunk
from linreg.schema.columns import to_floats
from linreg.sources.partition import Partition
from linreg.summaries.scan import plain_table, usable
from linreg.summaries.summary import Sample, sample_size, smallest
from linreg.terms.rows import Rows
from linreg.terms.schema import Batch, Schema, as_chunk
from linreg.training.ledger import Delivery, NumberHistory, Tally
from linreg.training.live import ErrorSums
from linreg.training.normal import LEAST_ROWS, UsualErrors

_STRAYS_KEPT = 3


@dataclass(frozen=True)
class Known:
    """All that the pass needs. It travels to the workers."""

    schema: Schema
    rows_before: Tally
    rows_now: Tally
    keys_before: Tally
    keys_now: Tally
    target_ends: Floats
    numbers: dict[str, NumberHistory]  # by input column
    last: Delivery
    placeholders: Sequence[float] = ()  # targets such as -999
    model: Model | None = None
    errors: UsualErrors | None = None
    scaled_errors: UsualErrors | None = None  # see `on_its_scale`


class Stray(NamedTuple):
    """A row that is not credible."""

    place: str
    column: str
    value: float
    prediction: float


@dataclass(frozen=True)
class Arrivals:
    counts: Counter[str]
    empty: Counter[str]  # by input column, among the rows that could train
    levels: list[pa.Array]  # for each category
    sample: Sample  # of the rows that could train
    strays: list[Stray]  # the first few
    errors: ErrorSums | None

    def join(self, other: "Arrivals") -> "Arrivals":
        errors = [each.errors for each in (self, other) if each.errors]
        levels = zip(self.levels, other.levels, strict=True)
        return Arrivals(
            self.counts + other.counts,
            self.empty + other.empty,
            [pa.concat_arrays(pair).unique() for pair in levels],
            Sample.merge([self.sample, other.sample]),
            [*self.strays, *other.strays][:_STRAYS_KEPT],
            ErrorSums.merge(errors) if errors else None,
        )


def read_arrivals(source: Partition, known: Known) -> Arrivals:
    schema = known.schema
    columns = schema.needed(whole=True)

    def look(pending: PendingChunk) -> Arrivals:
        return _arrivals(schema.read(pending(), columns), known)

    return reduce(Arrivals.join, ordered_map(look, source.chunks(schema.request(columns))))


def floats(table: pa.Table, name: str) -> Floats:
    return to_floats(table[name].combine_chunks())


def as_model_sees(model: Model, table: pa.Table) -> Rows | None:
    """None if the features have changed, which the gate deals with."""
    try:
        return model.design.read(as_chunk(table))
    except InputError:
        return None


def on_its_scale(model: Model, values: Floats) -> Floats:
    """Targets or predictions, logged if the model is: there, large and small rows err alike."""
    return np.log(np.maximum(values + model.response.offset, 1e-9)) if model.response else values


def _arrivals(batch: Batch, known: Known) -> Arrivals:
    schema = known.schema
    hashes, keys = schema.hashes(batch)
    is_new, counts = _new_rows(hashes, batch.rows.target, known)
    if schema.key:
        keys = keys[keys < min(known.keys_before.horizon, known.keys_now.horizon)]
        now = known.keys_now.count(keys)
        grown = now[now > known.keys_before.count(keys)]
        counts.update(keys=len(grown), repeated_keys=int((grown > 1).sum()))
    chosen = np.flatnonzero(is_new & usable(batch.rows))
    table, truth = plain_table(batch, chosen), batch.rows[chosen]
    counts.update(
        new=int(is_new.sum()),
        usable=len(chosen),
        without_target=int((is_new & np.isnan(batch.rows.target)).sum()),
    )
    values = {name: to_floats(batch.table[name])[chosen] for name in known.numbers}
    empty = Counter({name: int(np.isnan(each).sum()) for name, each in values.items()})
    if schema.time:
        empty[schema.time] = table[schema.time].null_count

    errors, predictions = None, np.full(len(chosen), np.nan)
    if known.model and len(chosen) and (rows := as_model_sees(known.model, table)):
        errors = ErrorSums.of(
            known.model, replace(rows, target=truth.target, weights=truth.weights)
        )
        # The champion cannot know what a new level does.
        predictions = np.where(
            is_familiar(known.model, rows), known.model.predict_rows(rows), np.nan
        )
    blamed = _blamed_columns(values, predictions, known) if known.numbers else {}
    is_stray = np.any([np.zeros(len(chosen), bool), *blamed.values()], axis=0)
    counts.update(strays=int(is_stray.sum()))
    strays = []
    for at in np.flatnonzero(is_stray)[:_STRAYS_KEPT]:
        name = next(name for name, mask in blamed.items() if mask[at])
        place = batch.chunk.locate(int(chosen[at]))
        strays.append(Stray(place, name, float(values[name][at]), float(predictions[at])))

    codes = zip(truth.levels, truth.codes, strict=True)
    levels = [names.take(np.unique(each)) for names, each in codes]
    some = smallest(hashes[chosen], sample_size(table.num_columns))
    sample = Sample(hashes[chosen][some], table.take(some))
    return Arrivals(counts, empty, levels, sample, strays, errors)


def is_familiar(model: Model, rows: Rows) -> Mask:
    return np.asarray((rows.codes[np.flatnonzero(model.design.matters[1])] >= 0).all(axis=0))


def _new_rows(hashes: Hashes, target: Floats, known: Known) -> tuple[Mask, Counter[str]]:
    """Of a large table, the history recognises only the rows with the smallest hashes."""
    is_visible = hashes < min(known.rows_before.horizon, known.rows_now.horizon)
    visible = np.flatnonzero(is_visible)
    now = known.rows_now.count(hashes[visible])
    is_added = now > known.rows_before.count(hashes[visible])
    # Any other row is new if it lies between new ones, or if its target is an extreme not yet seen.
    padded, before = np.concatenate([[True], is_added, [True]]), np.cumsum(is_visible)
    is_new = padded[before] & padded[before + 1]
    if len(ends := known.target_ends):
        middle = len(ends) // 2
        extreme = np.flatnonzero((target < ends[middle - 1]) | (target > ends[middle]))
        is_new[extreme] = ~np.isin(target[extreme], ends)
    is_new[visible] = is_added
    return is_new, Counter(added=int(is_added.sum()), repeated=int((is_added & (now > 1)).sum()))


def _blamed_columns(
    values: dict[str, Floats], predictions: Floats, known: Known
) -> dict[str, Mask]:
    """For each column, the rows in which its value is not credible and nothing bears it out."""
    name = known.schema.target
    target, history = values[name], known.numbers[name]
    is_placeholder = np.isin(target, known.placeholders)
    if (spread := history.spread) is None:
        return {name: is_placeholder}
    errors, offsets = target - predictions, np.abs(target - spread.median)
    remoteness = spread.remoteness(target)
    is_missed, blamed = np.zeros(len(target), bool), {}
    if known.errors:
        is_missed = known.errors.spread.remoteness(errors) > 1.5
    is_borne_out = np.abs(errors) < offsets / 2
    for feature, each in known.numbers.items():
        if feature != name and each.spread:
            blamed[feature] = (each.spread.remoteness(values[feature]) > 1) & is_missed
            blamed[feature] &= ~is_borne_out
    was_accepted = history.has_reached(target)
    is_excused = np.where(
        np.isnan(predictions),
        was_accepted & (known.model is not None),
        is_borne_out & (was_accepted | (remoteness < 3)),
    )
    # A holiday is missed in all rows, so a row is to blame only if it stands out among them.
    sizes = np.abs(errors)
    typical = np.nanquantile(sizes, 0.75) if np.isfinite(sizes).sum() >= LEAST_ROWS else 0
    is_excused |= (sizes < 4 * typical) & (remoteness < 3)
    # The champion may have learnt from a bad night, so the target must be the odd one of the two.
    is_odd = is_missed & (sizes > 15 * typical) & (offsets > np.abs(predictions - spread.median))
    is_stray = (is_odd & ~is_borne_out) | ((remoteness > 1) & ~is_excused)
    return blamed | {name: is_placeholder | is_stray}
