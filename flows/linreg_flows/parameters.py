"""What Prefect stores of a run's parameters: no credentials, and less than its limit of 512 kB."""

import json
from collections.abc import Sequence
from typing import Any

from prefect import get_client
from prefect.blocks.system import Secret
from prefect.client.schemas import filters
from prefect.client.schemas.actions import ArtifactCreate

from linreg.base.errors import ServiceError, redact
from linreg.base.storage import digest

_LIST_BYTES = 32_000
_SHOWN = 20
_BLOCK = "prefect-secret://"
_ARTIFACT = "prefect-artifact://"


def for_display(value: Any) -> Any:
    """A run that is called directly has its arguments, so the stored ones are only looked at."""
    if isinstance(value, dict):
        return {
            key: (_hidden if key == "notify" else for_display)(each) for key, each in value.items()
        }
    if isinstance(value, list):
        if len(value) > _SHOWN and _is_long(value):
            value = [*value[:_SHOWN], f"and {len(value) - _SHOWN:,} more"]
        return [for_display(each) for each in value]
    return redact(value) if isinstance(value, str) else value


def _hidden(urls: Any) -> Any:
    if isinstance(urls, list):
        return list(map(_hidden, urls))
    return urls if urls is None or str(urls).startswith(_BLOCK) else "***"


def lock_away(urls: Sequence[str], name: str) -> list[str]:
    """Puts a schedule's URLs into a Secret block, and gives what its runs find them by."""
    value: Any = {"urls": list(urls)}
    block = f"linreg-notify-{digest(name)[:12]}"
    Secret(value=value).save(block, overwrite=True, _sync=True)  # type: ignore[call-arg]
    return [_BLOCK + block]


def unlocked(urls: Sequence[str]) -> list[str]:
    """What `lock_away` was given. Any other URL stands for itself."""
    found: list[str] = []
    for url in urls:
        if url.startswith(_BLOCK):
            block: Any = Secret.load(url.removeprefix(_BLOCK), _sync=True)  # type: ignore[call-arg]
            found += block.get()["urls"]
        else:
            found.append(url)
    return found


def deposit(data: list[str]) -> list[str]:
    """A deployment needs every path. A long list becomes an artifact, which any worker can read."""
    if not _is_long(data):
        return data
    key = f"linreg-data-{digest(data)}"
    if _deposited(key) is None:
        about = "The data of a linreg schedule. Its runs need this artifact."
        table = json.dumps([{"data": location} for location in data])
        artifact = ArtifactCreate(key=key, type="table", description=about, data=table)
        with get_client(sync_client=True) as client:
            client.create_artifact(artifact)
    return [_ARTIFACT + key]


def withdraw(data: list[str]) -> list[str]:
    """What `deposit` was given. Any other location stands for itself."""
    found: list[str] = []
    for location in data:
        if not location.startswith(_ARTIFACT):
            found.append(location)
        elif listed := _deposited(location.removeprefix(_ARTIFACT)):
            found += listed
        else:
            raise ServiceError(
                f"the list of files {location} was deleted; run `linreg schedule` again"
            )
    return found


def _deposited(key: str) -> list[str] | None:
    by_key = filters.ArtifactFilter(key=filters.ArtifactFilterKey(any_=[key]))
    with get_client(sync_client=True) as client:
        found = client.read_artifacts(artifact_filter=by_key, limit=1)
    return [row["data"] for row in json.loads(str(found[0].data))] if found else None


def _is_long(values: list[Any]) -> bool:
    return len(json.dumps(values)) > _LIST_BYTES
