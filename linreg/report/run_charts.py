"""The charts of a run's report."""

import numpy as np
from scipy.special import ndtri

from linreg.model.fitted import Model
from linreg.report import charts, columns
from linreg.report.charts import Chart
from linreg.training.diagnostics import Diagnostics
from linreg.training.holdout import Evaluation

_POINTS = 1000
_EFFECTS, _LEVELS = 4, 8
_LEAST_GAP = 1e-14


def convergence(evaluation: Evaluation) -> list[Chart]:
    def against(field: str) -> dict[str, charts.Series]:
        series: dict[str, charts.Series] = {}
        for name, fit in evaluation.fits.items():
            steps = [
                step for step in fit.solution.trace if step.passes > 0 and np.isfinite(step.gap)
            ]
            places = [max(float(getattr(step, field)), 1e-6) for step in steps] or [
                1.0 if field == "passes" else max(fit.seconds, 1e-6)
            ]
            gaps = [step.gap for step in steps] or [fit.last.gap]
            series[name] = (places, np.clip(gaps, _LEAST_GAP, 1e30))
        return series

    by_passes = Chart("Gap against passes", f"Gaps below {_LEAST_GAP:.0e} are drawn there.")
    by_time, y = Chart("Gap against time", "Each solver's own CPU time."), "gap to the optimum"
    return [
        charts.lines(by_passes, "passes over the data", y, against("passes"), log="xy"),
        charts.lines(by_time, "seconds", y, against("seconds"), log="xy"),
    ]


def generalisation(evaluation: Evaluation, found: Diagnostics) -> list[Chart]:
    errors, target = evaluation.selected_errors, evaluation.test.design.target
    proxy = " The folds and the learning curve refit by least squares."
    proxy = proxy if evaluation.selected.is_student_t else ""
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
                "training": [errors.train.rmse],
                "folds": found.fold_rmse,
                "held out": [errors.test.rmse],
            },
            (errors.test.rmse_low, errors.test.rmse_high),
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
    ][: 1 + bool(rows)]
    drawn = drawn if found.fold_rmse else []
    if path := evaluation.selected.prepared.path:
        chart = Chart(
            "Penalty path", f"The dashed line is the chosen {path.name}, {path.chosen:.3g}."
        )
        series: dict[str, charts.Series] = {"": (path.strengths, path.rmse)}
        x, y = f"{path.name} penalty", "cross-validated RMSE"
        drawn.append(charts.lines(chart, x, y, series, log="x", mark=path.chosen))
    return drawn


def of_effects(model: Model) -> list[Chart]:
    """The main effects of the columns that matter most."""
    drawn, scale = [], f"effect on {columns.target_scale(model.design)}"
    for name, effect in list(model.explanation.effects.items())[:_EFFECTS]:
        figures = np.array([effect.effect, effect.low, effect.high], float)
        if effect.kind == "levels":
            order = np.argsort(-figures[0], kind="stable")
            order = np.delete(order, np.s_[_LEVELS // 2 : -_LEVELS // 2])
            count = len(effect.values) + effect.levels_left_out
            caption = f"The extremes of {count:,} levels." * (count > len(order))
            names = [columns.shown(effect.values[at]) for at in order]
            drawn.append(charts.ranges(Chart(name, caption), scale, names, figures[:, order]))
        else:
            values = [value for value in effect.values if value is not None]
            is_date = isinstance(values[0], str)
            places = np.array(values, "M8[s]" if is_date else float).astype(float)
            places /= 86_400 if is_date else 1
            figures = figures[:, : len(values)]
            drawn.append(charts.band(Chart(name), name, scale, places, figures, x_is_date=is_date))
    return drawn


def of_residuals(evaluation: Evaluation, found: Diagnostics) -> list[Chart]:
    residuals, target = found.residuals, evaluation.test.design.target
    predictions = evaluation.test.rows.target - residuals
    # The sample is in hash order, so its head is a fair sample too.
    caption = (
        f"{min(len(residuals), _POINTS):,} held-out rows. "
        "A residual is the actual value less the prediction."
    )
    ends = np.geomspace(1, len(residuals) / 2 + 1, 60) - 1
    last = len(residuals) - 1
    ranks = np.unique(np.concatenate([ends, last - ends, np.linspace(0, last, 100)]).astype(int))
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
