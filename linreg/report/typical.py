"""What a run's sample of rows says of how its effects should be read."""

import numpy as np
from msgspec.structs import replace

from linreg.model.explanation import Effect
from linreg.model.fitted import Model
from linreg.report.columns import places_of
from linreg.schema import dates
from linreg.training.holdout import Evaluation

_TAIL, _FAR = 0.005, 0.15
_LEADING, _IN_STEP = 15, 0.95


def _values(evaluation: Evaluation, names: list[str]) -> dict[str, np.ndarray]:
    """Of those that are terms of the model."""
    places = {term.name: at for at, term in enumerate(evaluation.train.design.numbers)}
    sides = evaluation.train.rows.columns, evaluation.test.rows.columns
    return {n: np.concatenate([side[places[n]] for side in sides]) for n in names if n in places}


def effects(model: Model, evaluation: Evaluation) -> dict[str, Effect]:
    """With each curve cut to where the rows are, so that a stray value cannot speak for it."""
    found = dict(model.explanation.effects)
    curves = [term for term, effect in found.items() if effect.kind == "curve"]
    for term, values in _values(evaluation, curves).items():
        if np.isfinite(values).any():
            found[term] = _within(
                found[term], np.nanquantile(values, [_TAIL, 1 - _TAIL], method="nearest")
            )
    return found


def _within(effect: Effect, ends: np.ndarray) -> Effect:
    places = places_of(effect)
    is_far = np.abs(ends - places[[0, -1]]) > _FAR * np.ptp(ends)
    if not (is_far.any() and np.ptp(ends)):
        return effect
    ends = np.where(is_far, ends, places[[0, -1]])
    is_date, count = isinstance(effect.values[0], str), len(places)
    kept = np.unique(places.clip(*ends.round() if is_date and np.ptp(ends) > 2 else ends))
    sizes, low, high = (
        [*np.interp(kept, places, np.array(each[:count], float)).tolist(), *each[count:]]
        for each in (effect.effect, effect.low, effect.high)
    )
    values = [
        *(dates.show(each) if is_date else each for each in kept.tolist()),
        *effect.values[count:],
    ]
    return replace(effect, values=values, effect=sizes, low=low, high=high)


def in_step(model: Model, evaluation: Evaluation) -> list[list[str]]:
    """Sets of leading numbers that nearly move as one, so that their effects trade off."""
    leading = [name for name, share in model.importance.items() if share > 0.01][:_LEADING]
    values = _values(evaluation, leading)
    if len(values) < 2:
        return []
    rows = np.column_stack(list(values.values()))
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) < 10:
        return []
    with np.errstate(all="ignore"):
        is_close = np.abs(np.corrcoef(rows.T)) > _IN_STEP
    sets: list[list[int]] = []
    for at in range(len(values)):
        if home := next((each for each in sets if is_close[at, each].any()), None):
            home.append(at)
        else:
            sets.append([at])
    names = list(values)
    return [[names[at] for at in each] for each in sets if each[1:]]
