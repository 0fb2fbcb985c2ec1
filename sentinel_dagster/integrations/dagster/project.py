"""Reads a project's Dagster definitions as lineage."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import chdir, redirect_stdout
from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import Any

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.config import Settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.integrations.dagster.runs import runs_at_home
from sentinel_dagster.integrations.dagster.sling import sling_tables
from sentinel_dagster.lineage import Graph, Node, dbt_nodes
from sentinel_dagster.masking import scrub
from sentinel_dagster.project import Project

ADDED = "sentinel/added"
"""Marks the metadata of an asset that `guard` added, which says nothing of the project."""
DBT_ID = "dagster_dbt/unique_id"


def name_of(key: dg.AssetKey) -> str:
    return "/".join(key.path)


def describe(app: App, defs: dg.Definitions, *, is_fresh: bool = False) -> tuple[internals.AssetGraph, Graph]:
    """Say what these definitions hold. Returns Dagster's graph of them, and Sentinel's."""
    assets = internals.asset_graph(defs)
    specs = [(spec, each) for each in assets.assets_defs for spec in each.specs if ADDED not in spec.metadata]
    loaded = sling_tables(spec for spec, _ in specs)
    never_rebuilt = {key for each in assets.assets_defs for key in _never_rebuilt(each)}
    nodes = [
        _node(spec, loaded.get(spec.key, ()), is_built=each.is_materializable, rebuild=spec.key not in never_rebuilt)
        for spec, each in specs
    ]
    nodes += _dbt_nodes(app.project, [spec for spec, _ in specs])
    nodes.sort(key=lambda node: (node.name, node.unique_id or ""))
    app.graphs.describe("dagster", nodes, is_fresh=is_fresh)
    app.runs = runs_at_home
    app.project.warn_of_unmatched_copies(graph := app.graphs.union(None))
    return assets, graph


def _never_rebuilt(definition: dg.AssetsDefinition) -> set[dg.AssetKey]:
    """Its assets that opt out, and any that can't be built without one of those."""
    opted_out = {spec.key for spec in definition.specs if spec.tags.get("sentinel/rebuild") == "false"}
    if opted_out and definition.is_materializable and not definition.can_subset:
        return {spec.key for spec in definition.specs}
    return opted_out


def _node(spec: dg.AssetSpec, relation: tuple[str, ...], *, is_built: bool, rebuild: bool) -> Node:
    """`relation` counts unless its metadata names a table."""
    metadata = {name: getattr(value, "value", value) for name, value in spec.metadata.items()}
    table = metadata.get("dagster/table_name")
    return Node(
        name_of(spec.key),
        "table" if is_built else "external",
        parents=tuple(sorted(name_of(dep.asset_key) for dep in spec.deps)),
        relation=tuple(part.strip('"') for part in table.split(".")) if isinstance(table, str) else relation,
        column_lineage=column_lineage_in(spec.metadata),
        owners=tuple(spec.owners),
        criticality=spec.tags.get("sentinel/criticality"),
        rebuild=rebuild,
        labels=(f"group:{spec.group_name}", *(f"tag:{t}" for k, v in spec.tags.items() for t in (k, f"{k}={v}"))),
    )


def column_lineage_in(metadata: Mapping[str, Any]) -> dict[str, tuple[tuple[str, str], ...]] | None:
    """Of a definition, or of a materialization."""
    given = metadata.get("dagster/column_lineage")
    if not isinstance(lineage := getattr(given, "value", given), dg.TableColumnLineage):
        return None
    made = lineage.deps_by_column.items()
    return {column: tuple((name_of(dep.asset_key), dep.column_name) for dep in deps) for column, deps in made}


def _dbt_nodes(own: Project, specs: list[dg.AssetSpec]) -> Iterator[Node]:
    """From the manifests that the assets were made from, with the keys that their translators give."""
    projects: dict[int, list[dg.AssetSpec]] = {}
    for spec in specs:
        if wrapper := spec.metadata.get("dagster_dbt/manifest"):
            projects.setdefault(id(wrapper.manifest), []).append(spec)
    target = own.settings.dbt.project / "target" if own.settings.dbt else None
    if not projects and own.settings.dbt:
        yield from dbt_nodes(own.dbt_manifest(), target=target)
    for models in projects.values():
        metadata = models[0].metadata
        manifest = metadata["dagster_dbt/manifest"].manifest
        translator, project = metadata["dagster_dbt/dagster_dbt_translator"], metadata.get("dagster_dbt/project")
        names = {spec.metadata[DBT_ID]: name_of(spec.key) for spec in models if DBT_ID in spec.metadata}
        for unique_id, entry in (manifest["nodes"] | manifest["sources"]).items():
            if unique_id not in names and entry["resource_type"] in ("model", "seed", "snapshot", "source"):
                names[unique_id] = name_of(translator.get_asset_spec(manifest, unique_id, project).key)
        yield from dbt_nodes(manifest, names, Path(project.project_dir) / "target" if project else target)


def load_definitions(settings: Settings) -> dg.Definitions:
    assert settings.dagster
    path = settings.dagster.definitions
    if not path.is_file():
        raise SentinelError(f"dagster.definitions names {path}, which does not exist.")
    try:
        # What the project prints as it loads must not spoil --json.
        with chdir(settings.root), redirect_stdout(sys.stderr):
            found = internals.definitions_among(_run(path, settings.root))
    except SentinelError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if "site-packages" not in f.filename]
        own = [frame for frame in frames if frame.filename.startswith(str(settings.root))]
        place = f"{own[-1].filename}:{own[-1].lineno}" if own else path
        message = f"{place}: the Dagster definitions fail to load. {type(error).__name__}: {error}"
        raise SentinelError(scrub(message, settings.secrets)) from None
    if found is None:
        raise SentinelError(f"{path} has no Definitions. Point dagster.definitions at the file that Dagster loads.")
    return found


def _run(path: Path, root: Path) -> Mapping[str, Any]:
    """As a module of its package where it is in one, so that relative imports work."""
    top = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path[:0] = [str(top), str(root)]
    if top == path.parent:
        return run_path(str(path), run_name="definitions")
    return vars(import_module(".".join(path.relative_to(top).with_suffix("").parts)))
