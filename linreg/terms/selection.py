"""Applies the user's choice of columns to a header, and turns it into terms."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.errors import InputError, quoted
from linreg.base.settings import Reading, Roles
from linreg.schema.chunk import Header, find_name, no_such_column
from linreg.schema.columns import Column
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
from linreg.terms.parsing import SYNTAX, parse
from linreg.terms.schema import Schema


class Selection:
    """The roles, with every name checked against the header and spelled one way."""

    def __init__(self, roles: Roles, header: Sequence[str], origin: str) -> None:
        self.roles, self._header, self._origin = roles, Header(header), origin
        # The user's spelling wins, so that results do not change with the case of a header.
        self._spellings: dict[str, str] = {}
        self.target = self._column(roles.target)
        self.weight = self._column(roles.weight) if roles.weight else None
        self.time = self._column(roles.time) if roles.time else None
        self.listed = [self._factors(text) for text in self._split(roles.features)]
        self.key = tuple(map(self._column, self._split(roles.key)))
        self.categorical = set(map(self._column, self._split(roles.categorical)))
        self.numeric = set(map(self._column, self._split(roles.numeric)))
        self.excluded = set(map(self._column, self._split(roles.exclude, known_only=True)))
        self.names = [self._spellings.get(name, name) for name in header]
        factors = [factor for each in self.listed for factor in each]
        self.named = _columns_of(factors)
        self._on_calendar = _columns_of(filter(is_on_calendar, factors))
        self._transformed = _columns_of(each for each in factors if not isinstance(each, Input))
        if self.target in self.named | self.categorical:
            raise InputError(f"the target {quoted(self.target)} cannot also be a feature")

    def unknown_exclusions(self) -> list[str]:
        return [name for name in self._split(self.roles.exclude) if not self._knows(name)]

    def quantities(self) -> set[str]:
        roles = {name for name in (self.target, self.weight, self.time) if name}
        return self.numeric | self._transformed | roles

    def by_default(self) -> list[str]:
        """The columns that become features if they prove usable."""
        taken = {self.target, self.weight, self.time, *self.key, *self.excluded}
        return [] if self.listed else [name for name in self.names if name not in taken]

    def overrule(self, column: Column) -> Column:
        """The inferred column, with the type that its role calls for."""
        name, kind = column.name, column.kind
        if name in self._on_calendar and name not in self.categorical:
            if kind == "date":
                return replace(column, on_calendar=True)
            if kind == "number":  # a spreadsheet's count of days
                return Column(name, "date", on_calendar=True)
        if name in self.categorical or (name in self.named and kind == "text"):
            return Column(name, "category", format=column.format)
        if name == self.time and kind not in ("number", "date"):
            return Column(name, "date")
        must_be_number = name in (self.target, self.weight) or name in self.numeric
        if must_be_number and kind not in ("number", "boolean"):
            return Column(name, "number", format=column.format)
        if kind == "ignored" and (name in self.named or name in self.key):
            return Column(name, "number" if name in self.named else "text")
        return column

    def schema(
        self,
        columns: Mapping[str, Column],
        options: Reading,
        levels_of: Callable[[Crossing], list[str]],
    ) -> Schema:
        wanted = self.listed or [[Input(name)] for name in self.by_default()]
        asked = _columns_of(factor for factors in wanted for factor in factors) - self.excluded
        unusable = {name for name in asked if columns[name].kind in ("text", "empty", "ignored")}
        left_out = unusable | self.excluded
        found = {
            ":".join(factor.name for factor in factors): factors
            for factors in wanted
            if left_out.isdisjoint(_columns_of(factors))
        }
        present = set(map(frozenset, found.values()))
        numbers: list[Term] = []
        categories: list[Term] = []
        for name, factors in found.items():
            product, crossing = _by_kind(factors, columns, self.roles.similar_levels)
            # As in R, a crossed category drops its reference if the term without it is there too.
            covered = tuple(
                next(iter(levels_of(Crossing((each,)))), None)
                if frozenset(factors) - {each} in present
                else None
                for each in crossing.factors
            )
            crossing = crossing if set(covered) <= {None} else replace(crossing, covered=covered)
            if not product.factors:
                categories.append(Term(name, crossing))
            elif crossing.factors:
                numbers += _slopes(product, crossing, levels_of(crossing))
            else:
                numbers.append(Term(name, product))
        if len(numbers) > limits.DENSE_COEFFICIENTS:
            raise InputError(
                f"{len(numbers):,} numeric features are past the limit of "
                f"{limits.DENSE_COEFFICIENTS:,}, "
                f"from {quoted(numbers[limits.DENSE_COEFFICIENTS].name)} on; "
                "choose fewer with `features` or `exclude`"
            )
        return Schema(
            tuple(columns.values()),
            self.target,
            tuple(numbers),
            tuple(categories),
            self.weight,
            self.time,
            self.key,
            self.roles.intercept,
            options,
            None if self.listed else (*self.names, *self.unknown_exclusions()),
            tuple(sorted(unusable)),
        )

    def _knows(self, text: str) -> bool:
        return parse(text, partial(find_name, header=self._header)) is not None

    def _column(self, name: str) -> str:
        found = find_name(name, self._header)
        if found is None:
            raise no_such_column(name, self._header, self._origin)
        return self._spellings.setdefault(found, name.strip())

    def _factors(self, text: str) -> list[Factor]:
        factors = parse(text, lambda name: find_name(name, self._header) and self._column(name))
        if factors is None:
            error = no_such_column(text, self._header, self._origin)
            hint = f". Terms are {SYNTAX}"
            hint += "; write a polynomial as x,x^2,x^3" * text.lower().startswith(("poly(", "i("))
            raise InputError(f"{error}{hint * bool(set(text) & set('(^*'))}")
        return factors

    def _split(self, values: Iterable[str], *, known_only: bool = False) -> list[str]:
        """Splits at commas, but not at those inside a column's name."""
        names = []
        for value in values:
            pieces = value.split(",")
            while pieces:
                joined = (",".join(pieces[:count]) for count in range(min(len(pieces), 8), 1, -1))
                name = next((text for text in joined if self._knows(text)), pieces[0])
                pieces = pieces[name.count(",") + 1 :]
                if name.strip() and (not known_only or self._knows(name)):
                    names.append(name.strip())
        return names


def _columns_of(factors: Iterable[Factor]) -> set[str]:
    return {name for factor in factors for name in factor.columns()}


def _by_kind(
    factors: Sequence[Factor], columns: Mapping[str, Column], similar_levels: str | None
) -> tuple[Product, Crossing]:
    numbers: list[Factor] = []
    categories: list[Factor] = []
    for factor in factors:
        kind, calendar = columns[next(factor.columns())].kind, is_on_calendar(factor)
        has_levels = calendar or kind == "category"
        if calendar and kind != "date":
            raise InputError(f"{quoted(factor.name)} needs dates, which its column does not hold")
        if has_levels and (isinstance(factor, Power) or isinstance(factor, Call) != calendar):
            raise InputError(f"{quoted(factor.name)} needs numbers, but its column holds levels")
        (categories if has_levels else numbers).append(factor)
    return Product(tuple(numbers)), Crossing(tuple(categories), similar_levels=similar_levels)


def _slopes(number: Product, category: Crossing, levels: list[str]) -> list[Term]:
    """One slope for each level. Similar levels share that of the first."""
    if len(levels) > limits.SLOPE_LEVELS:
        raise InputError(
            f"{quoted(f'{number.name}:{category.name}')} would need {len(levels):,} slopes, past "
            f"the limit of {limits.SLOPE_LEVELS}; cross the number with a coarser category"
        )
    alike = category.compared(pa.array(levels, pa.string())).to_pylist()
    return [
        Term(
            f"{number.name}:{level_name(category.name, level)}",
            Within(number, category, level, (*levels[:at], *levels[at + 1 :])),
        )
        for at, level in enumerate(levels)
        if level != COVERED and alike.index(alike[at]) == at
    ]
