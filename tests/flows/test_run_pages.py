"""What Prefect and MLflow are given to show of a run."""

import json
import os
import socket

import pytest
from prefect import get_client
from prefect.states import AwaitingRetry, Cancelling, Failed, Pending, Running

from linreg.training.settings import TRAINING, Training
from linreg_flows import form, housekeeping, scheduling, train
from linreg_flows.options import Scheduling
from stack import (
    deliver,
    flow_run,
    mlflow_client,
    of_run,
    quick,
    read_prefect,
    respelled,
    task_graph,
)
from support import houses, save

DEAD = f"{socket.gethostname()}:{os.getpid()}:0"


def flow_run_of(result):
    return mlflow_client().get_run(result["run_id"]).data.tags["prefect.flow_run_id"]


def test_the_graph_has_the_real_dependencies_and_a_block_fails_its_check(api):
    deliver(0), deliver(1)
    options = ("--exclude", "date", "--predict", save(houses()), "--predict-output", "out.csv")
    result = quick("days", *options).json
    ingest, check, features = "ingest", "check new data", "build features"
    evaluate, refit = "evaluate on held-out rows", "refit on all rows"
    gate, report, track = "compare with champion", "write report", "track and register in MLflow"
    graph = task_graph(api, flow_run_of(result), "predict with the champion")
    expected = {
        ingest: set(),
        check: {ingest},
        features: {ingest, check},
        "fit analytic": {features},
        evaluate: {ingest, "fit analytic"},
        refit: {ingest, evaluate},
        gate: {features, evaluate, refit},
        report: {gate},
        track: {check, features, gate, report},
        "watch the champion": {track},
        "predict with the champion": {track},
    }
    assert {name: graph[name] for name in expected} == {
        name: ("COMPLETED", sources) for name, sources in expected.items()
    }
    [used] = mlflow_client().get_run(result["run_id"]).inputs.dataset_inputs
    source = json.loads(used.dataset.source)
    assert (source["uri"], source["names"]) == ("days", ["days/000.csv", "days/001.csv"])
    description = mlflow_client().get_model_version("price", "1").description
    assert description.startswith("Promoted to champion. It is the first model")

    deliver(2, respelled)
    run_id = flow_run_of(quick("days", *options).json)
    graph = task_graph(api, run_id, "watch the champion")
    assert graph[check] == ("FAILED", {ingest})
    assert graph["record the block in MLflow"] == ("COMPLETED", {check})
    [failed] = (each for each in of_run(api, "task_runs", run_id) if each["name"] == check)
    for run in (failed, flow_run(api, run_id)):
        assert run["state"]["message"].startswith("days/002.csv: column 'city' has respelled")
    logs = read_prefect(api, "logs", logs={"flow_run_id": {"any_": [run_id]}})
    assert logs
    assert not [log for log in logs if "Traceback" in log["message"] or "{" in log["message"]]
    [artifact] = of_run(api, "artifacts", run_id)
    assert "--accept days/002.csv" in artifact["data"]


def test_the_form_labels_and_types_every_option():
    fields = form.schema().properties
    assert list(fields)[:3] == ["data", "target", "features"]
    assert set(fields) == {"data", *(name for each in TRAINING for name in each.__struct_fields__)}
    assert all(field["title"] and field["description"] for field in fields.values())
    names = ("exclude", "holdout", "intercept", "learning_rate", "seed")
    kinds = [fields[name]["type"] for name in names]
    assert kinds == ["array", "string", "boolean", "number", "integer"]
    assert fields["shape"]["enum"] == ["auto", "linear"]


@pytest.mark.parametrize("holdout", [0.25, "0.25", "7d"])
def test_the_form_is_filled_in_with_the_same_settings(holdout):
    given = {"target": "y", "time": "t", "holdout": holdout, "l2": 1e-9, "seed": "3", "key": "id"}
    filled = form.filled_in(given)
    assert (filled["holdout"], filled["seed"], filled["key"]) == (str(holdout), 3, ["id"])
    assert Training.parse(filled) == Training.parse(given)


def test_a_retry_is_not_judged_by_the_process_of_its_first_attempt(api):
    options = {"target": "price", "name": "retried"}
    deployment = scheduling.deployment_for(
        ["table.csv"], Training.parse(options), options, Scheduling("0 0 29 2 *")
    )
    with get_client(sync_client=True) as client:
        tags = [f"owner:{DEAD}", f"scheduler:{DEAD}"]
        run = client.create_flow_run_from_deployment(deployment.apply(), tags=tags)

        def after(*states):
            for state in states:
                client.set_flow_run_state(run.id, state, force=True)
            housekeeping.close_abandoned(train.name)
            return client.read_flow_run(run.id).state_name

        assert after(Running(), Failed(), AwaitingRetry()) == "AwaitingRetry"
        assert not scheduling._cancel_missed("retried")
        assert after(Pending()) == "Pending"
        assert after(Running()) == "Running"
        client.update_flow_run(run.id, tags=[*tags, f"owner-2:{DEAD}"])
        assert after(Cancelling()) == "Cancelled"
