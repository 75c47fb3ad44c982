"""The feature step: from summarised rows to a problem. It sees training rows only."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from msgspec.structs import replace

from linreg import forecasting
from linreg.base.errors import InputError, quoted
from linreg.base.parallel import checkpoint
from linreg.base.settings import Objective
from linreg.grouping.problem import GroupProblem, notices
from linreg.grouping.shapes import for_groups, opened
from linreg.shaping import find_shape
from linreg.solvers import degeneracy
from linreg.solvers.penalties import PenaltyPath, choose_penalties
from linreg.solvers.problem import Problem
from linreg.summaries import sampling
from linreg.summaries.ingest import Ingested, has_reported_folds
from linreg.summaries.layout import TARGET
from linreg.summaries.learning import learn_design
from linreg.summaries.matrices import summarise_matrix
from linreg.summaries.moments import Moments
from linreg.summaries.notices import similar_levels
from linreg.summaries.scan import Plan, scan
from linreg.summaries.split import Split
from linreg.summaries.stream import HeldRows, RowStream, SourceRows
from linreg.summaries.summary import Sample, Slice, sample_size
from linreg.terms.design import Design
from linreg.terms.nodes import Call, Input, Product, Term
from linreg.terms.rows import Rows
from linreg.terms.schema import Batch, Schema
from linreg.terms.shape import Shape

TrainingRows = tuple[RowStream, Callable[[], Rows]]  # all of them, and some that come cheaply


@dataclass(frozen=True, eq=False)
class Prepared:
    schema: Schema  # with the shape in use
    problem: Problem
    objective: Objective
    learn: Callable[[Moments], Design]  # the same design rules, for other rows
    train: Slice  # like `test`, with the shape's bases and on its scale
    path: PenaltyPath | None = None
    test: Slice | None = None
    split: Split | None = None
    remarks: Sequence[str] = ()
    # With a half-life: both sides without it, as errors are measured.
    undecayed: tuple[Slice, Slice | None] | None = None
    groups: GroupProblem | None = None

    @cached_property
    def notices(self) -> list[str]:
        return [*self.remarks, *degeneracy.notices(self.problem), *notices(self.groups)]


def prepare(
    ingested: Ingested, objective: Objective, similar: str | None, shape: Shape | bool = False
) -> Prepared:
    """`shape` is one that was found before, or says whether to search for one."""
    schema, split = ingested.schema, ingested.split
    remarks = [*ingested.notices, *similar_levels(schema, ingested.everything, similar)]
    if len(schema.terms) == (schema.by is not None):
        raise InputError(" ".join(["no column can serve as a feature.", *ingested.notices]))
    if not isinstance(shape, Shape):
        shape = shape_of(ingested, similar, auto=shape)
    refuse_unloggable(ingested, shape)
    # Folds serve the report. They say little of forecasts, and take several times the cache.
    folds = objective.is_searched or (has_reported_folds(schema, split) and not schema.added)
    train, test = ingested.summarised(shape, folds=folds)
    schema, sample = as_of(replace(schema, shape=shape), train), ingested.train.sample

    def rows_for(design: Design) -> TrainingRows:
        stream = SourceRows(ingested.sources, schema, design, split)
        if sample is None:
            return stream, partial(_first_batch, stream)
        probe = partial(_scaled_rows, schema, design, sample)
        return HeldRows(probe()) if len(sample.hashes) == train.rows else stream, probe

    prepared = prepare_summary(schema, train, objective, rows_for, similar)
    plain = ingested.undecayed(shape)
    return dataclasses.replace(prepared, test=test, split=split, remarks=remarks, undecayed=plain)


def with_objective(prepared: Prepared, objective: Objective, similar: str | None) -> Prepared:
    """The same summary and rows, with other penalties or noise."""
    rows, probe = prepared.problem.rows, prepared.problem.probe
    assert rows is not None and probe is not None
    new = prepare_summary(
        prepared.schema, prepared.train, objective, lambda _: (rows, probe), similar
    )
    own = {name: getattr(new, name) for name in ("problem", "objective", "path", "groups")}
    return dataclasses.replace(prepared, **own)


def as_of(schema: Schema, summary: Slice) -> Schema:
    """The schema that reads rows with the weights that they have in the summary."""
    return replace(schema, now=summary.last if summary.half_life else None)


def shape_of(ingested: Ingested, similar: str | None, *, auto: bool, may_log: bool = True) -> Shape:
    schema, sample = ingested.schema, ingested.train.sample
    half_life = None if schema.half_life == "auto" else schema.half_life
    if not (auto or schema.shape.bases or schema.half_life == "auto"):
        return replace(schema.shape, half_life=half_life)
    checkpoint("Searching for the shape")
    refuse_unloggable(ingested, schema.shape)
    moments = ingested.train.moments()
    design = learn_design(replace(schema, shape=Shape()), moments, similar)

    @cache
    def batch_of(count: int) -> Batch:
        drawn = sample
        if drawn is None or len(drawn.hashes) < min(moments.rows, 0.7 * count):
            drawn = sampling.draw(ingested.dataset, schema, ingested.split, count / moments.rows)
        return schema.read_typed(drawn.ordered()[:count])

    clocks, idle = forecasting.clocks(schema), []
    if schema.trend is not None:
        times = schema.times(batch_of(sample_size(len(schema.terms) + 1)))
        idle = forecasting.idle_terms(schema, moments, times)

    def draw(count: int) -> Rows:
        rows = design.align(batch_of(count).rows)
        if not idle:
            return rows
        columns = [np.zeros(len(rows)) if at in idle else x for at, x in enumerate(rows.columns)]
        is_idle = np.isin(len(columns) + np.arange(len(rows.codes)), idle)
        return dataclasses.replace(rows, values=columns, codes=rows.codes * ~is_idle[:, None])

    by = schema.by if auto else None
    given = schema.shape if by is None else opened(schema.shape, by)
    shape = find_shape(given, design, moments, draw, auto=auto, may_log=may_log, clocks=clocks)
    shape = shape if by is None else for_groups(shape, design, by)
    shape = replace(shape.without(idle), half_life=half_life)
    if schema.trend is None and schema.half_life != "auto":
        return shape
    from linreg.search.search import sample_rows

    batch = batch_of(sample_rows(len(schema.terms)))
    times = schema.times(batch)
    if not (dated := np.flatnonzero(np.isfinite(times))).size:
        raise InputError(f"no row has both a target and a time in {quoted(str(schema.time))}")
    newest = max([times[dated].max(), *(each.last for each in ingested.timelines.values())])
    shape = forecasting.look_ahead(schema, shape, batch.rows[dated], times[dated], float(newest))
    return replace(shape, searched_rows=moments.rows)


def prepare_matrix(
    schema: Schema, rows: Rows, objective: Objective, *, auto: bool, may_log: bool = True
) -> Prepared:
    """For numbers in memory, which need no reading."""
    train, shape = summarise_matrix(rows, Shape(), folds=objective.is_searched), Shape()
    if auto:

        def draw(count: int) -> Rows:
            return rows[np.random.default_rng(0).choice(len(rows), min(count, len(rows)), False)]

        shape = find_shape(
            shape,
            learn_design(schema, train.moments()),
            train.moments(),
            draw,
            auto=True,
            may_log=may_log,
        )
        schema = replace(schema, shape=shape)
    if shape.needs_own_summary:
        train = summarise_matrix(rows, shape, folds=objective.is_searched)

    def rows_for(_: Design) -> TrainingRows:
        scaled = shape.on_its_scale(rows)
        return HeldRows(scaled), lambda: scaled[:: len(rows) // 10_000 + 1]

    return prepare_summary(schema, train, objective, rows_for)


def prepare_summary(
    schema: Schema,
    train: Slice,
    objective: Objective,
    rows_for: Callable[[Design], TrainingRows] | None,
    similar: str | None = None,
) -> Prepared:
    if objective.noise == "student-t" and schema.shape.is_penalised:
        raise InputError("`noise=student-t` cannot be combined with a spline")
    learn, moments = partial(learn_design, schema, similar_levels=similar), train.moments()
    design = learn(moments)
    l1, l2, path = choose_penalties(objective, train.each_fold(), learn)
    rows, probe = rows_for(design) if rows_for else (None, None)
    problem = Problem(design, moments, rows, probe, l1=l1, l2=l2, noise=objective.noise)
    groups = GroupProblem(problem, train.groups) if train.groups else None
    return Prepared(schema, problem, objective, learn, train, path, groups=groups)


def refuse_unloggable(ingested: Ingested, shape: Shape) -> None:
    if not shape.log_target or ingested.train.moments().low[TARGET] + shape.log_offset > 0:
        return
    schema = ingested.schema
    logged = Call("log1p" if shape.log_offset else "log", Input(schema.target))
    locating = replace(schema, numbers=(Term(logged.name, Product((logged,))),), categories=())
    for source in ingested.sources:  # as a feature, the logarithm names the line
        scan(source, Plan(replace(locating, shape=Shape(), by=None)))


def _scaled_rows(schema: Schema, design: Design, sample: Sample) -> Rows:
    return schema.shape.on_its_scale(design.align(schema.read_typed(sample.ordered()).rows))


def _first_batch(stream: RowStream) -> Rows:
    return next(stream.map(lambda rows: rows))[:10_000]
