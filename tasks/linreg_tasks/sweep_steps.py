"""The tasks of a sweep: try the settings, and track each as a nested run."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from linreg.base.parallel import checkpoint
from linreg.report import formatting, sweeps
from linreg.summaries.dataset import Dataset
from linreg.training import sweep as sweeping
from linreg.training.grid import Grid
from linreg.training.sweep import Sweep
from linreg_tasks import tracking
from linreg_tasks.declaring import step
from linreg_tasks.experiment import Experiment
from linreg_tasks.origin import Origin


class Tracked(NamedTuple):
    run_id: str
    trial_ids: list[str]
    report: Path


@step("sweep", "fit every combination", reads=True)
def sweep(locate: Callable[[], Dataset], grid: Grid) -> Sweep:
    checkpoint("Sweeping")
    return sweeping.sweep(locate(), grid)


def summary_of(swept: Sweep) -> str:
    told = formatting.markdown(" ".join(sweeps.summary(swept)))
    return f"**{formatting.markdown(sweeps.headline(swept))}.** {told}"


@step("track", "track in MLflow")
def track(swept: Sweep, experiment: Experiment, origin: Origin, command: str) -> Tracked:
    checkpoint("Tracking in MLflow")
    origin.write_report(sweeps.sweep_page(swept, origin.when, command))
    title, tags = f"sweep of {origin.title}", {**origin.tags, "sweep": ", ".join(swept.grid.axes)}
    with experiment.store.failing_clearly():
        experiment.open()
        with tracking.open_run(experiment, title, tags, origin.started) as parent:
            figures = {"baseline_rmse": swept.baseline.test.rmse}
            figures |= {"best_test_rmse": swept.best.errors.test.rmse} if swept.best else {}
            tracking.log_values(
                experiment, parent.run_id, origin.params, tracking.metrics_of(figures)
            )
            (files := experiment.store.artifacts(parent.artifact_uri)).upload(origin.folder)
            tracking.describe(experiment, parent, summary_of(swept), origin.flow_run_page)
            ids = []
            for trial in swept.trials:
                checkpoint()
                params = trial.combination.settings.flattened()
                ids.append(
                    tracking.log_solver(
                        experiment,
                        parent,
                        trial.label,
                        trial,
                        trial.errors,
                        params,
                        trial is swept.best,
                    )
                )
    return Tracked(parent.run_id, ids, origin.tidy(files))
