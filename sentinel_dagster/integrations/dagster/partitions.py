"""Which partitions of a held asset depend on the bad rows."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import dagster as dg

from sentinel_dagster.integrations.dagster.internals import AssetGraph, child_partitions
from sentinel_dagster.ledger import Ledger
from sentinel_dagster.model import Hold


class UnmatchedError(Exception):
    """The values of a copy's `partition_by` column name none of its asset's partitions."""


def held(
    ledger: Ledger, assets: AssetGraph, instance: dg.DagsterInstance, key: dg.AssetKey, holds: Iterable[Hold]
) -> set[str] | None:
    """None where any partition may: nothing narrower can be proven."""
    incidents = {hold.incident for hold in holds}
    with ledger.read() as tx:
        findings = [finding for finding in tx.findings.all() if finding.incident in incidents]
    bad: set[str] = set()
    for finding in findings:
        root = dg.AssetKey.from_user_string(finding.asset)
        if finding.partitions is None or not assets.has(root):
            return None
        at_root: set[str] | None = set(finding.partitions)
        if finding.kind != "failed_check":  # That has the partitions' own keys, and a scan has a column's values.
            at_root = _partitions_of(assets.get(root).partitions_def, finding.partitions, instance)
        if at_root is None:
            raise UnmatchedError(
                f"The partition_by column of {finding.origin} can't be matched to the partitions of {finding.asset}. "
                "It must hold dates, times or the partitions' keys, and that asset must have a partitions_def."
            )
        if (reached := _follow(assets, instance, root, at_root, key)) is None:
            return None
        bad |= reached
    return bad


def _partitions_of(
    definition: dg.PartitionsDefinition | None, values: Iterable[str], instance: dg.DagsterInstance
) -> set[str] | None:
    if definition is None:
        return None
    if not isinstance(definition, dg.TimeWindowPartitionsDefinition):
        known = definition.get_partition_keys(dynamic_partitions_store=instance)
        return set(values) if set(values).issubset(known) else None
    try:
        hours = [datetime.fromisoformat(value) for value in values]
    except ValueError:
        return _keyed(definition, values)
    found: set[str] = set()
    for hour in hours:
        # The value is an hour in UTC. In a column with no zone, it may be meant as the partitions' local time.
        for start in (hour.replace(tzinfo=UTC), hour.replace(tzinfo=definition.start.tzinfo)):
            moments = (start + timedelta(minutes=minute) for minute in range(60))
            found |= {definition.get_partition_key_for_timestamp(moment.timestamp()) for moment in moments}
    return found


def _keyed(definition: dg.TimeWindowPartitionsDefinition, values: Iterable[str]) -> set[str] | None:
    """Text such as `2024-03` is matched only where the partitions' own keys are written so."""
    keys = set(values)
    return keys if all(map(definition.has_partition_key, keys)) else None


def _follow(
    assets: AssetGraph, instance: dg.DagsterInstance, root: dg.AssetKey, bad: set[str] | None, target: dg.AssetKey
) -> set[str] | None:
    reached = {root: bad}
    selection = dg.AssetSelection.assets(root).downstream() & dg.AssetSelection.assets(target).upstream()
    between = selection.resolve(assets)
    for key in (key for key in assets.toposorted_asset_keys if key in between and key != root):
        node = assets.get(key)
        parents = {parent: reached[parent] for parent in node.parent_keys if parent in reached}
        # An asset that reads its own earlier partitions carries a fault on into all later ones.
        if node.partitions_def is None or key in node.parent_keys or None in parents.values():
            reached[key] = None
            continue
        mapped = [child_partitions(assets, instance, parent, keys or (), key) for parent, keys in parents.items()]
        reached[key] = None if None in mapped else {partition for each in mapped for partition in each or ()}
    return reached.get(target)
