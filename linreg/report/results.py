"""Results as the JSON objects of the public interface."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from linreg.base.errors import in_order
from linreg.base.storage import to_json
from linreg.fitting import Fit
from linreg.model.fitted import Model
from linreg.report.columns import target_scale
from linreg.report.fates import column_fates
from linreg.schema.dates import show
from linreg.summaries.ingest import Ingested

if TYPE_CHECKING:  # `fit` should not wait for these to load
    from linreg.training.backtest import Backtest
    from linreg.training.holdout import SplitErrors
    from linreg.training.review import Review
    from linreg.training.run import Run
    from linreg.training.staleness import Night
    from linreg.training.sweep import Sweep, Trial

Result = dict[str, Any]


def _plain(result: Result) -> Result:
    """Of built-in types only, with None for an undefined number."""
    return dict(json.loads(to_json(result)))


def _solved(fit: "Fit | Trial") -> Result:
    return {
        "status": fit.status,
        "seconds": fit.seconds,
        "passes": fit.last.passes,
        **fit.solution.pace._asdict(),
        "epochs": fit.last.passes,
        "gap": None if fit.status == "diverged" else fit.last.gap,
    }


def _measured(fit: "Fit | Trial", errors: "SplitErrors") -> Result:
    return _solved(fit) | {
        "train_rmse": errors.train.rmse,
        "test_rmse": errors.test.rmse,
        "test_mae": errors.test.mae,
        "test_r2": errors.test.r2,
        **fit.solution.details,
    }


def _explained(model: Model) -> Result:
    return {
        "terms": model.terms,
        "importance": model.importance,
        "effects": model.effects,
        "interactions": model.interactions,
        "half_life": model.design.shape.half_life,
        "effect_scale": target_scale(model.design),
    }


def fitted(fit: Fit) -> Result:
    problem, table = fit.prepared.problem, fit.table().to_pydict()

    table["interval"] = list(zip(table["low"], table["high"], strict=True))

    def by_term(column: str) -> dict[str, Any]:
        return dict(zip(table["term"], table[column], strict=True))

    known = fit.model.uncertainty
    uncentred = ["Without an intercept, r2 is the uncentred R², as in R."]
    return _plain(
        {
            "solver": fit.solver,
            "status": fit.status,
            "rows": problem.moments.rows,
            "rank": problem.factor.rank,
            "coefficients": by_term("coefficient"),
            "standard_errors": by_term("standard_error"),
            "t_values": by_term("t"),
            "p_values": by_term("p"),
            "confidence_intervals": by_term("interval"),
            **_explained(fit.model),
            **({"groups": fit.group_results} if fit.by_group else {}),
            "rmse": fit.rmse,
            "r2": fit.r2,
            "adjusted_r2": fit.adjusted_r2,
            "within_r2": fit.within_r2,
            "tests": {name: test._asdict() for name, test in fit.tests.items()},
            **({"clusters": known.clusters} if known and known.clusters else {}),
            "passes": fit.last.passes,
            **({"l1": problem.l1, "l2": problem.l2} if problem.l1 or problem.l2 else {}),
            **fit.solution.details,
            "notices": in_order([*fit.all_notices, *uncentred * (not problem.design.intercept)]),
        }
    )


def _data_facts(ingested: Ingested, model_rows: int = 0) -> Result:
    held_out = ingested.test.rows if ingested.test else 0
    return {
        "rows": {"train": ingested.train.rows, "test": held_out, "model": model_rows},
        "files": {
            "read": ingested.files_read,
            "cached": max(len(ingested.sources) - ingested.files_read, 0),
        },
    }


def compared(run: "Run") -> Result:
    evaluation, baseline = run.evaluation, run.evaluation.baseline
    seasonal = evaluation.seasonal
    solvers = {
        name: _measured(fit, evaluation.errors[name]) for name, fit in evaluation.fits.items()
    }
    return _plain(
        {
            "name": run.name,
            **_data_facts(run.ingested, run.refitted.prepared.problem.moments.rows),
            "solvers": solvers,
            "baseline": {
                "train_rmse": baseline.train.rmse,
                "test_rmse": baseline.test.rmse,
                "test_mae": baseline.test.mae,
                "season": seasonal and seasonal.season,
                "seasonal_rmse": seasonal and seasonal.rmse,
                "seasonal_mae": seasonal and seasonal.mae,
            },
            "selected": evaluation.selected.solver,
            "columns": dict(column_fates(run.ingested.schema, run.refitted.model.design)),
            **_explained(run.refitted.model),
            "notices": in_order(run.notices),
        }
    )


def trained(run: "Run", run_id: str, version: int, champion: int | None, report: Path) -> Result:
    decision = {"decision": run.decision.outcome, "reason": run.decision.reason}
    registered = {"version": version, "champion": champion, "report": str(report)}
    return {"run_id": run_id} | compared(run) | decision | registered


def _without_model(name: str, run_id: str, ingested: Ingested, report: Path) -> Result:
    empty: Result = {"solvers": {}, "selected": None, "version": None}
    return {"run_id": run_id, "name": name, **_data_facts(ingested), **empty, "report": str(report)}


def blocked(
    name: str, run_id: str, ingested: Ingested, review: "Review", report: Path, command: str
) -> Result:
    return _without_model(name, run_id, ingested, report) | {
        "decision": "blocked",
        "reason": review.reason,
        "command": command,
        "notices": [*map(str, review.findings), *in_order([*review.notices, *ingested.notices])],
    }


def diverged(
    name: str, run_id: str, ingested: Ingested, fits: list[Fit], reason: str, report: Path
) -> Result:
    unknown = dict.fromkeys(("train_rmse", "test_rmse", "test_mae", "test_r2"))
    solvers = {fit.solver: _solved(fit) | unknown for fit in fits}
    return _without_model(name, run_id, ingested, report) | {
        "solvers": _plain(solvers),
        "decision": "failed",
        "reason": reason,
        "notices": in_order([*ingested.notices, *(note for fit in fits for note in fit.notices)]),
    }


def swept(sweep: "Sweep", run_id: str, ids: list[str], report: Path, command: str) -> Result:
    runs = []
    for trial, own_id in zip(sweep.trials, ids, strict=True):
        parsed = trial.combination.settings.flattened()
        options = {name: parsed[name] for name in trial.combination.values}
        names = {"run_id": own_id, "solver": trial.solver, "options": options}
        runs.append(names | _measured(trial, trial.errors))
    return _plain(
        {
            "run_id": run_id,
            "name": sweep.grid.name,
            **_data_facts(sweep.ingested),
            "runs": runs,
            "best": runs[sweep.trials.index(sweep.best)] if sweep.best else None,
            "command": command or None,
            "baseline": {"test_rmse": sweep.baseline.test.rmse},
            "report": str(report),
            "notices": in_order(sweep.notices),
        }
    )


def live(night: "Night") -> Result:
    """The error of the champion that a run found, on the rows that were new to that run."""
    when = datetime.fromtimestamp(night.time, UTC).isoformat(timespec="seconds")
    facts = {"time": when, "champion": night.champion, "blocked": night.is_blocked}
    return _plain(facts | msgspec.to_builtins(night.error))


def staleness(reason: str | None) -> Result:
    return {"stale": reason is not None, "stale_reason": reason}


def replayed(backtest: "Backtest", report: Path) -> Result:
    is_date = backtest.schema.column(backtest.schema.time or "").kind == "date"
    return _plain(
        {
            "policies": {
                policy: {"rmse": backtest.rmse(policy), "period_rmse": (errors**0.5).tolist()}
                for policy, errors in backtest.squared_errors.items()
            },
            "best": backtest.best,
            "train_options": backtest.options,
            "periods": [show(start) if is_date else start for start in backtest.starts.tolist()],
            "report": str(report),
            "notices": in_order(backtest.notices),
        }
    )
