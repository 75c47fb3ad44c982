"""What became of each column of the table."""

from collections.abc import Iterator, Sequence

from linreg.base.errors import listed, number
from linreg.model.pieces import basis_columns
from linreg.report.columns import target_scale
from linreg.schema.columns import Column
from linreg.terms.bases import Curve
from linreg.terms.design import Design
from linreg.terms.schema import Schema


def by_fate(fates: Sequence[tuple[str, str]], most: int) -> list[tuple[str, str]]:
    """Columns with the same fate share a row, which names up to `most` of them."""
    groups: dict[str, list[str]] = {}
    for name, fate in fates:
        groups.setdefault(fate, []).append(name)
    return [
        (", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most), fate)
        for fate, names in groups.items()
    ]


def is_plain(fate: str) -> bool:
    """Whether it needs no telling: the column is a feature, was not asked for, or has a notice."""
    features = ("number", "category", "true or false", "date,", "in ")
    return fate.startswith((*features, "not used", "left out:"))


def column_fates(schema: Schema, design: Design) -> list[tuple[str, str]]:
    """What became of each column."""
    uses: dict[str, list[str]] = {column.name: [] for column in schema.columns}
    scale = f", fitted as {target_scale(design)}" * design.shape.log_target
    roles = [
        (schema.target, "target" + scale),
        (schema.weight, "row weight"),
        (schema.time, "time"),
        (None if schema.by is None else schema.categories[schema.by].name, "a model for each"),
    ]
    for name, role in (*roles, *((name, "key") for name in schema.key)):
        if name:
            uses[name].append(role)
    kinds = {column.name: column for column in schema.columns}
    for name, use in (*_term_uses(design, kinds), *_pairs(design)):
        if use not in uses[name] and (name not in design.required or "left out" not in use[:8]):
            uses[name].append(use)
    unused = {name: f"left out: {kinds[name].reason}" for name in schema.unusable}
    return [(name, "; ".join(used) or unused.get(name, "not used")) for name, used in uses.items()]


def _unit(column: Column) -> str:
    return "seconds" if ":" in column.format.unit else column.format.unit


def _term_uses(design: Design, columns: dict[str, Column]) -> Iterator[tuple[str, str]]:
    incomplete = set(design.incomplete.tolist())
    alone = (basis.axes[0] for basis in design.shape.bases if not basis.axes[1:])
    curved = {axis.number for axis in alone if isinstance(axis, Curve)}
    for at, term in enumerate(design.numbers):
        for name in term.columns:
            column = columns[name]
            plain = {"date": "date, as days since 1970", "boolean": "true or false"}.get(
                column.kind, "number"
            )
            use = (
                plain + (f" in {unit}" if (unit := _unit(column)) else "")
                if term.name == name
                else f"in {term.name}"
            ) + ", as a curve" * (at in curved)
            if term.level is not None:
                use = "in slopes by level"
            elif not design.matters[0][at]:
                use = _left_out(design.low[at] < design.high[at])
            elif at in incomplete and at in curved:
                use += "; missing values get an effect of their own and are flagged"
            elif at in incomplete:
                use += f"; missing values filled with {number(design.fills[at])} and flagged"
            yield name, use
    for term, count, matters in zip(
        design.categories, design.level_counts, design.matters[1], strict=True
    ):
        for name in term.columns:
            use = f"{'category' if term.name == name else term.name} of {count:,} levels"
            yield name, use if matters else _left_out(count > 1)


def _left_out(varies: bool) -> str:
    return "left out by the search: no effect found" if varies else "left out: constant"


def _pairs(design: Design) -> Iterator[tuple[str, str]]:
    partners: dict[str, dict[str, None]] = {}
    for basis in design.shape.bases:
        names = basis_columns(design, basis)
        for name in names if names[1:] else ():
            partners.setdefault(name, {}).update({other: None for other in names if other != name})
    return ((name, f"in a pair with {listed(list(each))}") for name, each in partners.items())
