"""Read-only and full disks, mounted where only the command under test sees them."""

import os
import shlex
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from stack import BIN
from support import ROOT, fit, houses, linreg, save

TRAIN = "linreg train table.csv --target price --solvers analytic"


def read_only(folder):
    folder = shlex.quote(str(folder))
    return f"mount --rbind {folder} {folder} && mount -o remount,bind,ro {folder}"


def full(folder):
    return (
        f"mkdir -p {folder} && mount -t tmpfs -o size=4k none {folder} && "
        f"head -c 4096 /dev/zero > {folder}/filler"
    )


@pytest.fixture
def shell():
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("this system has no private mounts")
    save(houses())

    def run(*steps, **variables):
        env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"} | variables
        command = ["unshare", "-rm", "sh", "-c", " && ".join(steps)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.mark.parametrize("command", [TRAIN, "linreg ui --mlflow-port 0 --prefect-port 0"])
def test_a_read_only_workspace_is_named(shell, command):
    done = shell(read_only(Path.cwd()), 'cd "$PWD"', command)
    assert done.returncode == 1
    assert f"cannot write in {Path.cwd()}" in done.stderr


@pytest.mark.slow
def test_training_needs_no_writable_installation_or_home(shell, workspace):
    (home := workspace / "home").mkdir()
    done = shell(
        read_only(ROOT),
        read_only(home),
        "unset XDG_CACHE_HOME NUMBA_CACHE_DIR",
        TRAIN,
        HOME=str(home),
    )
    assert done.returncode == 0, done.stderr


def test_a_full_disk_does_not_stop_compilation(shell):
    code = "import linreg; linreg.LinearRegression().fit([[1.], [2.], [4.]], [1., 2., 3.])"
    done = shell(full("numba"), f'python -c "{code}"', NUMBA_CACHE_DIR="numba")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("command", "place"),
    [
        ("fit table.csv --target price -o out/m.json", "out/m.json"),
        ("predict model.json table.csv -o out/p.csv", "out/p.csv"),
        ("predict model.json table.csv -o out/p.parquet", "out/p.parquet"),
        ("predict model.json table.csv > out/p.csv", "standard output"),
        ("export model.json --to sql --dialect sqlite --table t -o out/m.sql", "out/m.sql"),
        ("export model.json --to onnx -o out/m.onnx", "out/m.onnx"),
    ],
)
def test_a_full_disk_names_the_output(shell, command, place):
    fit("table.csv", "-o", "model.json")
    done = shell(full("out"), f"linreg {command}")
    assert done.returncode == 1
    assert f"{place}: No space left on device" in done.stderr


@pytest.mark.parametrize("folder", ["cache", "runs"])
def test_a_full_disk_names_the_workspaces_folder(shell, workspace, folder):
    done = shell(full(f".linreg/{folder}"), TRAIN)
    assert done.returncode == 1
    assert f"{workspace}/.linreg/{folder}/" in done.stderr
    assert "No space left on device" in done.stderr


def test_a_full_disk_names_the_scratch_folder(shell):
    code = (
        "from linreg.solvers import feed, shuffling; shuffling.HELD_BYTES = feed._KEPT_CELLS = 0; "
        "from linreg_flows.cli.main import main; main()"
    )
    done = shell(
        full("scratch"),
        "rm scratch/filler",
        f'python -c "{code}" fit table.csv --target price --solver sgd',
        TMPDIR=str(Path("scratch").absolute()),
    )
    assert done.returncode == 1
    assert f"{Path.cwd()}/scratch (TMPDIR moves it): No space left" in done.stderr


@pytest.mark.parametrize("room", [0, 100_000])
def test_a_full_prefect_database_is_named(shell, workspace, room):
    """It is full from the start, or fills during the run."""
    home = Path(".linreg/prefect").rename("stored")
    size = sum(-(-file.stat().st_size // 4096) * 4096 for file in home.iterdir()) + room
    done = shell(
        f"mkdir .linreg/prefect && mount -t tmpfs -o size={size} none .linreg/prefect",
        "cp -r stored/* .linreg/prefect",
        TRAIN,
    )
    assert done.returncode == 1
    assert "prefect/prefect.db cannot be used" in done.stderr


@pytest.mark.parametrize("rows", [100, 5000])
def test_a_full_disk_names_the_folder_of_a_databases_copy(shell, rows):
    with closing(sqlite3.connect("shop.db")) as database:
        houses(rows).to_sql("houses", database)
    done = shell(
        "mkdir scratch && mount -t tmpfs -o size=4k none scratch",
        "linreg fit shop.db --table houses --target price",
        TMPDIR=str(Path("scratch").absolute()),
    )
    assert done.returncode == 1
    assert f"{Path.cwd()}/scratch (TMPDIR moves it): No space left" in done.stderr


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_forecast_and_the_nights_model(shell, workspace):
    done = shell(
        "mkdir out && mount -t tmpfs -o size=8k none out && echo last > out/forecast.csv",
        f"! {TRAIN} --predict table.csv --predict-output out/forecast.csv",
        "echo left: $(ls -A out) $(cat out/forecast.csv)",
    )
    assert "out/forecast.csv: No space left on device" in done.stderr
    assert "left: forecast.csv last\n" in done.stdout
    assert linreg("history", "price", "--json").json["champion"] == 1
