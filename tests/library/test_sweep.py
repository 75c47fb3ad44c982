import numpy as np
import pytest

import linreg
from linreg.base.errors import InputError
from linreg.report import sweeps
from linreg.sources.files import DataFile
from linreg.summaries.dataset import Dataset
from linreg.training.grid import Grid
from linreg.training.sweep import sweep
from support import SOLVERS, bends, houses, save


def swept(path, *over, **options):
    grid = Grid.parse({"target": "price", "over": over} | options)
    return sweep(Dataset.open([path], grid.combinations[0].settings.reading, None), grid)


@pytest.mark.parametrize(
    ("over", "options"),
    [
        (["learning-rate=0.003,0.02", "batch_size=8,64"], {"max_epochs": 4, "shape": "linear"}),
        (["l2=0,0.5,auto", "seed=1,2"], {"shape": "linear"}),
        (["precondition=whiten,standardize", "max-epochs=2,9"], {"by": "city", "shape": "linear"}),
        (["half-life=none,30d", "shape=linear,auto"], {"time": "date", "solvers": ["analytic"]}),
        (["noise=normal,student-t"], {"solvers": ["mle"]}),
    ],
)
def test_each_run_is_what_a_comparison_with_its_options_gives(over, options):
    path = save(houses())
    result = swept(path, *over, **options)
    solvers = options.get("solvers", SOLVERS)
    assert len(result.trials) == len(result.grid.combinations) * len(solvers)
    for combination in result.grid.combinations:
        alone = linreg.compare(path, "price", **options | combination.values).to_dict()["solvers"]
        own = {each.solver: each for each in result.trials if each.combination is combination}
        for solver in solvers:
            assert own[solver].status == alone[solver]["status"]
            assert own[solver].errors.test.rmse == pytest.approx(alone[solver]["test_rmse"])
    assert "nan" not in sweeps.sweep_page(result, "today", "linreg train").lower()


@pytest.mark.parametrize("l2", [0, 0.3])
def test_solvers_that_share_their_epochs_end_where_each_would_alone(monkeypatch, l2):
    monkeypatch.setattr("linreg.solvers.feed._KEPT_CELLS", 0)
    monkeypatch.setattr("linreg.solvers.feed._BLOCK_CELLS", 0)
    path, options = save(houses(3000)), {"shape": "linear", "max_epochs": 3, "l2": l2}
    result = swept(
        path,
        "learning-rate=0.002,0.02,9",
        "batch-size=8,20",
        solvers=["sgd", "minibatch"],
        **options,
    )
    assert {trial.status for trial in result.trials} == {"not_converged", "diverged"}
    for trial in result.trials:
        asked = options | trial.combination.values | {"solvers": [trial.solver, "analytic"]}
        alone = linreg.compare(path, "price", **asked).to_dict()["solvers"][trial.solver]
        assert trial.status == alone["status"]
        if trial.status != "diverged":  # blocks end elsewhere, where a penalty's pull is renewed
            assert trial.errors.test.rmse == pytest.approx(
                alone["test_rmse"], rel=0.01 if l2 else 1e-9
            )


def test_diverged_settings_are_results():
    result = swept(save(houses()), "learning-rate=0.01,50", "solver=gd,sgd")
    statuses = {trial.label: trial.status for trial in result.trials}
    assert statuses["gd learning_rate=50"] == statuses["sgd learning_rate=50"] == "diverged"
    assert result.best.combination.values == {"learning_rate": "0.01"}
    assert sweeps.sweep_page(result, "today", "").count(">diverged<") == 4  # grids and the list
    lost = swept("table.csv", "learning-rate=50,500", solvers=["gd"])
    assert lost.best is None and "Every setting diverged" in sweeps.sweep_page(lost, "today", "")


def test_a_fixed_step_stops_at_its_noise():
    [trial] = swept(save(houses(3000)), "learning-rate=0.05", solvers=["sgd"]).trials
    assert trial.status == "not_converged" and trial.last.passes < 100


def test_more_combinations_read_no_more(monkeypatch):
    path = save(bends(150_000).rename(columns={"y": "price"}), "t.parquet")
    reads, chunks = [], DataFile.chunks
    monkeypatch.setattr(DataFile, "chunks", lambda *given: reads.append(1) or chunks(*given))
    options = {"shape": "linear", "solvers": ["minibatch"], "max_epochs": 1}
    swept(path, "l2=0", **options)
    once = len(reads)
    many = swept(path, "l2=0,1", "seed=1,2", "batch-size=32,64", **options)
    assert len(reads) == 2 * once > 0
    assert np.isfinite([trial.errors.test.rmse for trial in many.trials]).all()


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ([], "say what to sweep"),
        (["target=a,b"], "cannot vary 'target'"),
        (["l2"], "has no values"),
        (["learning-rate=0.1,fast"], "`learning_rate` cannot be 'fast'"),
        (["solver=newton"], "no solver 'newton'"),
        ([f"{name}={','.join(map(str, range(1, 41)))}" for name in ("seed", "l2")], "1,600"),
    ],
)
def test_a_bad_grid_is_refused(over, message):
    with pytest.raises(InputError, match=message):
        Grid.parse({"target": "price", "over": over})
