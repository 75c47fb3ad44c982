"""Training without servers or memory: split, fit every solver, evaluate, and refit."""

import html
import os
import time
from dataclasses import dataclass
from typing import Any

from linreg.base.errors import InputError
from linreg.base.parallel import single_threaded_blas
from linreg.features import prepare
from linreg.model.fitted import Model
from linreg.report import pages, results
from linreg.report.formatting import moment
from linreg.sources.discovery import discover
from linreg.sources.memory import MemoryTable
from linreg.summaries.dataset import Dataset
from linreg.summaries.ingest import ingest
from linreg.training.gate import Decision
from linreg.training.holdout import evaluate
from linreg.training.refit import refit
from linreg.training.run import Run, fits_among, solver_notices, try_solver
from linreg.training.settings import Afterwards, Training, locations


@dataclass(frozen=True, repr=False)
class SolverComparison:
    _run: Run

    @property
    def model(self) -> Model:
        return self._run.refitted.model

    def to_dict(self) -> dict[str, Any]:
        return results.compared(self._run)

    def to_html(self) -> str:
        return pages.run_page(self._run)

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles do not reach the notebook's.
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:48rem"></iframe>'


def compare(data: Any, target: str, **options: Any) -> SolverComparison:
    """`data` is paths, URLs or a table in memory. The options are those of `linreg train`."""
    settings = Training.parse({"target": target, **options})
    if settings.running.accept or settings.running.dask or settings.afterwards != Afterwards():
        raise InputError(
            "`accept`, `dask`, `notify` and `predict` belong to the flow; use linreg_flows.train"
        )
    is_located = isinstance(data, str | os.PathLike | list | tuple | None)
    sources = discover(locations(data), settings.reading) if is_located else [MemoryTable.of(data)]
    dataset, folds = Dataset(sources, settings.reading), settings.objective.is_searched
    ingested = ingest(dataset, settings.roles, settings.holdout, folds=folds)
    prepared = prepare(
        ingested, settings.objective, settings.roles.similar_levels, settings.searches_shape
    )
    with single_threaded_blas():
        fits = [try_solver(name, prepared, settings.tuning) for name in settings.running.chosen()]
    evaluation = evaluate(fits_among(fits, prepared), ingested)
    prepared.problem.forget_rows()
    refitted = refit(evaluation.selected, ingested, settings, settings.roles.similar_levels)
    now, notices = moment(time.time()), prepared.notices + solver_notices(fits)
    decision = Decision("compared", "Nothing was tracked or registered.")
    return SolverComparison(
        Run(settings.name, now, ingested, evaluation, decision, notices, refitted)
    )
