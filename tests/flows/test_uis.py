"""`linreg schedule` and `linreg ui` side by side, driven from a real browser."""

import contextlib
import json
import re
import shutil
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from linreg_tasks.workspace import is_dead
from stack import (
    deliver,
    ended,
    flow_run,
    interrupt,
    mlflow_client,
    of_run,
    process,
    read_prefect,
    respelled,
    start_run,
    task_graph,
    tracked_as,
    wait_until,
)
from support import free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

OPTIONS = ("days", "--target", "price", "--features", "area,city", "--solvers", "analytic")
ENDLESS = {"solvers": ["gd"], "precondition": "none", "learning_rate": 1e-30, "max_epochs": 10**9}


@pytest.fixture(scope="module")
def running(empty_stores, tmp_path_factory):
    """The schedule starts first, so the UI's own port leads to a server that it did not start."""
    root, port = shutil.copytree(empty_stores, tmp_path_factory.mktemp("uis") / "w"), free_port()
    with contextlib.ExitStack() as stack:
        with contextlib.chdir(root):
            for day in range(3):
                deliver(day)
            command = ("schedule", *OPTIONS, "--cron", "0 0 29 2 *", "--json")
            schedule = stack.enter_context(process(*command))
            api = json.loads(schedule.stdout.readline())["api"]
            first = start_run(api, "price")
            command = ("ui", "--mlflow-port", 0, "--prefect-port", port, "--json")
            ui = stack.enter_context(process(*command))
        urls = json.loads(ui.stdout.readline())
        assert urls["prefect"] == f"http://127.0.0.1:{port}"
        assert ended(api, first)["state_type"] == "COMPLETED"
        yield SimpleNamespace(root=root, api=api, first=first, **urls)
        interrupt(ui)
        assert httpx.get(f"{api}/health", timeout=60).is_success
        answer = httpx.get(api.replace("/api", "/linreg/mlflow/"), timeout=60)
        assert (answer.status_code, "Run `linreg ui`" in answer.text) == (503, True)
        interrupt(schedule)


@pytest.fixture
def servers(running, monkeypatch):
    monkeypatch.chdir(running.root)
    return running


def choose(page, servers, run_id, action):
    page.goto(f"{servers.prefect}/runs/flow-run/{run_id}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action, exact=True).click()
    dialog = page.get_by_role("alertdialog").or_(page.get_by_role("dialog"))
    with page.expect_response("**/set_state"):
        dialog.get_by_role("button", name=re.compile("Cancel Flow Run|Retry")).click()


def test_each_ui_leads_to_the_other_and_to_the_report(servers, page):
    [tracked] = tracked_as(mlflow_client(), "price", servers.first)
    page.goto(servers.mlflow)
    expect(page).to_have_url(re.compile(f"#/experiments/{tracked.info.experiment_id}/runs"))
    expect(page.get_by_text("days: 3 files, 000.csv to 002.csv").first).to_be_visible()
    page.get_by_role("link", name=tracked.info.run_name).last.click()
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Report", exact=True).click()
    expect(popup.value.frame_locator("iframe").get_by_text("Promoted").first).to_be_visible()
    popup.value.close()
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Prefect run").click()
    page.close()

    page = popup.value
    expect(page).to_have_url(re.compile(f"/runs/flow-run/{servers.first}"))
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("heading", name="solver-comparison").click()
    page.get_by_role("link", name="MLflow run").click()
    expect(page).to_have_url(re.compile(f"^{servers.mlflow}/#.*/runs/{tracked.info.run_id}"))
    expect(page.get_by_role("link", name="Prefect run")).to_be_visible()
    page.go_back()
    page.get_by_role("link", name="Report", exact=True).click()
    expect(page.frame_locator("iframe").get_by_text("Promoted").first).to_be_visible()


def test_the_form_starts_a_run_with_a_changed_option_while_the_schedule_is_paused(servers, page):
    [deployment] = read_prefect(servers.api, "deployments")
    httpx.post(f"{servers.api}/deployments/{deployment['id']}/pause_deployment").raise_for_status()
    page.goto(f"{servers.prefect}/deployments/deployment/{deployment['id']}/run")
    expect(page.get_by_label("Target")).to_have_value("price")
    expect(page.get_by_role("switch", name="Intercept")).to_be_checked()
    expect(page.get_by_text("Columns to leave out.")).to_be_visible()
    page.get_by_label("L2").fill("1e30")
    page.get_by_role("spinbutton", name="Seed").fill("7")
    page.get_by_label("Window").fill("3d")
    page.get_by_label("Window").fill("")
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    run = ended(servers.api, created.value.json()["id"])
    assert run["state_type"] == "COMPLETED", run["state"]
    client = mlflow_client()
    [tracked] = tracked_as(client, "price", run["id"])
    params = tracked.data.params
    assert (params["l2"], params["seed"], params["intercept"]) == ("1e+30", "7", "True")
    assert "window" not in params
    page.goto(f"{servers.mlflow}/#/models/price/versions/{tracked.data.tags['version']}")
    expect(
        page.get_by_text(re.compile(r"Not promoted; the champion, version \d, was kept"))
    ).to_be_visible()


def test_a_blocked_run_fires_an_automation_and_is_retried(servers, page):
    api = servers.api
    trigger = {"type": "event", "expect": ["prefect.flow-run.Failed"], "posture": "Reactive"}
    automation = {"name": "on failure", "trigger": trigger, "actions": [{"type": "do-nothing"}]}
    httpx.post(f"{api}/automations/", json=automation, timeout=60).raise_for_status()
    deliver(3, respelled)
    run_id = start_run(api, "price")
    assert ended(api, run_id)["state"]["message"].startswith("days/003.csv: column 'city'")
    assert task_graph(api, run_id, "watch the champion")["check new data"][0] == "FAILED"

    def has_fired():
        fired = {"event": {"name": ["prefect.automation.action.executed"]}}
        return read_prefect(api, "events", filter=fired)["events"]

    wait_until(has_fired, pause=0.3)
    deliver(3)
    choose(page, servers, run_id, "Retry")
    run = ended(api, run_id, attempts=2)
    assert run["state_type"] == "COMPLETED", run["state"]
    decisions = [
        each.data.tags["decision"] for each in tracked_as(mlflow_client(), "price", run_id)
    ]
    assert decisions == ["promoted", "blocked"]


def test_cancel_stops_a_run_and_the_one_behind_it_starts(servers, page):
    api = servers.api
    endless = start_run(api, "price", name="endless", **ENDLESS)

    def is_fitting():
        return any(task["name"] == "fit gd" for task in of_run(api, "task_runs", endless))

    wait_until(is_fitting, 240, 0.3)
    [owner] = (tag for tag in flow_run(api, endless)["tags"] if tag.startswith("owner:"))
    waiting = start_run(api, "price", name="waiting")
    choose(page, servers, endless, "Cancel")
    assert ended(api, endless)["state_type"] == "CANCELLED"
    # Prefect's own last resort comes after 30 s.
    wait_until(lambda: is_dead(owner.removeprefix("owner:")), 20)
    assert ended(api, waiting)["state_type"] == "COMPLETED"
    names = {model.name for model in mlflow_client().search_registered_models()}
    assert names == {"price", "waiting"}


def test_both_ports_refuse_other_sites(servers):
    for url in (f"{servers.prefect}/api/health", f"{servers.api}/health"):
        assert httpx.get(url, headers={"Origin": servers.prefect}, timeout=60).is_success
        for foreign in (
            {"Origin": "https://other.example"},
            {"Origin": servers.mlflow},
            {"Host": servers.mlflow.removeprefix("http://")},
            {"Host": f"other.example:{servers.prefect.rpartition(':')[2]}"},
        ):
            assert httpx.get(url, headers=foreign, timeout=60).status_code == 403
