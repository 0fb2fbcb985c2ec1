"""The repairs that are worth rehearsing for an incident."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sentinel_dagster.compare import Comparison
from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.abilities import TimeTravel, WriteHistory
from sentinel_dagster.engines.staging import Staging
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Graph
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.memory.lessons import dropped_columns, faults_of
from sentinel_dagster.model import ActionKind, Asker, Incident
from sentinel_dagster.repair import branches
from sentinel_dagster.repair.dbt import Manifest, entries_of
from sentinel_dagster.repair.sql_edits import edited
from sentinel_dagster.repair.staging import can_patch


@dataclass(frozen=True)
class Candidate:
    kind: ActionKind
    summary: str
    details: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The new text of each dbt model that it edits."""
    by: str = "sentinel"
    asker: Asker = "sentinel"


def for_rows(settings: Settings, before: Comparison, incident: Incident, now: datetime) -> Iterator[Candidate]:
    options = settings.copies[before.name]
    yield Candidate("refresh", f"Refresh {options.target} from {options.source}.")
    count = before.missing + before.extra + before.changed
    engine = Connectors(settings)[options.target.connection]
    if count and can_patch(options, before) and isinstance(engine, Staging) and engine.staging_area.can_patch:
        yield Candidate("patch", f"Patch the {count:,} rows of {options.target} that differ from its source.")
    if incident.wrong_since and (version := _version_at(settings, options.target, incident.wrong_since, now)):
        summary = f"Restore {options.target} from its version {version}, when its check last passed."
        yield Candidate("restore", summary, {"version": version, "at": incident.wrong_since.isoformat()})


def _version_at(settings: Settings, name: TableName, moment: datetime, now: datetime) -> str | None:
    with Connectors(settings).open(name) as table:
        if isinstance(table, TimeTravel) and table.written_at and table.written_at > moment:
            for past in table.earlier(timedelta(0), now, moment):
                if (past.table.written_at if past.lacks else past.since) <= moment:  # type: ignore[operator]
                    return past.label
    return None


def lost_columns(settings: Settings, incident: Incident, before: Comparison | None) -> dict[str, str | None]:
    """Each column that went missing, with its new name where there is evidence of one. The rehearsal tests that."""
    found: dict[str, str | None] = dict.fromkeys(dropped_columns(faults_of(incident)))
    if before is None:
        return found
    for column in before.columns:
        if column.source:
            found.pop((column.copy or column.source).lower(), None)
    source = settings.copies[before.name].source
    with suppress(SentinelError), Connectors(settings).open(source) as table:
        if isinstance(table, WriteHistory):
            found = {old: (table.earlier_name(old) or (None,))[0] for old in found}
    added = [change.column for change in before.schema if change.kind == "added_in_source"]
    is_swap = len(found) == len(added) == 1 and not any(found.values()) and settings.copies[before.name].key
    return dict.fromkeys(found, added[0]) if is_swap else found


def for_models(
    settings: Settings, graph: Graph, manifest: Manifest, asset: str, columns: Mapping[str, str | None]
) -> Candidate | None:
    entries = entries_of(manifest)
    if not columns or asset not in graph.nodes or not (root := entries.get(graph.nodes[asset].unique_id or "")):
        return None
    assert settings.dbt
    names = [root["source_name"], root["name"]] if "source_name" in root else [root["name"]]
    call = "source" if "source_name" in root else "ref"

    def is_table(jinja: str) -> bool:
        return call in jinja and re.findall(r"""['"]([^'"]+)['"]""", jinja)[-len(names) :] == names

    files = {}
    for child in (graph.nodes[name] for name in graph.children(asset)):
        entry = entries.get(child.unique_id or "", {})
        if entry.get("language") == "sql" and entry["package_name"] == manifest["metadata"]["project_name"]:
            text = branches.read(settings.dbt.project / entry["original_file_path"])
            if (new := edited(text, child.dialect or "", is_table, columns)) != text:
                files[entry["original_file_path"]] = new
    if not files:
        return None
    changes = listing(f"read {old} as {new}" if new else f"stop selecting {old}" for old, new in columns.items())
    models = listing(sorted(path.rpartition("/")[2].removesuffix(".sql") for path in files))
    return Candidate("dbt_change", f"In {models}, {changes}.", {"columns": dict(columns)}, files)
