"""A model's leading effects, kept with every run so that their drift can be drawn."""

import contextlib
import math
from collections.abc import Sequence

import msgspec
import numpy as np

from linreg.base.errors import number
from linreg.model.fitted import Model
from linreg.report import columns
from linreg.report.formatting import shortened

MOST_EFFECTS = 6
_LEVELS, _POINTS, _NAME_LETTERS = 5, 9, 60


class Outline(msgspec.Struct, array_like=True):
    """A main effect, in few enough figures to be kept with every run."""

    term: str
    kind: str
    share: float  # its column's importance
    values: list[float | str]  # levels, or places along the column; dates are days since 1970
    effects: list[float]


class Outlines(msgspec.Struct):
    scale: str = ""
    effects: list[Outline] = []

    @classmethod
    def of(cls, model: Model) -> "Outlines":
        shares, found = model.importance, []
        effects = sorted(model.explanation.effects.items(), key=lambda e: -shares[e[1].column])
        names = shortened([term for term, _ in effects[:MOST_EFFECTS]], _NAME_LETTERS)
        for name, (term, effect) in zip(names, effects, strict=False):
            values: Sequence[float | str]
            if effect.kind == "levels":
                weights = columns.level_shares(model.design, term, effect)
                kept = np.argsort(-weights, kind="stable")[: 2 * _LEVELS]
                values = shortened([columns.shown(effect.values[at]) for at in kept], 30)
            else:
                places = columns.places_of(effect)
                kept = np.unique(np.linspace(0, len(places) - 1, _POINTS).round().astype(int))
                values = [float(f"{place:.10g}") for place in places[kept]]
            sizes = [float(f"{effect.effect[at]:.6g}") for at in kept]
            is_dated = effect.kind != "levels" and isinstance(effect.values[0], str)
            kind = effect.kind + " of dates" * is_dated
            found.append(
                Outline(name, kind, round(float(shares[effect.column]), 4), list(values), sizes)
            )
        return cls(columns.target_scale(model.design), found)

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_text(cls, text: str) -> "Outlines":
        with contextlib.suppress(msgspec.DecodeError):  # the first release kept none
            return msgspec.json.decode(text, type=cls)
        return cls()


def counterpart(now: Outline, then: Outlines, scale: str) -> Outline | None:
    alike = (each for each in then.effects if each.term == now.term and then.scale == scale)
    return next((each for each in alike if (each.kind == "levels") == (now.kind == "levels")), None)


def followed(now: Outline, runs: Sequence[Outline | None]) -> tuple[str, dict[str, list[float]]]:
    """What is measured, and its figure in each run: at the values that the latest model has."""

    def effect_at(run: Outline | None, value: float | str) -> float:
        if run is None:
            return math.nan
        if isinstance(value, str):
            return dict(zip(run.values, run.effects, strict=True)).get(value, math.nan)
        return float(np.interp(value, np.array(run.values, float), run.effects))

    def slope(run: Outline | None) -> float:
        if run is None or len(run.values) < 2:
            return math.nan
        steps, widths = np.diff(run.effects), np.diff(np.array(run.values, float))
        if run.kind.startswith("line"):  # it may be level at its ends
            steps, widths = (each[[np.abs(steps).argmax()]] for each in (steps, widths))
        return float(steps.sum() / (widths.sum() or np.nan))

    if now.kind == "line" or now.kind.endswith("dates"):
        unit = "unit" if now.kind == "line" else "day"
        return f"effect of one {unit}", {"": list(map(slope, runs))}
    values = now.values[:_LEVELS] if now.kind == "levels" else now.values[1::3] or now.values
    return "effect", {
        value if isinstance(value, str) else f"at {number(value, 3)}": [
            effect_at(run, value) for run in runs
        ]
        for value in values
    }
