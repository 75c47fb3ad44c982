"""Libraries that only some users need, and so are installed as extras."""

from importlib import import_module
from typing import Any

from linreg.base.errors import InputError


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says how to install the extra that `purpose` needs."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'{purpose} needs the {extra} extra: pip install ".[{extra}]" in the linreg clone'
        ) from None
