"""What two interacting variables add together, on a grid of values that training rows had."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from linreg.base.arrays import Floats, Indices
from linreg.model.fitted import Model
from linreg.model.pieces import axis_term, cut
from linreg.schema.columns import LOCAL_TIME
from linreg.terms.nodes import CALENDAR, Call, Cells, Factor, Input, Power, Term, is_on_calendar
from linreg.terms.rows import Rows

Variable = Input | Call  # a column, or a part of a date such as its weekday
Table = Mapping[str, pa.Array]


class Values(NamedTuple):
    """A variable in some rows. With `levels`, the numbers are places among those."""

    variable: Variable
    numbers: Floats
    levels: list[str] | None

    @property
    def column(self) -> str:
        return next(self.variable.columns())


def _variable(factor: Factor) -> Variable:
    factor = factor.of if isinstance(factor, Power) else factor
    return factor if is_on_calendar(factor) else Input(next(factor.columns()))


def _variables(*terms: Term) -> frozenset[Variable]:
    return frozenset(
        _variable(each) for term in terms for each in (*term.numbers, *term.categories)
    )


def pairs(model: Model) -> list[tuple[Variable, Variable]]:
    """The variables that interact two at a time, the strongest first."""
    design = model.design
    strengths = {frozenset(each.columns): each.strength for each in model.explanation.interactions}

    def strength(pair: frozenset[Variable]) -> float:
        return strengths.get(frozenset(name for each in pair for name in each.columns()), 0)

    terms = (*design.numbers, *design.categories)
    found = [_variables(term) for term in terms if len(set(term.columns)) == 2]
    found += [_variables(*(axis_term(design, a) for a in each.axes)) for each in design.shape.bases]
    ranked = sorted(dict.fromkeys(found), key=strength, reverse=True)
    return [(a, b) for each in ranked if len(each) == 2 for a, b in [sorted(each, key=str)]]


def values_of(variable: Variable, table: Table) -> Values:
    cells = Cells(table, str)
    if isinstance(variable, Call):
        has_levels = variable.function in CALENDAR
    else:
        has_levels = pa.types.is_dictionary(table[variable.column].type)
    if not has_levels:
        return Values(variable, variable.numbers(cells), None)
    levels = variable.levels(cells)
    return Values(variable, levels.indices.to_numpy().astype(float), levels.dictionary.to_pylist())


class JointEffects:
    """Two variables' main effects plus their interaction, against the average training row."""

    def __init__(self, model: Model, table: Table) -> None:
        self._design, self._table, self._means = model.design, table, model.explanation.means
        self._pieces = cut(model.design, self._means, model.estimates)

    def __call__(self, first: tuple[Values, Indices], second: tuple[Values, Indices]) -> Floats:
        """Each side takes its values from the given rows of the table."""
        design, (count, others) = self._design, (len(first[1]), len(second[1]))
        sides = {first[0].variable: np.repeat(first[1], others)}
        sides[second[0].variable] = np.tile(second[1], count)
        rows, columns = self._rows(sides), {first[0].column, second[0].column}
        dated = {column.name for column in design.columns if column.kind == "date"}
        total = np.zeros(len(rows))
        for piece in (each for each in self._pieces if columns >= set(each.columns)):
            coefficients = np.zeros(design.size)
            coefficients[piece.span] = piece.values
            added = design.apply(rows, coefficients) - self._means @ coefficients
            if np.ptp(added) or not dated & set(piece.columns):  # or it is of a date's other parts
                total += added
        return total.reshape(count, others)

    def _rows(self, sides: Mapping[Variable, Indices]) -> Rows:
        """All other terms stay at one value."""
        design, count = self._design, len(next(iter(sides.values())))
        numbers, codes = (
            np.tile(design.fills, (count, 1)),
            np.zeros((len(design.levels), count), np.int32),
        )
        for at, cells in self._among(design.numbers, sides):
            numbers[:, at] = design.numbers[at].node.numbers(cells)
        for at, cells in self._among(design.categories, sides):
            levels = design.categories[at].node.levels(cells)
            codes[at] = design.lookup(at, levels.dictionary)[levels.indices.to_numpy()]
        return Rows(numbers, codes, design.levels, np.zeros(count))

    def _among(
        self, terms: Sequence[Term], sides: Mapping[Variable, Indices]
    ) -> Iterator[tuple[int, Cells]]:
        for at, term in enumerate(terms):
            if (own := _variables(term)) <= sides.keys():
                names = {
                    name + ending: sides[variable]
                    for variable in own
                    for name in variable.columns()
                    for ending in ("", LOCAL_TIME)
                    if name + ending in self._table
                }
                yield at, Cells({n: self._table[n].take(rows) for n, rows in names.items()}, str)
