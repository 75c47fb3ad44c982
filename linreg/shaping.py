"""Completes a schema's shape from a sample of its training rows."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from linreg.schema.hashing import row_hashes
from linreg.summaries.layout import TARGET
from linreg.summaries.moments import Moments
from linreg.summaries.summary import sample_size
from linreg.terms.bases import Basis, Curve, Line
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.terms.shape import LEFT_OUT, Shape

Draw = Callable[[int], Rows]  # about so many aligned training rows, or all, in random order

_FEW_ROWS = 200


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
    """Among few rows, equal ones count once: leaving one out would leave its copy in."""
    if total > _FEW_ROWS:
        return rows, total
    columns = [rows.target, *rows.columns, *rows.codes.astype(float)]
    table = {str(at): pa.array(np.ascontiguousarray(each)) for at, each in enumerate(columns)}
    hashes = row_hashes(table, table, len(rows))
    _, firsts, same = np.unique(hashes, return_index=True, return_inverse=True)
    distinct, weights = rows[firsts], np.bincount(same, rows.weight_column()).astype(float)
    return Rows(distinct.numbers, distinct.codes, rows.levels, distinct.target, weights), len(
        firsts
    )
