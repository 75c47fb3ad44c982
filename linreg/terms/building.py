"""Turns parsed terms into a model's numbers, categories and bases."""

from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.errors import InputError, quoted
from linreg.schema.columns import Column
from linreg.terms.bases import Axis, Basis, Curve, Levels, Line
from linreg.terms.nodes import (
    COVERED,
    Call,
    Crossing,
    Factor,
    Input,
    Power,
    Product,
    Term,
    Within,
    is_on_calendar,
    level_name,
)
from linreg.terms.parsing import Part
from linreg.terms.shape import LEFT_OUT, Shape

_NAMED_SLOPES = 200  # beyond so many, slopes by level are a basis, which costs nothing for each


class Builder:
    def __init__(
        self,
        wanted: Sequence[Sequence[Part]],
        columns: Mapping[str, Column],
        similar_levels: str | None,
        levels_of: Callable[[Crossing], list[str]],
    ) -> None:
        self._columns, self._similar, self._levels_of = columns, similar_levels, levels_of
        self.numbers: dict[str, Term] = {}
        self.categories: dict[str, Term] = {}
        self._bases: list[Basis] = []
        self._effects: set[str] = set()  # the others only serve a basis
        found = {frozenset(term): term for term in reversed(wanted)}
        self._present = {frozenset(part.factor for part in term) for term in found}
        for term in dict.fromkeys(map(frozenset, wanted)):
            self._add(found[term])

    def offer(self, term: Term) -> bool:
        """Adds a term unless it is there already, and says which."""
        terms = self.numbers if term.numbers else self.categories
        is_new = terms.setdefault(term.name, term) is term
        self._effects.add(term.name)
        return is_new

    def group_by(self, column: str) -> int:
        """Adds a category that has no effect in the pooled model."""
        return self._place(Crossing((Input(column),), similar_levels=self._similar))

    def shape(self, scale: Shape) -> Shape:
        if not self._bases and self._effects >= set(self.categories):
            return scale
        numbers, categories = (
            tuple(0.0 if name in self._effects else LEFT_OUT for name in names)
            for names in (self.numbers, self.categories)
        )
        return replace(
            scale,
            bases=tuple(self._bases),
            slope_ridges=numbers,
            missing_ridges=numbers,
            category_ridges=categories,
        )

    def _add(self, term: Sequence[Part]) -> None:
        name, factors = ":".join(part.name for part in term), [part.factor for part in term]
        product, crossing = self._by_kind(term)
        if any(part.is_spline for part in term):
            if term[1:]:
                raise InputError(
                    f"{quoted(name)}: a spline cannot be crossed; `shape=auto` finds such terms"
                )
            self._bases.append(Basis((Curve(self._place(product), ()),)))
            self._effects.add(product.name)
            return
        # As in R, a crossed category drops its reference if the term without it is there too.
        covered = tuple(
            next(iter(self._levels_of(Crossing((each,)))), None)
            if frozenset(factors) - {each} in self._present
            else None
            for each in crossing.factors
        )
        reduced = crossing if set(covered) <= {None} else replace(crossing, covered=covered)
        if not product.factors:
            self.categories[name] = Term(name, reduced)
        elif not crossing.factors:
            self.numbers[name] = Term(name, product)
        elif len(levels := self._levels_of(reduced)) <= _NAMED_SLOPES:
            self._add_slopes(product, reduced, levels)
        else:
            reach = limits.LARGEST_VALUE
            line: Axis = Line(self._place(product), 0.0, 1.0, -reach, reach)
            self._bases.append(Basis((line, Levels(self._place(crossing)))))
        self._effects.add(name)

    def _place(self, node: Product | Crossing) -> int:
        terms = self.numbers if isinstance(node, Product) else self.categories
        terms.setdefault(node.name, Term(node.name, node))
        return list(terms).index(node.name)

    def _by_kind(self, term: Sequence[Part]) -> tuple[Product, Crossing]:
        numbers: list[Factor] = []
        categories: list[Factor] = []
        for part in term:
            factor, name = part.factor, quoted(part.name)
            kind, calendar = self._columns[next(factor.columns())].kind, is_on_calendar(factor)
            has_levels = calendar or kind == "category"
            if calendar and kind != "date":
                raise InputError(f"{name} needs dates, which its column does not hold")
            is_arithmetic = isinstance(factor, Power) or isinstance(factor, Call) != calendar
            if has_levels and (is_arithmetic or part.is_spline):
                raise InputError(f"{name} needs numbers, but its column holds levels")
            (categories if has_levels else numbers).append(factor)
        return Product(tuple(numbers)), Crossing(tuple(categories), similar_levels=self._similar)

    def _add_slopes(self, number: Product, category: Crossing, levels: list[str]) -> None:
        """One for each level. Similar levels share that of the first."""
        alike = category.compared(pa.array(levels, pa.string())).to_pylist()
        for at, level in enumerate(levels):
            if level != COVERED and alike.index(alike[at]) == at:
                name = f"{number.name}:{level_name(category.name, level)}"
                others = (*levels[:at], *levels[at + 1 :])
                self.numbers[name] = Term(name, Within(number, category, level, others))
                self._effects.add(name)
