"""The work that no single copy's scan does: what `sentinel scan` and the catalog's sensor and job run."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.discovery.phantoms import find_phantoms
from sentinel_dagster.engines import list_tables
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub import events as catalog_events
from sentinel_dagster.integrations.datahub import sync as telling
from sentinel_dagster.integrations.datahub.declared import read_declared, with_declared
from sentinel_dagster.loop import chores
from sentinel_dagster.loop.gate import is_outdated
from sentinel_dagster.model import Progress, quietly

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

_CATALOG_EVERY = timedelta(minutes=5)
_SEARCH_EVERY = timedelta(hours=1)


def follow_catalog(loop: "Loop", *, patiently: bool = False) -> list[str]:
    """Take in what has changed in DataHub. Returns what failed. `patiently` does all but events only now and then."""
    if not loop.settings.datahub:
        return []
    problems = []
    if loop.settings.datahub.poll_events:
        try:
            catalog_events.poll(loop)
        except SentinelError as error:
            problems.append(f"DataHub's change events could not be read. {error}")
    if not patiently or chores.is_time(loop, "catalog", _CATALOG_EVERY):
        problems += read_declared(loop)
        catalog_events.reconsider(loop)
        telling.retell(loop)
        chores.note(loop, "catalog")
    return problems


def search(loop: "Loop", progress: Progress = quietly) -> list[str]:
    chores.note(loop, "search", tables=_local_tables(loop))
    return find_phantoms(with_declared(loop), progress)


def is_search_due(loop: "Loop") -> bool:
    """Listing a warehouse can wake it, so that waits for the hour. A file's tables are seen at once."""
    if not loop.settings.find_phantoms:
        return False
    with loop.ledger.read() as tx:
        last = tx.memos.get(kind="upkeep", subject="search")
    if last is None or chores.is_time(loop, "search", _SEARCH_EVERY):
        return True
    return any(last.facts["tables"].get(name) != tables for name, tables in _local_tables(loop).items())


def due_copies(loop: "Loop") -> Iterator[str]:
    """Of those that DataHub declares. They have no asset checks, since loading definitions asks DataHub nothing."""
    wider = with_declared(loop)
    for name in sorted(wider.settings.copies.keys() - loop.settings.copies.keys()):
        with loop.ledger.read() as tx:
            scan = tx.scans.get(copy=name)
        if scan and scan.error and tx.now - scan.started_at < _CATALOG_EVERY:
            continue
        with suppress(SentinelError):
            versions = wider.versions.of(wider.settings.copies[name])
            # Hourly all the same, as a schedule would, for a table that has no version.
            is_recent = scan and tx.now - scan.started_at < _SEARCH_EVERY
            is_same = is_recent and scan and (versions.source, versions.copy) == scan.versions
            if is_same and not is_outdated(scan, wider.settings.copies[name], None, tx.now):
                continue
        yield name


def _local_tables(loop: "Loop") -> dict[str, list[str]]:
    found = {}
    for name, connection in loop.settings.connections.items():
        if connection.file and loop.settings.find_phantoms:
            with suppress(SentinelError):
                listed = list_tables(loop.settings.with_connection_option("lock_timeout", timedelta(0)), name)
                found[name] = [str(table.name) for table in listed]
    return found
