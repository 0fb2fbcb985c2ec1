"""What a dbt project says: which models only copy a table, and each table's keys and freshness."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from sqlglot import exp

from sentinel_dagster.config import TableName
from sentinel_dagster.discovery.likeness import Inventory
from sentinel_dagster.discovery.proposals import Proposal
from sentinel_dagster.discovery.selects import SelectedColumns, selection
from sentinel_dagster.engines import Listing
from sentinel_dagster.lineage import Node, dbt_nodes

_UNKNOWN = "?"
"""What stands in a model's SQL for a value such as `run_started_at`."""

Key = tuple[tuple[str, ...], str]
"""Its columns, and who says so."""


class DbtProject:
    def __init__(self, manifest: Mapping[str, Any], target: Path, inventory: Inventory) -> None:
        self._inventory = inventory
        self._nodes = {node.name: node for node in dbt_nodes(manifest, target=target) if node.relation}
        self._adapter = str((manifest.get("metadata") or {}).get("adapter_type"))
        self.keys: dict[TableName, list[Key]] = defaultdict(list)
        self.freshness: dict[TableName, timedelta] = {}
        self.explained: set[TableName] = set()
        """Tables whose SQL is known, so that looking like another table proves nothing."""
        self.views: set[TableName] = set()
        entries, tested = {**manifest["nodes"], **(manifest.get("sources") or {})}, _tested_keys(manifest)
        for node in self._nodes.values():
            entry = entries[node.unique_id]
            for name in (listing.name for listing in self._tables(node)):
                self.keys[name] += [*_declared_keys(entry), *tested.get(entry["unique_id"], ())]
                limit = (entry.get("freshness") or {}).get("error_after") or {}
                if limit.get("count") and limit.get("period"):
                    self.freshness[name] = timedelta(**{f"{limit['period']}s": limit["count"]})
                if node.sql:
                    self.explained.add(name)
                if node.kind == "view":
                    self.views.add(name)

    def copies(self) -> Iterator[Proposal | str]:
        """A proposal for each model that copies a table, or why there can be none. A view can't fall behind."""
        for node in self._nodes.values():
            if node.kind not in ("table", "incremental"):
                continue
            if node.unreadable:
                yield f"The dbt model {node.name} was not read: {node.unreadable.splitlines()[0]}."
            if not node.sql or len(node.parents) != 1 or node.parents[0] not in self._nodes:
                continue
            parent = self._nodes[node.parents[0]]
            sources, copies = self._tables(parent), self._tables(node)
            if len(sources) == len(copies) == 1:
                picked = _plainest(node, parent, [field.name for field in sources[0].fields])
                if picked and (proposal := self._propose(node, sources[0], copies[0], picked)):
                    yield proposal
            # With no listing, any word of the query may be a column.
            elif _plainest(node, parent, sorted(set(re.findall(r"\w+", " ".join(node.sql).lower())))):
                lost, found = (node, copies) if len(copies) != 1 else (parent, sources)
                where = "more than one connection lists" if found else "no connection lists"
                yield f"The dbt model {node.name} may copy {parent.name}, but {where} {'.'.join(lost.relation)}."

    def _tables(self, node: Node) -> list[Listing]:
        found = self._inventory.in_dbt(node.relation, self._adapter) if node.kind != "ephemeral" else []
        if node.kind == "external":
            return found
        return [table for table in found if self._inventory.connection(table).type == self._adapter]

    def _propose(self, node: Node, source: Listing, copy: Listing, picked: SelectedColumns) -> Proposal | str | None:
        copied: dict[str, str] = {}
        computed = []
        for name, origin in picked.columns:
            if origin is None or origin in copied:
                computed.append(name)
            else:
                copied[origin] = name
        if len(copied) <= len(computed):
            return None
        options: dict[str, Any] = {"rename": {old: new for old, new in copied.items() if old.lower() != new.lower()}}
        # `ignore` keeps watch over columns that the source gains, but it can't name one that both sides have.
        if len(copied) == len(source.fields) and all(
            name and name.lower() not in map(str.lower, copied) for name in computed
        ):
            options["ignore"] = computed
        else:
            options["columns"] = list(copied)
        if any(_UNKNOWN in each.sql() for each in picked.filters):
            return f"The dbt model {node.name} copies {source.name}, under a filter that only a run of dbt may know."
        if picked.filters:
            dialect = self._inventory.connection(source).dialect_name
            options["where"] = exp.and_(*picked.filters).sql(dialect, comments=False)
        evidence = [f"The dbt model {node.name} selects from {source.name} alone, with no join or grouping."]
        if computed:
            evidence.append(f"It computes {', '.join(filter(None, computed)) or 'a column'}, which is not compared.")
        if node.kind == "incremental":
            evidence.append("It is incremental: a change or delete that its later runs miss will show as drift.")
        elif len(node.sql) > 1:
            evidence.append("Its Jinja can come out in several ways. This entry is for the least filtered.")
        return Proposal(source, copy, "high", copied, tuple(evidence), {k: v for k, v in options.items() if v})


def _plainest(node: Node, parent: Node, columns: list[str]) -> SelectedColumns | None:
    """Of the queries that a model's Jinja can give, the least filtered: for an incremental model, its full build."""
    found = (selection(sql, node.dialect, parent.relation, columns) for sql in node.sql)
    return min(filter(None, found), key=lambda picked: sum(len(each.sql()) for each in picked.filters), default=None)


def _declared_keys(entry: Mapping[str, Any]) -> Iterator[Key]:
    config = entry.get("config") or {}
    if (given := config.get("unique_key")) and entry["resource_type"] == "model":
        yield _columns(given.split(",") if isinstance(given, str) else given), "dbt's unique_key"
    for column in (entry.get("columns") or {}).values():
        if any(constraint["type"] == "primary_key" for constraint in column.get("constraints") or ()):
            yield (column["name"],), "a dbt constraint"
    for constraint in entry.get("constraints") or ():
        if constraint["type"] == "primary_key":
            yield _columns(constraint["columns"]), "a dbt constraint"


def _tested_keys(manifest: Mapping[str, Any]) -> dict[str, list[Key]]:
    keys: dict[str, list[Key]] = defaultdict(list)
    for test in manifest["nodes"].values():
        about = test.get("test_metadata") or {}
        arguments, parents = about.get("kwargs") or {}, (test.get("depends_on") or {}).get("nodes") or []
        tested = {
            "unique": [arguments.get("column_name")],
            "unique_combination_of_columns": arguments.get("combination_of_columns"),
        }.get(about.get("name", ""))
        # With `where`, a test speaks for some rows only.
        if isinstance(tested, list) and len(parents) == 1 and not test["config"].get("where"):
            keys[parents[0]].append((_columns(tested), f"the dbt test {test['name']}"))
    return keys


def _columns(names: list[Any]) -> tuple[str, ...]:
    return tuple(str(name).strip().strip('"') for name in names)
