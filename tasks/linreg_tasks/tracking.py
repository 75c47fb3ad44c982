"""Writes a run to MLflow: a parent with the artifacts, and a child for each solver."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv as pacsv
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunInfo, RunTag

from linreg.base.errors import in_order, redact
from linreg.base.storage import to_json
from linreg.fitting import Fit
from linreg.inference.coefficients import readable, strongest
from linreg.report import groups
from linreg.report.formatting import shortened, spreadsheet_text
from linreg.report.outlines import Outlines
from linreg.summaries.ingest import Ingested
from linreg.training.holdout import SplitErrors
from linreg.training.run import Run
from linreg.training.sweep import Trial
from linreg_tasks.artifacts import REPORT
from linreg_tasks.experiment import COEFFICIENTS, EFFECTS, OWNER, Experiment
from linreg_tasks.faults import STORE_ERRORS, CancelledError
from linreg_tasks.workspace import owner

REPORT_PAGE = f"/artifacts/{REPORT}"
_DESCRIPTION = "mlflow.note.content"
_FILES_NAMED = 50
_CURVE_POINTS = 30
_TAG_LENGTH = 5000


@contextmanager
def open_run(
    experiment: Experiment,
    name: str,
    tags: Mapping[str, str],
    started: float,
    ending: str = "FINISHED",
) -> Iterator[RunInfo]:
    client = experiment.store.client
    labels = {key: _fitted(value) for key, value in {**tags, OWNER: owner()}.items()}
    info = client.create_run(experiment.id, int(started * 1000), labels, name).info
    try:
        yield info
    except STORE_ERRORS:
        raise  # the store is in trouble; the next run closes this one
    except BaseException as error:
        with suppress(*STORE_ERRORS):
            has_failed = isinstance(error, Exception) and not isinstance(error, CancelledError)
            client.set_terminated(info.run_id, "FAILED" if has_failed else "KILLED")
        raise
    client.set_terminated(info.run_id, ending)


def _fitted(text: str) -> str:
    return text if len(text) <= _TAG_LENGTH else text[: _TAG_LENGTH - 1] + "…"


def log_values(
    experiment: Experiment, run_id: str, params: Mapping[str, Any], metrics: list[Metric]
) -> None:
    shown = {
        key: ", ".join(value) if isinstance(value, tuple | list) else str(value)
        for key, value in params.items()
        if value not in (None, ())
    }
    experiment.store.client.log_batch(
        run_id, metrics, [Param(key, _fitted(redact(value))) for key, value in shown.items()]
    )


def _coefficients(run: Run) -> pa.Table:
    fit = run.refitted
    return fit.table().filter(readable(fit.model.design))


def write_tables(run: Run, folder: Path) -> None:
    """Names cannot be metric keys, so the coefficients go into a file."""
    table = _coefficients(run).drop_columns("standardised_margin")
    terms = pa.array([spreadsheet_text(term) for term in table["term"].to_pylist()], pa.string())
    figures = [pa.array(column.to_numpy(), from_pandas=True) for column in table.columns[1:]]
    pacsv.write_csv(
        pa.table([terms, *figures], table.column_names), str(folder / "coefficients.csv")
    )
    if run.refitted.by_group:
        pacsv.write_csv(groups.coefficient_rows(run.refitted), str(folder / "groups.csv"))
    decision = run.decision
    facts = {
        "decision": decision.outcome,
        "reason": decision.reason,
        "comparison": decision.comparison and decision.comparison._asdict(),
        "coefficient_changes": [change._asdict() for change in decision.changes],
        "notices": in_order(run.notices),
    }
    (folder / "decision.json").write_bytes(to_json(facts))


def log_run(
    experiment: Experiment, parent: RunInfo, run: Run, params: Mapping[str, Any], folder: Path
) -> None:
    client, evaluation, ingested = experiment.store.client, run.evaluation, run.ingested
    selected, problem = evaluation.selected, evaluation.selected.prepared.problem
    figures = _error_figures(evaluation.selected_errors) | {
        "baseline_rmse": evaluation.baseline.test.rmse,
        **({"seasonal_rmse": evaluation.seasonal.rmse} if evaluation.seasonal else {}),
        "baseline_mae": evaluation.baseline.test.mae,
        "train_rows": evaluation.train.moments.rows,
        "model_rows": run.refitted.prepared.problem.moments.rows,
        "test_rows": evaluation.test.moments.rows,
        **({"l1": problem.l1, "l2": problem.l2} if problem.l1 or problem.l2 else {}),
    }
    if comparison := run.decision.comparison:
        figures["change_against_champion"] = comparison.change
    log_values(experiment, parent.run_id, params, metrics_of(figures))
    used = DatasetInput(_dataset(ingested), [InputTag("mlflow.data.context", "training")])
    client.log_inputs(parent.run_id, [used])
    for name, fit in evaluation.fits.items():
        log_solver(experiment, parent, name, fit, evaluation.errors[name], params, fit is selected)
    experiment.store.artifacts(parent.artifact_uri).upload(folder)


def log_solver(
    experiment: Experiment,
    parent: RunInfo,
    title: str,
    fit: Fit | Trial,
    errors: SplitErrors,
    params: Mapping[str, Any],
    is_selected: bool,
) -> str:
    """As a nested run. Gives its id."""
    tags = {
        "mlflow.parentRunId": parent.run_id,
        "solver": fit.solver,
        "status": fit.status,
        "selected": str(is_selected).lower(),
    }
    with open_run(experiment, title, tags, time.time() - fit.seconds) as child:
        own = _error_figures(errors) | {"seconds": fit.seconds, "passes": fit.last.passes}
        metrics = metrics_of(own | fit.solution.details) + _curves(fit)
        chosen = {
            name: each
            for name, each in fit.solution.pace._asdict().items()
            if params.get(name) is None
        }
        log_values(experiment, child.run_id, {"solver": fit.solver, **params, **chosen}, metrics)
    return str(child.run_id)


def _dataset(ingested: Ingested) -> Dataset:
    """MLflow's pages show only its name and the source's `uri`."""
    labels = [redact(source.label) for source in ingested.sources]
    name, uri, half = labels[0], labels[0], _FILES_NAMED // 2
    if labels[1:]:
        uri = "/".join(os.path.commonprefix([each.split("/")[:-1] for each in labels])) or "."  # noqa: RUF071
        first, last = (each.removeprefix(f"{uri}/")[-100:] for each in (labels[0], labels[-1]))
        name = f"{uri[-200:]}: {len(labels):,} files, {first} to {last}".removeprefix(".: ")
    named = labels if len(labels) <= _FILES_NAMED else [*labels[:half], "…", *labels[-half:]]
    source = {"uri": uri[:2000], "files": len(labels), "names": [each[-100:] for each in named]}
    return Dataset(name[:480], ingested.fingerprint(), "local", json.dumps(source))


def page_of(experiment: Experiment, run_id: str) -> str:
    """A run's page in MLflow's UI, relative to any other."""
    return f"#/experiments/{experiment.id}/runs/{run_id}"


def describe(experiment: Experiment, run: RunInfo, summary: str, flow_run_page: str) -> None:
    report = page_of(experiment, run.run_id) + REPORT_PAGE
    links = f"[Report]({report}) · [Prefect run]({flow_run_page})"
    experiment.store.client.set_tag(run.run_id, _DESCRIPTION, _fitted(f"{links}\n\n{summary}"))


def run_tags(run: Run) -> dict[str, str]:
    main = strongest(_coefficients(run), 20).to_pylist()
    main = [row for row in main if math.isfinite(row["coefficient"])]
    terms = shortened([row["term"] for row in main], 80)
    snapshots = dict.fromkeys(each.snapshot for each in run.ingested.sources if each.snapshot)
    return {
        **({"data_snapshot": _fitted("; ".join(snapshots))} if snapshots else {}),
        "selected": run.evaluation.selected.solver,
        "data_fingerprint": run.ingested.fingerprint(),
        COEFFICIENTS: json.dumps(
            {term: row["coefficient"] for term, row in zip(terms, main, strict=True)},
            ensure_ascii=False,
        ),
        EFFECTS: Outlines.of(run.refitted.model).to_text(),
    }


def log_decision(
    experiment: Experiment, run_id: str, outcome: str, reason: str, version: int | None
) -> None:
    """Written last, so that a run with a decision is one that carried it out."""
    tags = {"decision": outcome, "reason": reason} | ({"version": str(version)} if version else {})
    experiment.store.client.log_batch(
        run_id, tags=[RunTag(key, _fitted(value)) for key, value in tags.items()]
    )


def _error_figures(both: SplitErrors) -> dict[str, float]:
    sides = {"train": both.train, "test": both.test}
    return {
        f"{side}_{name}": getattr(errors, name)
        for side, errors in sides.items()
        for name in ("rmse", "mae", "r2")
    }


def metrics_of(figures: Mapping[str, float], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    return [
        Metric(key, float(value), now, step)
        for key, value in figures.items()
        if math.isfinite(value)
    ]


def _curves(fit: Fit | Trial) -> list[Metric]:
    """A step is a pass over the data, so that the solvers' curves overlay."""
    whole = [step for step in fit.solution.trace if float(step.passes).is_integer()]
    whole = whole[::-1][:: len(whole) // _CURVE_POINTS + 1][::-1]  # each costs a row in MLflow
    curves = (metrics_of({"loss": step.loss, "gap": step.gap}, int(step.passes)) for step in whole)
    return list(chain.from_iterable(curves))
