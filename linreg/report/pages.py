"""Self-contained HTML pages: a run's report, a blocked run, a model's history and a backtest."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from linreg.base.errors import number
from linreg.evaluation.backtest import Backtest
from linreg.evaluation.checks import Finding
from linreg.evaluation.coefficients import coefficient_table, strongest
from linreg.evaluation.diagnostics import Diagnostics, diagnose
from linreg.evaluation.holdout import Evaluation
from linreg.evaluation.run import Run
from linreg.reading import dates
from linreg.report import charts, formatting, story
from linreg.report.charts import Chart

_HISTORY_MARK = "<!--history-->"
_COEFFICIENTS_SHOWN = 25
_COEFFICIENTS_LISTED = 400
_POINTS = 1000
_LEAST_GAP = 1e-14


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
    evaluation, train = run.evaluation, run.ingested.train
    fit = evaluation.selected
    found = diagnose(evaluation, [train.folds[fold] for fold in sorted(train.folds)])
    coefficients = coefficient_table(fit)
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
        convergence=_convergence(evaluation),
        generalisation=_generalisation(evaluation, found),
        residual_charts=_residual_charts(evaluation, found),
        found=found,
        coefficient_count=len(coefficients),
        shown=ranked[:_COEFFICIENTS_SHOWN],
        rest=ranked[_COEFFICIENTS_SHOWN:],
        reach=float(np.nanmax([*reaches, 1e-12])),
        worst_rows=_worst_rows(evaluation, found, [row["term"] for row in ranked]),
        fates=story.column_fates(run.ingested.schema, fit.model.design),
    )


def blocked_page(name: str, started: str, findings: Sequence[Finding]) -> str:
    return _render("blocked", name=name, started=started, findings=findings)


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
            {
                policy: (
                    backtest.starts,
                    100
                    * (
                        np.sqrt(
                            np.cumsum(errors * weights)
                            / np.maximum(np.cumsum(best * weights), 1e-300)
                        )
                        - 1
                    ),
                )
                for policy, errors in policies
            },
        ),
    ]
    return _render(
        "backtest",
        name=name,
        backtest=backtest,
        charts=drawn,
        header=story.POLICY_HEADER,
        rows=story.policy_rows(backtest),
    )


def _convergence(evaluation: Evaluation) -> list[Chart]:
    def against(field: str) -> dict[str, charts.Series]:
        series: dict[str, charts.Series] = {}
        for name, fit in evaluation.fits.items():
            steps = [
                step for step in fit.solution.trace if step.passes > 0 and np.isfinite(step.gap)
            ]
            places = [max(float(getattr(step, field)), 1e-6) for step in steps] or [
                1.0 if field == "passes" else max(fit.seconds, 1e-6)
            ]
            series[name] = (
                places,
                np.clip([step.gap for step in steps] or [fit.last.gap], _LEAST_GAP, 1e30),
            )
        return series

    floor = f"Gaps below {_LEAST_GAP:.0e} are drawn there."
    return [
        charts.lines(
            Chart("Gap against passes", floor),
            "passes over the data",
            "gap to the optimum",
            against("passes"),
            log="xy",
        ),
        charts.lines(
            Chart("Gap against time", "Each solver's own CPU time."),
            "seconds",
            "gap to the optimum",
            against("seconds"),
            log="xy",
        ),
    ]


def _generalisation(evaluation: Evaluation, found: Diagnostics) -> list[Chart]:
    score, target = evaluation.score, evaluation.test.design.target
    proxy = (
        " The folds and the learning curve refit by least squares."
        if "nu" in evaluation.selected.solution.details
        else ""
    )
    rows = [point.rows for point in found.learning]
    drawn = [
        charts.dot_rows(
            Chart(
                "Training, cross-validation and held-out error",
                "A dot for each fold of the training rows; the band is the held-out 95% interval."
                + proxy,
            ),
            f"RMSE of {target}",
            {
                "training": [score.train.rmse],
                "folds": found.fold_rmse,
                "held out": [score.test.rmse],
            },
            (score.test.rmse_low, score.test.rmse_high),
        ),
        charts.lines(
            Chart(
                "Learning curve",
                "If held-out error still falls at the right, more rows would help.",
            ),
            "training rows",
            "RMSE",
            {
                "training": (rows, [point.train_rmse for point in found.learning]),
                "held out": (rows, [point.test_rmse for point in found.learning]),
            },
        ),
    ]
    if path := evaluation.selected.prepared.path:
        chart = Chart(
            "Penalty path", f"The dashed line is the chosen {path.name}, {path.chosen:.3g}."
        )
        series: dict[str, charts.Series] = {"": (path.strengths, path.rmse)}
        drawn.append(
            charts.lines(
                chart,
                f"{path.name} penalty",
                "cross-validated RMSE",
                series,
                log="x",
                mark=path.chosen,
            )
        )
    return drawn


def _residual_charts(evaluation: Evaluation, found: Diagnostics) -> list[Chart]:
    residuals, target = found.residuals, evaluation.test.design.target
    predictions = evaluation.test.rows.target - residuals
    # The sample is in hash order, so its head is a fair sample too.
    caption = (
        f"{min(len(residuals), _POINTS):,} held-out rows. "
        "A residual is the actual value less the prediction."
    )
    ends = np.geomspace(1, len(residuals) / 2 + 1, 60) - 1
    ranks = np.unique(
        np.concatenate(
            [ends, len(residuals) - 1 - ends, np.linspace(0, len(residuals) - 1, 100)]
        ).astype(int)
    )
    ordered = np.sort(residuals - residuals.mean())[ranks] / (residuals.std() or 1)
    return [
        charts.scatter(
            Chart("Against predictions", caption),
            f"predicted {target}",
            "residual",
            (predictions[:_POINTS], residuals[:_POINTS]),
            slope=0,
        ),
        charts.scatter(
            Chart("Normal Q-Q plot", "Points that leave the line at its ends mean heavy tails."),
            "normal quantile",
            "standardised residual",
            (ndtri((ranks + 0.5) / len(residuals)), ordered),
            slope=1,
        ),
    ]


def _worst_rows(
    evaluation: Evaluation, found: Diagnostics, ranked: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    test, schema = evaluation.test, evaluation.selected.prepared.schema
    by_term = {term.name: term.columns for term in (*schema.numbers, *schema.categories)}
    features = [
        name
        for term in ranked
        for name in by_term.get(term) or by_term.get(term.partition("=")[0], [])
    ]
    labels = [column.name for column in schema.columns if column.kind == "text"][:1]
    names = list(
        dict.fromkeys([*(schema.key or labels), *([schema.time] if schema.time else []), *features])
    )[:5]
    rows = [
        [
            *(
                number(value)
                for value in (actual, actual - found.residuals[at], found.residuals[at])
            ),
            *(_cell(test.batch.table[name][at]) for name in names),
        ]
        for at in np.argsort(-np.abs(found.residuals))[:8].tolist()
        for actual in [test.rows.target[at]]
    ]
    return names, rows


def _cell(cell: pa.Scalar) -> str:
    if pa.types.is_timestamp(cell.type) and cell.is_valid:
        return dates.show(cell.value / dates.MICROSECONDS_PER_DAY)
    value = cell.as_py()
    return number(value, 6) if isinstance(value, float | None) else str(value)[:60]
