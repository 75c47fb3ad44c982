"""All that a training run is asked, parsed once into the settings that each step takes."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, get_args

from msgspec import Struct, structs

from linreg.base.errors import InputError, quoted
from linreg.base.options import backticked, parse, refuse_unknown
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
from linreg.sources.databases.addresses import address_of, refuse_malformed

SOLVER_NAMES: tuple[str, ...] = get_args(SolverName)
SUMMARY_SOLVERS = ("analytic", "gd", "mle")  # they do not go back to the files
_NAME = re.compile(r"\w(?:[\w. -]{0,58}\w)?")


class Naming(Struct, frozen=True):
    name: Annotated[
        str | None, option("The experiment and registered model. Default: the target.", "NAME")
    ] = None


class Running(Struct, frozen=True):
    solvers: Annotated[
        Names,
        option(
            f"Any of {', '.join(SOLVER_NAMES)}. "
            "Default: all; on a schedule, mostly those that need no rows.",
            "NAMES",
        ),
    ] = ()
    accept: Annotated[Names, option("Train on data that the checks blocked.", "FILE")] = ()
    dask: Annotated[
        str | None, option("Run on Dask: a scheduler's address, or local.", "ADDRESS")
    ] = None

    def __post_init__(self) -> None:
        for name in self.chosen():
            if name not in SOLVER_NAMES:
                raise InputError(
                    f"there is no solver {quoted(name)}; choose from {', '.join(SOLVER_NAMES)}"
                )

    def chosen(self, *, is_routine: bool = False) -> list[str]:
        """A routine run is a scheduled one that has neither a new model nor a new shape."""
        default = SUMMARY_SOLVERS if is_routine else SOLVER_NAMES
        return list(dict.fromkeys(each_name(self.solvers) or default))


class Afterwards(Struct, frozen=True):
    notify: Annotated[
        Names, option("An Apprise URL to tell of a blocked or failed run, or a stale model.", "URL")
    ] = ()
    predict: Annotated[Names, option("Rows to score with the champion afterwards.", "DATA")] = ()
    predict_output: Annotated[str | None, option("The file for those predictions.", "FILE")] = None
    predict_table: Annotated[
        str | None, option("The table of those rows, if they are in a database.", "NAME")
    ] = None
    predict_query: Annotated[str | None, option("Or a SELECT that gives them.", "SQL")] = None

    def __post_init__(self) -> None:
        if bool(self.predict) != bool(self.predict_output):
            raise InputError("`predict` and `predict_output` go together; give both")
        choices = bool(self.predict_table) + bool(self.predict_query)
        databases = [location for location in self.predict if address_of(location)]
        if choices != bool(databases):
            raise InputError(
                "a database in `predict` goes with either `predict_table` or `predict_query`"
            )

    def __repr__(self) -> str:
        return f"Afterwards(predict={self.predict}, predict_output={self.predict_output!r})"


TRAINING = (Roles, Holdout, Naming, Running, Afterwards, Objective, Tuning, Reading)


class Training(Struct, frozen=True):
    name: str
    roles: Roles
    holdout: Holdout
    running: Running
    objective: Objective
    tuning: Tuning
    reading: Reading
    afterwards: Afterwards

    def __post_init__(self) -> None:
        self.roles.refuse_conflicts(self.objective)
        if (isinstance(self.holdout.holdout, str) or self.holdout.window) and not self.roles.time:
            raise InputError("a span for `holdout` or `window` needs `time`")
        if self.objective.noise != "normal" and "mle" not in self.running.chosen():
            raise InputError("`noise=student-t` needs the mle solver")
        if self.objective.l1 and not {"analytic", "gd"} & set(self.running.chosen()):
            raise InputError("`l1` needs the analytic or the gd solver")

    @property
    def searches_shape(self) -> bool:
        return self.roles.searches_shape(self.objective, by_default=True)

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Training":
        refuse_unknown(options, TRAINING)
        urls = options.get("notify") or ()
        if not all(
            isinstance(url, str) for url in (urls if isinstance(urls, list | tuple) else [urls])
        ):
            raise InputError("`notify` must be a URL, or a list of them")  # without showing it
        if isinstance(output := options.get("predict_output"), os.PathLike):
            options = {**options, "predict_output": os.fspath(output)}
        groups = [parse(field.type, options, backticked) for field in structs.fields(cls)[1:]]
        asked = cls(model_name(options), *groups)
        return structs.replace(asked, roles=asked.roles.settled(asked.objective))

    def flattened(self) -> dict[str, Any]:
        groups = (self.roles, self.holdout, self.objective, self.tuning, self.reading)
        values = {key: value for group in groups for key, value in structs.asdict(group).items()}
        return {"solvers": self.running.chosen(), "dask": self.running.dask} | values


def locations(data: Any) -> list[str]:
    paths = data if isinstance(data, list | tuple) else [data] * (data is not None)
    if not paths:
        raise InputError("no data was given; name a file, folder, glob or URL")
    if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths):
        raise InputError("data must be paths, URLs, or one pandas, Polars or Arrow table")
    for path in paths:
        refuse_malformed(os.fspath(path))
    return list(map(os.fspath, paths))


def model_name(options: Mapping[str, Any]) -> str:
    if given := parse(Naming, options, backticked).name:
        return checked_name(given)
    return re.sub(r"\W+", "_", str(options.get("target", "")))[:60].strip("_") or "model"


def checked_name(name: str) -> str:
    """Names go into folder names and MLflow's search filters, so they are kept plain."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{quoted(name)} is not a model name: use up to 60 letters, digits, spaces and . _ -"
        )
    return name
