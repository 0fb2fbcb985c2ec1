"""Gives one Iceberg table another's snapshot, by metadata alone."""

from collections.abc import Iterator

from pyiceberg.table import Table
from pyiceberg.table import update as updates
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

KEEPS_FILES = {"gc.enabled": "false"}
"""So that expiring its snapshots, or dropping it, deletes none of the other table's files."""
_NAME_MAPPING = "schema.name-mapping.default"


def can_share(origin: TableMetadata, target: TableMetadata | None) -> bool:
    """Manifests name a partition spec by its id, and catalogs number specs in order."""
    specs, own = origin.specs(), target.specs() if target else {}
    is_alike = all(own[number] == specs[number] for number in own.keys() & specs.keys())
    is_in_order = sorted(own | specs) == list(range(len(own | specs)))
    same_format = target is None or target.format_version == origin.format_version
    return origin.current_snapshot() is not None and is_alike and is_in_order and same_format


def creating(origin: TableMetadata, staged: TableMetadata) -> Iterator[updates.TableUpdate]:
    """An empty table with the origin's field ids, which creating it in the usual way would assign afresh."""
    yield updates.AssignUUIDUpdate(uuid=staged.table_uuid)
    yield updates.UpgradeFormatVersionUpdate(format_version=origin.format_version)
    yield updates.SetLocationUpdate(location=staged.location)


def sharing(origin: TableMetadata, target: TableMetadata | None, number: int) -> Iterator[updates.TableUpdate]:
    """Make the origin's current snapshot and schema the target's. `number` is the new snapshot's id."""
    snapshot, schemas = origin.current_snapshot(), target.schemas if target else []
    assert snapshot
    schema = next((each for each in schemas if each.as_struct() == origin.schema().as_struct()), None)
    if schema is None:
        schema = origin.schema().model_copy(update={"schema_id": max((s.schema_id for s in schemas), default=-1) + 1})
        yield updates.AddSchemaUpdate(schema_=schema)
    yield updates.SetCurrentSchemaUpdate(schema_id=schema.schema_id)
    for spec_id, spec in sorted(origin.specs().items()):
        if not (target and spec_id in target.specs()):
            yield updates.AddPartitionSpecUpdate(spec=spec)
    yield updates.SetDefaultSpecUpdate(spec_id=origin.default_spec_id)
    if target is None:
        yield updates.AddSortOrderUpdate(sort_order=UNSORTED_SORT_ORDER)
        yield updates.SetDefaultSortOrderUpdate(sort_order_id=-1)
    mapping = {name: value for name, value in origin.properties.items() if name == _NAME_MAPPING}
    yield updates.SetPropertiesUpdate(updates=KEEPS_FILES | mapping)
    if target and not mapping and _NAME_MAPPING in target.properties:
        yield updates.RemovePropertiesUpdate(removals=[_NAME_MAPPING])
    counts = snapshot.summary.additional_properties if snapshot.summary else {}
    yield updates.AddSnapshotUpdate(
        snapshot=Snapshot(
            snapshot_id=number,
            parent_snapshot_id=target.current_snapshot_id if target else None,
            sequence_number=max(snapshot.sequence_number or 0, target.next_sequence_number() if target else 0),
            manifest_list=snapshot.manifest_list,
            summary=Summary(
                Operation.OVERWRITE, **{name: n for name, n in counts.items() if name.startswith("total-")}
            ),
            schema_id=schema.schema_id,
        )
    )
    yield pointing(MAIN_BRANCH, "branch", number)


def pointing(ref: str, kind: str, snapshot_id: int) -> updates.TableUpdate:
    return updates.SetSnapshotRefUpdate.model_validate({"ref-name": ref, "type": kind, "snapshot-id": snapshot_id})


def hold_files(origin: Table, prefix: str) -> None:
    """A tag keeps the origin's own expiry from deleting its current snapshot's files."""
    snapshot = origin.current_snapshot()
    assert snapshot
    if (tag := f"{prefix}{snapshot.snapshot_id}") not in origin.refs():
        origin.catalog.load_table(origin.name()).manage_snapshots().create_tag(snapshot.snapshot_id, tag).commit()


def release_files(origin: Table, prefix: str, target: TableMetadata) -> None:
    """Take the tags off the snapshots that the target no longer has."""
    origin, used = origin.catalog.load_table(origin.name()), {each.manifest_list for each in target.snapshots}
    with origin.manage_snapshots() as refs:
        for tag in origin.refs():
            if tag.startswith(prefix) and (held := origin.snapshot_by_name(tag)) and held.manifest_list not in used:
                refs.remove_tag(tag)
