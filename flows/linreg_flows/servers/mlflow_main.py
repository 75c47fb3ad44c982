"""The workspace's MLflow UI, as one light process. Its order is the store's URI."""

import os

from linreg_flows.servers import serving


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

        serving.serve(create_fastapi_app(), pipe)


if __name__ == "__main__":
    main()
