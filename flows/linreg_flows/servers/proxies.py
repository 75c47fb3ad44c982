"""Keeps calls to the workspace's own server away from the user's proxy."""

import contextlib
import os
from collections.abc import Iterator
from urllib.parse import urlsplit
from urllib.request import getproxies


@contextlib.contextmanager
def bypassed_for(url: str) -> Iterator[None]:
    """Exempts one host and port, so every other server is still reached through the proxy.

    Prefect's HTTP and websocket clients take proxies from the environment alone, and so do the
    processes of scheduled runs and local Dask workers. Of the two spellings, `no_proxy` wins.
    """
    proxies, address = getproxies(), urlsplit(url).netloc
    exempt, before = proxies.pop("no", ""), os.environ.get("no_proxy")
    if not proxies or exempt == "*":
        yield
        return
    os.environ["no_proxy"] = f"{exempt},{address}".lstrip(",")
    try:
        yield
    finally:
        # A run on another thread may have added its own address since.
        entries = os.environ.pop("no_proxy", "").split(",")
        rest = ",".join(each for each in entries if each != address)
        if (restored := before if rest == exempt else rest) is not None:
            os.environ["no_proxy"] = restored
