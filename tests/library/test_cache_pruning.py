"""The cache forgets what has not been used for thirty days."""

import os
import time
from pathlib import Path

from linreg.summaries.cache import Cache
from support import houses, ingested, save


def age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86_400,) * 2)


def entries(pattern="*"):
    return set(Path("cache").glob(f"v*/{pattern}"))


def test_only_entries_unused_for_thirty_days_go():
    cache = Cache(Path("cache"))
    for key, days in {"old": 31, "recent": 29, "read": 31, "kept": 31}.items():
        cache.put(key, key)
        age(entries(key), days)
    Path("cache/v0").mkdir()
    for path in (Path("cache/v0/outdated"), Path("cache/notes.txt")):
        path.touch()
        age([path], 31)
    assert cache.get("read", str) == "read"
    cache.keep("kept")
    cache.prune()
    assert {path.name for path in entries()} == {"recent", "read", "kept"}
    assert Path("cache/notes.txt").exists()


def test_a_table_in_use_keeps_its_entries_and_an_abandoned_one_loses_them():
    ingested(save(houses(), "used/t.csv"), cache="cache")
    used = entries()
    ingested(save(houses(seed=1), "abandoned/t.csv"), cache="cache")
    abandoned = entries() - used
    age(entries(), 31)
    ingested("used/t.csv", cache="cache")
    Cache(Path("cache")).prune()
    assert abandoned
    assert not entries() & abandoned
    assert entries() >= used
