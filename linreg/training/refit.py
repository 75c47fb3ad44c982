"""The model that is registered: the scored fit's shape, penalties and solver, on all rows."""

import dataclasses
import math

import numpy as np
from msgspec.structs import replace

from linreg.base.parallel import single_threaded_blas
from linreg.features import Prepared, TrainingRows, as_of, prepare_summary
from linreg.fitting import Fit, run_solver
from linreg.model.fitted import Model
from linreg.summaries.ingest import Ingested
from linreg.summaries.stream import HeldRows, SourceRows
from linreg.summaries.summary import Sample, Slice
from linreg.terms.design import Design
from linreg.terms.rows import Rows
from linreg.training.settings import Training


def refit(scored: Fit, ingested: Ingested, settings: Training, similar: str | None) -> Fit:
    """`similar` is the rule for similar levels that `scored` was prepared with."""
    with single_threaded_blas():
        prepared = on_all_rows(scored.prepared, ingested, similar)
        fit = run_solver(scored.solver, prepared, settings.tuning)
    _ = fit.model  # robust errors and a logged target's factor need the rows
    if prepared.objective.robust_errors:
        _ = fit.group_results
    prepared.problem.forget_rows()
    return fit


def on_all_rows(training: Prepared, ingested: Ingested, similar: str | None) -> Prepared:
    """The two sides' summaries add up, so no file is read for it."""
    assert training.split is not None
    both = Slice.merge([side for side in (training.train, training.test) if side])
    schema, problem = as_of(training.schema, both), training.problem
    split = replace(training.split, cutoff=math.nextafter(both.last, math.inf))
    samples = [side.sample for side in ingested.sides if side.sample]
    is_whole = sum(len(each.hashes) for each in samples) == ingested.everything.rows

    def rows_for(design: Design) -> TrainingRows:
        def probe() -> Rows:
            sample = Sample.join(samples) if is_whole else ingested.sample()
            rows = schema.shape.on_its_scale(design.align(schema.read_typed(sample.ordered()).rows))
            return rows[np.flatnonzero(~np.isnan(rows.target))]  # held-out ones may lack a log

        stream = SourceRows(ingested.sources, schema, design, split)
        return HeldRows(probe()) if is_whole else stream, probe

    settled = replace(training.objective, l1=problem.l1, l2=problem.l2)
    prepared = prepare_summary(schema, both, settled, rows_for, similar)
    return dataclasses.replace(prepared, split=split, path=training.path)


def for_comparison(scored: Fit) -> Model:
    """All that a later gate needs of the training-side fit: its predictions, and its rows."""
    design, split = scored.prepared.problem.design, scored.prepared.split
    return Model(
        scored.solver, design, scored.estimates, None, split, scored.response, groups=scored.groups
    )
