"""Which files make up an Iceberg snapshot. pyiceberg's own planning refuses equality deletes."""

from collections import defaultdict
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry, ManifestFile
from pyiceberg.table import Table
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.types import (
    DateType,
    DecimalType,
    DoubleType,
    IntegerType,
    LongType,
    NestedField,
    PrimitiveType,
    StringType,
    TimestampType,
    TimestamptzType,
)

from sentinel_dagster.engines.abilities import ColumnStatistics, Part
from sentinel_dagster.engines.dialect import DAY
from sentinel_dagster.errors import SentinelError

_MOST_ENTRIES = 50_000


@dataclass(frozen=True)
class DataPart(Part):
    entry: ManifestEntry
    position_deletes: tuple[DataFile, ...]
    equality_deletes: tuple[ManifestEntry, ...]


def scope(file: DataFile, table: Table) -> str:
    """The partition in which a delete file applies. Empty for one that applies in all."""
    if table.specs()[file.spec_id].is_unpartitioned():
        return ""
    return repr((file.spec_id, [file.partition[position] for position in range(len(file.partition))]))


def bounds(part: DataPart, field: NestedField) -> tuple[Any, Any] | None:
    """As its manifest has them. Text is given as bytes."""
    file, column = part.entry.data_file, field.field_id
    low, high = ((known or {}).get(column) for known in (file.lower_bounds, file.upper_bounds))
    if low is None or high is None or (file.null_value_counts or {}).get(column) != 0:
        return None
    if isinstance(field.field_type, IntegerType | LongType):
        return int.from_bytes(low, "little", signed=True), int.from_bytes(high, "little", signed=True)
    return (low, high) if isinstance(field.field_type, StringType) else None


def statistics(part: DataPart, field: NestedField) -> ColumnStatistics:
    file, column, kind = part.entry.data_file, field.field_id, field.field_type
    nulls = (file.null_value_counts or {}).get(column)
    low, high = ((known or {}).get(column) for known in (file.lower_bounds, file.upper_bounds))
    has_order = isinstance(
        kind, (IntegerType, LongType, DoubleType, DecimalType, DateType, TimestampType, TimestamptzType)
    )
    if low is None or high is None or not has_order or not isinstance(kind, PrimitiveType):
        return ColumnStatistics(nulls)
    values: list[Any] = [from_bytes(kind, bound) for bound in (low, high)]
    if any(value != value for value in values):  # An old writer's NaN.
        return ColumnStatistics(nulls)
    return ColumnStatistics(nulls, *(value * DAY if isinstance(kind, DateType) else value for value in values))


class Manifests:
    """Remembers manifests, which never change, so that a scan reads only the new ones."""

    def __init__(self) -> None:
        self._entries: dict[str, list[ManifestEntry]] = {}

    def _read(self, manifest: ManifestFile, table: Table) -> list[ManifestEntry]:
        if (known := self._entries.get(manifest.manifest_path)) is None:
            known = self._entries[manifest.manifest_path] = manifest.fetch_manifest_entry(table.io)
        return known

    def parts(self, table: Table, snapshot: Snapshot, schema_token: str) -> list[DataPart]:
        if sum(map(len, list(self._entries.values()))) > _MOST_ENTRIES:
            self._entries = {}
        data: list[ManifestEntry] = []
        by_position = DeleteFileIndex()
        by_equality: dict[str, list[ManifestEntry]] = defaultdict(list)
        for manifest in snapshot.manifests(table.io):
            for entry in self._read(manifest, table):
                file = entry.data_file
                if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN) or file.key_metadata:
                    what = "encrypted" if file.key_metadata else file.file_format.name
                    raise SentinelError(
                        f"The Iceberg table {'.'.join(table.name())} has {what} files. Sentinel reads plain Parquet "
                        "only: rewrite them, or compare the table through an engine that reads them."
                    )
                if file.content == DataFileContent.DATA:
                    data.append(entry)
                elif file.content == DataFileContent.POSITION_DELETES:
                    by_position.add_delete_file(entry, file.partition)
                else:
                    by_equality[scope(file, table)].append(entry)

        parts = []
        for entry in data:
            file, sequence = entry.data_file, entry.sequence_number or 0
            positions = sorted(by_position.for_data_file(sequence, file, file.partition), key=lambda f: f.file_path)
            equalities = [
                delete
                for partition in sorted({"", scope(file, table)} if by_equality else ())
                for delete in by_equality.get(partition, ())
                if (delete.sequence_number or 0) > sequence
            ]
            files = [file, *positions, *(delete.data_file for delete in equalities)]
            token = repr([schema_token, *sorted((each.file_path, each.file_size_in_bytes) for each in files)])
            token = sha256(token.encode()).hexdigest()
            parts.append(DataPart(token, file.record_count, entry, tuple(positions), tuple(equalities)))
        return parts
