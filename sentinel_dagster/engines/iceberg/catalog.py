"""Loads a connection's catalog, and reads a table's commits, rollbacks and schema changes from its metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot, ancestors_of

from sentinel_dagster.engines.abilities import CountedCommit, TableHistory
from sentinel_dagster.engines.iceberg.config import IcebergConnection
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
    if is_path and options.get("type", "sql") == "sql":
        options["warehouse"] = f"file://{root / Path(options['warehouse'].removeprefix('file:')).expanduser()}"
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
