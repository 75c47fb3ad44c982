"""The options that only the command line has."""

from functools import partial
from typing import Annotated

from msgspec import Struct

from linreg.base import options
from linreg.base.settings import Replay, SolverName, option
from linreg.training.grid import Sweeping
from linreg.training.settings import TRAINING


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


EVERY_GROUP = (*TRAINING, OneSolver, Scheduling, Replay, Sweeping)
parse = partial(options.parse, spell=options.backticked)
