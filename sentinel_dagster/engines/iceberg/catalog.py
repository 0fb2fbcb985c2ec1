"""Loads a connection's catalog, and reads a table's commits, rollbacks and schema changes from its metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import pairwise
from math import inf
from pathlib import Path

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot, ancestors_of

from sentinel_dagster.engines.abilities import CountedCommit, TableHistory
from sentinel_dagster.engines.iceberg.config import IcebergConnection
from sentinel_dagster.engines.iceberg.folders import FolderCatalog
from sentinel_dagster.errors import SentinelError


def load(connection: IcebergConnection, root: Path) -> Catalog:
    options = dict(connection.model_extra or {})
    if connection.catalog_type:
        options["type"] = connection.catalog_type
    if found := connection.sqlite_catalog(root):
        path, options["uri"] = found
        if not path.is_file():
            raise SentinelError(f"The Iceberg catalog {path} does not exist. Check the connection's uri.")
    # A REST catalog's warehouse is a name, not a place.
    is_path = "://" not in options.get("warehouse", "://") and not str(options.get("uri")).startswith("http")
    if is_path and options.get("type", "sql") in ("sql", "hadoop"):
        options["warehouse"] = f"file://{root / Path(options['warehouse'].removeprefix('file:')).expanduser()}"
    if options.get("type") == "hadoop":
        if "warehouse" not in options:
            raise SentinelError("`catalog_type: hadoop` needs `warehouse`, the folder that holds the namespaces.")
        return FolderCatalog(connection.catalog, **options)
    options.setdefault("init_catalog_tables", "false")
    return load_catalog(connection.catalog, **options)


@contextmanager
def translated(subject: object) -> Iterator[None]:
    """Catalogs and file systems raise errors of many libraries."""
    try:
        yield
    except SentinelError:
        raise
    except (exceptions.UnauthorizedError, exceptions.ForbiddenError, exceptions.OAuthError) as error:
        message = f"The catalog refused the login for {subject} ({error}). Check the connection's credentials."
        raise SentinelError(message) from None
    except Exception as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise SentinelError(
            f"{subject} can't be read: {reason.rstrip('.')}. Check the connection's options and the table's files.",
            transient=isinstance(error, OSError) and not isinstance(error, FileNotFoundError | PermissionError),
        ) from None


_MOST_COMMITS = 30


def current_states(metadata: TableMetadata) -> list[tuple[Snapshot, datetime]]:
    """Each snapshot that readers saw, with when it became current. Newest first, and back to the first gap."""
    known = {snapshot.snapshot_id: snapshot for snapshot in metadata.snapshots}
    log = [(entry.snapshot_id, entry.timestamp_ms) for entry in metadata.snapshot_log if entry.snapshot_id in known]
    # Some writers clear the log when they replace a table.
    start = min((known[number].timestamp_ms for number, _ in log), default=inf)
    older = sorted((each for each in known.values() if each.timestamp_ms < start), key=lambda each: each.timestamp_ms)
    states: list[tuple[Snapshot, datetime]] = []
    sequences, latest = {snapshot.sequence_number for snapshot in known.values()}, 0
    for number, at in [*((each.snapshot_id, each.timestamp_ms) for each in older), *log]:
        snapshot, latest = known[number], max(latest, at)
        if states:
            between = range((states[-1][0].sequence_number or 0) + 1, snapshot.sequence_number or 0)
            is_orphan = snapshot.parent_snapshot_id is not None and snapshot.parent_snapshot_id not in known
            if not sequences.issuperset(between) or is_orphan:
                states = []  # An expired snapshot may have been current in between.
        states.append((snapshot, time_of(latest)))
    return states[::-1] if states and states[-1][0].snapshot_id == metadata.current_snapshot_id else []


def history(metadata: TableMetadata) -> TableHistory:
    line = list(ancestors_of(current := metadata.current_snapshot(), metadata))
    alive, abandoned, rolled_back_at = {snapshot.snapshot_id for snapshot in line}, [], None
    for before, after in pairwise(metadata.snapshot_log):
        if before.snapshot_id not in alive and after.snapshot_id in alive:
            undone = ancestors_of(metadata.snapshot_by_id(before.snapshot_id), metadata)
            abandoned = [snapshot for snapshot in undone if snapshot.snapshot_id not in alive]
            # A rollback's entry in the log may carry the old snapshot's time, rather than its own.
            is_own = after.timestamp_ms > before.timestamp_ms
            rolled_back_at = time_of(after.timestamp_ms if is_own else metadata.last_updated_ms)
    return TableHistory(
        tuple(map(_commit, line[:_MOST_COMMITS])),
        0 < len(line) <= _MOST_COMMITS and _is_first(line[-1]),
        tuple(map(_commit, abandoned[:_MOST_COMMITS])),
        rolled_back_at,
        tuple(_schema_changes(metadata)[-_MOST_COMMITS:]),
        time_of(metadata.last_updated_ms) if current and current.schema_id != metadata.current_schema_id else None,
    )


def _is_first(snapshot: Snapshot) -> bool:
    """Expiry may blank a snapshot's parent, but not its sequence number or its counts."""
    commit = _commit(snapshot)
    return snapshot.parent_snapshot_id is None and (snapshot.sequence_number or 0) <= 1 and commit.added == commit.total


def _commit(snapshot: Snapshot) -> CountedCommit:
    summary = snapshot.summary
    counts = (int((summary and summary[f"{name}-records"]) or 0) for name in ("added", "deleted", "total"))
    operation = summary.operation.value if summary else "unknown"
    return CountedCommit(str(snapshot.snapshot_id), time_of(snapshot.timestamp_ms), operation, *counts)


def _schema_changes(metadata: TableMetadata) -> list[tuple[str, str, str]]:
    changes = []
    for before, after in pairwise([*metadata.schemas, metadata.schema()]):
        old, new = ({field.field_id: field for field in schema.fields} for schema in (before, after))
        for number, field in old.items():
            if number not in new:
                changes.append((field.name, "dropped", ""))
            elif new[number].name != field.name:
                changes.append((field.name, "renamed", new[number].name))
            elif new[number].field_type != field.field_type:
                changes.append((field.name, "retyped", str(new[number].field_type)))
        changes += [(field.name, "added", str(field.field_type)) for number, field in new.items() if number not in old]
    return changes


def time_of(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
