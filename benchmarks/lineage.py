"""How fast impact is on 5,000 dbt models, and how much it holds for nothing.

.venv/bin/python benchmarks/lineage.py [speed|precision]
"""

import os
import platform
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from sqlglot.lineage import lineage as sqlglot_lineage
from sqlglot.schema import MappingSchema

sys.path.insert(0, str(Path(__file__).parent.parent))

from sentinel_dagster import Lineage
from sentinel_dagster.lineage import Graph, Node, dbt_nodes
from sentinel_dagster.model import Change, Fault
from tests.lineage.rebuilding import FAULTS, TABLES, blocked_by, changed_by, connect, random_models

MODELS, LAYERS, SAMPLE = 5000, 20, 250
GRAPHS, DATA_SETS = 100, 4
COLUMNS = ["id", "day", *(f"c{n}" for n in range(18))]
SOURCE = "source.bench.raw.events"
CENTS = "{% macro cents(column) %}round({{ column }} * 100){% endmacro %}"


def model_sql(rng, first, second):
    """Two CTEs and a join over 20 columns. One in four calls a macro, and one in ten is incremental."""
    items = [f"a.{name}" for name in COLUMNS]
    for at in rng.sample(range(2, len(COLUMNS)), 3):
        name, other = COLUMNS[at], rng.choice(COLUMNS[2:])
        forms = [f"coalesce(a.{name}, b.{other})", f"sum(b.{name}) over (partition by a.day)"]
        items[at] = f"{rng.choice(forms)} as {name}"
    if rng.random() < 0.25:
        items[-1] = f"{{{{ cents('a.{COLUMNS[-1]}') }}}} as {COLUMNS[-1]}"
    sql = f"with a as (select * from {first}), b as (select * from {second} where day > '2020-01-01')\n"
    sql += f"select {', '.join(items)} from a left join b on a.id = b.id"
    if rng.random() < 0.1:
        return (
            sql + "{% if is_incremental() %} where a.day > (select max(day) from {{ this }}){% endif %}",
            "incremental",
        )
    return sql, "table"


def manifest():
    """Layers of models, each reading two of the layer before. All are downstream of one source."""
    rng, nodes = random.Random(0), {}
    common = {"package_name": "bench", "database": "db", "schema": "main"}
    above = {SOURCE: "{{ source('raw', 'events') }}"}
    for _ in range(LAYERS):
        layer = {}
        for _ in range(MODELS // LAYERS):
            name, parents = f"m{len(nodes)}", rng.choices(list(above), k=2)
            sql, kind = model_sql(rng, *(above[parent] for parent in parents))
            details = {"raw_code": sql, "config": {"materialized": kind}, "depends_on": {"nodes": parents}}
            nodes[f"model.bench.{name}"] = {"resource_type": "model", "name": name, **common, **details}
            layer[f"model.bench.{name}"] = f"{{{{ ref('{name}') }}}}"
        above = layer
    return {
        "metadata": {"adapter_type": "duckdb", "project_name": "bench"},
        "nodes": nodes,
        "sources": {SOURCE: {"resource_type": "source", "source_name": "raw", "name": "events", **common}},
        "macros": {"macro.bench.cents": {"package_name": "bench", "name": "cents", "macro_sql": CENTS}},
    }


def timed(work):
    """In CPU time, so that other work on the machine counts for less. All of this runs in one thread."""
    start = time.process_time()
    return work(), time.process_time() - start


def speed():
    project = manifest()
    root = Node("raw/events", columns=tuple(COLUMNS))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def build(nodes):
            """Up to a first answer, with every model's flow at hand."""
            graph = Graph([root, *nodes], folder / "cache")
            graph.impact(root.name, [Fault(Change.VALUES, ("c0",))])
            for asset in graph.ordered(graph.nodes):
                graph.flow(asset)
            return graph

        def measure(label):
            nodes, reading = timed(lambda: dbt_nodes(project, target=folder))
            graph, building = timed(lambda: build(nodes))
            print(f"{label:<28} read manifest {reading:5.2f} s   build graph {building:5.2f} s")
            return graph, building

        cold = measure("no cache")[1]
        measure("cached")
        project["nodes"]["model.bench.m300"]["raw_code"] += "\n-- edited"
        graph = measure("cached, one model edited")[0]

    faults = [Fault(Change.ROWS), *(Fault(kind, (c,)) for kind in (Change.VALUES, Change.DROPPED) for c in COLUMNS)]
    times = []
    for fault in faults:
        impact, seconds = timed(lambda fault=fault: graph.impact(root.name, [fault]))
        assert len(impact.assets) == MODELS
        assert all(asset.decision != "review" for asset in impact.assets)
        times.append(seconds)
    print(f"impact, {len(faults)} faults: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")

    sample = random.Random(0).sample([node for node in graph.nodes.values() if node.sql], SAMPLE)
    types = dict.fromkeys(COLUMNS, "int")
    schema = MappingSchema(
        {"db": {"main": {node.relation[-1]: types for node in graph.nodes.values()}}}, dialect="duckdb"
    )
    peer = timed(lambda: [sqlglot_lineage(None, q, schema, dialect="duckdb") for node in sample for q in node.sql])[1]
    ours, theirs = cold / MODELS * 1000, peer / SAMPLE * 1000
    print(
        f"a model: Sentinel {ours:.1f} ms, sqlglot.lineage {theirs:.1f} ms ({SAMPLE} models), ratio {ours / theirs:.2f}"
    )


def precision():
    db, counts = connect(), Counter()
    for seed in range(1000, 1000 + GRAPHS):
        models = random_models(seed, 10)
        lineage = Lineage.from_sql(TABLES, models)
        runs = [changed_by(db, models, FAULTS, seed * DATA_SETS + number) for number in range(DATA_SETS)]
        for fault in FAULTS:
            changed = set().union(*(run[fault] for run in runs))
            held = blocked_by(lineage, *fault)
            downstream = blocked_by(lineage, "rows", fault[1], None)
            found = {
                "changed": changed,
                "through": changed - held,
                "same": downstream - changed,
                "held": held - changed,
            }
            counts.update({(fault[0], name): len(names) for name, names in found.items()})
    for change in Change:
        changed, through, same, held = (counts[change, name] for name in ("changed", "through", "same", "held"))
        print(f"{change:<8} let through {through} of {changed}; held {held} of {same} unchanged ({held / same:.1%})")


if __name__ == "__main__":
    parts = {"speed": speed, "precision": precision}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for part in sys.argv[1:] or parts:
        parts[part]()
