"""Defaults for Prefect and MLflow, set by a command or a run and by no import. Users' own win."""

import logging
import os

_DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    # By default, one call to a dead MLflow server takes four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",
}


def apply_defaults() -> set[str]:
    """Gives the names of the variables that it set."""
    unset = _DEFAULTS.keys() - os.environ.keys()
    os.environ.update({name: _DEFAULTS[name] for name in unset})
    return unset


def team_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def quieten_mlflow() -> None:
    """For after its import, which resets its loggers."""
    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    # It logs a traceback for each database error that it then raises.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
