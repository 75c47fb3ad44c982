"""Applies the user's choice of columns to a header, and turns it into terms."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.errors import InputError, quoted
from linreg.base.settings import Reading, Roles
from linreg.schema.chunk import Header, find_name, no_such_column
from linreg.schema.columns import Column
from linreg.terms import nodes as terms
from linreg.terms.nodes import CALENDAR, COVERED, Factor, Term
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
        self.named = {factor.column for factors in self.listed for factor in factors}
        self._on_calendar = {
            f.column for each in self.listed for f in each if f.function in CALENDAR
        }
        if self.target in self.named | self.categorical:
            raise InputError(f"the target {quoted(self.target)} cannot also be a feature")

    def unknown_exclusions(self) -> list[str]:
        return [name for name in self._split(self.roles.exclude) if not self._knows(name)]

    def quantities(self) -> set[str]:
        transformed = {f.column for each in self.listed for f in each if f.function or f.power > 1}
        roles = {name for name in (self.target, self.weight, self.time) if name}
        return self.numeric | transformed | roles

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
        levels_of: Callable[[Term], list[str]],
    ) -> Schema:
        wanted = self.listed or [[Factor(name)] for name in self.by_default()]
        asked = {factor.column for factors in wanted for factor in factors} - self.excluded
        unusable = {name for name in asked if columns[name].kind in ("text", "empty", "ignored")}
        found = {
            term.name: term
            for factors in wanted
            if not any(f.column in unusable or f.column in self.excluded for f in factors)
            for term in [_term(factors, columns)]
        }
        present = {frozenset((*term.numbers, *term.categories)) for term in found.values()}
        rule = self.roles.similar_levels
        chosen = [
            _beside_lower_orders(replace(term, similar_levels=rule), present, levels_of)
            for term in found.values()
        ]
        numbers: list[Term] = []
        for term in chosen:
            if term.numbers:
                numbers += _slopes(term, levels_of(term)) if term.categories else [term]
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
            tuple(term for term in chosen if not term.numbers),
            self.weight,
            self.time,
            self.key,
            self.roles.intercept,
            options,
            None if self.listed else (*self.names, *self.unknown_exclusions()),
            tuple(sorted(unusable)),
        )

    def _knows(self, text: str) -> bool:
        return terms.parse(text, self._header) is not None

    def _column(self, name: str) -> str:
        found = find_name(name, self._header)
        if found is None:
            raise no_such_column(name, self._header, self._origin)
        return self._spellings.setdefault(found, name.strip())

    def _factors(self, text: str) -> list[Factor]:
        factors = terms.parse(text, self._header)
        if factors is None:
            error = no_such_column(text, self._header, self._origin)
            hint = ". Terms are log(x), x^2, a:b, month(t), weekday(t) and hour(t)"
            hint += "; write a polynomial as x,x^2,x^3" * text.lower().startswith(("poly(", "i("))
            raise InputError(f"{error}{hint * bool(set(text) & set('(^*'))}")
        return [replace(factor, column=self._column(factor.column)) for factor in factors]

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


def _term(factors: Sequence[Factor], columns: Mapping[str, Column]) -> Term:
    numbers: list[Factor] = []
    categories: list[Factor] = []
    for factor in factors:
        kind = columns[factor.column].kind
        calendar = factor.function in CALENDAR
        has_levels = calendar or kind == "category"
        if calendar and kind != "date":
            raise InputError(f"{quoted(factor.name)} needs dates, which its column does not hold")
        if has_levels and (factor.power > 1 or factor.function == "log"):
            raise InputError(f"{quoted(factor.name)} needs numbers, but its column holds levels")
        (categories if has_levels else numbers).append(factor)
    return Term(":".join(factor.name for factor in factors), tuple(numbers), tuple(categories))


def _beside_lower_orders(
    term: Term, present: set[frozenset[Factor]], levels_of: Callable[[Term], list[str]]
) -> Term:
    """As in R, a crossed category drops its reference level if the term without it is there too."""
    factors = frozenset((*term.numbers, *term.categories))
    covered = tuple(
        next(iter(levels_of(Term(each.name, (), (each,)))), None)
        if factors - {each} in present
        else None
        for each in term.categories
    )
    return term if set(covered) <= {None} else replace(term, covered=covered)


def _slopes(term: Term, levels: list[str]) -> list[Term]:
    """A number crossed with a category: one slope for each level."""
    if len(levels) > limits.SLOPE_LEVELS:
        raise InputError(
            f"{quoted(term.name)} would need {len(levels):,} slopes, past the limit of "
            f"{limits.SLOPE_LEVELS}; cross the number with a coarser category"
        )
    number = ":".join(factor.name for factor in term.numbers)
    category = ":".join(factor.name for factor in term.categories)
    # Similar levels share the slope of the first.
    alike = term.compared(pa.array(levels, pa.string())).to_pylist()
    return [
        replace(
            term,
            name=f"{number}:{level_name(category, level)}",
            level=level,
            other_levels=tuple(other for other in levels if other != level),
        )
        for at, level in enumerate(levels)
        if level != COVERED and alike.index(alike[at]) == at
    ]


def level_name(category: str, level: str) -> str:
    return f"{category}={level}" if level else f"{category}:missing"
