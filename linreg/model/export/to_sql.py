"""Writes a formula as one SELECT. Every name and level passes through sqlglot's quoting."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from itertools import pairwise
from typing import Any, assert_never

import numpy as np
import sqlglot
from sqlglot import exp

from linreg.base.arrays import Floats
from linreg.base.errors import InputError, quoted
from linreg.model.export.dialects import DIALECTS
from linreg.model.export.formula import Formula
from linreg.model.export.joins import Joins, Sql
from linreg.model.export.spellings import TRUTHS, missing_marks
from linreg.model.export.tree import Apply, Expression, Grid, Keys, Knots, Lookup, Read

_ROWS = "t"  # SQLite reads an unknown column as a text, unless a table's name stands before it
_ORDER = "row number (linreg)"
_FLAT_TERMS = 40  # a longer sum is nested, as databases limit an expression's depth
_TEMPLATES = {
    "power": "POWER(:a, :b)",
    "log": "LN(:a)",
    "exp": "EXP(:a)",
    "least": "LEAST(:a, :b)",
    "greatest": "GREATEST(:a, :b)",
    "fill": "COALESCE(:a, :b)",
    "if_missing": "CASE WHEN :a IS NULL THEN :b ELSE :c END",
    "if_equal": "CASE WHEN :a = :b THEN :c ELSE :d END",
    "if_at_most": "CASE WHEN :a <= :b THEN :c ELSE :d END",
    "lower": "LOWER(:a)",
    "whole": "CASE WHEN RTRIM(LTRIM(:a, '-0123456789'), '0') = '.' AND :a LIKE '%_.%0' "
    "THEN RTRIM(RTRIM(:a, '0'), '.') ELSE :a END",
}


def to_sql(formula: Formula, dialect: str, table: str) -> str:
    """A point in `table` parts a schema from a name, unless it stands in double quotes."""
    writer = _Writer(dialect)
    parts = next(csv.reader([table], delimiter="."), []) if table.isprintable() else []
    if not 0 < len(parts) <= 3 or not all(parts):
        raise InputError(f"{quoted(table)} is no table's name; write NAME or SCHEMA.NAME")
    names = dict(zip(("this", "db", "catalog"), map(writer.name, parts[::-1]), strict=False))
    prediction = exp.Alias(this=writer.write(formula.prediction), alias=writer.name("prediction"))
    source: Sql = exp.Table(**names)
    star, order = exp.Star(), None
    if writer.joins and dialect == "duckdb":  # elsewhere no one counts on the order of rows
        number = sqlglot.parse_one("ROW_NUMBER() OVER ()").as_(writer.name(_ORDER))
        source = exp.select("*", number).from_(source).subquery()
        star = exp.Star(except_=[writer.name(_ORDER)])
        order = exp.Order(expressions=[exp.column(writer.name(_ORDER), _ROWS)])
    source.set("alias", exp.TableAlias(this=exp.to_identifier(_ROWS)))
    select = exp.Select(
        expressions=[exp.Column(this=star, table=exp.to_identifier(_ROWS)), prediction],
        from_=exp.From(this=source),
        joins=list(writer.joins.clauses(dialect)),
        order=order,
    )
    return select.sql(dialect, copy=False) + "\n"


class _Writer:
    """Each node is rendered as soon as it is built, so that sharing one copies no tree."""

    def __init__(self, dialect: str) -> None:
        self._dialect, self._reading = dialect, DIALECTS[dialect]
        # It would warn of time zones, which the templates see to.
        quietly = sqlglot.ErrorLevel.IGNORE
        self._generator = sqlglot.Dialect.get_or_raise(dialect).generator(unsupported_level=quietly)
        self.write, self._text = cache(self._write), cache(self._literal)
        self.joins = Joins()

    def name(self, name: str) -> Sql:
        identifier = exp.to_identifier(name, quoted=True)
        # BigQuery reads escapes within a name, which sqlglot does not write.
        if "\0" in name or (self._dialect == "bigquery" and set(name) & set("\\`\n\r")):
            raise InputError(f"{self._dialect} cannot name {quoted(name)}; rename it")
        return identifier

    def _write(self, node: Expression) -> Sql:
        match node:
            case str():
                return self._text(node)
            case float() | int():
                return self._number(node)
            case Read():
                return self._read(node)
            case Apply("add", terms):
                return self._sum(list(map(self.write, terms)))
            case Apply("multiply", factors):
                return self._chain(exp.Mul, map(self.write, factors))
            case Apply("join", texts):
                return self._chain(exp.DPipe, map(self.write, texts))
            case Apply(operator, arguments):
                parts = dict(zip("abcd", map(self.write, arguments), strict=False))
                return self._filled(_TEMPLATES[operator], "duckdb", **parts)
            case Lookup(key, texts, otherwise):
                return self._look_up(key, texts, list(texts.values()), otherwise)
            case Grid(axes, values):
                return self._grid(axes, values)
            case _:
                assert_never(node)

    def _literal(self, text: str) -> Sql:
        if "\0" in text:
            raise InputError(f"the level {quoted(text)} holds a NUL, which SQL cannot spell")
        if self._dialect == "postgres" and "\\" in text:  # a setting decides what one means there
            pieces = [piece for each in text.split("\\") for piece in (None, each)][1:]
            backslash = exp.func("CHR", exp.Literal.number(92))
            return self._chain(
                exp.DPipe, (backslash if p is None else self._text(p) for p in pieces)
            )
        return self._rendered(exp.Literal.string(text))

    def _number(self, value: float) -> Sql:
        """With an exponent it is a double everywhere but in PostgreSQL."""
        if math.isnan(value):
            return self._rendered(exp.cast(exp.Null(), "double"))
        if self._dialect == "postgres":
            return exp.Var(this=f"CAST({float(value)!r} AS DOUBLE PRECISION)")
        return _digits(value)

    def _read(self, node: Read) -> Sql:
        column, reading, dialect = node.column, self._reading, self._dialect
        cell = self._rendered(exp.column(self.name(column.name), _ROWS))
        text = self._filled("TRIM(CAST(:x AS TEXT))", "duckdb", x=cell)
        match node.part:
            case "text":
                return self._filled("COALESCE(:text, '')", "duckdb", text=text)
            case "number" if column.kind == "boolean":
                truths = [(self._text(word), self._number(at)) for word, at in TRUTHS.items()]
                marks = [(self._text(each), self.write(math.nan)) for each in missing_marks(column)]
                number = self._filled(reading.number, dialect, x=text)
                return self._case(exp.Lower(this=text), truths + marks, number)
            case "number":
                return self._filled(reading.number, dialect, x=cell)
            case "days":
                seconds = self._filled(reading.seconds, dialect, x=cell, text=text)
                return self._filled("(CAST(:x AS DOUBLE) / 86400)", "duckdb", x=seconds)
            case "unreadable" if dialect == "sqlite":
                value = self._read(Read(column, "days" if column.kind == "date" else "number"))
                known = list(map(self._text, missing_marks(column)))
                is_text = exp.Not(this=exp.In(this=exp.Lower(this=text), expressions=known))
                template = "CASE WHEN :value IS NULL AND :is_text THEN NULL ELSE 0 END"
                return self._filled(template, dialect, value=value, is_text=is_text)
            case "unreadable":  # its cast fails
                return None
            case part:
                local = self._filled(reading.local, dialect, x=cell, text=text)
                field = self._filled(getattr(reading, part), dialect, x=local)
                return self._rendered(exp.cast(field, "double"))

    def _grid(self, axes: Sequence[Keys | Knots], values: Floats) -> Sql:
        if not axes:
            return self._number(float(values))
        sizes = [len(axis.places) if isinstance(axis, Keys) else 0 for axis in axes]
        if max(sizes) > max(sizes[-1], self._reading.longest_case):  # only the last can be joined
            at = sizes.index(max(sizes))
            axes, values = [*axes[:at], *axes[at + 1 :], axes[at]], np.moveaxis(values, at, -1)
        axis = axes[0]
        if isinstance(axis, Keys) and not axes[1:]:
            found = values[list(axis.places.values())].tolist()
            return self._look_up(axis.of, axis.places, found, float(values[-1]))
        of, inner = self.write(axis.of), [self._grid(axes[1:], each) for each in values]
        if isinstance(axis, Keys):
            places = (each for each in axis.places.items() if inner[each[1]].this != inner[-1].this)
            return self._case(of, [(self.write(key), inner[at]) for key, at in places], inner[-1])
        knots = list(map(self._number, axis.knots))
        cases: list[tuple[Sql, Sql]] = [(exp.LTE(this=of, expression=knots[0]), inner[0])]
        for at, (left, right) in enumerate(pairwise(axis.knots)):
            slope = self._grid(axes[1:], np.asarray(values[at + 1] - values[at]) / (right - left))
            past = exp.Paren(this=exp.Sub(this=of, expression=knots[at]))
            line = exp.Add(this=inner[at], expression=exp.Mul(this=past, expression=slope))
            cases.append((exp.LT(this=of, expression=knots[at + 1]), line))
        return self._case(None, [*cases, (exp.GTE(this=of, expression=knots[-1]), inner[-1])], None)

    def _look_up(
        self, of: Expression, keys: Iterable[Any], values: Sequence[Any], otherwise: Expression
    ) -> Sql:
        """The keys and the values are texts or numbers."""
        key, default = self.write(of), self.write(otherwise)
        cases = [pair for pair in zip(keys, values, strict=True) if pair[1] != otherwise]
        if len(cases) > self._reading.longest_case:
            cells = ([self._cell(each) for each in column] for column in (keys, values))
            if found := self.joins.column(key, *cells):
                return self._rendered(exp.Coalesce(this=found, expressions=[default]))
        return self._case(key, [(self.write(a), self.write(b)) for a, b in cases], default)

    def _cell(self, value: str | float) -> Sql:
        return self._text(value) if isinstance(value, str) else _digits(value)

    def _case(self, key: Sql, cases: list[tuple[Sql, Sql]], otherwise: Sql) -> Sql:
        if not cases:
            return otherwise
        branches = [exp.If(this=when, true=then) for when, then in cases]
        return self._rendered(exp.Case(this=key, ifs=branches, default=otherwise))

    def _sum(self, terms: list[Sql]) -> Sql:
        terms = [term for term in terms if term is not None]
        if len(terms) <= _FLAT_TERMS:
            return self._chain(exp.Add, terms) if terms[1:] else terms[0]
        starts = range(0, len(terms), _FLAT_TERMS)
        return self._sum([self._sum(terms[at : at + _FLAT_TERMS]) for at in starts])

    def _chain(self, operator: Any, operands: Iterable[Sql]) -> Sql:
        chain = reduce(lambda left, right: operator(this=left, expression=right), operands)
        return self._rendered(exp.Paren(this=chain))

    def _filled(self, template: str, dialect: str, **parts: Sql) -> Sql:
        def fill(node: Sql) -> Sql:
            return parts[node.name].copy() if isinstance(node, exp.Column) and node.table else node

        return self._rendered(_parsed(template, dialect).transform(fill))

    def _rendered(self, node: Sql) -> Sql:
        return exp.Var(this=self._generator.generate(node, copy=False))


def _digits(value: float) -> Sql:
    digits = repr(float(value))
    return exp.Var(this=digits if "e" in digits else f"{digits.removesuffix('.0')}e0")


@cache
def _parsed(template: str, dialect: str) -> Sql:
    # As a column, since not every dialect has named placeholders.
    return sqlglot.parse_one(re.sub(r"(?<!\w):(\w+)", r"slot.\1", template), dialect=dialect)
