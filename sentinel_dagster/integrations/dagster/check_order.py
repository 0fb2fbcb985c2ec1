"""Makes each child of an asset wait for the checks that could hold it, whichever step Dagster would start first."""

from collections import defaultdict

import dagster as dg

from sentinel_dagster.config import Settings
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.lineage.nodes import reachable
from sentinel_dagster.project import warn_once


def order_checks(settings: Settings, assets: internals.AssetGraph) -> None:
    """Dagster waits only for blocking checks. So each other check is marked as one, and its results are not."""
    if settings.failed_checks_hold != "all":
        return
    children: dict[str, set[str]] = defaultdict(set)
    definitions = {str(id(each)): each for each in assets.assets_defs if each.is_executable}
    for step, definition in definitions.items():
        for parent in {*definition.dependency_keys, *_also_read(definition)} - definition.keys:
            children[_step_of(assets, parent)].add(step)
    count = 0
    for step, definition in definitions.items():
        for spec in [spec for spec in definition.check_specs if not internals.blocks(spec)]:
            count += 1
            if spec.asset_key in definition.keys or not assets.has(spec.asset_key):
                continue
            readers = {_step_of(assets, key) for key in assets.get(spec.asset_key).child_keys}
            readers.discard(_step_of(assets, spec.asset_key))
            # A check that also reads one of those children can't come before it.
            if step not in reachable(readers, children.__getitem__):
                internals.run_before_children(definition, spec)
                children[step] |= readers
    if count and "failed_checks_hold" not in settings.model_fields_set:
        checks = "1 non-blocking check holds" if count == 1 else f"{count} non-blocking checks hold"
        warn_once(f"Under the default `failed_checks_hold: all`, {checks} assets on failure. Set it, to say which do.")


def _also_read(definition: dg.AssetsDefinition) -> set[dg.AssetKey]:
    """What one of its checks waits for, other than its own asset."""
    checked = {spec.asset_key for spec in definition.check_specs}
    named = {dep.asset_key for spec in definition.check_specs for dep in spec.additional_deps}
    return named | checked if len(checked) > 1 and not definition.can_subset else named


def _step_of(assets: internals.AssetGraph, key: dg.AssetKey) -> str:
    """A name for the step that builds it. An op's own name won't do, as several steps may share one op."""
    node = assets.get(key) if assets.has(key) else None
    return str(id(node.assets_def)) if node and node.is_executable else key.to_string()
