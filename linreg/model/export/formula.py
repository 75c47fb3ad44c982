"""A model's prediction as one expression. Each kind of term is described here, once."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple, assert_never

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg.base.arrays import Codes, Floats
from linreg.base.errors import InputError, quoted
from linreg.model.export.spellings import level_keys, level_text
from linreg.model.export.tree import (
    MISSING,
    Expression,
    Grid,
    Keys,
    Knots,
    Lookup,
    Part,
    Read,
    add,
    apply,
    multiply,
)
from linreg.model.fitted import Model
from linreg.model.groups import Groups, level_columns
from linreg.schema import levels
from linreg.schema.columns import Column, missing_codes, to_floats
from linreg.terms import nodes
from linreg.terms.bases import Basis, Levels, Line
from linreg.terms.design import Design

_LEAST_EXPONENT = -700.0  # PostgreSQL takes an underflow for an error
# The parts of a local time that settle each calendar function.
_DATE: tuple[Part, ...] = ("month", "day", "weekday")
_CALENDAR: dict[str, tuple[Part, ...]] = {
    "month": ("month",),
    "weekday": ("weekday",),
    "hour": ("hour",),
    "holiday": _DATE,
    "day_off": _DATE,
}


class Formula(NamedTuple):
    prediction: Expression  # missing for a row that `predict` would refuse
    columns: list[Column]

    @property
    def notices(self) -> list[str]:
        return [
            f"Column {quoted(column.name)} was read from formatted text. The export needs "
            + ("dates, or text such as 2024-01-31." if column.kind == "date" else "plain numbers.")
            for column in self.columns
            for form in [column.format]
            if (column.kind == "date" and (form.date_order or form.serial_dates))
            or (column.kind == "number" and (form.unit or form.decimal == "comma"))
        ]


def formula_of(model: Model) -> Formula:
    design = model.design
    if not np.isfinite(model.estimates).all():
        raise InputError("this model has coefficients that are not finite; fit it again")
    terms = _Terms(design)
    parts = [*terms.pooled(model.estimates), *(terms.grouped(model.groups) if model.groups else ())]
    value = add(*parts)
    if response := model.response:
        value = apply("greatest", apply("least", value, response.ceiling), _LEAST_EXPONENT)
        value = add(multiply(response.factor, apply("exp", value)), -response.offset)
    elif design.floor is not None:
        value = apply("greatest", value, design.floor)
    columns = [each for each in design.columns if each.name in design.required | terms.used]
    if any(column.name == "prediction" for column in columns):
        raise InputError("the model uses a column named 'prediction', as its output is; rename it")
    unreadable = [Read(column, "unreadable") for column in columns if column.kind != "category"]
    return Formula(add(value, *terms.refusals, *unreadable), columns)


class _Terms:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.used: set[str] = set()
        self.refusals: list[Expression] = []  # each is 0, or missing
        self._columns = {column.name: column for column in design.columns}
        self._names = _levels_by_column(design)
        self.read, self.number = cache(self._read), cache(self._number)
        self.text, self.keys = cache(self._text), cache(self._keys)
        self.place, self.held = cache(self._place), cache(self._held)

    def pooled(self, estimates: Floats) -> Iterator[Expression]:
        design = self.design
        numbers_matter, categories_matter = design.matters
        unseen = design.slot_table(estimates)[design.size - design.offsets[0] :]
        yield float(estimates[design.bias])
        for at in range(len(design.numbers)):
            slope, if_missing = float(estimates[at]), float(self._if_missing(estimates, at))
            if numbers_matter[at] and (slope or if_missing):
                yield apply("fill", multiply(slope, self.held(at)), if_missing)
            else:
                yield if_missing
        for at in range(len(design.categories)):
            effects = np.append(estimates[design.block(at)], unseen[at])
            varies = categories_matter[at] and effects.any()
            yield Grid((self.keys(at),), effects) if varies else float(unseen[at])
        for at, (basis, block) in enumerate(design.bases(), len(design.categories)):
            yield self._basis(basis, estimates[block], unseen[at])

    def grouped(self, groups: Groups) -> Iterator[Expression]:
        design = self.design
        assert design.by is not None
        by, own = self.keys(design.by), _padded(groups.deviations, 0, 0)
        yield Grid((by,), own[:, design.bias])
        for at in range(len(design.numbers)):
            if own[:, at].any():
                filled = apply("fill", self.held(at), float(design.fills[at]))
                yield multiply(Grid((by,), own[:, at]), filled)
        for at, number in enumerate(design.incomplete, len(design.numbers)):
            if own[:, at].any():
                value = self.number(design.numbers[number].node)
                yield apply("if_missing", value, Grid((by,), own[:, at]), 0.0)
        for at, block in level_columns(design):
            if own[:, block].any():
                yield Grid((by, self.keys(at)), _padded(own[:, block], 1, 0))

    def _if_missing(self, estimates: Floats, number: int) -> Any:
        design = self.design
        indicators = estimates[len(design.numbers) : design.bias]
        filled = estimates[number] * design.fills[number]
        return filled + indicators[design.incomplete == number].sum()

    def _basis(self, basis: Basis, coefficients: Floats, unseen: float) -> Expression:
        sizes, axes = basis.sizes(self.design.level_counts), basis.axes
        values = coefficients.reshape(sizes)
        for at, axis in enumerate(axes):
            values = _padded(values, at, unseen) if isinstance(axis, Levels) else values
        grid: list[Keys | Knots] = []
        lines = []
        for axis in axes:
            if isinstance(axis, Levels):
                grid.append(self.keys(axis.category))
                continue
            number = self.held(axis.number)
            if isinstance(axis, Line):
                values = values.squeeze(len(grid))
                lines.append(_line(axis, number))
            elif axis.joined:
                grid.append(Knots(number, axis.knots))
            else:
                values = _padded(values, len(grid), 0)
                grid.append(Keys(number, {knot: at for at, knot in enumerate(axis.knots)}))
        return multiply(apply("fill", Grid(tuple(grid), values), 0.0), *lines)

    def _read(self, name: str, part: Part) -> Expression:
        """With the user's own codes for a missing value, such as -999, as missing."""
        self.used.add(name)
        column = self._columns[name]
        cell: Expression = Read(column, part)
        whole = Read(column, "days" if column.kind == "date" else "number")
        for code in to_floats(missing_codes(column).drop_null()).tolist():
            cell = apply("if_equal", whole, code, MISSING, cell)
        return cell

    def _held(self, at: int) -> Expression:
        """One of the design's numbers, within its reach."""
        number = self.number(self.design.numbers[at].node)
        held = _between(number, *(float(ends[at]) for ends in self.design.reach))
        return number if held is number else apply("if_missing", number, MISSING, held)

    def _number(self, node: nodes.Node) -> Expression:
        match node:
            case nodes.Input(name):
                return self.read(name, "days" if self._columns[name].kind == "date" else "number")
            case nodes.Call("log" | "log1p" as function, of):
                value, above = self.number(of), float(nodes.NUMERIC[function].above)
                self.refusals.append(apply("if_at_most", value, above, MISSING, 0.0))
                return apply("log", apply("if_at_most", value, above, MISSING, add(value, -above)))
            case nodes.Call("day_of_year", of):
                return self.read(of.name, "day_of_year")
            case nodes.Call():
                key, table, usual = self._calendar(node)
                places = {each: at for at, each in enumerate(table)}
                grid = Grid((Keys(key, places),), np.array([*table.values(), usual]))
                return apply("if_missing", key, MISSING, grid)
            case nodes.Power(of, exponent):
                return apply("power", self.number(of), float(exponent))
            case nodes.Product(factors):
                return multiply(*map(self.number, factors))
            case nodes.Within(number, category, level, others):
                place, find = self.place(category, frozenset((level, *others)))
                elsewhere = apply("if_missing", place, MISSING, 0.0)
                own = float(find(pa.array([level]))[0])
                return apply("if_equal", place, own, self.number(number), elsewhere)
            case nodes.Crossing():
                raise _unknown(node)
            case _:
                assert_never(node)

    def _text(self, node: nodes.Node) -> Expression:
        match node:
            case nodes.Input(name):
                self.used.add(name)
                return level_text(self._columns[name], self._names[name])
            case nodes.Call():
                key, table, usual = self._calendar(node)
                names = Lookup(key, {each: str(name) for each, name in table.items()}, str(usual))
                return apply("if_missing", key, levels.MISSING, names)
            case nodes.Crossing(factors, covered):
                parts = list(map(self.text, factors))
                pieces = [piece for part in parts for piece in (":", part)][1:]
                text = apply("join", *pieces) if parts[1:] else parts[0]
                for part, level in zip(parts, covered, strict=False):
                    if level is not None:
                        known, merges = pa.array([level]), node.similar_levels == "merge"
                        find = partial(_among, node) if merges else _exactly
                        keys = level_keys(node, part, known, partial(find, known))
                        is_covered = Grid((keys,), np.array([1.0, 0.0]))
                        text = apply("if_equal", is_covered, 1.0, nodes.COVERED, text)
                return text
            case _:
                raise _unknown(node)

    def _keys(self, category: int) -> Keys:
        design = self.design
        node, find = design.categories[category].node, partial(design.lookup, category)
        assert isinstance(node, nodes.Crossing)
        return level_keys(node, self.text(node), design.levels[category], find)

    def _place(
        self, category: nodes.Crossing, names: frozenset[str]
    ) -> tuple[Expression, Callable[[pa.Array], Codes]]:
        """A number for each of the levels, missing for any other; and the way to those numbers."""
        known = pa.array(sorted(names))
        find = partial(_among, category, known)
        keys = level_keys(category, self.text(category), known, find)
        return Grid((keys,), np.append(np.arange(len(known)), MISSING)), find

    def _calendar(self, call: nodes.Call) -> tuple[Expression, dict[float, Any], Any]:
        """A key, the function's value for each unusual key, and its usual value."""
        if call.function not in _CALENDAR:
            raise _unknown(call)
        # Within 28 years each date falls on each weekday.
        days = np.arange(28 * 366)
        times = pa.array((days * 24 + days % 24).astype("M8[h]").astype("M8[us]"))
        of_times = {"month": pc.month, "day": pc.day, "weekday": pc.day_of_week, "hour": pc.hour}
        key: Expression = 0.0
        keys = np.zeros(len(times))
        for part in _CALENDAR[call.function]:
            key = add(key and multiply(key, 100.0), self.read(call.of.name, part))
            keys = 100 * keys + of_times[part](times).to_numpy()
        values = (nodes.CALENDAR | nodes.CALENDAR_NUMBERS)[call.function].apply(times).to_pylist()
        table = dict(sorted(zip(keys.tolist(), values, strict=True)))
        usual = Counter(table.values()).most_common(1)[0][0]
        return key, {each: value for each, value in table.items() if value != usual}, usual


def _between(number: Expression, low: float, high: float) -> Expression:
    held = apply("greatest", number, low) if math.isfinite(low) else number
    return apply("least", held, high) if math.isfinite(high) else held


def _line(line: Line, number: Expression) -> Expression:
    scaled = multiply(add(_between(number, line.low, line.high), -line.centre), 1 / line.scale)
    return apply("if_missing", number, line.when_missing, scaled)


def _padded(values: Floats, axis: int, last: float) -> Floats:
    return np.insert(values, values.shape[axis], last, axis)


def _among(category: nodes.Crossing, known: pa.Array, names: pa.Array) -> Codes:
    return levels.positions(category.compared(names), category.compared(known))


def _exactly(known: pa.Array, names: pa.Array) -> Codes:
    return levels.positions(names, known)


def _levels_by_column(design: Design) -> dict[str, set[str]]:
    """A level of several columns does not say where each one's part ends, so some are guesses."""
    known = [
        (term.node, names.to_pylist())
        for term, names in zip(design.categories, design.levels, strict=True)
    ]
    known += [
        (node.category, [node.level, *node.other_levels])
        for term in design.numbers
        if isinstance(node := term.node, nodes.Within)
    ]
    found = defaultdict(set)
    for crossing, names in known:
        assert isinstance(crossing, nodes.Crossing)
        rows = [name.split(":", len(crossing.factors) - 1) for name in names]
        for parts in [*(row for row in rows if row != [nodes.COVERED]), crossing.covered]:
            for factor, part in zip(crossing.factors, parts, strict=False):
                if part is not None:
                    found[factor.name].add(part)
    return found


def _unknown(node: nodes.Node) -> InputError:
    return InputError(f"the term {quoted(node.name)} cannot be exported; use `linreg predict`")
