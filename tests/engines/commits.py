"""Commits that Spark and Flink make and pyiceberg can't, written by Iceberg's specification."""

import json
import struct
import zlib
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestEntry
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyroaring import BitMap


class _DeleteManifest(manifest.ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def data_paths(table):
    """Oldest first."""
    entries = [e for m in table.current_snapshot().manifests(table.io) for e in m.fetch_manifest_entry(table.io)]
    return [e.data_file.file_path for e in sorted(entries, key=lambda e: e.sequence_number) if not e.data_file.content]


def _new_path(table):
    return Path(table.location().removeprefix("file://"), f"{uuid4()}.file")


def _described(table, path, count, content, partition=(), file_format=FileFormat.PARQUET, spec_id=None, **more):
    file = DataFile.from_args(
        content=content,
        file_path=f"file://{path}",
        file_format=file_format,
        partition=Record(*partition),
        record_count=count,
        file_size_in_bytes=path.stat().st_size,
        **more,
    )
    file.spec_id = table.spec().spec_id if spec_id is None else spec_id
    return file


def parquet_file(table, rows, ids, content=DataFileContent.DATA, **more):
    fields = [field.with_metadata({"PARQUET:field_id": str(n)}) for field, n in zip(rows.schema, ids, strict=True)]
    pq.write_table(rows.cast(pa.schema(fields)), path := _new_path(table))
    return _described(table, path, len(rows), content, **more)


def import_file(table, rows):
    """As Spark's `add_files` does. pyiceberg's own refuses a file whose columns differ from the table's."""
    pq.write_table(rows, path := _new_path(table))
    with table.transaction() as change:
        change.set_properties({"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()})
        with change.update_snapshot().fast_append() as append:
            append.append_data_file(_described(table, path, len(rows), DataFileContent.DATA))


@contextmanager
def metadata_of(table):
    """To edit in place."""
    path = Path(table.metadata_location.removeprefix("file://"))
    yield (metadata := json.loads(path.read_text()))
    path.write_text(json.dumps(metadata))


def position_deletes(table, path, positions, **more):
    rows = pa.table({"file_path": [path] * len(positions), "pos": positions})
    return parquet_file(table, rows, [2147483546, 2147483545], DataFileContent.POSITION_DELETES, **more)


def equality_deletes(table, columns, **more):
    ids = [table.schema().find_field(name).field_id for name in columns]
    return parquet_file(table, pa.table(columns), ids, DataFileContent.EQUALITY_DELETES, equality_ids=ids, **more)


def deletion_vector(table, path, positions):
    vector = b"\xd1\xd3\x39\x64" + struct.pack("<qi", 1, 0) + BitMap(positions).serialize()
    blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    about = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    about |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": path}}
    footer = json.dumps({"blobs": [about]}).encode()
    (file := _new_path(table)).write_bytes(
        b"PFA1" + blob + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1"
    )
    return _described(table, file, len(positions), DataFileContent.POSITION_DELETES, file_format=FileFormat.PUFFIN)


def commit(table, *files, operation=Operation.OVERWRITE):
    """Add the files in one snapshot. A `replace` keeps none of the old ones."""
    parent, number, sequence = (
        table.current_snapshot(),
        table.metadata.new_snapshot_id(),
        table.metadata.next_sequence_number(),
    )
    manifests = [] if operation is Operation.REPLACE else parent.manifests(table.io)
    for file in files:
        kind = _DeleteManifest if file.content else manifest.ManifestWriterV2
        output = table.io.new_output(f"file://{_new_path(table)}")
        with kind(table.specs()[file.spec_id], table.schema(), output, number, "deflate") as writer:
            writer.add(ManifestEntry.from_args(status=1, snapshot_id=number, data_file=file))
        manifests.append(writer.to_manifest_file())
    listing = table.io.new_output(f"file://{_new_path(table)}")
    with manifest.write_manifest_list(2, listing, number, parent.snapshot_id, sequence, "deflate") as writer:
        writer.add_manifests(manifests)
    snapshot = Snapshot(
        snapshot_id=number,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=listing.location,
        summary=Summary(operation),
        schema_id=table.schema().schema_id,
    )
    updates = (
        AddSnapshotUpdate(snapshot=snapshot),
        SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=number),
    )
    table.catalog.commit_table(table, (), updates)
    table.refresh()
