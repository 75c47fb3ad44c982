"""The workspace's MLflow UI, as one light process. Its order is the store's URI."""

import json
import os
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import HTMLResponse

from linreg_flows.servers import serving

# Only the browser knows which page is asked for, and it keeps the choice of view and panels.
_LANDING = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
if (!location.hash) history.replaceState(null, "", %s);
</script></head>"""


def main() -> None:
    orders, workspace = serving.follow_parent(), serving.workspace()
    uri = orders.get()
    os.environ |= {
        "_MLFLOW_SERVER_FILE_STORE": uri,
        "_MLFLOW_SERVER_REGISTRY_STORE": uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": (workspace.mlruns / "artifacts").as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with serving.reporting(workspace.folder() / "mlflow-ui.log") as pipe:
        from mlflow.server.fastapi_app import create_fastapi_app

        serving.serve(_opening_on_runs(create_fastapi_app(), uri), pipe)


def _opening_on_runs(app: serving.App, uri: str) -> serving.App:
    """MLflow itself opens on its view for language models."""
    from mlflow import MlflowClient, server

    index = Path(server.__file__).parent / server.REL_STATIC_DIR / "index.html"

    def front_page() -> HTMLResponse:
        client, page = MlflowClient(uri, uri), "#/experiments"
        experiments = [each.experiment_id for each in client.search_experiments()]
        if latest := client.search_runs(experiments, max_results=1):
            page += f"/{int(latest[0].info.experiment_id)}/runs"
        html = index.read_text("utf-8").replace("</head>", _LANDING % json.dumps(page))
        headers = {"Cache-Control": "no-store", "X-Frame-Options": "SAMEORIGIN"}
        return HTMLResponse(html, headers=headers)

    async def opened(scope: Any, receive: Any, send: Any) -> None:
        is_front = scope["type"] == "http" and (scope["method"], scope["path"]) == ("GET", "/")
        answer = await run_in_threadpool(front_page) if is_front and index.exists() else app
        await answer(scope, receive, send)

    return opened


if __name__ == "__main__":
    main()
