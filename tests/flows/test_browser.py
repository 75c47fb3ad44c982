"""The report and both UIs, in a real browser."""

import json
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from stack import interrupt, mlflow_client, process
from support import SOLVERS, houses, save

TARGET = "<i>$价格$</i> [red]**x**"
LEVEL = "<img src=x onerror=alert(1)>"
EMPTY = "[a](b) `c` | _d_"


@pytest.mark.slow
def test_the_report_and_both_uis_tell_the_story_in_the_users_words(workspace, page):
    save(houses().rename(columns={"price": TARGET}).replace("Lyon", LEVEL).assign(**{EMPTY: None}))
    with process("ui", "--mlflow-port", 0, "--prefect-port", 0, "--json") as servers:
        urls = json.loads(servers.stdout.readline())
        with process("train", "table.csv", "--target", TARGET, "--name", "odd") as child:
            terminal, _ = child.communicate(timeout=120)
        assert f"{TARGET}: target" in terminal
        client = mlflow_client()
        experiment = client.get_experiment_by_name("odd").experiment_id
        [parent] = client.search_runs([experiment], "tags.decision = 'promoted'")

        page.goto(Path(terminal.split("Report: ")[1].strip()).resolve().as_uri())
        assert page.locator("h2[id]").all_inner_texts() == [
            "Accuracy",
            "What matters",
            "How each column acts",
            "Errors",
            "Solvers",
            "The data",
        ]
        expect(page.get_by_text(LEVEL).first).to_be_visible()
        expect(page.get_by_text(f"predicted {TARGET}").first).to_be_visible()
        assert page.locator("img, script").count() == 0
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.set_viewport_size({"width": 1500, "height": 1600})

        runs = f"{urls['mlflow']}/#/experiments/{experiment}/runs"
        page.goto(f"{runs}/{parent.info.run_id}")
        expect(page.get_by_text(f"Column '{EMPTY}' is empty").first).to_be_visible()
        expect(page.get_by_text(TARGET).first).to_be_visible()
        page.goto(f"{runs}/{parent.info.run_id}/artifacts/report.html")
        expect(page.frame_locator("iframe").get_by_text("Promoted to champion")).to_be_visible()
        children = client.search_runs([experiment], "tags.solver != ''")
        assert sorted(child.info.run_name for child in children) == sorted(SOLVERS)
        ids = json.dumps([child.info.run_id for child in children])
        page.goto(
            f'{urls["mlflow"]}/#/metric?runs={ids}&metric="loss"&experiments=["{experiment}"]&plot_metric_keys=["loss"]'
        )
        expect(page.locator(".scatterlayer .trace")).to_have_count(2 * 5)  # raw and smoothed
        for solver in SOLVERS:
            expect(page.get_by_role("link", name=solver, exact=True).first).to_be_visible()

        flow_run = parent.data.tags["prefect.flow_run_url"]
        page.goto(flow_run)
        page.get_by_role("tab", name="Task Runs").click()
        for solver in SOLVERS:
            expect(page.get_by_text(f"fit {solver}", exact=True).first).to_be_visible()
        [artifact] = httpx.post(f"{urls['prefect']}/api/artifacts/filter").json()
        page.goto(f"{urls['prefect']}/artifacts/artifact/{artifact['id']}")
        expect(page.get_by_role("cell", name="minibatch")).to_be_visible()
        expect(page.get_by_text(f"Column '{EMPTY}' is empty").first).to_be_visible()

        for url in (f"{urls['mlflow']}/health", f"{urls['prefect']}/api/health"):
            assert url.startswith("http://127.0.0.1:")
            assert httpx.get(url).status_code == 200
            for foreign in (
                {"Origin": "https://other.example"},
                {"Origin": "null"},
                {"Host": "other.example"},
            ):
                assert httpx.get(url, headers=foreign).status_code == 403
        interrupt(servers)
