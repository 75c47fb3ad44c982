"""Parses options once, at the edge, into the settings that each step takes."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Struct

from linreg.base.errors import InputError, quoted
from linreg.base.options import parse as parse_settings
from linreg.base.settings import (
    Holdout,
    Names,
    Objective,
    Reading,
    Roles,
    SolverName,
    Tuning,
    each_name,
    option,
)

S = TypeVar("S", bound=Struct)

SOLVER_NAMES: tuple[str, ...] = get_args(SolverName)
_NAME = re.compile(r"\w(?:[\w. -]{0,58}\w)?")


class Naming(Struct, frozen=True):
    name: Annotated[
        str | None, option("The experiment and registered model. Default: the target.", "NAME")
    ] = None


class Running(Struct, frozen=True):
    solvers: Annotated[
        Names, option(f"Any of {', '.join(SOLVER_NAMES)}. Default: all.", "NAMES")
    ] = ()
    accept: Annotated[Names, option("Train on a file that the data checks blocked.", "FILE")] = ()
    dask: Annotated[
        str | None, option("Run on Dask: a scheduler's address, or local.", "ADDRESS")
    ] = None

    def __post_init__(self) -> None:
        for name in self.chosen():
            if name not in SOLVER_NAMES:
                raise InputError(
                    f"there is no solver {quoted(name)}; choose from {', '.join(SOLVER_NAMES)}"
                )

    def chosen(self) -> list[str]:
        return list(dict.fromkeys(each_name(self.solvers) or SOLVER_NAMES))


class OneSolver(Struct, frozen=True):
    solver: Annotated[
        SolverName | None, option("Default: analytic, or mle for student-t noise.")
    ] = None


class Scheduling(Struct, frozen=True):
    cron: Annotated[str, option("When to train, such as '0 2 * * *'.", "EXPR")]
    timezone: Annotated[str, option("The zone of the cron times, such as Europe/Paris.", "TZ")] = (
        "UTC"
    )
    work_pool: Annotated[
        str | None, option("Deploy to this Prefect work pool, and exit.", "POOL")
    ] = None


TRAINING = (Roles, Holdout, Naming, Running, Objective, Tuning, Reading)


class Training(Struct, frozen=True):
    """Everything that `train` was asked."""

    data: tuple[str, ...]
    name: str
    roles: Roles
    holdout: Holdout
    running: Running
    objective: Objective
    tuning: Tuning
    reading: Reading

    @classmethod
    def parse(cls, data: Any, options: Mapping[str, Any]) -> "Training":
        refuse_unknown(options, TRAINING)
        roles = parse(Roles, options)
        running, objective = parse(Running, options), parse(Objective, options)
        if objective.noise != "normal" and "mle" not in running.chosen():
            raise InputError("--noise student-t needs the mle solver")
        if objective.l1 and not {"analytic", "gd"} & set(running.chosen()):
            raise InputError("--l1 needs the analytic or the gd solver")

        return cls(
            locations(data),
            model_name(options),
            roles,
            parse(Holdout, options),
            running,
            objective,
            parse(Tuning, options),
            parse(Reading, options),
        )

    def flattened(self) -> dict[str, Any]:
        groups = (self.roles, self.holdout, self.objective, self.tuning, self.reading)
        values = {
            key: value for group in groups for key, value in msgspec.structs.asdict(group).items()
        }
        return {
            "data": self.data,
            "solvers": self.running.chosen(),
            "dask": self.running.dask,
        } | values


def locations(data: Any) -> tuple[str, ...]:
    paths = data if isinstance(data, list | tuple) else [data] * (data is not None)
    if not paths:
        raise InputError("no data was given; name a file, folder, glob or URL")
    if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths):
        raise InputError(
            "data must be paths or URLs; for a table in memory, use linreg.LinearRegression"
        )
    return tuple(map(os.fspath, paths))


def parse(kind: type[S], options: Mapping[str, Any]) -> S:
    return parse_settings(kind, options, flag)


def refuse_unknown(
    options: Mapping[str, Any], groups: Sequence[type[Struct]], origin: str = ""
) -> None:
    known = [name for group in groups for name in group.__struct_fields__]
    for name in options:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean {quoted(close[0])}?" if close else ""
            raise InputError(f"{origin}there is no option {quoted(name)}{hint}")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def model_name(options: Mapping[str, Any]) -> str:
    if given := parse(Naming, options).name:
        return checked_name(given)
    return re.sub(r"\W+", "_", str(options.get("target", "")))[:60].strip("_") or "model"


def checked_name(name: str) -> str:
    """Names go into folder names and MLflow's search filters, so they are kept plain."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{quoted(name)} is not a model name: use up to 60 letters, digits, spaces and . _ -"
        )
    return name
