"""What a model does with each column, in words."""

import numpy as np

from linreg.base.errors import number
from linreg.model.explanation import Effect
from linreg.model.fitted import Model
from linreg.terms.design import Design

IMPORTANCE_HEADER = ("column", "effect", "direction", "importance")


def is_shaped(design: Design) -> bool:
    """Whether its coefficients are too many, or too shrunk, to be read one by one."""
    return bool(design.shape.bases or design.shape.is_penalised)


def target_scale(design: Design) -> str:
    shape = design.shape
    function = "log1p" if shape.log_offset else "log"
    return f"{function}({design.target})" if shape.log_target else design.target


def scale_note(design: Design) -> list[str]:
    note = (
        f"Effects and coefficients are on the scale of {target_scale(design)}: +0.1 is about 10% "
        f"more. Predictions and errors are in the units of {design.target}."
    )
    return [note] * design.shape.log_target


def importance_rows(model: Model, count: int) -> list[tuple[str, str, str, str]]:
    explanation, rows = model.explanation, []
    dated = {column.name for column in model.design.columns if column.kind == "date"}
    for name, share in list(explanation.importance.items())[:count]:
        if name not in model.design.required:
            continue
        own = {key: each for key, each in explanation.effects.items() if each.column == name}
        kinds = [each.kind if key == name else key for key, each in own.items()]
        if (by := model.design.by) is not None and model.design.categories[by].name == name:
            kinds = ["a model for each"]
        pairs = [each.columns for each in explanation.interactions if name in each.columns]
        if partners := [other for pair in pairs for other in pair if other != name]:
            more = f" and {len(partners) - 2} more" if partners[2:] else ""
            kinds.append(f"with {', '.join(partners[:2])}{more}")
        directions = [direction(each, is_date=term in dated) for term, each in own.items()]
        rows.append((name, ", ".join(kinds), "; ".join(directions), f"{share:.1%}"))
    return rows


def direction(effect: Effect, *, is_date: bool = False) -> str:
    count = len(effect.values) - (effect.kind != "levels" and effect.values[-1] is None)
    sizes = np.array(effect.effect[:count])
    top, bottom = int(sizes.argmax()), int(sizes.argmin())
    highest, lowest = (shown(effect.values[at]) for at in (top, bottom))
    if not (span := np.ptp(sizes)):
        return "none"
    if effect.kind == "levels":
        return f"{highest} is {number(span, 3)} above {lowest}"
    steps = np.diff(sizes)
    if effect.kind == "line":  # it may be level at its ends
        places = np.array(effect.values[:count], "M8[s]" if is_date else float).astype(float)
        at = np.abs(steps).argmax()
        slope = steps[at] * (86_400 if is_date else 1) / (np.diff(places)[at] or np.nan)
        return f"{'+' * int(slope > 0)}{number(slope, 4)} per {'day' if is_date else 'unit'}"
    if min(steps[steps > 0].sum(), -steps[steps < 0].sum()) < 0.15 * span:
        return f"{'rises' if top > bottom else 'falls'} by {number(span, 3)}"
    return f"highest at {highest}, {number(span, 3)} lower at {lowest}"


def shown(value: float | str | bool | None) -> str:
    if isinstance(value, str):
        return value if len(value) <= 24 else value[:23] + "…"
    if isinstance(value, bool):
        return str(value).lower()
    return "(missing)" if value is None else number(value, 4)
