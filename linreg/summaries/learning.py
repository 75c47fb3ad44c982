"""Fits the design (fills, indicators and levels) from the moments of the training rows."""

import math

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.arrays import Floats
from linreg.base.errors import InputError, quoted
from linreg.schema.levels import similar_groups, sort_order
from linreg.summaries.layout import BIAS, FEATURES, TARGET
from linreg.summaries.moments import Moments
from linreg.terms.design import Design
from linreg.terms.schema import Schema
from linreg.terms.shape import Shape

_LEADING = math.sqrt(0.5)  # a correlation that explains half of the variance


def learn_design(schema: Schema, moments: Moments, similar_levels: str | None = None) -> Design:
    spread = moments.high - moments.low
    if (faint := ((spread > 0) & (spread < limits.SMALLEST_SPREAD)).nonzero()[0]).size:
        name = [*(term.name for term in schema.numbers), schema.target][faint[0]]
        raise InputError(f"column {quoted(name)} varies by less than 1e-140; rescale it")
    present = spread[FEATURES] >= 0
    weights = moments.by_category(moments.level_weights / moments.weight)
    learned = [
        _levels(names, each, schema.column(term.columns[0]).format.order, similar_levels == "merge")
        for term, names, each in zip(schema.categories, moments.levels, weights, strict=True)
    ]
    used = schema.feature_columns()
    return Design(
        schema.target,
        tuple(
            replace(each, digits_only=False) if each.digits_only else each
            for each in schema.columns
            if each.name in used
        ),
        schema.numbers,
        schema.categories,
        schema.intercept,
        fills=moments.means()[FEATURES],
        low=np.where(present, moments.low[FEATURES], 0),
        high=np.where(present, moments.high[FEATURES], 0),
        incomplete=moments.incomplete[present[moments.incomplete]],
        levels=[names for names, _ in learned],
        shares=np.concatenate([np.zeros(0), *(shares for _, shares in learned)]),
        match_similar=similar_levels != "keep",
        shape=schema.shape,
        by=schema.by,
        floor=_floor(schema.shape, moments),
        leading=_leading(moments) if schema.shape.is_automatic else (),
    )


def _leading(moments: Moments) -> tuple[int, ...]:
    gram, numbers = moments.gram, moments.layout.numbers
    means = gram[BIAS] / moments.weight
    with_target = gram[TARGET, numbers] / moments.weight - means[TARGET] * means[numbers]
    variances = gram.diagonal()[numbers] / moments.weight - means[numbers] ** 2
    deviations = np.sqrt(variances.clip(0)) * math.sqrt(moments.target_variance())
    return tuple(np.flatnonzero(np.abs(with_target) > _LEADING * deviations).tolist())


def _floor(shape: Shape, moments: Moments) -> float | None:
    """A target that comes near zero and never passes it is an amount or a count."""
    if shape.log_target or not shape.is_automatic:
        return None
    return 0.0 if 0 <= moments.low[TARGET] < math.sqrt(moments.target_variance()) else None


def _levels(
    names: pa.Array, shares: Floats, stored: tuple[str, ...], merge: bool
) -> tuple[pa.Array, Floats]:
    order = sort_order(names, stored)
    names, shares = names.take(order), shares[order]
    if merge and (groups := similar_groups(names)).max() + 1 < len(names):
        commonest_first = np.argsort(-shares, kind="stable")
        kept = np.sort(commonest_first[np.unique(groups[commonest_first], return_index=True)[1]])
        return names.take(kept), np.bincount(groups, shares).astype(float)[groups[kept]]
    return names, shares
