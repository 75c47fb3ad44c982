"""The Prefect flow, its schedules and servers, and the command line."""

import os
from typing import TYPE_CHECKING, Any

from linreg_tasks.environment import apply_defaults

if TYPE_CHECKING:
    from linreg_flows.pipeline import BlockedError
    from linreg_flows.training import train

__all__ = ["BlockedError", "train"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that commands without a flow start without Prefect.
    if name not in __all__:
        raise AttributeError(f"module 'linreg_flows' has no attribute {name!r}")
    added = apply_defaults()  # importing Prefect would otherwise send a usage event
    try:
        from linreg_flows import training
    finally:
        for variable in added:
            del os.environ[variable]
    return getattr(training, name)
