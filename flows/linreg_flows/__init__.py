"""The Prefect flow, its schedules and servers, and the command line."""

from typing import TYPE_CHECKING, Any

import linreg_tasks  # noqa: F401  (switches telemetry off before Prefect is imported)

if TYPE_CHECKING:
    from linreg_flows.pipeline import BlockedError
    from linreg_flows.training import train

__all__ = ["BlockedError", "train"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that commands without a flow start without Prefect.
    if name not in __all__:
        raise AttributeError(f"module 'linreg_flows' has no attribute {name!r}")
    from linreg_flows import training

    return getattr(training, name)
