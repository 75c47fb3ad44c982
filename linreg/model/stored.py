"""The model file. Its names are a promise to users, so they follow no class of the library
but `Calibration` and `Groups`, which are stored as they are.

Coefficients stand in one order: the numbers, the indicators of those that can be missing, the
bias, every level of every category, and the slots of every basis.
To change anything here, add a migration.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct, field, structs

from linreg.base.arrays import Floats
from linreg.model.calibration import Calibration
from linreg.model.explanation import Explanation
from linreg.model.groups import Groups
from linreg.schema.column_format import ColumnFormat
from linreg.schema.columns import Column, Kind
from linreg.terms.bases import Axis, Basis, Levels, Line
from linreg.terms.design import Design
from linreg.terms.nodes import (
    CALENDAR,
    CALENDAR_NUMBERS,
    NUMERIC,
    Crossing,
    Factor,
    Input,
    Power,
    Product,
    Term,
    Within,
)
from linreg.terms.shape import LEFT_OUT, Shape


class StoredColumn(Struct, omit_defaults=True):
    name: str
    kind: Kind
    on_calendar: bool = False
    decimal: str | None = None
    own_decimal: bool = False
    unit: str = ""
    date_order: str | None = None
    serial_dates: bool = False
    missing: tuple[str, ...] = ()
    truth: tuple[str, ...] = ()
    order: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: Column) -> "StoredColumn":
        return cls(column.name, column.kind, column.on_calendar, **structs.asdict(column.format))

    def restored(self) -> Column:
        spelling = {name: getattr(self, name) for name in ColumnFormat.__struct_fields__}
        return Column(self.name, self.kind, "", ColumnFormat(**spelling), False, self.on_calendar)


class StoredNumber(Struct, omit_defaults=True):
    name: str
    expression: Product | Within
    fill: float
    low: float
    high: float
    can_be_missing: bool = False


class StoredCategory(Struct, omit_defaults=True):
    name: str
    expression: Crossing
    levels: pa.Array
    shares: list[float]


class StoredShape(Struct, omit_defaults=True):
    """A ridge of null leaves its term out."""

    bases: tuple[Basis, ...] = ()
    slope_ridges: tuple[float | None, ...] = ()
    missing_ridges: tuple[float | None, ...] = ()
    category_ridges: tuple[float | None, ...] = ()
    log_target: bool = False
    log_offset: float = 0.0
    headroom: float = math.log(10)
    is_automatic: bool = False
    row_weight: float = 1.0
    searched_rows: int = 0
    half_life: float | None = None
    forecast_ratio: float = 0.0

    def restored(self) -> Shape:
        fields = structs.asdict(self)
        for name in ("slope_ridges", "missing_ridges", "category_ridges"):
            fields[name] = tuple(LEFT_OUT if ridge is None else ridge for ridge in fields[name])
        return Shape(**fields)


class StoredDesign(Struct):
    target: str
    intercept: bool
    match_similar: bool
    columns: list[StoredColumn]
    numbers: list[StoredNumber]
    categories: list[StoredCategory]
    shape: StoredShape = field(default_factory=StoredShape)
    by: int | None = None  # among the categories
    floor: float | None = None
    leading: tuple[int, ...] = ()  # among the numbers

    @classmethod
    def of(cls, design: Design) -> "StoredDesign":
        incomplete = set(design.incomplete.tolist())
        ranges = np.column_stack([design.fills, design.low, design.high]).tolist()
        terms: Any = design.numbers, design.categories
        return cls(
            design.target,
            design.intercept,
            design.match_similar,
            list(map(StoredColumn.of, design.columns)),
            [
                StoredNumber(term.name, term.node, fill, low, high, at in incomplete)
                for at, (term, (fill, low, high)) in enumerate(zip(terms[0], ranges, strict=True))
            ],
            [
                StoredCategory(term.name, term.node, names, design.shares_of(at).tolist())
                for at, (term, names) in enumerate(zip(terms[1], design.levels, strict=True))
            ],
            StoredShape(**structs.asdict(design.shape)),
            design.by,
            design.floor,
            design.leading,
        )

    def _check(self) -> None:
        """Raises `ValueError` unless its parts refer to each other rightly."""
        columns, shape = {column.name: column for column in self.columns}, self.shape
        numbers, categories = range(len(self.numbers)), range(len(self.categories))

        def reads(factor: Factor, *, as_levels: bool) -> bool:
            column = columns.get(next(factor.columns()))
            if isinstance(factor, Power):
                return not as_levels and reads(factor.of, as_levels=False)
            if column is None or isinstance(factor, Input):
                return column is not None and (column.kind == "category") == as_levels
            if factor.function in (CALENDAR if as_levels else CALENDAR_NUMBERS):
                return column.on_calendar and column.kind == "date"
            return (
                factor.function in NUMERIC and not as_levels and reads(factor.of, as_levels=False)
            )

        def is_whole(node: Product | Crossing | Within) -> bool:
            if isinstance(node, Within):
                return is_whole(node.number) and is_whole(node.category)
            as_levels = isinstance(node, Crossing)
            return bool(node.factors) and all(reads(f, as_levels=as_levels) for f in node.factors)

        def fits(axis: Axis) -> bool:
            if isinstance(axis, Levels):
                return axis.category in categories
            if isinstance(axis, Line):
                return axis.number in numbers and axis.scale != 0
            return axis.number in numbers and len(axis.knots) > 1 and min(np.diff(axis.knots)) >= 0

        if not (
            all(is_whole(term.expression) for term in self.numbers)
            and all(is_whole(term.expression) for term in self.categories)
            and all(len(term.levels) == len(term.shares) > 0 for term in self.categories)
            and not any(term.levels.null_count for term in self.categories)
            and all(basis.axes and all(map(fits, basis.axes)) for basis in shape.bases)
            and all(basis.tension or len(basis.categories) == 1 for basis in shape.bases)
            and {len(shape.slope_ridges), len(shape.missing_ridges)} <= {0, len(numbers)}
            and len(shape.category_ridges) in (0, len(categories))
            and self.by in (None, *categories)
            and all(at in numbers for at in self.leading)
        ):
            raise ValueError("its terms do not match its columns")

    def restored(self) -> Design:
        self._check()
        ranges = np.array([(each.fill, each.low, each.high) for each in self.numbers])
        fills, low, high = ranges.reshape(-1, 3).T.copy()
        return Design(
            self.target,
            tuple(column.restored() for column in self.columns),
            tuple(Term(each.name, each.expression) for each in self.numbers),
            tuple(Term(each.name, each.expression) for each in self.categories),
            self.intercept,
            fills,
            low,
            high,
            np.flatnonzero([each.can_be_missing for each in self.numbers]),
            [each.levels for each in self.categories],
            np.concatenate([np.zeros(0), *(each.shares for each in self.categories)]),
            self.match_similar,
            self.shape.restored(),
            self.by,
            self.floor,
            self.leading,
        )


class StoredUncertainty(Struct):
    whitening: Floats | None
    absorbed_scales: Floats | None
    rows: int
    freedom: float
    variance: float
    noise_scale: float
    noise_freedom: float
    standard_errors: Floats
    robust: bool
    when_missing: Floats | None = None
    clusters: dict[str, int] = field(default_factory=dict)


class StoredSplit(Struct):
    columns: list[StoredColumn]
    by_time: bool
    cutoff: float
    start: float | None


class StoredModel(Struct):
    format: int
    solver: str
    design: StoredDesign
    coefficients: Floats
    uncertainty: StoredUncertainty | None
    split: StoredSplit | None
    response: tuple[float, float, float] | None = None  # factor, ceiling and offset
    explanation: Explanation | None = None
    calibration: Calibration | None = None  # without it, intervals are the classical ones
    groups: Groups | None = None
