"""What a model does with each column, in words."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from linreg.base.arrays import Floats
from linreg.base.errors import as_in_data, number
from linreg.model.explanation import Effect
from linreg.model.fitted import Model
from linreg.report.formatting import share, shortened
from linreg.terms.design import Design
from linreg.terms.nodes import COVERED

IMPORTANCE_HEADER = ("column", "effect", "direction", "importance")
_LEVEL_LETTERS = 24
# A level with less than this of an even share is too rare to speak for a column.
_SOLID_SHARE = 0.05
_LARGE_SHARE = 0.02


class Importance(NamedTuple):
    column: str
    share: float
    kind: str
    partners: str  # the columns that it interacts with
    direction: str
    sign: int  # 1 if the target rises with the column, -1 if it falls, and otherwise 0

    @property
    def cells(self) -> tuple[str, str, str, str]:
        kind = ", ".join(filter(None, [self.kind, self.partners and f"with {self.partners}"]))
        return self.column, kind, self.direction, share(self.share)


class Reference(NamedTuple):
    category: str
    level: str
    share: float


def is_shaped(design: Design) -> bool:
    """Whether its coefficients are too many, or too shrunk, to be read one by one."""
    return bool(design.shape.bases or design.shape.is_penalised)


def target_scale(design: Design) -> str:
    shape = design.shape
    function = "log1p" if shape.log_offset else "log"
    return f"{function}({design.target})" if shape.log_target else design.target


def scale_note(design: Design) -> list[str]:
    note = (
        f"The model is fitted to {target_scale(design)}, so effects are in percent. "
        f"Predictions and errors are in the units of {design.target}."
    )
    return [note] * design.shape.log_target


def references(design: Design) -> list[Reference]:
    """The level that each category's coefficients are measured from."""
    return [
        Reference(design.categories[at].name, level or "(missing)", float(design.shares_of(at)[0]))
        for at in design.in_effect
        if at != design.unreferenced and design.level_counts[at] > 1
        if (level := design.levels[at][0].as_py()) != COVERED
    ]


def level_shares(design: Design, term: str, effect: Effect) -> Floats:
    """Each listed level's share of the training rows; equal ones where those are not known."""
    for at, category in enumerate(design.categories):
        if category.name == term:
            shares = dict(zip(design.levels[at].to_pylist(), design.shares_of(at), strict=True))
            return np.array([shares[value or ""] for value in effect.values])
    return np.full(len(effect.values), 1 / len(effect.values))


def solid_levels(design: Design, term: str, effect: Effect) -> np.ndarray:
    """The places of the levels that have enough rows to go by, the highest effect first."""
    shares, sizes = level_shares(design, term, effect), np.array(effect.effect)
    even = 1 / (len(shares) + effect.levels_left_out)
    margins = np.nan_to_num(np.array(effect.high, float) - sizes)
    is_known = (margins <= 4 * np.median(margins)) | (shares >= _LARGE_SHARE)
    solid = np.flatnonzero((shares >= _SOLID_SHARE * even) & is_known)
    solid = solid if len(solid) > 1 else np.arange(len(shares))
    return solid[np.argsort(-sizes[solid], kind="stable")]


def places_of(effect: Effect) -> Floats:
    """A line's or curve's values, less the missing one. Dates are days since 1970."""
    values = [value for value in effect.values if value is not None]
    if isinstance(values[0], str):
        return np.asarray(np.array(values, "M8[s]").astype(float) / 86_400)
    return np.array(values, float)


def importances(
    model: Model, count: int, effects: Mapping[str, Effect] | None = None
) -> list[Importance]:
    """`effects` stand in for the model's own."""
    design, explanation, rows = model.design, model.explanation, []
    by_column: dict[str, dict[str, Effect]] = defaultdict(dict)
    for term, effect in (effects or explanation.effects).items():
        by_column[effect.column][term] = effect
    used = [name for name in explanation.importance if name in design.required]
    for name in used[:count]:
        own = by_column[name]
        kinds = [each.kind if key == name else key for key, each in own.items()]
        if design.by is not None and design.categories[design.by].name == name:
            kinds = ["a model for each"]
        pairs = [each.columns for each in explanation.interactions if name in each.columns]
        partners = shortened([other for pair in pairs for other in pair if other != name], 30)
        along = ", ".join(partners[:2]) + f" and {len(partners) - 2} more" * bool(partners[2:])
        widest = sorted(own, key=lambda term: -np.ptp(own[term].effect))[:2]
        told = [direction(design, term, own[term]) for term in widest]
        words = "; ".join(
            text if term == name else f"{term}: {text}"
            for term, (text, _) in zip(widest, told, strict=True)
        )
        sign = told[0][1] if widest == [name] else 0
        rows.append(
            Importance(name, explanation.importance[name], ", ".join(kinds), along, words, sign)
        )
    return rows


def direction(design: Design, term: str, effect: Effect) -> tuple[str, int]:
    """How the target goes with a term, and the sign of that if it has one."""

    def amount(change: float, digits: int = 3) -> str:
        if design.shape.log_target:
            return f"{number(abs(100 * math.expm1(min(change, 50))), 3)}%"
        return number(abs(change), digits)

    lows, highs = np.array([effect.low, effect.high], float)
    if lows.max() < (rounding := 1e-9 * np.ptp(effect.effect)) and highs.min() > -rounding:
        return "no clear direction", 0
    if effect.kind == "levels":
        solid = solid_levels(design, term, effect).tolist()
        named = [at for at in solid if effect.values[at] is not None]
        top, bottom = (named[0], named[-1]) if named[1:] else (solid[0], solid[-1])
        if not (span := effect.effect[top] - effect.effect[bottom]):
            return "none", 0
        highest, lowest = shortened(
            [shown(effect.values[at]) for at in (top, bottom)], _LEVEL_LETTERS
        )
        return f"{highest} is {amount(span)} above {lowest}", 0
    places = places_of(effect)
    sizes = np.array(effect.effect[: len(places)])
    if not (span := np.ptp(sizes)):
        return "none", 0
    top, bottom, steps = sizes.argmax(), sizes.argmin(), np.diff(sizes)
    sign = 1 if top > bottom else -1
    if effect.kind == "line":  # it may be level at its ends
        at, is_date = np.abs(steps).argmax(), isinstance(effect.values[0], str)
        slope = steps[at] / (np.diff(places)[at] or np.nan)
        return (
            f"{'+' if sign > 0 else '-'}{amount(slope, 4)} per {'day' if is_date else 'unit'}",
            sign,
        )
    setbacks = np.maximum.accumulate(sign * sizes) - sign * sizes
    if setbacks.max() < 0.15 * span:
        start, end = shown(effect.values[0]), shown(effect.values[len(places) - 1])
        way = f"{'rises' if sign > 0 else 'falls'} by {amount(sign * span)}"
        return f"{way} between {start} and {end}", sign
    highest, lowest = (shown(effect.values[at]) for at in (top, bottom))
    return f"highest at {highest}, {amount(-span)} lower at {lowest}", 0


def shown(value: float | str | bool | None) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | int):
        return as_in_data(float(f"{value:.4g}"))
    return value or "(missing)"
