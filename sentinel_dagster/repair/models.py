"""Rebuilds the affected assets in the throwaway schema, and runs their dbt tests there."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

from sentinel_dagster.engines.staging import StagingArea, StatementRefusedError
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Invariant
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.masking import gist
from sentinel_dagster.repair import dbt

_SNAPSHOT = (
    "CAST(ROW_NUMBER() OVER (ORDER BY 1) AS VARCHAR) AS dbt_scd_id, "
    "CAST('1970-01-01' AS TIMESTAMP) AS dbt_updated_at, "
    "CAST('1970-01-01' AS TIMESTAMP) AS dbt_valid_from, CAST(NULL AS TIMESTAMP) AS dbt_valid_to"
)


@dataclass
class Rebuilding:
    area: StagingArea
    graph: Graph
    manifest: dbt.Manifest
    tables: dict[str, str]
    """Each asset that the throwaway schema has, with its table there."""
    failed: dict[str, str] = field(default_factory=dict)
    untried: dict[str, str] = field(default_factory=dict)

    def run(self, assets: Sequence[str]) -> Iterator[Invariant]:
        """`assets` come parents first."""
        for node in (self.graph.nodes[name] for name in assets):
            above = {*node.parents, *self.graph.inlined(node.name)}
            try:
                if broken := sorted(above & self.failed.keys()):
                    self.failed[node.name] = f"it reads {broken[0]}"
                elif unbuilt := sorted(above & self.untried.keys()):
                    self.untried[node.name] = f"it reads {unbuilt[0]}"
                elif node.kind != "ephemeral":
                    self._build(node)
            except SentinelError as error:
                self.failed[node.name] = str(error).rstrip(".")
        built = [name for name in assets if name in self.tables]
        if built or self.failed:
            failures = "; ".join(f"{name}: {why}" for name, why in self.failed.items())
            yield Invariant("the affected models build", not failures, failures or listing(built, 50))
        if self.untried:
            yield Invariant("other assets build", None, "; ".join(f"{n}: {why}" for n, why in self.untried.items()))
        if tested := self._test():
            yield tested

    def _build(self, node: Node) -> None:
        entry, commands = self._entry(node.name), self.area.settings.repair.commands
        for parent, column in (*node.uses, *(pair for each in (node.column_lineage or {}).values() for pair in each)):
            sources = [parent] if parent else node.parents
            if all(name in self.tables and column.lower() not in self._columns(name) for name in sources):
                raise SentinelError(f"it needs {column}, which {listing(sources)} would lack")
        if node.published_from in self.tables:
            copy = self.area.place(self.tables[node.published_from])
            self.area.build(table := self._table_for(node), f"SELECT * FROM {copy}")
            self.tables[node.name] = table
        elif command := commands.get(node.name) or commands.get(node.name.rpartition("/")[2]):
            self._by_command(node, list(command))
        elif entry.get("compiled_code") and entry.get("language") == "sql" and node.dialect == self.area.dialect.name:
            if not self.area.target:
                self.untried[node.name] = "it is not in the copy's engine"
                return
            sql = self._redirected(entry["compiled_code"])
            if unread := [p for p in node.parents if p in self.tables and self.area.place(self.tables[p]) not in sql]:
                self.untried[node.name] = f"it names {unread[0]} without `ref` or `source`"
                return
            sql = f"SELECT *, {_SNAPSHOT} FROM ({sql}\n) AS first_snapshot" if node.kind == "snapshot" else sql
            self.area.build(table := self._table_for(node), sql)
            self.tables[node.name] = table
        elif node.kind != "dashboard":
            self.untried[node.name] = "`repair.commands` has no command for it"

    def _by_command(self, node: Node, command: list[str]) -> None:
        for parent in (self.graph.nodes[name] for name in node.parents if name not in self.tables):
            if relation := self._entry(parent.name).get("relation_name"):
                self.area.clone(table := self._table_for(parent), relation)
                self.tables[parent.name] = table
        where = self.area.location
        done = dbt.run(self.area.settings, command, self.area.settings.root, {"SENTINEL_REHEARSAL": where})
        if done.returncode:
            raise SentinelError(f"its command failed ({gist(done.stdout, self.area.names) or done.returncode})")
        table = self._table_for(node)
        try:
            self.area.columns(table)
        except SentinelError:
            raise SentinelError(f"its command wrote no table {table} to SENTINEL_REHEARSAL") from None
        self.tables[node.name] = table

    def _test(self) -> Invariant | None:
        here = {self.graph.nodes[name].unique_id for name in self.tables if name in self.graph.nodes}
        unbuilt = {self.graph.nodes[name].unique_id for name in (*self.failed, *self.untried)}
        outcomes: dict[str, list[str]] = {"failed": [], "warned": [], "passed": []}
        for entry in self.manifest.get("nodes", {}).values() if self.area.target else ():
            reads, config = set(entry.get("depends_on", {}).get("nodes", ())), entry["config"]
            if entry["resource_type"] == "test" and entry.get("compiled_code") and reads & here and not reads & unbuilt:
                is_error = str(config["severity"]).lower() == "error"
                tests = ", ".join(f"{config['fail_calc']} {config[limit]}" for limit in ("error_if", "warn_if"))
                sql = self._redirected(entry["compiled_code"])
                try:
                    [(errs, warns)] = self.area.run(f"SELECT {tests} FROM ({sql}\n) t")
                except StatementRefusedError:
                    errs = is_error = warns = True
                outcomes["failed" if errs and is_error else "warned" if warns else "passed"].append(entry["name"])
        said = "; ".join(f"{listing(sorted(names))} {outcome}" for outcome, names in outcomes.items() if names)
        return Invariant("dbt tests pass", not outcomes["failed"], said) if said else None

    def _redirected(self, sql: str) -> str:
        places = {self._entry(name).get("relation_name"): self.area.place(table) for name, table in self.tables.items()}
        names = "|".join(re.escape(relation) for relation in places if relation) or "(?!)"
        return re.sub(rf'(?<![\w".])(?:{names})(?![\w"$])', lambda found: places[found[0]], sql).strip().rstrip(";")

    def _table_for(self, node: Node) -> str:
        relation = self._entry(node.name).get("relation_name")
        name = exp.to_table(relation, dialect=self.area.dialect.name).name if relation else node.name.rpartition("/")[2]
        name = self.area.folded(name)
        return f"{name}_{len(self.tables)}" if name.lower() in map(str.lower, self.tables.values()) else name

    def _columns(self, asset: str) -> set[str]:
        return {column.name.lower() for column in self.area.columns(self.tables[asset])}

    def _entry(self, asset: str) -> Mapping[str, Any]:
        unique_id = self.graph.nodes[asset].unique_id if asset in self.graph.nodes else None
        return dbt.entries_of(self.manifest).get(unique_id or "") or {}
