"""Real Prefect and MLflow servers, and the command as a real process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pandas as pd
import psutil
from distributed import LocalCluster
from mlflow import MlflowClient

from support import free_port, houses, linreg, save

BIN = Path(sys.executable).parent
SECRET = "hunter2secret"


def train(data="table.csv", *options, target="price"):
    return linreg("train", data, "--target", target, "--json", *options)


def quick(data="table.csv", *options):
    return train(data, "--solvers", "analytic", *options)


def deliver(day, change=None, rows=200):
    table = houses(rows, day, pd.Timestamp("2024-01-01") + pd.Timedelta(days=day), 1)
    return save(change(table) if change else table, f"days/{day:03}.csv")


def mlflow_client(uri=None):
    uri = uri or f"sqlite:///{Path('mlruns/mlflow.db').resolve()}"
    return MlflowClient(uri, uri)


def ask_prefect(method, url, body=None):
    """Its server answers 503 while SQLite is locked, and its own client then asks again too."""
    for _ in range(10):
        answer = httpx.request(method, url, json=body, timeout=60)
        if answer.status_code != 503:
            break
        time.sleep(0.5)
    return answer.raise_for_status().json()


def read_prefect(api, what, **body):
    return ask_prefect("POST", f"{api}/{what}/filter", body)


def start_run(api, deployment, **parameters):
    """Asks for a run of the deployment of this name, now. Gives its id."""
    found = ask_prefect("GET", f"{api}/deployments/name/linreg-train/{deployment}")
    body = {"state": {"type": "SCHEDULED"}, "parameters": parameters}
    return ask_prefect("POST", f"{api}/deployments/{found['id']}/create_flow_run", body)["id"]


def flow_run(api, run_id):
    return ask_prefect("GET", f"{api}/flow_runs/{run_id}")


def ended(api, run_id, attempts=1):
    def has_ended():
        run = flow_run(api, run_id)
        is_final = run["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        is_stopped = run["state_type"] in ("CRASHED", "CANCELLED")
        return is_final and (is_stopped or run["run_count"] >= attempts) and run

    return wait_until(has_ended, 240, 0.3)


def of_run(api, what, run_id):
    return read_prefect(api, what, flow_runs={"id": {"any_": [run_id]}})


def task_graph(api, run_id, last):
    """Each task's state and the tasks that it depends on, once the server has the `last`."""

    def settled():
        tasks = of_run(api, "task_runs", run_id)
        is_over = all(task["state_type"] in ("COMPLETED", "FAILED") for task in tasks)
        return is_over and any(task["name"] == last for task in tasks) and tasks

    tasks = wait_until(settled)
    names = {task["id"]: task["name"] for task in tasks}
    return {
        task["name"]: (
            task["state_type"],
            {names[each["id"]] for inputs in task["task_inputs"].values() for each in inputs},
        )
        for task in tasks
    }


def tracked_as(client, experiment, flow_run_id):
    """The MLflow runs of a flow run, newest first."""
    found = client.get_experiment_by_name(experiment).experiment_id
    return client.search_runs([found], f"tags.`prefect.flow_run_id` = '{flow_run_id}'")


def respelled(table):
    """A delivery that the checks block."""
    return table.assign(city=table.city.str.lower())


def wait_until(condition, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if found := condition():
                return found
        time.sleep(pause)
    raise AssertionError(f"{condition.__name__} did not come true in {seconds} s")


@contextlib.contextmanager
def process(*arguments, program="linreg", **variables):
    """Runs a program with the embedded defaults, and ends it and its children afterwards."""
    env = {
        name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"
    } | variables
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    child = subprocess.Popen([BIN / program, *map(str, arguments)], env=env, **output)
    try:
        yield child
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in descendants(child) if child.poll() is None else []:
                each.kill()
        child.kill()
        child.wait()


def descendants(child):
    return psutil.Process(child.pid).children(recursive=True)


def interrupt(child, how=signal.SIGINT):
    """Sends the signal, and requires the process and all that it started to be gone in 5 s."""
    started = descendants(child)
    child.send_signal(how)
    child.wait(5)

    def all_gone():
        with contextlib.suppress(psutil.NoSuchProcess):
            return not any(each.is_running() and each.status() != "zombie" for each in started)

    wait_until(all_gone, 5)


def dask_cluster(workers, threads=None):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


@contextlib.contextmanager
def answering(respond):
    """A server whose status is `respond(path, body)`. Gives its host and port."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(respond(self.path, body))
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_POST = do_CONNECT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@contextlib.contextmanager
def mlflow_server(folder):
    port = free_port()
    store = (
        "--backend-store-uri",
        f"sqlite:///{folder}/mlflow.db",
        "--artifacts-destination",
        f"{folder}/files",
    )
    with process(
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
        "--uvicorn-opts",
        "--no-access-log",
        *store,
        program="mlflow",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    ) as server:
        wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success)
        yield f"http://127.0.0.1:{port}", server
