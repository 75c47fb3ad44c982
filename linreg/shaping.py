"""Completes a schema's shape from a sample of its training rows."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from linreg.base.arrays import Codes, Floats, Hashes, Indices
from linreg.schema.hashing import row_hashes, scramble
from linreg.summaries.layout import TARGET
from linreg.summaries.moments import Moments
from linreg.summaries.summary import sample_size
from linreg.terms.bases import Basis, Curve, Line
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.terms.shape import LEFT_OUT, Shape

Draw = Callable[[int], Rows]  # about so many aligned training rows, or all, in random order

_FEW_ROWS = 200
_COPIED = 1.1  # a ratio of distinct rows that chance would not give


def find_shape(
    given: Shape,
    design: Design,
    moments: Moments,
    draw: Draw,
    *,
    auto: bool,
    may_log: bool = True,
    clocks: Sequence[int] = (),
) -> Shape:
    """`given` holds the terms by hand. `design` and `moments` are those of the plain terms."""
    splines = [basis for basis in given.bases if any(isinstance(a, Curve) for a in basis.axes)]
    slopes = tuple(_filled(basis, design) for basis in given.bases if basis not in splines)
    if not (auto or splines):
        return replace(given, bases=slopes)
    from linreg.search.search import sample_rows, search_shape

    columns = len(design.numbers) + len(design.categories)
    wanted, at_hand = sample_rows(columns), sample_size(columns + 1)

    def search(count: int) -> Shape:
        rows, total = _sampled(draw(count), moments.rows)
        is_open = auto and may_log and moments.low[TARGET] > 0
        shape = search_shape(
            rows.numbers,
            rows.codes,
            design.level_counts,
            rows.target + given.log_offset,
            rows.weights,
            total,
            given.log_target or (None if is_open else False),
            None if auto else [number for basis in splines for number in basis.numbers],
            scouting=count < wanted,
            clocks=clocks,
        )
        return replace(shape, row_weight=moments.weight / total)

    # A larger sample costs a pass over the data, which a table without curves is spared.
    if moments.rows <= wanted or wanted <= at_hand or (shape := search(at_hand)).bases:
        shape = search(wanted)
    return replace(
        shape,
        bases=(*shape.bases, *slopes),
        slope_ridges=_kept_out(shape.slope_ridges, given.slope_ridges),
        missing_ridges=_kept_out(shape.missing_ridges, given.missing_ridges),
        category_ridges=_kept_out(shape.category_ridges, given.category_ridges),
        log_offset=given.log_offset,
        headroom=given.headroom if given.log_target else shape.headroom,
        is_automatic=auto,
        searched_rows=moments.rows,
    )


def _filled(basis: Basis, design: Design) -> Basis:
    axes = (
        replace(axis, when_missing=float(design.fills[axis.number]))
        if isinstance(axis, Line)
        else axis
        for axis in basis.axes
    )
    return replace(basis, axes=tuple(axes))


def _kept_out(found: tuple[float, ...], given: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(LEFT_OUT if given and given[at] else ridge for at, ridge in enumerate(found))


def _sampled(rows: Rows, total: int) -> tuple[Rows, int]:
    """Copies of a row count once: leaving one out would leave the others in."""
    features, target = (
        _hashes([*rows.columns, *rows.codes], len(rows)),
        _hashes([rows.target], len(rows)),
    )
    _, firsts, same = np.unique(features + scramble(target, 2), True, True)
    if len(firsts) == len(rows) or not (
        total <= _FEW_ROWS or _has_copies(features, target, firsts)
    ):
        return rows, total
    weights = np.bincount(same, rows.weight_column()).astype(float)
    return dataclasses.replace(rows[firsts], weights=weights), total * len(firsts) // len(rows)


def _has_copies(features: Hashes, target: Hashes, distinct: Indices) -> bool:
    """Rows of few values also agree by chance. But then equal features allow unequal targets."""
    dealt = scramble(np.random.default_rng(0).permutation(target), 2)
    return _COPIED * len(distinct) < len(np.unique(features + dealt)) and (
        len(distinct) < _COPIED * len(np.unique(features))
    )


def _hashes(columns: Sequence[Floats | Codes], count: int) -> Hashes:
    table = {str(at): pa.array(np.array(each, float)) for at, each in enumerate(columns)}
    return row_hashes(table, table, count)
