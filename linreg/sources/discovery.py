"""From the locations that a user gives to partitions, of whatever kind."""

from collections.abc import Iterable

from linreg.base.errors import InputError
from linreg.base.settings import Reading
from linreg.sources.databases.addresses import address_of
from linreg.sources.databases.snapshot import take_snapshot
from linreg.sources.files import find_files
from linreg.sources.partition import Partition


def discover(locations: Iterable[str], options: Reading | None = None) -> list[Partition]:
    """Each once, in a stable order. A database is read here, and never again."""
    options = options or Reading()
    addresses = {location: address_of(location) for location in locations}
    databases = {each.label: each for each in addresses.values() if each}
    if (options.table or options.query) and not databases:
        raise InputError(
            "`table` and `query` are for a database: postgresql://..., or a SQLite or DuckDB file"
        )
    files = [location for location, address in addresses.items() if not address]
    found = find_files(files) if files or not databases else []
    return found + [take_snapshot(address, options) for address in databases.values()]
