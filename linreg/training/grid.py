"""The combinations of options that a sweep is asked to try."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, NamedTuple

from msgspec import Struct

from linreg.base.errors import InputError, quoted
from linreg.base.options import backticked, parse
from linreg.base.settings import Names, Tuning, each_name, option
from linreg.training.settings import Training

# Those that leave the held-out rows as they are, so that the errors can be compared.
SWEPT = (*Tuning.__struct_fields__, "l1", "l2", "noise", "shape", "half_life", "solvers")
MOST_COMBINATIONS = 1000


class Sweeping(Struct, frozen=True):
    over: Annotated[
        Names, option("An option and the values to try. Repeatable.", "OPTION=V1,V2")
    ] = ()
    solvers: Annotated[Names, option("The solvers to try them with. Default: all.", "NAMES")] = ()


class Combination(NamedTuple):
    values: dict[str, str]  # by option, as they were written
    settings: Training

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.values.items())


class Grid(NamedTuple):
    axes: dict[str, list[str]]
    combinations: list[Combination]  # the last option varies fastest

    @property
    def name(self) -> str:
        return self.combinations[0].settings.name

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Grid":
        """A value in `over` takes the place of the option's own."""
        axes = _axes(parse(Sweeping, options, backticked).over)
        fixed = {name: value for name, value in options.items() if name != "over"}
        if solvers := axes.pop("solvers", None):
            fixed["solvers"] = solvers
        if (count := math.prod(map(len, axes.values()))) > MOST_COMBINATIONS:
            raise InputError(
                f"`over` makes {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}"
            )
        each = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
        return cls(axes, [Combination(values, Training.parse(fixed | values)) for values in each])


def _axes(texts: Names) -> dict[str, list[str]]:
    if not texts:
        raise InputError("say what to sweep, such as `over=learning-rate=0.001,0.01,0.1`")
    axes: dict[str, list[str]] = {}
    for text in texts:
        written, _, listed = text.partition("=")
        name = written.strip().lstrip("-").replace("-", "_")
        name = "solvers" if name == "solver" else name
        if name not in SWEPT:
            choices = ", ".join(each.replace("_", "-") for each in SWEPT)
            raise InputError(f"`over` cannot vary {quoted(written)}; choose from {choices}")
        if not (values := each_name((listed,))):
            raise InputError(f"`over` {quoted(text)} has no values; write OPTION=V1,V2")
        axes[name] = list(dict.fromkeys([*axes.get(name, ()), *values]))
    return axes
