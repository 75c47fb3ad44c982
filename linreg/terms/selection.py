"""Applies the user's choice of columns to a header."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal

import pyarrow as pa
from msgspec.structs import replace

from linreg.base import limits
from linreg.base.errors import InputError, quoted
from linreg.base.settings import Reading, Roles, days
from linreg.schema.chunk import Header, find_name, no_such_column
from linreg.schema.columns import Column
from linreg.schema.levels import as_text
from linreg.terms.building import Builder
from linreg.terms.nodes import (
    Call,
    Crossing,
    Factor,
    Input,
    Product,
    Term,
    is_on_calendar,
)
from linreg.terms.parsing import SYNTAX, Part, logged_target, parse
from linreg.terms.schema import Schema
from linreg.terms.shape import Shape


class Selection:
    """The roles, with every name checked against the header and spelled one way."""

    def __init__(self, roles: Roles, header: Sequence[str], origin: str) -> None:
        self.roles, self._header, self._origin = roles, Header(header), origin
        # The user's spelling wins, so that results do not change with the case of a header.
        self._spellings: dict[str, str] = {}
        logged = None if find_name(roles.target, self._header) else logged_target(roles.target)
        self.target = self._column(logged[0] if logged else roles.target)
        self._scale = Shape(log_target=True, log_offset=logged[1]) if logged else Shape()
        self.weight = self._column(roles.weight) if roles.weight else None
        self.time = self._column(roles.time) if roles.time else None
        self._uses_time = bool(self.time) and roles.shape == "auto"
        texts = self._split(roles.features)
        self.listed = [term for text in texts if text != "." for term in self._terms(text)]
        self._takes_all = "." in texts or not texts
        self.key = tuple(map(self._column, self._split(roles.key)))
        self.categorical = set(map(self._column, self._split(roles.categorical)))
        self.cluster = tuple(dict.fromkeys(map(self._column, self._split(roles.cluster))))
        if self.cluster[2:]:
            raise InputError("`cluster` takes one or two columns")
        self.references = dict(map(self._reference, roles.reference))
        self.categorical |= set(self.references)
        self.numeric = set(map(self._column, self._split(roles.numeric)))
        self.excluded = set(map(self._column, self._split(roles.exclude, known_only=True)))
        self.names = [self._spellings.get(name, name) for name in header]
        factors = [part.factor for term in self.listed for part in term]
        self.named = _columns_of(factors)
        self._on_calendar = _columns_of(filter(is_on_calendar, factors))
        self._transformed = _columns_of(each for each in factors if not isinstance(each, Input))
        if self.target in self.named | self.categorical:
            raise InputError(f"the target {quoted(self.target)} cannot also be a feature")
        self.by = self._grouping(roles.by) if roles.by else None

    def _grouping(self, text: str) -> str:
        """Takes the column out of the features, as each group has an intercept of its own."""
        name = self._column(text)
        self.listed = [term for term in self.listed if list(term) != [Part(Input(name))]]
        taken = {self.target, self.weight, self.time, *self.numeric}
        if name in taken | _columns_of(part.factor for term in self.listed for part in term):
            raise InputError(
                f"`by` column {quoted(name)} cannot also be the target, the weight, the time, "
                "`numeric` or part of a term: each group gets its own coefficients anyway"
            )
        self.categorical.add(name)
        return name

    def _reference(self, text: str) -> tuple[str, str]:
        """Both a name and a level may hold an equals sign."""
        cuts = [at for at, sign in enumerate(text) if sign == "="]
        if not cuts:
            raise InputError(f"`reference` is written COL=LEVEL, not {quoted(text)}")
        at = next((at for at in cuts if find_name(text[:at], self._header)), cuts[0])
        return self._column(text[:at]), as_text(pa.array([text[at + 1 :]]))[0].as_py()

    def unknown_exclusions(self) -> list[str]:
        return [name for name in self._split(self.roles.exclude) if not self._knows(name)]

    def quantities(self) -> set[str]:
        roles = {name for name in (self.target, self.weight, self.time) if name}
        return self.numeric | self._transformed | roles

    def by_default(self) -> list[str]:
        """The columns that become features if they prove usable."""
        taken = {self.target, self.weight, self.time, self.by, *self.key, *self.excluded}
        return [name for name in self.names if self._takes_all and name not in taken]

    def overrule(self, column: Column) -> Column:
        """The inferred column, with the type that its role calls for."""
        name, kind = column.name, column.kind
        if name == self.time and self._uses_time and kind != "number":
            dated = column if kind == "date" else Column(name, "date")
            return replace(dated, on_calendar=True)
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
        if kind == "ignored" and (name in self.named or name in (*self.key, *self.cluster)):
            return Column(name, "number" if name in self.named else "text")
        return column

    def schema(
        self,
        columns: Mapping[str, Column],
        options: Reading,
        levels_of: Callable[[Crossing], list[str]],
    ) -> Schema:
        labels = {name for name in self.cluster if columns[name].kind != "category"}
        by_default = (name for name in self.by_default() if name not in labels)
        wanted = [*([Part(Input(name))] for name in by_default), *self.listed]
        asked = _columns_of(part.factor for term in wanted for part in term) - self.excluded
        unusable = {name for name in asked if columns[name].kind in ("text", "empty", "ignored")}
        left_out = unusable | self.excluded
        usable = [t for t in wanted if left_out.isdisjoint(_columns_of(p.factor for p in t))]
        built = Builder(usable, columns, self.roles.similar_levels, levels_of)
        added = [term for term in self._time_terms(columns) if built.offer(term)]
        by = built.group_by(self.by) if self.by else None
        numbers = list(built.numbers.values())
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
            tuple(built.categories.values()),
            self.weight,
            self.time,
            self.key,
            self.roles.intercept,
            options,
            (*self.names, *self.unknown_exclusions()) if self._takes_all else None,
            tuple(sorted(unusable)),
            built.shape(self._scale),
            added=tuple(term.name for term in added),
            half_life=self._half_life(columns),
            by=by,
            cluster=self.cluster,
            references=tuple(self.references.items()),
        )

    def _time_terms(self, columns: Mapping[str, Column]) -> list[Term]:
        """The trend, the calendar, and the levels of the key, which tell series apart."""
        if not self.time or not self._uses_time or self.time in self.excluded:
            return []
        time = Input(self.time)
        keys = [name for name in self.key if self._takes_all and name not in self.excluded]
        keys = [name for name in keys if name != self.by]
        levels: list[Factor] = [Input(name) for name in keys if columns[name].kind == "category"]
        numbers: list[Factor] = [time]
        if columns[self.time].kind == "date":
            numbers += [Call(name, time) for name in ("day_of_year", "day_off")]
            levels += [Call(name, time) for name in ("weekday", "hour", "holiday")]
        similar = self.roles.similar_levels
        return [
            *(Term(each.name, Product((each,))) for each in numbers),
            *(Term(each.name, Crossing((each,), similar_levels=similar)) for each in levels),
        ]

    def _half_life(self, columns: Mapping[str, Column]) -> float | Literal["auto"] | None:
        asked = self.roles.half_life or ("auto" if self._uses_time else "none")
        if asked == "none" or not self.time:
            return None
        if asked == "auto":
            return "auto"
        if isinstance(asked, str) != (columns[self.time].kind == "date"):
            raise InputError(
                "`half_life` is a span such as 90d where `time` holds dates, and a plain number "
                "where it holds numbers"
            )
        return days(asked) if isinstance(asked, str) else asked

    def _knows(self, text: str) -> bool:
        return parse(text, partial(find_name, header=self._header)) is not None

    def _column(self, name: str) -> str:
        found = find_name(name, self._header)
        if found is None:
            raise no_such_column(name, self._header, self._origin)
        return self._spellings.setdefault(found, name.strip())

    def _terms(self, text: str) -> list[list[Part]]:
        terms = parse(text, lambda name: find_name(name, self._header) and self._column(name))
        if terms is None:
            error = no_such_column(text, self._header, self._origin)
            hint = f" (terms are {SYNTAX}"
            hint += "; write a polynomial as x,x^2,x^3" * text.lower().startswith(("poly(", "i("))
            raise InputError(f"{error}{(hint + ')') * bool(set(text) & set('(^*'))}")
        return terms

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
