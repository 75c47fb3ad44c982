"""MLflow as teams run it: other stores, clean-ups, and failures at awkward moments."""

import contextlib
import json
import os
import shlex
import sqlite3
import sys
import time
from datetime import datetime
from pathlib import Path

import boto3
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact import http_artifact_repo
from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository, _cached_get_s3_client
from moto.server import ThreadedMotoServer
from sqlalchemy import Engine, event

from linreg.base.errors import redact
from stack import deliver, mlflow_client, mlflow_server, process, quick
from support import houses, linreg, save

pytestmark = pytest.mark.usefixtures("api")

DATABASE = Path("mlruns/mlflow.db")


def night(day=None, change=None, *options):
    if day is not None:
        deliver(day, change)
    return quick("days", "--exclude", "date", *options)


def in_cents(table):
    return table.assign(area=table.area * 100)


def history():
    return linreg("history", "price", "--json").json


def one_message(outcome, status=1):
    assert outcome.status == status, outcome
    assert outcome.err.count("\n") == 1, outcome.err
    return outcome.err


def refuse(*_args, **_options):
    raise MlflowException("cut off")


def collect_garbage():
    uri = mlflow_client().tracking_uri
    with process("gc", "--backend-store-uri", uri, program="mlflow", MLFLOW_TRACKING_URI=uri) as gc:
        assert gc.wait(120) == 0, gc.stderr.read()


@pytest.fixture
def bucket(monkeypatch):
    """The experiment keeps its artifacts on S3."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", endpoint)
    client = boto3.client("s3", endpoint_url=endpoint)
    client.create_bucket(Bucket="artifacts")
    linreg("history", "price")  # mends the copied workspace's locations
    mlflow_client().create_experiment("price", f"s3://artifacts/{Path.cwd().name}")
    yield client
    server.stop()


@pytest.mark.slow
def test_artifacts_on_s3(bucket, monkeypatch):
    def denied(*_args, **_options):
        bucket.get_object(Bucket="artifacts", Key="raises one of boto's own errors")

    assert [night(day).json["champion"] for day in (0, 1)] == [1, 2]
    listed = bucket.list_objects_v2(Bucket="artifacts", Prefix=Path.cwd().name)["Contents"]
    assert sum(each["Key"].endswith("ledger.msgpack") for each in listed) == 1
    assert linreg("predict", "price", "days").status == linreg("report", "price").status == 0
    monkeypatch.setattr(S3ArtifactRepository, "delete_artifacts", denied)
    assert night(2).json["champion"] == 3
    monkeypatch.setattr(S3ArtifactRepository, "log_artifact", denied)
    assert "s3://artifacts/" in one_message(night(3))
    assert (history()["champion"], len(history()["versions"])) == (3, 3)


def test_a_missing_boto3_is_named_before_the_fits(bucket, monkeypatch):
    _cached_get_s3_client.cache_clear()
    monkeypatch.setitem(sys.modules, "boto3", None)
    message = one_message(night(0))
    assert "needs the Python package boto3" in message
    assert "trained model" not in message


def test_the_exit_status_tells_whether_the_champion_moved(monkeypatch):
    set_alias = MlflowClient.set_registered_model_alias

    def and_then(*failing):
        def move(*args):
            set_alias(*args)
            for call in failing:
                patch.setattr(MlflowClient, call, refuse)
            if not failing:
                refuse()

        patch.setattr(MlflowClient, "set_registered_model_alias", move)

    writes = ("log_batch", "set_terminated", "set_model_version_tag", "set_registered_model_tag")
    with monkeypatch.context() as patch:
        and_then(*writes, "set_experiment_tag", "get_registered_model")
        result = night(0).json
    assert (result["champion"], history()["champion"]) == (1, 1)
    assert "left open" in result["notices"][-1]
    with monkeypatch.context() as patch:
        and_then()  # only the answer is lost
        assert night(1).json["champion"] == 2
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_registered_model_alias", refuse)
        one_message(linreg("rollback", "price"))
    assert (history()["champion"], history()["held"], len(history()["events"])) == (2, False, 2)
    with monkeypatch.context() as patch:
        and_then(*writes, "get_registered_model")
        assert linreg("rollback", "price", "--json").json["held"]
    assert (history()["champion"], history()["held"], len(history()["events"])) == (1, True, 3)


def test_a_registry_of_its_own(monkeypatch):
    uri = f"sqlite:///{Path('registry.db').resolve()}"
    Path("registry.db").write_bytes(DATABASE.read_bytes())
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
    assert [night(day).json["champion"] for day in (0, 1)] == [1, 2]
    assert len(mlflow_client(uri).search_model_versions()) == 2
    assert not mlflow_client().search_model_versions()
    assert linreg("predict", "price", "days").status == 0
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "http://127.0.0.1:1")
    assert "MLFLOW_TRACKING_URI too" in night().error


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc"])
def test_databricks_is_refused(variable, uri, monkeypatch):
    monkeypatch.setattr("linreg_tasks.store.MlflowClient", refuse)  # it must not be called
    monkeypatch.setenv(variable, uri)
    assert "not supported" in night(0).error


@pytest.mark.slow
def test_a_server_with_slow_files_and_no_logged_models(tmp_path_factory, monkeypatch):
    timeouts, request = [], http_artifact_repo.http_request

    def noting(*args, **options):
        timeouts.append(options.get("timeout") or os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT"))
        return request(*args, **options)

    monkeypatch.setattr(http_artifact_repo, "http_request", noting)
    monkeypatch.setattr(MlflowClient, "search_logged_models", refuse)  # as on MLflow 2
    with mlflow_server(tmp_path_factory.mktemp("team")) as (uri, _):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert [night(day).json["champion"] for day in (0, 1)] == [1, 2]
        assert night(2, in_cents).status == 3
        assert set(timeouts) == {None}  # MLflow's own two minutes
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        monkeypatch.setattr(MlflowClient, "get_registered_model", lambda *_: time.sleep(3))
        assert "no answer in 1 s" in one_message(linreg("history", "price"))


@pytest.mark.slow
def test_searches_go_past_the_first_page(monkeypatch):
    monkeypatch.setattr("linreg_tasks.store._PAGE", 2)
    first, *_ = [night(day).json["run_id"] for day in range(3)]
    client = mlflow_client()
    experiment = client.get_run(first).info.experiment_id
    dead = {"linreg.owner": f"{os.uname().nodename}:{os.getpid()}:0"}
    left = [client.create_run(experiment, tags=dead).info.run_id for _ in range(5)]
    night()
    assert {client.get_run(each).info.status for each in left} == {"KILLED"}
    assert linreg("report", "price", "--run", first, "--json").json["runs"] == 4
    assert len(history()["versions"]) == 3


@pytest.mark.slow
def test_training_goes_on_after_the_champions_run_is_collected():
    runs = [night(day).json["run_id"] for day in range(3)]
    for run in runs[1:]:
        mlflow_client().delete_run(run)
    collect_garbage()
    blocked = night(3, in_cents)
    assert blocked.status == 3  # the checks' history outlasts the run
    assert "version 3, was deleted" in " ".join(blocked.json["notices"])
    Path("days/003.csv").unlink()
    result = night().json
    assert (result["decision"], result["champion"]) == ("promoted", 4)
    assert "not meaningfully worse than version 1" in result["reason"]
    assert linreg("predict", "price", "days").status == 0
    assert linreg("rollback", "price", "--json").json["champion"] == 1


def test_training_goes_on_after_the_experiment_is_deleted():
    client = mlflow_client()
    experiment = client.get_run(night(0).json["run_id"]).info.experiment_id
    client.delete_experiment(experiment)
    result = night(1).json
    assert "refresh" in result["reason"]
    assert "was restored" in " ".join(result["notices"])
    client.delete_experiment(experiment)
    collect_garbage()
    assert night().json["champion"] == 3
    assert linreg("predict", "price", "days").status == 0


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(b"\x83junk"), Path.unlink])
def test_a_lost_history_stops_training_until_the_data_are_vouched_for(damage):
    night(0)
    [ledger] = Path("mlruns").rglob("ledger.msgpack")
    damage(ledger)
    one_message(night(1, in_cents))
    assert night(1, None, "--accept", "days/001.csv").status == 1
    way_out = shlex.split(one_message(night()).partition("train once with")[2])
    assert night(None, None, *way_out).json["champion"] == 2
    assert night(2, in_cents).status == 3


def test_rollback_does_not_trust_the_clock(monkeypatch):
    class Backwards(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(4e9 - time.time(), tz)

    monkeypatch.setattr("linreg_tasks.registry.datetime", Backwards)
    for day in range(3):
        night(day)
    assert [linreg("rollback", "price", "--json").json["champion"] for _ in range(2)] == [2, 1]
    assert [each["version"] for each in history()["events"]] == [1, 2, 3, 2, 1]


def test_values_that_look_like_credentials_stay_as_they_are():
    pages = {"Graz": "/a", "Lyon": "/search?key=shoes", "Porto": "https://x.example/?token=b"}
    table = houses()
    run_id = quick(save(table.assign(city=table.city.map(pages)))).json["run_id"]
    client = mlflow_client()
    terms = json.loads(client.get_run(run_id).data.tags["linreg.coefficients"])
    assert len({f"city={page}" for page in pages.values()} & set(terms)) == 2
    client.set_tag(run_id, "linreg.coefficients", '{"city=/search?key=*** 1.0}')  # as once stored
    assert linreg("report", "price").status == 0
    assert redact("holds '/search?key=shoes'") == "holds '/search?key=shoes'"
    assert (
        redact("at 'https://u:p@h/a?x=1&sig=s&key=k' it")
        == "at 'https://***@h/a?x=1&sig=***&key=***' it"
    )


def test_the_datas_credentials_reach_neither_mlflow_nor_a_report(bucket):
    endpoint = bucket.meta.endpoint_url.removeprefix("http://")
    url = f"s3://me:hunter2@artifacts/in?endpoint_override={endpoint}&scheme=http&region=us-east-1"
    for name in "ab":  # the second is a copy, which the block's reason names
        bucket.put_object(Bucket="artifacts", Key=f"in/{name}.csv", Body=houses().to_csv())
        assert quick(url, "--name", "local").status == {"a": 0, "b": 3}[name]
    assert not [f for f in Path("mlruns").rglob("*.*") if b"hunter2" in f.read_bytes()]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"junk" * 999, "not a database"),
        (lambda data: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "malformed"),
        (lambda data: data[:18] + b"\x03" + data[19:], "readonly"),  # binds root too
    ],
)
@pytest.mark.slow
def test_a_damaged_database_is_one_message_that_names_it(api, damage, words):
    night(0), deliver(1)
    DATABASE.write_bytes(damaged := damage(DATABASE.read_bytes()))
    with process("train", "days", "--target", "price", PREFECT_API_URL=api) as child:
        message = child.communicate(timeout=120)[1]
    assert (child.returncode, "Traceback" in message) == (1, False), message
    [message] = message[message.index("Error: ") :].splitlines()  # after any lines of progress
    assert str(DATABASE.resolve()) in message
    assert words in message
    assert DATABASE.read_bytes() == damaged


def test_a_full_database_is_one_message_that_names_it():
    def limit(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")  # no more than it has

    with contextlib.closing(sqlite3.connect(DATABASE)) as connection:
        connection.execute("VACUUM")
    event.listen(Engine, "connect", limit)
    try:
        message = one_message(linreg("train", save(houses()), "--target", "price"))
    finally:
        event.remove(Engine, "connect", limit)
    assert f"{DATABASE.resolve()} failed: database or disk is full" in message
    assert "is safe in" in message
