"""How much of a dbt project Sentinel traces, and how its decisions compare with rebuilds from corrupted sources.

Each folder needs target/manifest.json. To have its sources corrupted, it also needs one DuckDB file that dbt has
built, and a manifest and catalog from `dbt compile --full-refresh` and `dbt docs generate --no-compile`.
The file is only read.
"""

import argparse
import json
import re
import shutil
import sys
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from sentinel_dagster.lineage import Graph, Node, dbt_nodes
from sentinel_dagster.lineage.flow import OLD_CATALOG
from sentinel_dagster.model import Change, Decision, Fault

CLOCK = re.compile(r"\bnow\(\)|\bcurrent_timestamp\b(\(\))?", re.IGNORECASE)
# Types that a value does not suit give NULL.
CORRUPTIONS = [
    "NULL",
    "(SELECT max({column}) FROM {table})",
    "(SELECT min({column}) FROM {table})",
    "try_cast({column}::varchar || '1' AS {type})",
    "try_cast(rowid + 1 AS {type})",
    "try_cast(rowid % 2 AS {type})",
    "try_cast((TIMESTAMP '2021-03-04' + to_days(rowid::int * 40))::varchar AS {type})",
]


def tracing(graph, manifest, is_verbose):
    """The SQL models, those that were followed to their end, and those of them with no doubt about any column."""
    counts = Counter()
    for node in graph.nodes.values():
        entry = manifest["nodes"].get(node.unique_id, {})
        if entry.get("resource_type") == "model" and entry.get("language") == "sql":
            flow = graph.flow(node.name)
            is_traced = "{parent}" in flow.gap.unknown
            doubts = {read.doubt for read in flow.reads if read.doubt and not (read.doubt == OLD_CATALOG and read.but)}
            counts.update(models=1, traced=is_traced, sure=is_traced and not doubts)
            for gap in (doubts if is_traced else [flow.gap.unknown]) if is_verbose else ():
                print(f"{node.name}: {gap}", file=sys.stderr)
    return counts


class Warehouse:
    """Runs the SQL that dbt compiled, each model as a table. Nothing of Sentinel's is used here."""

    def __init__(self, path, manifest):
        self.db = duckdb.connect(path, config={"autoinstall_known_extensions": False, "threads": 1})
        entries = manifest["nodes"] | manifest["sources"]
        order = TopologicalSorter({key: entry.get("depends_on", {}).get("nodes", ()) for key, entry in entries.items()})
        self.models = {
            key: (entry["relation_name"], CLOCK.sub("TIMESTAMPTZ '2026-01-01'", entry["compiled_code"]))
            for key in order.static_order()
            if (entry := entries.get(key)) and entry["resource_type"] == "model" and entry["relation_name"]
        }
        for table, _ in self.models.values():
            for (name,) in self.db.sql("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall():
                if table.endswith(f'."{name}"'):
                    self.db.execute(f"DROP VIEW {table}")
        self.rebuild()
        inputs = {key: e["relation_name"] for key, e in entries.items() if e["resource_type"] in ("source", "seed")}
        # An empty table has no value to corrupt.
        self.tables = {key: table for key, table in inputs.items() if self.readers(table) and self._has_rows(table)}
        self.named = {entries[key]["name"]: table for key, table in self.tables.items()}
        self.keys = {t: [c for c in self.columns(t) if re.search("(^|_)id$", c)] for t in self.tables.values()}

    def rebuild(self):
        self.clean = {key: self._build(key) for key in self.models}

    def link(self):
        """Points each column named THING_id at rows of the table THING. In sample data such keys seldom match."""
        for table, keys in self.keys.items():
            for name in keys:
                things = [thing for thing in self.named if name.endswith(f"{thing}_id")]
                if things and "id" in self.keys[other := self.named[max(things, key=len)]]:
                    value = _each_of(other, "id", self.columns(table)[name])
                    self.db.execute(f'UPDATE {table} SET "{name}" = coalesce({value}, "{name}")')
        self.rebuild()

    def readers(self, table):
        return {key for key, (_, sql) in self.models.items() if table in sql}

    def _has_rows(self, table):
        return bool(self.db.sql(f"FROM {table} LIMIT 1").fetchall())

    def columns(self, table):
        return {name: kind for name, kind, *_ in self.db.sql(f"DESCRIBE {table}").fetchall()}

    def corruptions(self, table, name, kind):
        """Also the values of each column that it may be joined to, since sample data often has no matching keys."""
        values = [value.format(table=table, column=f'"{name}"', type=kind) for value in CORRUPTIONS]
        for other, columns in self.keys.items():
            for key in columns if other != table and name in self.keys[table] else ():
                refers = (key == "id" and name[:-3] in other) or (name == "id" and key[:-3] in table)
                if key != name if refers else key == name != "id":
                    values.append(_each_of(other, key, kind))
        return values

    def _build(self, key):
        table, sql = self.models[key]
        self.db.execute(f"CREATE OR REPLACE TABLE {table} AS (\n{sql}\n)")
        return self.db.sql(f"SELECT count(*), sum(hash(_row)) FROM {table} AS _row").fetchall()

    def changed_by(self, table, column, value):
        """A model that fails counts as changed."""
        changed, pending = set(), self.readers(table)
        self.db.begin()
        try:
            update = f"UPDATE {table} SET {column} = {value} WHERE {column} IS DISTINCT FROM {value}"
            pending = pending if self.db.execute(update).fetchall()[0][0] else set()
            for key in self.models:
                if key in pending:
                    changed.add(key)
                    if self._build(key) == self.clean[key]:
                        changed.remove(key)
                    else:
                        pending |= self.readers(self.models[key][0])
        except duckdb.Error:
            assert changed, f"{column} of {table} can't be set to {value}"
        self.db.rollback()
        return changed


def _each_of(table, key, kind):
    """SQL that gives the rows of another table the values of this key in turn."""
    listed = f'SELECT list(DISTINCT "{key}"::varchar ORDER BY "{key}"::varchar) FROM {table}'
    count = f'SELECT nullif(count(DISTINCT "{key}"), 0) FROM {table}'
    return f"try_cast(({listed})[rowid % ({count}) + 1] AS {kind})"


def changes(warehouse):
    """For each source column, the models that some corruption changed: on the data as it is, and then linked."""
    found = defaultdict(set)
    for is_linked in (False, True):
        if is_linked:
            warehouse.link()
        for table in dict.fromkeys(warehouse.tables.values()):
            for name, kind in warehouse.columns(table).items():
                for value in warehouse.corruptions(table, name, kind):
                    found[table, name] |= warehouse.changed_by(table, f'"{name}"', value)
    return found


def corrupting(nodes, warehouse, is_verbose):
    names = {node.unique_id: node.name for node in nodes}
    # A scan tells Sentinel a copy's columns. A table that is both a seed and a source is read as the source.
    roots = {table: names[key] for key, table in warehouse.tables.items()}
    graph = Graph([*nodes, *(Node(name, columns=tuple(warehouse.columns(table))) for table, name in roots.items())])
    counts, models = Counter(), {names[key] for key in warehouse.models}
    changed_by = changes(warehouse)
    for table, root in roots.items():
        below = graph.downstream(root) & models
        for name in warehouse.columns(table):
            changed = {names[key] for key in changed_by[table, name]}
            impact = graph.impact(root, [Fault(Change.VALUES, (name,))])
            stopped = {reach.name for reach in impact.assets if reach.decision is not Decision.CONTINUE} & models
            found = {
                "changed": changed,
                "through": changed - stopped,
                "same": below - changed,
                "held": stopped - changed,
            }
            counts.update({word: len(each) for word, each in found.items()}, columns=1)
            for word in ("through", "held") if is_verbose else ("through",):
                for model in sorted(found[word]):
                    print(f"{root}.{name}: {word} {model}", file=sys.stderr)
    return counts


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dbt_projects", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument(
        "--verbose", action="store_true", help="name each model that is not traced, or held for nothing"
    )
    parser.add_argument("--trace-only", action="store_true")
    options, has_missed = parser.parse_args(), False
    print("| Project | SQL models | Traced | With no doubt | Columns | Changed, let through | Unchanged, stopped |")
    for folder in options.folders:
        manifest = json.loads((folder / "target/manifest.json").read_bytes())
        # Sentinel is given only what `dbt parse` writes.
        parsed = {key: entry | {"compiled_code": None} for key, entry in manifest["nodes"].items()}
        nodes = dbt_nodes(manifest | {"nodes": parsed}, target=folder / "target")
        n = tracing(Graph(nodes), manifest, options.verbose)
        cells = [folder.name, f"{n['models']:,}", *(f"{n[w]:,} ({n[w] / n['models']:.1%})" for w in ("traced", "sure"))]
        if (file := next(folder.glob("*.duckdb"), None)) and not options.trace_only:
            with TemporaryDirectory() as temporary:
                n = corrupting(nodes, Warehouse(shutil.copy(file, temporary), manifest), options.verbose)
            if not n["columns"]:
                sys.exit(f"No compiled model of {folder} reads a source or seed. Check the sources' schema.")
            cells += [f"{n['columns']:,}", f"{n['through']} of {n['changed']:,}"]
            cells.append(f"{n['held']:,} of {n['same']:,} ({n['held'] / max(n['same'], 1):.1%})")
            has_missed |= bool(n["through"])
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
