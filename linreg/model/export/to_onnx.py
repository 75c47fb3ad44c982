"""Writes a formula as an ONNX graph, in which every value has the shape [N, 1]."""

from collections.abc import Mapping
from functools import cache, partial, reduce
from itertools import count
from typing import Any, assert_never

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from linreg.base.errors import InputError
from linreg.model.export.formula import Formula
from linreg.model.export.spellings import missing_marks
from linreg.model.export.tree import MISSING, Apply, Expression, Grid, Keys, Lookup, Read
from linreg.schema.columns import Column

_OPSETS = {"": 20, "ai.onnx.ml": 4}  # the first with the operators on text
_IR_VERSION = 9
_FOLDED = {
    "add": "Add",
    "multiply": "Mul",
    "power": "Pow",
    "least": "Min",
    "greatest": "Max",
    "join": "StringConcat",
}
_ISO_TIME = (
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    r"([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:\d\d)?)?)?"
)


def to_onnx(formula: Formula) -> bytes:
    if not formula.columns:
        raise InputError("this model is a constant: it uses no column, so a graph has no input")
    writer = _Writer({column.name for column in formula.columns})
    value = writer.write(formula.prediction)
    # A constant has no rows of its own.
    value = writer.node("Expand", value, writer.node("Shape", formula.columns[0].name))
    writer.nodes.append(helper.make_node("Identity", [value], ["prediction"]))
    inputs = [_port(each.name, each.kind in ("category", "date")) for each in formula.columns]
    outputs = [_port("prediction", is_text=False)]
    graph = helper.make_graph(writer.nodes, "linreg", inputs, outputs, writer.constants)
    opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="linreg"
    )
    return bytes(model.SerializeToString())


def _port(name: str, is_text: bool) -> Any:
    kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
    return helper.make_tensor_value_info(name, kind, ["N", 1])


def _tensor(values: Any, name: str = "") -> Any:
    is_text = isinstance(values[0] if isinstance(values, list) else values, str)
    return numpy_helper.from_array(np.asarray(values, object if is_text else None), name)


class _Writer:
    """Its methods take and give the names of values."""

    def __init__(self, taken: set[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = (name for at in count() if (name := f"v{at}") not in taken)
        self.write, self._place = cache(self._write), cache(self._places)
        self._time, self._trimmed = cache(self._time_parts), cache(self._trim)

    def node(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """An input that is no name is a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        made = [next(self._names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, made, **attributes))
        return made[0]

    def _constant(self, values: Any) -> str:
        self.constants.append(_tensor(values, name := next(self._names)))
        return name

    def _write(self, node: Expression) -> str:
        match node:
            case str():
                return self._constant(node)
            case float() | int():
                return self._constant(float(node))
            case Read(column, "text"):
                return self._trimmed(column.name)
            case Read(column, part) if column.kind == "date":
                return self._time(column)[part]
            case Read(column, part):
                return column.name if part == "number" else self.write(0.0)
            case Apply(operator, arguments):
                return self._apply(operator, *map(self.write, arguments))
            case Lookup(key, texts, otherwise):
                places = self._encode(self.write(key), dict(zip(texts, count())), -1)
                found = self.node("Gather", list(texts.values()), places)
                return self.node(
                    "Where", self.node("Less", places, 0), self.write(otherwise), found
                )
            case Grid():
                return self._grid(node)
            case _:
                assert_never(node)

    def _apply(self, operator: str, first: str, *rest: str) -> str:
        node = self.node
        match operator:
            case "log" | "exp":
                return node(operator.title(), first)
            case "fill":
                return node("Where", node("IsNaN", first), *rest, first)
            case "if_missing":
                return node("Where", node("IsNaN", first), *rest)
            case "if_equal" | "if_at_most":
                test = "Equal" if operator == "if_equal" else "LessOrEqual"
                return node("Where", node(test, first, rest[0]), *rest[1:])
            case "lower":
                flat = self._with_spare_row(first, "x")
                lower = node("StringNormalizer", flat, case_change_action="LOWER", locale="C")
                return node("Unsqueeze", node("Slice", lower, [0], [-1]), [1])
            case "whole":
                is_whole = node("RegexFullMatch", first, pattern=r"-?\d+\.0+")
                return node("Where", is_whole, self._split(first, ".", 1)[0], first)
        return reduce(partial(node, _FOLDED[operator]), rest, first)

    def _encode(self, key: str, places: Mapping[Any, int], otherwise: int) -> str:
        return self.node(
            "LabelEncoder",
            key,
            domain="ai.onnx.ml",
            keys_tensor=_tensor(
                [each if isinstance(each, str) else float(each) for each in places]
            ),
            values_tensor=_tensor(list(places.values())),
            default_tensor=_tensor([otherwise]),
        )

    def _places(self, keys: Keys, last: int) -> str:
        return self._encode(self.write(keys.of), keys.places, last)

    def _grid(self, grid: Grid) -> str:
        """The values at the corners around each row, weighted by how near they are."""
        node = self.node
        corners: list[tuple[Any, Any]] = [(0, 1.0)]
        for axis, size in zip(grid.axes, grid.values.shape, strict=True):
            sides: list[tuple[str, Any]]
            if isinstance(axis, Keys):
                sides = [(self._place(axis, size - 1), 1.0)]
            else:
                value, knots = self.write(axis.of), np.array(axis.knots, float)
                passed = node("GreaterOrEqual", value, np.append(knots[1:-1], np.nan))
                left = node("ReduceSum", node("Cast", passed, to=TensorProto.INT64), [1])
                share = node("Sub", value, node("Gather", knots, left))
                share = node(
                    "Clip", node("Div", share, node("Gather", np.diff(knots), left)), 0.0, 1.0
                )
                share = node("Where", node("IsNaN", value), value, share)
                sides = [(left, node("Sub", 1.0, share)), (node("Add", left, 1), share)]
            corners = [
                (node("Add", node("Mul", at, size), place), node("Mul", weight, share))
                for at, weight in corners
                for place, share in sides
            ]
        values = self._constant(grid.values.ravel())
        parts = (node("Mul", node("Gather", values, at), weight) for at, weight in corners)
        return self._apply("add", *parts)

    def _with_spare_row(self, text: str, spare: str) -> str:
        """The operators on text size their output by what they find, and fail on nothing."""
        return self.node("Concat", self.node("Reshape", text, [-1]), [spare], axis=0)

    def _split(self, text: str, mark: str, cuts: int) -> list[str]:
        """Pieces that a text lacks are empty."""
        flat = self._with_spare_row(text, mark.join("x" * (cuts + 1)))
        pieces = self.node("StringSplit", flat, outputs=2, delimiter=mark, maxsplit=cuts)
        return [self.node("Slice", pieces, [0, at], [-1, at + 1]) for at in range(cuts + 1)]

    def _trim(self, text: str) -> str:
        return self._split(text, "", 0)[0]

    def _time_parts(self, column: Column) -> dict[str, str]:
        node, text = self.node, self._trimmed(column.name)

        def number(digits: str) -> str:
            return node("Cast", node("StringConcat", ["0"], digits), to=TensorProto.DOUBLE)

        def seconds(clock: str) -> str:
            parts = zip(map(number, self._split(clock, ":", 2)), (3600.0, 60.0, 1.0), strict=True)
            return self._apply("add", *(node("Mul", *each) for each in parts))

        is_time = node("RegexFullMatch", text, pattern=_ISO_TIME)
        date, after_space = self._split(node("Where", is_time, text, ["1970-01-01"]), " ", 1)
        date, after_t = self._split(date, "T", 1)
        clock, _ = self._split(node("StringConcat", after_space, after_t), "Z", 1)
        clock, ahead = self._split(clock, "+", 1)
        clock, behind = self._split(clock, "-", 1)
        year, month, day = map(number, self._split(date, "-", 2))
        days, new_year = self._days(year, month, day), self._days(year, *[self.write(1.0)] * 2)
        since_midnight = node("Add", node("Sub", seconds(clock), seconds(ahead)), seconds(behind))
        parts = {
            "days": node("Div", node("Add", node("Mul", days, 86400.0), since_midnight), 86400.0),
            "month": month,
            "day": day,
            "weekday": node("Mod", node("Add", days, 7e6 + 3), 7.0, fmod=1),
            "hour": number(self._split(clock, ":", 1)[0]),
            "day_of_year": node("Add", node("Sub", days, new_year), 1.0),
        }
        parts = {name: node("Where", is_time, each, MISSING) for name, each in parts.items()}
        marks = dict.fromkeys(missing_marks(column), 1)
        is_mark = node("Equal", self._encode(self._apply("lower", text), marks, 0), 1)
        return parts | {"unreadable": node("Where", node("Or", is_time, is_mark), 0.0, MISSING)}

    def _days(self, year: str, month: str, day: str) -> str:
        """Since 1970. With years that start in March, the leap day comes last."""
        node = self.node

        def whole(value: str, divisor: float) -> str:
            cut = node("Cast", node("Div", value, divisor), to=TensorProto.INT64)
            return node("Cast", cut, to=TensorProto.DOUBLE)

        year = node("Where", node("Less", month, 3.0), node("Sub", year, 1.0), year)
        month = node("Mod", node("Add", month, 9.0), 12.0, fmod=1)
        leaps = node("Add", node("Sub", whole(year, 4.0), whole(year, 100.0)), whole(year, 400.0))
        in_year = whole(node("Add", node("Mul", month, 153.0), 2.0), 5.0)
        return self._apply(
            "add", node("Mul", year, 365.0), leaps, in_year, day, self.write(-719469.0)
        )
