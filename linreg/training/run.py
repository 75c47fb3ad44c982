"""One training run's results, as the report, the tracker and the terminal receive them."""

from dataclasses import dataclass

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
