"""One training run's results, as the report, the tracker and the terminal receive them."""

from collections.abc import Sequence
from dataclasses import dataclass

from linreg.base.settings import Tuning
from linreg.features import Prepared
from linreg.fitting import Fit, run_solver
from linreg.solvers.problem import UnsupportedError
from linreg.summaries.ingest import Ingested
from linreg.training.gate import Decision
from linreg.training.holdout import Evaluation


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    started: str
    ingested: Ingested
    evaluation: Evaluation
    decision: Decision
    notices: list[str]
    refitted: Fit  # on all rows; its model is the one to use


def try_solver(name: str, prepared: Prepared, tuning: Tuning) -> Fit | str:
    """The fit, or the reason why this solver cannot make one."""
    try:
        return run_solver(name, prepared, tuning)
    except UnsupportedError as error:
        return f"{name} was not run: {error}."


def fits_among(attempts: Sequence[Fit | str], prepared: Prepared) -> list[Fit]:
    return [each.on(prepared) for each in attempts if isinstance(each, Fit)]


def solver_notices(attempts: Sequence[Fit | str]) -> list[str]:
    unable = [each for each in attempts if isinstance(each, str)]
    return unable + [note for fit in attempts if isinstance(fit, Fit) for note in fit.notices]
