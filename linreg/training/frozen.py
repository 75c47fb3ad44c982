"""A shape that outlasts the night it was found on, and the rules for when it no longer serves."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from linreg.base.errors import InputError, quoted
from linreg.base.storage import digest, pack, unpack
from linreg.forecasting import trend_end
from linreg.schema.chunk import loose
from linreg.summaries.ingest import Ingested
from linreg.summaries.layout import TARGET
from linreg.summaries.scan import refuse_too_many_levels
from linreg.terms.bases import Axis, Levels
from linreg.terms.design import Design
from linreg.terms.schema import Schema
from linreg.terms.shape import LEFT_OUT, Shape

GROWTH = 2
_MANY_BEYOND = 0.1


class Frozen(Struct, frozen=True):
    """A shape refers to terms by position, so it travels with their names."""

    shape: Shape
    numbers: tuple[str, ...]
    categories: tuple[str, ...]

    @classmethod
    def of(cls, shape: Shape, terms: Schema | Design) -> "Frozen":
        # As it will be read back, so that digests of it are the same tonight and tomorrow.
        return cls(unpack(pack(shape), Shape), *_names(terms))

    def on(self, schema: Schema) -> Shape | None:
        """None if a basis has lost one of its terms. A new term has no penalty.

        A shape that knew nothing of time goes on without it.
        """
        shape = self._moved(*_names(schema))
        known = {*map(loose, (*self.numbers, *self.categories))}
        if shape is None or not (
            new := {name for name in schema.added if loose(name) not in known}
        ):
            return shape

        def ridges(old: Sequence[float], names: Sequence[str]) -> tuple[float, ...]:
            pairs = zip(names, old or [0.0] * len(names), strict=True)
            return tuple(LEFT_OUT if name in new else ridge for name, ridge in pairs)

        numbers, categories = _names(schema)
        return replace(
            shape,
            slope_ridges=ridges(shape.slope_ridges, numbers),
            missing_ridges=ridges(shape.missing_ridges, numbers),
            category_ridges=ridges(shape.category_ridges, categories),
        )

    def fingerprint(self) -> str:
        """The same in any order of the terms."""
        numbers, categories = (
            sorted(names, key=lambda name: (loose(name), name))
            for names in (self.numbers, self.categories)
        )
        return digest(self._moved(numbers, categories))

    def _moved(self, numbers: Sequence[str], categories: Sequence[str]) -> Shape | None:
        shape = self.shape
        to_number, to_category = _moves(self.numbers, numbers), _moves(self.categories, categories)

        def moved(axis: Axis) -> Axis:
            if isinstance(axis, Levels):
                return Levels(to_category[axis.category])
            return replace(axis, number=to_number[axis.number])

        def ridges(old: Sequence[float], moves: dict[int, int], count: int) -> tuple[float, ...]:
            placed = {moves[at]: ridge for at, ridge in enumerate(old) if at in moves}
            return tuple(placed.get(at, 0.0) for at in range(count)) if old else ()

        try:
            bases = tuple(replace(each, axes=tuple(map(moved, each.axes))) for each in shape.bases)
        except KeyError:
            return None
        return replace(
            shape,
            bases=bases,
            slope_ridges=ridges(shape.slope_ridges, to_number, len(numbers)),
            missing_ridges=ridges(shape.missing_ridges, to_number, len(numbers)),
            category_ridges=ridges(shape.category_ridges, to_category, len(categories)),
        )


class Search(Struct, frozen=True):
    """What a search found, and what it saw of the data."""

    found: Frozen
    ranges: dict[str, tuple[float, float]]  # of the numbers in bases, which are level beyond them
    cutoff: float  # it saw no later row

    @classmethod
    def of(cls, shape: Shape, ingested: Ingested) -> "Search":
        assert ingested.split is not None
        schema, moments = ingested.schema, ingested.train.moments()
        ranges = {
            loose(schema.numbers[at].name): (float(moments.low[at]), float(moments.high[at]))
            for basis in shape.bases
            for at in basis.numbers
            if schema.numbers[at].name not in schema.added
        }
        return cls(Frozen.of(shape, schema), ranges, ingested.split.cutoff)


def unusable(frozen: Frozen, ingested: Ingested) -> str | None:
    """Why the shape cannot be fitted to these rows at all."""
    schema = ingested.schema
    if (shape := frozen.on(schema)) is None:
        return "the terms have changed"
    if shape.log_target and ingested.train.moments().low[TARGET] + shape.log_offset <= 0:
        return f"{quoted(schema.target)} now has a value without a logarithm"
    if ingested.sides[-1].last > trend_end(shape, schema.trend):
        return "the rows have passed the end of its trend"
    try:
        refuse_too_many_levels(replace(schema, shape=shape), ingested.everything.levels)
    except InputError:
        return "a crossed category has too many levels now"
    return None


def outgrown(search: Search, ingested: Ingested) -> str | None:
    """Why it is time to search again. Only the training rows' values have a say."""
    schema, split, found = ingested.schema, ingested.split, search.found
    if reason := unusable(found, ingested):
        return reason
    if not (before := found.shape.searched_rows):  # all of it was given by hand
        return None
    if {*map(loose, found.numbers)} != {loose(term.name) for term in schema.numbers}:
        return "the terms have changed"
    if (rows := ingested.train.rows) >= GROWTH * before:
        return f"the training rows have grown from {before:,} to {rows:,}"
    if split and split.start is not None and split.start >= search.cutoff:
        return "the rows of the last search have all left the window"
    if not search.ranges:
        return None
    assert ingested.train.sample is not None
    numbers = schema.read_typed(ingested.train.sample.table).rows.numbers
    for term, values in zip(schema.numbers, numbers.T, strict=True):
        low, high = search.ranges.get(loose(term.name), (-np.inf, np.inf))
        if (share := np.mean((values < low) | (values > high))) > _MANY_BEYOND:
            return f"{share:.0%} of the rows have {quoted(term.name)} beyond its earlier range"
    return None


def _names(terms: Schema | Design) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple(term.name for term in terms.numbers), tuple(term.name for term in terms.categories)


def _moves(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    exact, alike = ({spell(name): at for at, name in enumerate(new)} for spell in (str, loose))
    found = (exact.get(name, alike.get(loose(name))) for name in old)
    return {at: place for at, place in enumerate(found) if place is not None}
