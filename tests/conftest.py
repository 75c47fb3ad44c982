import os

import numba  # noqa: F401  (once it is loaded, kernels run compiled on the smallest table too)
import pytest

for name in list(os.environ):
    if name.startswith(("PREFECT_", "MLFLOW_", "AWS_")):
        del os.environ[name]
os.environ |= {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_PROFILES_PATH": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
}
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """They come with time, so a busy machine would add them to the messages under test."""
    monkeypatch.setattr("linreg_flows.cli.output._LOG_EVERY_SECONDS", float("inf"))


@pytest.fixture(scope="session")
def postgres_url():
    """A real server of this process's own. Its superuser needs no password, and other users do."""
    from postgres import running_server

    with running_server() as url:
        yield url


@pytest.fixture
def small_batches(monkeypatch):
    """Makes a small file take the paths of a large one."""
    monkeypatch.setattr("linreg.sources.formats.blocks.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("linreg.sources.formats.blocks.HEAD_BYTES", 10_000)
    monkeypatch.setattr("linreg.sources.batches.batch_rows", lambda columns, **_: 500)
    monkeypatch.setattr("linreg.solvers.shuffling.HELD_BYTES", 0)
    monkeypatch.setattr("linreg.solvers.shuffling.BUFFER_BYTES", 100_000)
    monkeypatch.setattr("linreg.solvers.feed._KEPT_CELLS", 0)
