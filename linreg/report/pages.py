"""Self-contained HTML pages: a run's report, a blocked run, a model's history and a backtest."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pyarrow as pa

from linreg.base.errors import as_in_data, number
from linreg.inference.coefficients import strongest
from linreg.report import charts, columns, formatting, groups, run_charts, story
from linreg.report.charts import Chart
from linreg.schema import dates
from linreg.training.backtest import Backtest
from linreg.training.diagnostics import Diagnostics, diagnose
from linreg.training.holdout import Evaluation
from linreg.training.review import Review
from linreg.training.run import Run

_HISTORY_MARK = "<!--history-->"
_COEFFICIENTS_SHOWN = 25
_COEFFICIENTS_LISTED = 400
_COLUMNS_SHOWN = 25


class PastRun(NamedTuple):
    started: str
    decision: str
    version: str
    test_rmse: float
    baseline_rmse: float
    coefficients: Mapping[str, float]  # the strongest first


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("linreg.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        name: getattr(formatting, name) for name in ("number", "gap", "seconds", "p_value")
    }
    templates.filters["count"] = "{:,}".format
    return templates


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(f"{template}.html").render(headlines=story.HEADLINES, **values)


def run_page(run: Run) -> str:
    evaluation = run.evaluation
    fit = run.refitted
    found = diagnose(evaluation)
    coefficients, is_shaped = fit.table(), columns.is_shaped(fit.model.design)
    ranked = strongest(coefficients, _COEFFICIENTS_LISTED).to_pylist()
    reaches = [
        abs(row["standardised"]) + np.nan_to_num(row["standardised_margin"])
        for row in ranked[:_COEFFICIENTS_SHOWN]
    ]
    return _render(
        "run",
        run=run,
        evaluation=evaluation,
        fit=fit,
        design=fit.model.design,
        verdict=story.verdict(run),
        convergence=run_charts.convergence(evaluation),
        generalisation=run_charts.generalisation(evaluation, found),
        residual_charts=run_charts.of_residuals(evaluation, found),
        found=found,
        groups_note=groups.description(fit),
        ranking=groups.ranking(evaluation.selected, evaluation.test),
        coefficient_count=len(coefficients),
        shown=ranked[:_COEFFICIENTS_SHOWN],
        rest=ranked[_COEFFICIENTS_SHOWN:],
        reach=float(np.nanmax([*reaches, 1e-12])),
        is_shaped=is_shaped,
        scale=columns.target_scale(fit.model.design),
        scale_note=columns.scale_note(fit.model.design),
        importance=columns.importance_rows(fit.model, _COLUMNS_SHOWN),
        effect_charts=run_charts.of_effects(fit.model) if is_shaped else [],
        worst_rows=_worst_rows(evaluation, found, list(fit.model.importance)),
        fates=story.column_fates(run.ingested.schema, fit.model.design),
    )


def blocked_page(name: str, started: str, checked: Review, command: str = "") -> str:
    facts = {"findings": checked.findings, "advice": checked.advice, "command": command}
    return _render("blocked", name=name, started=started, **facts)


def failed_page(name: str, started: str, reason: str) -> str:
    return _render("failed", name=name, started=started, reason=reason)


def with_history(page: str, runs: Sequence[PastRun]) -> str:
    """A run's page, with the model's error and main coefficients across runs, oldest first."""
    scored = {at + 1: run for at, run in enumerate(runs) if run.coefficients}
    drawn = []
    if len(scored) > 1:
        numbers = list(scored)
        errors = {
            "model": (numbers, [run.test_rmse for run in scored.values()]),
            "mean baseline": (numbers, [run.baseline_rmse for run in scored.values()]),
        }
        drawn.append(charts.lines(Chart("Held-out error"), "run", "RMSE", errors))
    terms = list(scored[max(scored)].coefficients)[:5] if scored else []
    for term in terms if drawn else []:
        values = [run.coefficients.get(term, np.nan) for run in scored.values()]
        drawn.append(
            charts.lines(Chart(term), "run", "coefficient", {term: (list(scored), values)})
        )
    section = _render(
        "history", runs=list(enumerate(runs, 1))[::-1][:60], charts=drawn, terms=terms[:3]
    )
    return page.replace(_HISTORY_MARK, section, 1)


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

    def chart(title: str, caption: str, y: str, series: dict[str, charts.Series]) -> Chart:
        return charts.lines(
            Chart(title, caption), time.name, y, series, x_is_date=time.kind == "date"
        )

    policies = backtest.squared_errors.items()
    drawn = [
        chart(
            "Next-period error",
            f"Each point covers {width} period{'s' * (width > 1)}.",
            "RMSE",
            {
                policy: (backtest.starts[width - 1 :], smoothed(errors))
                for policy, errors in policies
            },
        ),
        chart(
            f"Against {backtest.best}",
            "The error so far, relative to the policy that ends best.",
            "RMSE so far, % above",
            {policy: (backtest.starts, percent_above_best(errors)) for policy, errors in policies},
        ),
    ]
    return _render(
        "backtest",
        name=name,
        backtest=backtest,
        charts=drawn,
        advice=story.advice(backtest),
        header=story.POLICY_HEADER,
        rows=story.policy_rows(backtest),
    )


def _worst_rows(
    evaluation: Evaluation, found: Diagnostics, features: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    test, schema = evaluation.test, evaluation.selected.prepared.schema
    labels = [column.name for column in schema.columns if column.kind == "text"][:1]
    names = list(
        dict.fromkeys([*(schema.key or labels), *([schema.time] if schema.time else []), *features])
    )[:5]
    rows = []
    for at in np.argsort(-np.abs(found.residuals))[:8].tolist():
        actual, residual = test.rows.target[at], found.residuals[at]
        cells = [_cell(test.batch.table[name][at]) for name in names]
        rows.append([*map(number, (actual, actual - residual, residual)), *cells])
    return names, rows


def _cell(cell: pa.Scalar) -> str:
    if pa.types.is_timestamp(cell.type) and cell.is_valid:
        return dates.show(cell.value / dates.MICROSECONDS_PER_DAY)
    value = cell.as_py()
    return as_in_data(value) if isinstance(value, float | None) else str(value)[:60]
