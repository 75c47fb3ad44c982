"""Each column's main effect, as a curve or a table."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import structs

from linreg.base.arrays import Floats
from linreg.model.explanation import Effect, Explanation
from linreg.model.pieces import Piece, cut, known_means
from linreg.schema import dates
from linreg.schema.columns import Column
from linreg.terms.bases import Curve, Levels, Line
from linreg.terms.design import Design
from linreg.terms.nodes import NUMERIC, Call, Cells, Input, Power, Term, is_on_calendar

MOST_COLUMNS, MOST_LEVELS = 200, 200
_POINTS = 25


class Margins(NamedTuple):
    """Independent moves of the coefficients, each as long as a 95% band is to one side."""

    moves: Floats  # coefficients × moves
    absorbed: Floats  # each level of the absorbed category also moves alone


class _Pair(NamedTuple):
    """A piece of the coefficients, and the same piece of their moves."""

    piece: Piece
    moved: Piece


def of_design(design: Design, coefficients: Floats) -> Explanation:
    """For a model that was stored without an explanation."""
    means, names = known_means(design), [column.name for column in design.columns]
    return Explanation(means, {}, main_effects(design, means, coefficients, names, None), [])


def main_effects(
    design: Design,
    means: Floats,
    coefficients: Floats,
    names: Sequence[str],
    margins: Margins | None,
) -> dict[str, Effect]:
    """Of the first columns named. A date's month, weekday and hour each get a table."""
    moves = margins.moves if margins else np.full((design.size, 1), np.nan)
    columns, wanted = {column.name: column for column in design.columns}, set(names[:MOST_COLUMNS])
    # By column, and then by category or, for the column as a number, under -1.
    found: dict[str, dict[int, list[_Pair]]] = defaultdict(lambda: defaultdict(list))
    starts = {start: at for at, start in enumerate(design.offsets[: len(design.categories)])}
    seasons: dict[str, list[_Pair]] = defaultdict(list)
    crossed = {block.start for basis, block in design.bases() if basis.axes[1:]}
    for piece, moved in zip(
        cut(design, means, coefficients), cut(design, means, moves), strict=True
    ):
        if piece.axis is None and piece.start in crossed:
            continue  # an interaction, even where both sides come from one date
        if not piece.columns[1:] and piece.columns[0] in wanted:
            term = None if piece.start in starts else design.numbers[_number_of(design, piece)]
            if term and any(map(is_on_calendar, term.numbers)):
                seasons[term.name].append(_Pair(piece, moved))
            else:
                found[piece.columns[0]][starts.get(piece.start, -1)].append(_Pair(piece, moved))
    effects = {}
    for name in names[:MOST_COLUMNS]:
        for category, pairs in sorted(found[name].items()):
            if category >= 0:
                table = _of_levels(design, category, pairs, margins)
                effects[design.categories[category].name] = table
            elif curve := _of_number(design, means, columns[name], pairs):
                effects[name] = curve
    for name, pairs in seasons.items():  # each along its own values, as if it were a column
        at, numbers = _number_of(design, pairs[0].piece), list(design.numbers)
        if not numbers[at].numbers[1:] and numbers[at].level is None:
            numbers[at] = Term.of_column(name)
            alone = structs.replace(design, numbers=tuple(numbers))
            if curve := _of_number(alone, means, Column(name, "number"), pairs):
                effects[name] = structs.replace(curve, column=pairs[0].piece.columns[0])
    return effects


def _banded(
    effect: Floats, squares: Floats
) -> tuple[list[float], list[float | None], list[float | None]]:
    margins = np.sqrt(np.maximum(squares, 0))
    low, high = (
        [end if math.isfinite(end) else None for end in ends.tolist()]
        for ends in (effect - margins, effect + margins)
    )
    return effect.tolist(), low, high


def _of_levels(
    design: Design, category: int, pairs: list[_Pair], margins: Margins | None
) -> Effect:
    shares = design.shares_of(category)
    kept = np.sort(np.argsort(-shares, kind="stable")[:MOST_LEVELS])
    names = design.levels[category].take(kept).to_pylist()
    order = sorted(range(len(kept)), key=lambda at: not names[at])
    kept = kept[order]
    effect, moves = (
        np.sum([each.values[kept] - shares @ each.values for each in pieces], axis=0)
        for pieces in zip(*pairs, strict=True)
    )
    squares = (moves**2).sum(axis=1)
    if margins and category == design.absorbed:
        own = margins.absorbed**2
        squares += own[kept] * (1 - 2 * shares[kept]) + shares**2 @ own
    effects, low, high = _banded(effect, squares)
    values = [names[at] or None for at in order]
    left_out = len(shares) - len(kept)
    return Effect(pairs[0].piece.columns[0], "levels", values, effects, low, high, left_out)


def _of_number(design: Design, means: Floats, column: Column, pairs: list[_Pair]) -> Effect | None:
    count, (pieces, moved) = len(design.numbers), zip(*pairs, strict=True)
    numbers = [_number_of(design, piece) for piece in pieces]
    terms = [design.numbers[at] for at in numbers]
    if any(term.level is not None or term.numbers[1:] for term in terms):
        return None  # no term of its own tells its range
    simplest = min(numbers, key=lambda at: len(design.numbers[at].name))
    term, low, high = design.numbers[simplest], design.low[simplest], design.high[simplest]
    curves = [piece.axis for piece in pieces if isinstance(piece.axis, Curve)]
    is_straight = not curves and all(isinstance(each.numbers[0], Input) for each in terms)
    points = [_inputs(term, np.array([low, design.fills[simplest], high]))]
    if not is_straight:
        points = [np.linspace(points[0][0], points[0][-1], _POINTS)]
        points += [_inputs(design.numbers[each.number], np.array(each.knots)) for each in curves]
    for line in (piece.axis for piece in pieces if isinstance(piece.axis, Line)):
        ends = np.clip([line.low, line.high], design.low[line.number], design.high[line.number])
        points.append(_inputs(design.numbers[line.number], ends))
    if codes := [each for each in curves if not each.joined]:  # nothing lies between codes
        points = [_inputs(design.numbers[each.number], np.array(each.knots)) for each in codes]
    grid = np.concatenate(points)
    if column.kind == "date" and np.ptp(grid) > _POINTS:
        grid = grid.round()
    grid = np.array([0.0, 1.0]) if column.kind == "boolean" else np.unique(grid)
    values: list[float | str | bool | None] = [_shown(column, each) for each in grid.tolist()]
    if np.isin(numbers, design.incomplete).any():
        grid, values = np.append(grid, np.nan), [*values, None]
    cells = Cells({column.name: pa.array(grid)}, str)

    def on_grid(piece: Piece) -> Floats:
        at = _number_of(design, piece)
        inputs = design.numbers[at].node.numbers(cells)
        if piece.axis is not None:
            assert piece.along is not None and not isinstance(piece.axis, Levels)
            slots, loads = piece.axis.entries(inputs)
            along = np.einsum("ij,ij...->i...", loads.T, piece.along[slots.T])
            return np.asarray(along - means[piece.span] @ piece.values)
        centred = (inputs if piece.start < count else np.isnan(inputs)) - means[piece.start]
        return np.asarray(np.multiply.outer(np.nan_to_num(centred), piece.values[0]))

    effect, moves = (np.sum([*map(on_grid, each)], axis=0) for each in (pieces, moved))
    effects, lows, highs = _banded(effect, (moves**2).sum(axis=1))
    if column.kind == "boolean":
        return Effect(column.name, "levels", values, effects, lows, highs)
    return Effect(column.name, "line" if is_straight else "curve", values, effects, lows, highs)


def _number_of(design: Design, piece: Piece) -> int:
    if piece.axis is not None and not isinstance(piece.axis, Levels):
        return piece.axis.number
    count = len(design.numbers)
    return piece.start if piece.start < count else int(design.incomplete[piece.start - count])


def _inputs(term: Term, values: Floats) -> Floats:
    """The column's values that give these values of its term."""
    factor = term.numbers[0]
    if isinstance(factor, Power):
        values, factor = np.sign(values) * np.abs(values) ** (1 / factor.exponent), factor.of
    return (
        np.asarray(NUMERIC[factor.function].inverse(values)) if isinstance(factor, Call) else values
    )


def _shown(column: Column, value: float) -> float | str | bool:
    if column.kind == "date":
        return dates.show(value)
    return value > 0 if column.kind == "boolean" else value
