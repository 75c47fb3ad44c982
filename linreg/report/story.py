"""What a run has to say, in words and rows that any medium can show."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from linreg.base.errors import Caution, counted, in_order, number
from linreg.fitting import Fit
from linreg.report import typical
from linreg.report.columns import importances
from linreg.report.formatting import gap, markdown, seconds
from linreg.training.backtest import Backtest
from linreg.training.holdout import Evaluation, SplitErrors
from linreg.training.run import Run
from linreg.training.sweep import Trial

HEADLINES = {
    "promoted": "Promoted to champion",
    "kept": "Not promoted",
    "unchanged": "Nothing changed",
    "compared": "Solvers compared",
    "blocked": "Blocked by a data check",
    "failed": "The run failed",
}
PACE_HEADER = ("learning rate", "batch size", "epochs")
COMPARISON_HEADER = (
    "solver",
    "status",
    *PACE_HEADER,
    "time",
    "gap",
    "train RMSE",
    "test RMSE",
    "test MAE",
    "test R²",
)
POLICY_HEADER = ("policy", "next-period RMSE", "against the best", "worst period", "periods won")
_LEADING_SHARE, _FEW_ROWS = 0.8, 30


class Rival(NamedTuple):
    name: str
    rmse: float
    remark: str


def _against(ours: float, theirs: float) -> str:
    change = ours / theirs - 1 if theirs else 0.0
    if abs(change) < 0.005:
        return "about the same"
    size = "over 99%" if change < -0.995 else f"{abs(change):.0%}"
    return f"{size} {'less' if change < 0 else 'more'}"


def summary(run: Run) -> list[str]:
    """How good the model is, and what drives it, for someone who knows no statistics."""
    evaluation, model = run.evaluation, run.refitted.model
    ours, mean = evaluation.selected_errors.test, evaluation.baseline.test
    told = [
        f"On rows that it had not seen, the model misses {model.design.target} by "
        f"{number(ours.mae, 3)} on average; guessing the mean misses by {number(mean.mae, 3)}."
    ]
    if ours.r2 > 0.005 and model.design.intercept:
        share = "over 99%" if ours.r2 > 0.995 else f"{ours.r2:.0%}"
        told.append(f"It explains {share} of the variation.")
    leading, total = [], 0.0
    for each in (
        importances(model, 3, typical.effects(model, evaluation)) if ours.rmse < mean.rmse else ()
    ):
        if total < _LEADING_SHARE and each.share:
            leading.append(each)
            total += each.share
    if leading:
        first, *others = (each.column for each in leading)
        way = {1: "raises", -1: "lowers"}.get(leading[0].sign)
        is_alone = not any(first in names for names in typical.in_step(model, evaluation))
        how = f" (more of it {way} the prediction)" if way and is_alone else ""
        then = f", then {' and '.join(others)}" if others else ""
        told.append(f"What matters most is {first}{how}{then}.")
    return told


def rivals(run: Run) -> list[Rival]:
    """The model's held-out error, and that of each simpler way."""
    evaluation = run.evaluation
    ours, mean = evaluation.selected_errors.test, evaluation.baseline.test
    interval = f"95% interval {number(ours.rmse_low)} to {number(ours.rmse_high)}"
    r2 = f"{'uncentred ' * (not evaluation.test.design.intercept)}R² {number(ours.r2, 3)}"
    found = [Rival("This model", ours.rmse, f"{interval}; MAE {number(ours.mae)}; {r2}")]
    if (paired := run.decision.comparison) and paired.measure == "RMSE":
        remark = f"{paired.change:+.1%} against champion, on {paired.rows:,} rows that neither saw"
        found.append(Rival("The champion until then", paired.champion, remark))
    if seasonal := evaluation.seasonal:
        remark = f"the model errs {_against(seasonal.model_rmse, seasonal.rmse)}"
        found.append(Rival(seasonal.name.capitalize(), seasonal.rmse, remark))
    remark = f"the model errs {_against(ours.rmse, mean.rmse)}"
    return [*found, Rival("Predicting the mean", mean.rmse, remark)]


def doubts(run: Run, coverage: Mapping[float, float]) -> list[Caution]:
    """What the held-out rows give reason to warn of, unless the decision says it."""
    found = _doubts(run.evaluation, coverage)
    return [Caution(each) for each in found if each not in run.decision.reason]


def _doubts(evaluation: Evaluation, coverage: Mapping[float, float]) -> Iterator[str]:
    errors, rows = evaluation.selected_errors, len(evaluation.test.rows)
    if evaluation.seasonal and evaluation.seasonal.wins:
        yield str(evaluation.seasonal)
    if (
        errors.test.rmse >= evaluation.baseline.test.rmse > 0
        and not evaluation.selected.is_student_t
    ):
        yield "The model does no better than predicting the mean, so its effects say little."
    elif errors.test.rmse_low > 1.5 * errors.train.rmse > 1e-6 * evaluation.baseline.train.rmse:
        yield (
            f"The held-out error is {errors.test.rmse / errors.train.rmse:.1f} times that on the "
            "training rows: the model overfits, or the held-out rows differ."
        )
    if rows < _FEW_ROWS:
        yield f"Only {counted(rows, 'row')} could be held out, so the errors are rough."
    elif (held := coverage.get(0.9, 1)) < 0.85 - 0.9 / rows**0.5:
        yield f"The 90% intervals hold only {held:.0%} of the held-out rows."


def choice(evaluation: Evaluation) -> str:
    return f"The {evaluation.selected.solver} model was chosen, because {evaluation.why}."


def weighting(evaluation: Evaluation) -> list[str]:
    schema = evaluation.selected.prepared.schema
    if not (half_life := schema.shape.half_life):
        return []
    unit = "days" if schema.column(str(schema.time)).kind == "date" else f"in {schema.time}"
    return [f"A row's weight halves every {half_life:g} {unit}."]


def solver_cells(fit: Fit | Trial) -> tuple[str, ...]:
    """Its status, the cells under `PACE_HEADER`, its time and its gap."""
    rate, batch = fit.solution.pace
    return (
        fit.status.replace("_", " "),
        rate if isinstance(rate, str) else number(rate, 3),
        "–" if batch is None else f"{batch:,}",
        number(fit.last.passes, 3),
        seconds(fit.seconds),
        "–" if fit.status == "diverged" else gap(fit.last.gap),
    )


def error_cells(errors: SplitErrors) -> tuple[str, ...]:
    sizes = (errors.train.rmse, errors.test.rmse, errors.test.mae)
    return *(number(each, 5) for each in sizes), f"{errors.test.r2:.4f}".replace("nan", "–")


def comparison_rows(evaluation: Evaluation) -> list[tuple[str, ...]]:
    blank = ("",) * 6
    rows = [
        (name, *solver_cells(fit), *error_cells(evaluation.errors[name]))
        for name, fit in evaluation.fits.items()
    ]
    rows.append(("mean baseline", *blank, *error_cells(evaluation.baseline)))
    if seasonal := evaluation.seasonal:
        sizes = (number(seasonal.rmse, 5), number(seasonal.mae, 5))
        rows.append((f"last {seasonal.season}", *blank, "–", *sizes, "–"))
    return rows


def policy_rows(backtest: Backtest) -> list[tuple[str, ...]]:
    best = backtest.rmse(backtest.best)
    # Rounding the running total makes the shares add up to 100.
    totals = np.round(100 * np.cumsum([0, *backtest.shares_won().values()]))
    won = dict(zip(backtest.squared_errors, np.diff(totals), strict=True))
    return [
        (
            policy,
            number(backtest.rmse(policy), 5),
            f"{backtest.rmse(policy) / best - 1:+.2%}" if best else "–",
            number(float(errors.max()) ** 0.5),
            f"{won[policy]:.0f}%",
        )
        for policy, errors in backtest.squared_errors.items()
    ]


def advice(backtest: Backtest) -> str:
    options = backtest.options[backtest.best].items()
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options)
    how = f"add {flags} to these options" if flags else "use these options as they are"
    when = "once" if backtest.best == "never" else "each period"
    return f"To follow the best policy, run linreg train {when}, and {how}."


def verdict_as_markdown(outcome: str, reason: str) -> str:
    return f"**{HEADLINES[outcome]}.** {markdown(reason)}"


def as_markdown(run: Run) -> str:
    told = [run.decision.reason, *summary(run), choice(run.evaluation)]
    table = [COMPARISON_HEADER, ("---",) * len(COMPARISON_HEADER), *comparison_rows(run.evaluation)]
    headline = verdict_as_markdown(run.decision.outcome, " ".join(told))
    rows = "\n".join("| " + " | ".join(map(markdown, row)) + " |" for row in table)
    notices = "\n".join(f"- {markdown(notice)}" for notice in in_order(run.notices)[:20])
    return f"{headline}\n\n{rows}\n\n{notices}"
