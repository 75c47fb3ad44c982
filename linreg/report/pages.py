"""The pages of a run, of one that was blocked or failed, and of a backtest."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from linreg.base.errors import as_in_data, number, split_cautions
from linreg.fitting import Fit
from linreg.model.interactions import pairs
from linreg.report import charts, columns, effect_charts, groups, run_charts, story, typical
from linreg.report.charts import Chart
from linreg.report.fates import by_fate, column_fates
from linreg.report.formatting import p_value, shortened
from linreg.report.rendering import render
from linreg.schema import dates
from linreg.training.backtest import Backtest
from linreg.training.diagnostics import Diagnostics, diagnose
from linreg.training.holdout import Evaluation
from linreg.training.review import Review
from linreg.training.run import Run

_COEFFICIENTS, _COLUMNS, _FATES, _NAMES_OF_A_FATE = 300, 200, 300, 400
_LEVELS_FIRST = 20  # of one category, ahead of the other columns

Table = tuple[Sequence[str], Sequence[Sequence[str]]]  # the header, and the rows


def run_page(run: Run) -> str:
    evaluation, fit = run.evaluation, run.refitted
    found, model, design = diagnose(evaluation), fit.model, fit.model.design
    effects = typical.effects(model, evaluation)
    importance = columns.importances(model, _COLUMNS, effects)
    labels = shortened([each.column for each in importance], effect_charts.NAME_LETTERS)
    cautions, remarks = split_cautions(run.notices)
    fates = by_fate(column_fates(run.ingested.schema, design), _NAMES_OF_A_FATE)
    return render(
        "run",
        run=run,
        version=run.decision.version,
        evaluation=evaluation,
        fit=fit,
        design=design,
        summary=story.summary(run),
        cautions=[*cautions, *story.doubts(run, found.coverage)],
        remarks=remarks,
        rivals=story.rivals(run),
        scale=columns.target_scale(design),
        scale_note=columns.scale_note(design),
        importance=[
            each._replace(column=label) for each, label in zip(importance, labels, strict=True)
        ],
        in_step=typical.in_step(model, evaluation),
        effects=effect_charts.of_effects(model, effects),
        effect_count=len(model.explanation.effects),
        pairs=effect_charts.of_interactions(model, evaluation.train.batch.table),
        pair_count=len(pairs(model)),
        groups_note=groups.description(fit),
        ranking=groups.ranking(evaluation.selected, evaluation.test),
        found=found,
        residual_charts=run_charts.of_residuals(evaluation, found),
        generalisation=run_charts.generalisation(evaluation, found),
        worst_rows=_worst_rows(evaluation, found, list(model.importance)),
        choice=story.choice(evaluation),
        solvers=(story.COMPARISON_HEADER, story.comparison_rows(evaluation)),
        convergence=run_charts.convergence(evaluation),
        coefficients=None if columns.is_shaped(design) else _coefficients(fit),
        references=columns.references(design),
        weighting=story.weighting(evaluation),
        fates=fates[:_FATES]
        + [("…", "The run's --json has the other columns.")] * (len(fates) > _FATES),
    )


def blocked_page(name: str, started: str, checked: Review, command: str) -> str:
    facts = {"findings": checked.findings, "advice": checked.advice, "command": command}
    return render("blocked", name=name, started=started, **facts)


def failed_page(name: str, started: str, reason: str) -> str:
    return render("failed", name=name, started=started, reason=reason)


def backtest_page(name: str, backtest: Backtest) -> str:
    assert backtest.schema.time is not None
    time, weights = backtest.schema.column(backtest.schema.time), backtest.weights
    best, width = backtest.squared_errors[backtest.best], max(1, len(weights) // 50)

    def smoothed(errors: np.ndarray) -> np.ndarray:
        sums = [np.convolve(each, np.ones(width), "valid") for each in (errors * weights, weights)]
        return np.asarray(np.sqrt(sums[0] / sums[1]))

    def percent_above_best(errors: np.ndarray) -> np.ndarray:
        ratios = np.cumsum(errors * weights) / np.maximum(np.cumsum(best * weights), 1e-300)
        return np.asarray(100 * (np.sqrt(ratios) - 1))

    policies, starts = backtest.squared_errors.items(), backtest.starts
    covers = f"Each point covers {width} period{'s' * (width > 1)}."
    so_far = "The error so far, relative to the policy that ends best."
    drawn = [
        charts.lines(
            Chart("Next-period error", covers, time.name, "RMSE"),
            {policy: (starts[width - 1 :], smoothed(errors)) for policy, errors in policies},
            "date" if time.kind == "date" else "number",
        ),
        charts.lines(
            Chart(f"Against {backtest.best}", so_far, time.name, "RMSE so far, above the best"),
            {policy: (starts, percent_above_best(errors)) for policy, errors in policies},
            "date" if time.kind == "date" else "number",
            "percent",
        ),
    ]
    return render(
        "backtest",
        name=name,
        backtest=backtest,
        charts=drawn,
        advice=story.advice(backtest),
        header=story.POLICY_HEADER,
        rows=story.policy_rows(backtest),
    )


def _coefficients(fit: Fit) -> Table:
    """By their columns' importance, since size alone favours terms that cancel each other."""
    model, design, table = fit.model, fit.model.design, fit.table()
    shares = np.zeros(design.size)

    def share(names: Sequence[str]) -> float:
        return min(model.importance.get(name, 0.0) for name in names)

    numbers = [*design.numbers, *(design.numbers[at] for at in design.incomplete)]
    shares[: design.bias], shares[design.bias] = [share(term.columns) for term in numbers], 2
    is_late = np.zeros(design.size, bool)
    for at, term in enumerate(design.categories):
        shares[design.block(at)] = share(term.columns)
        rarer = np.argsort(-design.shares_of(at), kind="stable")[_LEVELS_FIRST:]
        is_late[design.block(at)][rarer] = True
    order = np.lexsort((-shares[design.reported], is_late[design.reported]))[:_COEFFICIENTS]
    is_inferred = model.uncertainty is not None
    rows = [
        [
            row["term"],
            number(row["coefficient"]),
            *[_interval(row["low"], row["high"]), p_value(row["p"])] * is_inferred,
            number(row["standardised"], 3),
        ]
        for row in table.take(order).to_pylist()
    ]
    return ["Term", "Coefficient", *["95% interval", "p"] * is_inferred, "Standardised"], rows


def _interval(low: float, high: float) -> str:
    return f"{number(low)} to {number(high)}" if low == low else "not identified"


def _worst_rows(evaluation: Evaluation, found: Diagnostics, features: Sequence[str]) -> Table:
    test, schema = evaluation.test, evaluation.selected.prepared.schema
    labels = [column.name for column in schema.columns if column.kind == "text"][:1]
    names = list(
        dict.fromkeys([*(schema.key or labels), *([schema.time] if schema.time else []), *features])
    )[:5]
    worst = np.argsort(-np.abs(found.residuals))[:8]
    actual, residuals = test.rows.target[worst], found.residuals[worst]
    figures = [list(map(number, each.tolist())) for each in (actual, actual - residuals, residuals)]
    cells = [shortened(list(map(_cell, test.batch.table[name].take(worst))), 60) for name in names]
    ranks = [f"#{at + 1}" for at in range(len(worst))]
    header = ["", "Actual", "Predicted", "Residual", *shortened(names, 40)]
    return header, list(zip(ranks, *figures, *cells, strict=True))


def _cell(cell: pa.Scalar) -> str:
    if pa.types.is_timestamp(cell.type) and cell.is_valid:
        return dates.show(cell.value / dates.MICROSECONDS_PER_DAY)
    value = cell.as_py()
    return as_in_data(value) if isinstance(value, float | None) else str(value)
