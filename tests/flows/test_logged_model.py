"""A logged model needs only its requirements, and answers as `predict` does."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import mlflow.pyfunc
import numpy as np
import pyarrow as pa
import pytest

import linreg_flows
from linreg import Model
from linreg.base.errors import InputError
from linreg_tasks import pyfunc
from support import fit, houses, linreg, save

ELSEWHERE = """
import json, pathlib, sys
sys.path[:] = [p for p in sys.path if not list(pathlib.Path(p).glob("linreg*/__init__.py"))]
sys.modules.update(prefect=None, numba=None)
import mlflow.pyfunc, pandas as pd
from fastapi.testclient import TestClient
from mlflow.pyfunc import scoring_server

model = mlflow.pyfunc.load_model("model")
assert "code.zip" in sys.modules["linreg.model.fitted"].__file__
rows = pd.read_csv("new.csv", keep_default_na=False, na_values="")
body = {"dataframe_records": json.loads(rows.to_json(orient="records"))}
post, text = TestClient(scoring_server.init(model)).post, pathlib.Path("new.csv").read_text()
answers = [
    post("/invocations", content=text, headers={"content-type": "text/csv"}),
    post("/invocations", json=body),
    post("/invocations", json=body | {"params": {"interval": 0.9, "explain": True}}),
]
print(json.dumps([each.json()["predictions"] for each in answers]))
"""


def logged(*options):
    frame = houses().replace({"Graz": "NA"})
    frame.loc[::9, "city"] = None
    assert fit(save(frame), "-o", "model.json", *options).status == 0
    pyfunc.save(Model.load("model.json"), Path("model"))
    return frame.drop(columns="price")[:30]


def test_it_is_served_without_linreg_prefect_or_numba():
    save(logged(), "new.csv")
    options = ["--json", "--interval=0.9", "--explain"]
    expected = linreg("predict", "model.json", "new.csv", *options).json
    done = subprocess.run([sys.executable, "-c", ELSEWHERE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    from_csv, from_json, scored = json.loads(done.stdout)
    np.testing.assert_allclose([from_csv, from_json], [expected["prediction"]] * 2, rtol=1e-12)
    for name in ("lower", "upper", "effect:city"):
        np.testing.assert_allclose([row[name] for row in scored], expected[name], rtol=1e-12)
    assert [row["flags"] for row in scored] == expected["flags"]


def new_environment(requirements):
    """Its variables, with nothing but the requirements installed."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    python, uv = str(Path("venv/bin/python").absolute()), shutil.which("uv")
    create = [uv, "venv", "-p", sys.executable] if uv else [sys.executable, "-m", "venv"]
    install = [uv, "pip", "install", "-p", python] if uv else [python, "-m", "pip", "install"]
    for command in ([*create, "venv"], [*install, "-r", requirements]):
        subprocess.run(command, env=variables, check=True)
    return variables | {"PATH": f"{Path(python).parent}:/usr/bin:/bin"}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_new_environment_with_only_its_requirements_loads_and_serves_it():
    text = Path(save(rows := logged("--shape=auto", "--by=city"), "new.csv")).read_text()
    expected = linreg("predict", "model.json", "new.csv", "--json").json["prediction"]
    variables = new_environment("model/requirements.txt")
    loading = """
import importlib.util, mlflow.pyfunc
assert not any(map(importlib.util.find_spec, ["linreg", "numba", "prefect"]))
model = mlflow.pyfunc.load_model("model")
assert model.predict(model.input_example, {"interval": 0.9, "explain": True}).upper[0] > 0
"""
    subprocess.run(["python", "-c", loading], env=variables, check=True)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = f"mlflow models serve -m model --env-manager local -h 127.0.0.1 -p {port}".split()
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
    with subprocess.Popen(serve, env=variables, start_new_session=True) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    client.get("/ping")
                    break
                time.sleep(0.2)
            records, split = (rows.to_json(orient=each) for each in ("records", "split"))
            for request in (
                {"content": text, "headers": {"content-type": "text/csv"}},
                {"json": {"dataframe_records": json.loads(records)}},
                {"json": {"dataframe_split": json.loads(split)}},
                {"json": {"inputs": json.loads(records)}},
            ):
                found = client.post("/invocations", **request).json()["predictions"]
                np.testing.assert_allclose(found, expected, rtol=1e-12)
            refused = client.post("/invocations", json={"dataframe_records": [{"area": 1}]})
            assert (refused.status_code, "has no column" in refused.text) == (400, True)
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_its_signature_refuses_no_raw_rows():
    rows = logged()
    model, expected = mlflow.pyfunc.load_model("model"), Model.load("model.json").predict(rows)
    assert {"city", "area", "rooms"} <= set(model.metadata.get_input_schema().input_names())
    assert model.predict(model.input_example).shape == (1,)
    for given in (
        rows.rename(columns=str.upper),
        rows.astype({"city": "category"}),
        pa.table(rows),
    ):
        np.testing.assert_array_equal(model.predict(given), expected)
    assert list(model.predict(rows, {"flags": True})) == ["prediction", "flags"]
    with pytest.raises(InputError, match="has no column 'area'"):
        model.predict(rows.drop(columns="area"))


def test_one_row_is_predicted_as_it_is_in_a_table():
    rows = logged("--shape=auto").assign(unused=object())
    rows.loc[1:4, "city"] = [" Lyon", "TRUE", "12.0", "porto"]
    model = Model.load("model.json")
    expected = model.predict(rows)
    for at, record in enumerate(rows.to_dict("records")):
        for given in (record, [record], rows[at : at + 1]):
            np.testing.assert_allclose(model.predict(given), expected[at : at + 1], rtol=1e-12)


def test_versions_share_one_copy_of_the_source(api):
    for rows in (300, 400):
        linreg_flows.train(save(houses(rows)), target="price", solvers="analytic", shape="linear")
    first, second = Path("mlruns").rglob(pyfunc.CODE_FILE)
    assert first.samefile(second)
