"""One training run's results, as the report, the tracker and the terminal receive them."""

from dataclasses import dataclass

from linreg.evaluation.gate import Decision
from linreg.evaluation.holdout import Evaluation
from linreg.summaries.ingest import Ingested


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    started: str
    ingested: Ingested
    evaluation: Evaluation
    decision: Decision
    shared_seconds: dict[str, float]  # work that belongs to no one solver
    notices: list[str]
