"""The charts of how a run's solvers converged, and of how its model errs."""

import numpy as np
from scipy.special import ndtri

from linreg.fitting import Fit
from linreg.report import charts
from linreg.report.charts import Chart, Series
from linreg.training.diagnostics import Diagnostics
from linreg.training.holdout import Evaluation
from linreg.training.sweep import Trial

LEAST_GAP, GAP = 1e-14, "gap to the optimum"
_MOST_GAP, _POINTS = 1e8, 1000


def gap_curve(fit: Fit | Trial, field: str = "passes") -> Series:
    steps = [step for step in fit.solution.trace if step.passes > 0 and np.isfinite(step.gap)]
    places = [max(float(getattr(step, field)), 1e-6) for step in steps] or [
        1.0 if field == "passes" else max(fit.seconds, 1e-6)
    ]
    gaps = [step.gap for step in steps] or [fit.last.gap]
    return places, np.nan_to_num(gaps, nan=_MOST_GAP).clip(LEAST_GAP, _MOST_GAP)


def convergence(evaluation: Evaluation) -> list[Chart]:
    if list(evaluation.fits) == ["analytic"]:
        return []
    caption = f"Gaps below {LEAST_GAP:.0e} are drawn there."
    drawn = {
        "passes": Chart("Gap against passes", caption, "passes over the data", GAP),
        "seconds": Chart("Gap against time", "Each solver's own CPU time.", "seconds", GAP),
    }
    fits = evaluation.fits.items()
    return [
        charts.lines(chart, {name: gap_curve(fit, field) for name, fit in fits}, "log", "log")
        for field, chart in drawn.items()
    ]


def generalisation(evaluation: Evaluation, found: Diagnostics) -> list[Chart]:
    errors, drawn = evaluation.selected_errors, []
    if found.fold_rmse:
        caption = "A dot for each fold of the training rows; the band is the held-out 95% interval."
        if evaluation.selected.is_student_t:
            caption += " The folds and the learning curve refit by least squares."
        chart = Chart("Error on three kinds of rows", caption, "RMSE")
        sizes = [errors.train.rmse, *found.fold_rmse, errors.test.rmse]
        ranges = np.full((2, 3), np.nan)
        ranges[:, 2] = errors.test.rmse_low, errors.test.rmse_high
        places = [0, *[1] * len(found.fold_rmse), 2]
        names = ["training", "folds", "held out"]
        drawn.append(charts.dot_rows(chart, names, {"": (sizes, places)}, ranges))
    if found.fold_rmse and found.learning:
        caption = "If held-out error still falls at the right, more rows would help."
        rows, training, held_out = zip(*found.learning, strict=True)
        chart = Chart("Learning curve", caption, "training rows", "RMSE")
        series = {"training": (rows, training), "held out": (rows, held_out)}
        drawn.append(charts.lines(chart, series, "count"))
    if path := evaluation.selected.prepared.path:
        caption = f"The dashed line is the chosen {path.name}, {path.chosen:.3g}."
        chart = Chart("Penalty path", caption, f"{path.name} penalty", "cross-validated RMSE")
        curve = {"": (path.strengths, path.rmse)}
        drawn.append(charts.lines(chart, curve, "log", marks=[path.chosen]))
    return drawn


def of_residuals(evaluation: Evaluation, found: Diagnostics) -> list[Chart]:
    residuals, target = found.residuals, evaluation.test.design.target
    actual = evaluation.test.rows.target[:_POINTS]
    predictions = actual - residuals[:_POINTS]
    # The sample is in hash order, so its head is a fair sample too.
    rows = f"{len(actual):,} held-out rows."
    ends = np.geomspace(1, len(residuals) / 2 + 1, 60) - 1
    last = len(residuals) - 1
    ranks = np.unique(np.concatenate([ends, last - ends, np.linspace(0, last, 100)]).astype(int))
    ordered = np.sort(residuals - residuals.mean())[ranks] / (residuals.std() or 1)
    meaning = "A residual is the actual value less the prediction."
    tails = "Points that leave the line at its ends mean heavy tails."
    return [
        charts.scatter(
            Chart("Actual against predicted", rows, f"predicted {target}", f"actual {target}"),
            predictions,
            actual,
            slope=1,
        ),
        charts.scatter(
            Chart("Residuals against predicted", meaning, f"predicted {target}", "residual"),
            predictions,
            residuals[:_POINTS],
            slope=0,
        ),
        charts.scatter(
            Chart("Normal Q-Q plot", tails, "normal quantile", "standardised residual"),
            ndtri((ranks + 0.5) / len(residuals)),
            ordered,
            slope=1,
        ),
    ]
