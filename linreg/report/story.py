"""What a run has to say, in words and rows that any medium can show."""

from collections.abc import Iterator

import numpy as np

from linreg.base.errors import listed, number
from linreg.model.pieces import basis_columns
from linreg.report.columns import target_scale
from linreg.report.formatting import gap, markdown, seconds
from linreg.schema.columns import Column
from linreg.terms.bases import Curve
from linreg.terms.design import Design
from linreg.terms.schema import Schema
from linreg.training.backtest import Backtest
from linreg.training.holdout import Evaluation, SplitErrors
from linreg.training.run import Run

HEADLINES = {
    "promoted": "Promoted to champion",
    "kept": "Not promoted",
    "unchanged": "Nothing changed",
    "compared": "Solvers compared",
    "blocked": "Blocked by a data check",
    "failed": "The run failed",
}
COMPARISON_HEADER = (
    "solver",
    "status",
    "time",
    "passes",
    "gap",
    "train RMSE",
    "test RMSE",
    "test MAE",
    "test R²",
)
POLICY_HEADER = ("policy", "next-period RMSE", "against the best", "worst period", "periods won")


def verdict(run: Run) -> list[str]:
    evaluation = run.evaluation
    ours, mean = evaluation.selected_errors.test, evaluation.baseline.test
    change = ours.rmse / mean.rmse - 1 if mean.rmse else 0.0
    return [
        f"The {evaluation.selected.solver} model was chosen, because {evaluation.why}.",
        f"On {evaluation.test.moments.rows:,} held-out rows its RMSE is {number(ours.rmse)}, "
        f"{abs(change):.1%} {'below' if change < 0 else 'above'} the {number(mean.rmse)} of "
        f"predicting the mean; R² is {number(ours.r2, 3)}.",
        *_of_time(run),
        run.decision.reason,
    ]


def _of_time(run: Run) -> Iterator[str]:
    schema, seasonal = run.evaluation.selected.prepared.schema, run.evaluation.seasonal
    if half_life := schema.shape.half_life:
        unit = "days" if schema.column(str(schema.time)).kind == "date" else f"in {schema.time}"
        yield f"A row's weight halves every {half_life:g} {unit}."
    if seasonal and str(seasonal) not in run.decision.reason:
        yield str(seasonal)


def comparison_rows(evaluation: Evaluation) -> list[tuple[str, ...]]:
    def figures(errors: SplitErrors) -> tuple[str, ...]:
        sizes = (errors.train.rmse, errors.test.rmse, errors.test.mae)
        return *(number(each, 5) for each in sizes), f"{errors.test.r2:.4f}".replace("nan", "–")

    rows = [
        (
            name,
            fit.status.replace("_", " "),
            seconds(fit.seconds),
            number(fit.last.passes),
            "–" if fit.status == "diverged" else gap(fit.last.gap),
            *figures(evaluation.errors[name]),
        )
        for name, fit in evaluation.fits.items()
    ]
    rows.append(("mean baseline", "", "", "", "", *figures(evaluation.baseline)))
    if seasonal := evaluation.seasonal:
        sizes = (number(seasonal.rmse, 5), number(seasonal.mae, 5))
        rows.append((f"last {seasonal.season}", "", "", "", "", "–", *sizes, "–"))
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


def train_flags(backtest: Backtest, policy: str) -> list[str]:
    options = backtest.options[policy].items()
    return [word for name, value in options for word in (f"--{name.replace('_', '-')}", value)]


def advice(backtest: Backtest) -> str:
    flags = " ".join(train_flags(backtest, backtest.best))
    how = f"add {flags} to these options" if flags else "use these options as they are"
    when = "once" if backtest.best == "never" else "each period"
    return f"To follow the best policy, run linreg train {when}, and {how}."


def as_markdown(run: Run) -> str:
    table = [COMPARISON_HEADER, ("---",) * len(COMPARISON_HEADER), *comparison_rows(run.evaluation)]
    headline = f"**{HEADLINES[run.decision.outcome]}.** " + markdown(" ".join(verdict(run)))
    rows = "\n".join("| " + " | ".join(map(markdown, row)) + " |" for row in table)
    notices = "\n".join(f"- {markdown(notice)}" for notice in run.notices[:20])
    return f"{headline}\n\n{rows}\n\n{notices}"


def column_fates(schema: Schema, design: Design) -> list[tuple[str, str]]:
    """What became of each column."""
    uses: dict[str, list[str]] = {column.name: [] for column in schema.columns}
    scale = f", fitted as {target_scale(design)}" * design.shape.log_target
    roles = [
        (schema.target, "target" + scale),
        (schema.weight, "row weight"),
        (schema.time, "time"),
        (None if schema.by is None else schema.categories[schema.by].name, "a model for each"),
    ]
    for name, role in (*roles, *((name, "key") for name in schema.key)):
        if name:
            uses[name].append(role)
    kinds = {column.name: column for column in schema.columns}
    for name, use in (*_term_uses(design, kinds), *_pairs(design)):
        if use not in uses[name] and (name not in design.required or "left out" not in use[:8]):
            uses[name].append(use)
    unused = {name: f"left out: {kinds[name].reason}" for name in schema.unusable}
    return [(name, "; ".join(used) or unused.get(name, "not used")) for name, used in uses.items()]


def _unit(column: Column) -> str:
    return "seconds" if ":" in column.format.unit else column.format.unit


def _term_uses(design: Design, columns: dict[str, Column]) -> Iterator[tuple[str, str]]:
    incomplete = set(design.incomplete.tolist())
    alone = (basis.axes[0] for basis in design.shape.bases if not basis.axes[1:])
    curved = {axis.number for axis in alone if isinstance(axis, Curve)}
    for at, term in enumerate(design.numbers):
        for name in term.columns:
            column = columns[name]
            plain = {"date": "date, as days since 1970", "boolean": "true or false"}.get(
                column.kind, "number"
            )
            use = (
                plain + (f" in {unit}" if (unit := _unit(column)) else "")
                if term.name == name
                else f"in {term.name}"
            ) + ", as a curve" * (at in curved)
            if term.level is not None:
                use = "in slopes by level"
            elif not design.matters[0][at]:
                use = _left_out(design.low[at] < design.high[at])
            elif at in incomplete and at in curved:
                use += "; missing values get an effect of their own and are flagged"
            elif at in incomplete:
                use += f"; missing values filled with {number(design.fills[at])} and flagged"
            yield name, use
    for term, count, matters in zip(
        design.categories, design.level_counts, design.matters[1], strict=True
    ):
        for name in term.columns:
            use = f"{'category' if term.name == name else term.name} of {count:,} levels"
            yield name, use if matters else _left_out(count > 1)


def _left_out(varies: bool) -> str:
    return "left out by the search: no effect found" if varies else "left out: constant"


def _pairs(design: Design) -> Iterator[tuple[str, str]]:
    partners: dict[str, dict[str, None]] = {}
    for basis in design.shape.bases:
        names = basis_columns(design, basis)
        for name in names if names[1:] else ():
            partners.setdefault(name, {}).update({other: None for other in names if other != name})
    return ((name, f"in a pair with {listed(list(each))}") for name, each in partners.items())
