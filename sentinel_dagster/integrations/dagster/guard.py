"""`Sentinel.guard`: a project's definitions, plus checks, jobs, sensors and holds."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib import import_module

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.config import TableName
from sentinel_dagster.containment.graphs import asset_of
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.integrations.dagster.catalog_sensor import catalog_definitions
from sentinel_dagster.integrations.dagster.check_order import order_checks
from sentinel_dagster.integrations.dagster.checks import copy_checks, hold_checks, name_checks, runnable_assets
from sentinel_dagster.integrations.dagster.holding import GuardedStep
from sentinel_dagster.integrations.dagster.holds_sensor import holds_definitions
from sentinel_dagster.integrations.dagster.incident_sensor import incident_definitions
from sentinel_dagster.integrations.dagster.project import ADDED, describe, name_of
from sentinel_dagster.integrations.dagster.repair_job import repair_job
from sentinel_dagster.integrations.dagster.scan_job import scan_job, scan_schedules
from sentinel_dagster.integrations.dagster.scan_sensor import scan_sensor
from sentinel_dagster.integrations.dagster.watch_sensor import watch_sensor
from sentinel_dagster.lineage import Graph

_STUB = "dagster/auto_created_stub_asset"


def guard(app: App, defs: dg.Definitions, *, checks: bool) -> dg.Definitions:
    return additions(app, defs, checks=checks)[1]


def additions(app: App, defs: dg.Definitions, *, checks: bool) -> tuple[dg.Definitions, dg.Definitions]:
    """What Sentinel adds to these definitions, and the two together. Their own assets are guarded in place."""
    for connection in app.settings.connections.values():
        for module in connection.early_imports:
            import_module(module)
    defs = internals.resolved(defs)
    assets, graph = describe(app, defs)
    keys = {name_of(key): key for key in assets.get_all_asset_keys()}
    if any(sensor.name == "sentinel_holds" for sensor in defs.sensors or ()):
        raise SentinelError("These definitions are guarded already. Call `guard` once, on all of them.")
    matched = app.graphs.copy_assets(graph)
    # One that matches no asset gets its own, whose checks say so.
    copies = {
        name: matched.get(name) or str(c.asset or c.ends[1]) for name, c in app.settings.checked.items() if checks
    }
    with suppress(SentinelError):  # Without the ledger they are still scanned, and their checks show at the next load.
        copies |= app.project.declared_assets(graph) if checks else {}
    order_checks(app.settings, assets)
    for each in assets.assets_defs:
        if each.is_executable:
            internals.intercept(
                each, lambda step: GuardedStep(app, assets, graph, _copy_tables(app, graph), step).run()
            )

    # Copies and dashboards that the project has no asset for get one, to carry their checks.
    dashboards = [node.name for node in graph.nodes.values() if node.kind == "dashboard"] if checks else []
    published = [node.name for node in graph.nodes.values() if node.published_from] if checks else []
    described = {*copies.values(), *dashboards} - keys.keys()
    # A dbt source has a key and no definition, so nothing else says what a published table is made from.
    described |= {name for name in published if name not in keys or _STUB in assets.get(keys[name]).metadata}
    added = [_spec(name, graph, assets, keys) for name in sorted(described)]
    keys |= {name_of(spec.key): spec.key for spec in added}
    own = {name: key for name, key in keys.items() if assets.has(key) and assets.get(key).is_materializable}
    below = {
        name
        for copy in {*matched.values(), *copies.values()} & graph.nodes.keys()
        if app.settings.hold_checks
        for name in graph.downstream(copy)
    }
    flagged = {name: keys[name] for name in sorted({*dashboards, *(below & own.keys())})}

    parts = [
        _define(added, defs, {keys[name] for name in dashboards}, {keys[name] for name in published}),
        dg.Definitions(asset_checks=[hold_checks(app, flagged.values())] if flagged else []),
        holds_definitions(app, assets, own, flagged, keys if checks else own, lambda: guarded),
    ]
    if checks:
        named = name_checks({name: keys[asset] for name, asset in copies.items()})
        parts += [incident_definitions(app, named), dg.Definitions(jobs=[repair_job(app)]), catalog_definitions(app)]
        if named or app.settings.datahub or app.settings.wildcards:
            job = scan_job(app, named)
            parts += [
                dg.Definitions(
                    asset_checks=[
                        copy_checks(app, name, each, is_added=not assets.has(each.asset))
                        for name, each in named.items()
                    ]
                ),
                dg.Definitions(jobs=[job], schedules=scan_schedules(app, job), sensors=[scan_sensor(app, job, named)]),
            ]
        sensors = [sensor.name for part in parts for sensor in part.sensors or ()]
        parts.append(dg.Definitions(sensors=[watch_sensor(app, sensors, named)]))
    guarded = dg.Definitions.merge(defs, *parts)
    return dg.Definitions.merge(*parts), guarded


def _define(
    added: list[dg.AssetSpec], defs: dg.Definitions, dashboards: set[dg.AssetKey], published: set[dg.AssetKey]
) -> dg.Definitions:
    """The added assets. Dashboards can run, and so can an unpublished table that one of the project's jobs selects.

    The others stay external: automation waits for observations of an asset that can be observed, even if another code
    location builds it.
    """
    tables = [spec for spec in added if spec.key not in dashboards and spec.key not in published]
    selected = dashboards | (internals.selected_by_jobs(defs, tables) - published)
    external = [spec for spec in added if spec.key not in selected]
    runnable = [spec for spec in added if spec.key in selected]
    if internals.goes_by_children(defs):
        runnable = [spec.replace_attributes(deps=[]) for spec in runnable]
    return dg.Definitions(assets=[*external, runnable_assets(runnable)] if runnable else external)


def _copy_tables(app: App, graph: Graph) -> dict[str, list[TableName]]:
    """Those of each asset that is a copy, as a step starts. One that a wildcard's `asset` fits may be a new one."""
    settings, tables = app.settings, defaultdict(list)
    with suppress(SentinelError):  # The gate says what is wrong with the ledger.
        settings = app.project.with_declared()
    for name, copy in settings.copies.items():
        with suppress(SentinelError):
            tables[asset_of(graph, name, copy)].append(copy.target)
    for entry in (entry for entry in settings.wildcards.values() if entry.asset):
        for name in graph.nodes:
            if name not in tables and fnmatchcase(name, entry.asset or ""):
                tables[name].append(entry.target)
    return tables


def _spec(name: str, graph: Graph, assets: internals.AssetGraph, keys: Mapping[str, dg.AssetKey]) -> dg.AssetSpec:
    key = dg.AssetKey.from_user_string(name)
    node = graph.nodes.get(name)
    if node and node.kind == "dashboard":
        deps = [keys[parent] for parent in (*node.parents, *sorted(graph.inlined(name))) if parent in keys]
        group = assets.get(deps[0]).group_name if deps else None
        return dg.AssetSpec(key, deps=deps, group_name=group, kinds={"dashboard"}, metadata={ADDED: True})
    if node and node.published_from:
        copy = keys.get(node.published_from) or dg.AssetKey.from_user_string(node.published_from)
        about = f"Sentinel publishes here each state of {node.published_from} that passes its check, and no other."
        group = assets.get(copy).group_name if assets.has(copy) else "sentinel"
        return dg.AssetSpec(key, deps=[copy], description=about, group_name=group, metadata={ADDED: True})
    about = "A table in sentinel.yaml that no asset here builds or reads. If one does, name it with `asset:`."
    return dg.AssetSpec(key, description=about, group_name="sentinel", metadata={ADDED: True})
