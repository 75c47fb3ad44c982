"""From the locations that a user gives to partitions, of whatever kind."""

from collections.abc import Iterable, Sequence

from linreg.base.errors import InputError, redact
from linreg.base.settings import Reading
from linreg.sources import frames
from linreg.sources.databases.addresses import address_of
from linreg.sources.databases.snapshot import take_snapshot
from linreg.sources.delta import delta_files
from linreg.sources.files import find_files, naming_faults
from linreg.sources.iceberg import iceberg_files
from linreg.sources.lakes import log_of
from linreg.sources.locations import resolve
from linreg.sources.partition import Partition

_LAKES = {"_delta_log": delta_files, "metadata": iceberg_files}


def discover(locations: Iterable[str], options: Reading | None = None) -> list[Partition]:
    """Each once, in a stable order. A database is read here, and never again."""
    options = options or Reading()
    addresses = {location: address_of(location) for location in locations}
    databases = {each.label: each for each in addresses.values() if each}
    if (options.table or options.query) and not databases:
        raise InputError(
            "`table` and `query` are for a database: postgresql://..., or a SQLite or DuckDB file"
        )
    others = {each: _table(each) for each, address in addresses.items() if not address}
    files = [location for location, parts in others.items() if not parts]
    found = find_files(files) if files or not addresses else []
    found += {part.label: part for parts in others.values() for part in parts}.values()
    return found + [take_snapshot(address, options) for address in databases.values()]


def _table(location: str) -> Sequence[Partition]:
    """The parts of a frame or a lake table. Plain files give none."""
    if location.startswith(frames.SCHEME):
        return [frames.lent(location)]
    with naming_faults(redact(location), "://" not in location):
        place = resolve(location)
        if (read := _LAKES.get(log_of(place))) is None:
            return []
        if read is delta_files and place.scheme and {"?", "@"} & set(location):
            raise InputError(
                f"{place.label(place.root)} is a Delta Lake table, which takes its endpoint and "
                "credentials only from the environment, such as AWS_ENDPOINT_URL"
            )
        if not (parts := read(place)):
            raise InputError(f"{redact(location)} has no rows")
        return parts
