"""How one asset depends on its parents: from its SQL, from what it declares, or not known."""

import gc
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sentinel_dagster.errors import suggest
from sentinel_dagster.lineage import cache, relation
from sentinel_dagster.lineage.nodes import Node, best_matches, unique
from sentinel_dagster.lineage.relation import NOTHING, REST, Parent, Projection, Read, Reads, Relation, all_reads

UNDECLARED_FILTERS = "its declared lineage doesn't say which columns it filters or groups by"
OLD_CATALOG = "its Jinja asks for a table's columns, and catalog.json's list of them is out of date"


class Gap(NamedTuple):
    """Something unknown about an asset, which turns decisions into `review`."""

    asset: str
    unknown: str
    fix: str


Readers = Mapping[tuple[str, str], Sequence[tuple[str, Read]]]
"""For a parent's column, the parts that read it. A fault is in few columns, so it is quickest to start from those."""


def _readers(makes: Iterable[tuple[str, Reads]]) -> Readers:
    found: dict[tuple[str, str], list[tuple[str, Read]]] = {}
    for part, reads in makes:
        for read in reads:
            found.setdefault(read[:2], []).append((part, read))
    return found


class Flow:
    """Indexed as it is made, so that the first fault costs no more than the next."""

    def __init__(
        self, output: Relation, gap: Gap, needs: Reads = NOTHING, tables: frozenset[str] = frozenset()
    ) -> None:
        """It would not run without `needs`. Its use of `tables` is known; `gap` says why that of others isn't."""
        self.output, self.gap, self.needs, self.tables = output, gap, needs, tables
        self.columns = tuple(column.name for column in output.columns)
        self.named = unique(filter(relation.is_column, self.columns))
        self.unique = tuple(sorted(tuple(sorted(key)) for key in output.unique))
        # Each part of the asset other than its rows.
        parts: list[tuple[str, Reads]] = []
        for name, reads, passes in output.columns:
            parts += [(relation.OTHER, reads), (REST, passes)] if name == REST else [(name, reads)]
        self.readers = _readers([*parts, (relation.ORDER, output.order)])
        self.passers = _readers((column.name, column.passes) for column in output.columns)

    @cached_property
    def reads(self) -> Reads:
        return all_reads(self.output.columns) | self.output.rows | self.needs


def flow_of(node: Node, parents: Mapping[str, Parent], folder: Path | None) -> Flow:
    if node.unreadable:
        unknown, _, fix = node.unreadable.partition("\n")
        return _unknown(node, unknown, fix)
    if node.sql:
        return _from_sql(node, parents, folder)
    if node.column_lineage is not None or node.uses:
        return _declared(node, parents)
    if node.unique_id and node.kind not in ("dashboard", "external"):
        return _unknown(node, "it doesn't declare the columns it reads", "List them in its meta.columns.")
    if node.kind == "dashboard":
        return _unknown(node, "it doesn't list the columns it shows", "List them in the exposure's meta.columns.")
    return _unknown(node, "it doesn't declare the columns it reads", "Declare them as dagster/column_lineage metadata.")


def _own_columns(node: Node) -> tuple[Projection, ...]:
    return tuple(Projection(name if name == REST else name.lower()) for name in node.columns or (REST,))


def _unknown(node: Node, unknown: str, fix: str) -> Flow:
    return Flow(Relation(_own_columns(node)), Gap(node.name, unknown, fix))


def _declared(node: Node, parents: Mapping[str, Parent]) -> Flow:
    lineage = node.column_lineage or {}
    where = "its meta.columns" if node.uses else "its dagster/column_lineage metadata"
    tables = {name: relation.table_relation(name, each.columns) for name, each in parents.items() if name != node.name}
    reads: dict[tuple[str, str], Reads] = {}
    known: set[str] = set()
    for parent, column in (*node.uses, *(pair for pairs in lineage.values() for pair in pairs)):
        meant = [name for name in tables if parent in ("", name)]
        candidates = [each for name in meant for each in tables[name].columns]
        found = candidates if column == "*" else relation.find(candidates, column.lower())[0]
        if meant and not found:
            hint = suggest(column, (each.name for each in candidates))
            lacks = f"{parent} doesn't have" if parent else "none of its parents has"
            return _unknown(node, f'it lists the column "{column}", which {lacks}', f"Correct {where}. {hint}")
        reads[parent, column] = all_reads(found)
        known.update(meant)
    made = [Projection(name.lower(), NOTHING.union(*(reads[p] for p in pairs))) for name, pairs in lineage.items()]
    # A filter on a declared column would change every other column, and declarations leave filters out.
    rows = relation.uncertain(UNDECLARED_FILTERS, all_reads(made)).union(*(reads[pair] for pair in node.uses))
    rows |= {Read(name, relation.ROWS) for name in known}
    if node.partial:
        rows |= relation.uncertain(UNDECLARED_FILTERS, all_reads(c for name in known for c in tables[name].columns))
    own = _own_columns(node)
    columns = [*(c._replace(reads=all_reads(m for m in made if m.name == c.name)) for c in own)]
    columns += [column for column in made if column.name not in {c.name for c in own}]
    gap = Gap(node.name, "it doesn't say which columns of {parent} it reads", f"Add them to {where}.")
    return Flow(Relation(tuple(columns), rows), gap, NOTHING.union(*reads.values()), frozenset(known))


def _from_sql(node: Node, parents: Mapping[str, Parent], folder: Path | None) -> Flow:
    inputs = (node.sql, node.queries, node.dialect, sorted(parents.items()))
    if folder and (document := cache.load(folder, node.name, inputs)):
        return _materialized(node, parents, *_decode(document))
    # Imported late, so that a gate with a warm cache doesn't wait for sqlglot.
    from sentinel_dagster.lineage.sql import parsing, queries

    fix = "Rewrite that part as a plain query."
    try:
        traced = queries.trace(node, parents)
    except parsing.UnreadableError as error:
        return _unknown(node, f"its SQL {error}", fix)
    except RecursionError:
        return _unknown(node, "its SQL nests deeper than Sentinel follows", "Split it into several models.")
    except Exception as error:  # One odd model must cost a review, not everybody's answer.
        return _unknown(node, f"its SQL has a form that Sentinel doesn't follow ({type(error).__name__})", fix)
    finally:
        gc.collect(0)  # Syntax trees hold cycles, and `Graph.impact` pauses the collector.
    if folder:
        cache.store(folder, node.name, inputs, _encode(*traced))
    return _materialized(node, parents, *traced)


def _materialized(
    node: Node, parents: Mapping[str, Parent], output: Relation, needs: Reads, tables: frozenset[str]
) -> Flow:
    """Adds what dbt does around the query: merges, snapshots, batches and contracts."""
    columns, rows, order, keys = output
    for table, listed in node.listed:
        for name in best_matches(table, ((name, each) for name, p in parents.items() for each in p.relations)):
            rows |= _unlisted(name, [column.lower() for column in listed], parents)
    for key in node.keys:
        in_key = columns if key == "*" else relation.find(columns, key)[0]
        rows |= relation.in_clause("its merge key", all_reads(in_key))
    uses = frozenset(Read(parent, column.lower(), clause="its batch filter") for parent, column in node.uses)
    needs |= uses | (relation.star_reads(columns) if node.fixed else NOTHING)
    if node.kind == "snapshot":
        columns += (Projection(REST),)  # dbt_valid_from and the like, which a project may rename
    fix = "Read it in the SQL, or drop the dependency."
    gap = Gap(node.name, "it depends on {parent}, which its SQL doesn't name", fix)
    # Rows that it keeps from earlier builds, or that a hook adds, may repeat a key.
    keeps_rows = node.kind in ("incremental", "snapshot") or node.keys or node.name in tables
    return Flow(Relation(columns, rows | uses, order, relation.NO_KEYS if keeps_rows else keys), gap, needs, tables)


def _unlisted(parent: str, listed: list[str], parents: Mapping[str, Parent]) -> Reads:
    """What SQL that was written out from a list of a parent's columns may read, if that list is out of date."""
    known = parents[parent].columns
    if list(known) == listed or any(name.startswith((REST, relation.UNNAMED)) for name in known):
        return frozenset([Read(parent, REST, frozenset(listed), doubt=OLD_CATALOG)])
    return frozenset(Read(name, REST, doubt=OLD_CATALOG) for name in parents)


def _encode(output: Relation, needs: Reads, tables: frozenset[str]) -> Any:
    numbers: dict[Read, int] = {}

    def listed(reads: Reads) -> list[int]:
        return [numbers.setdefault(read, len(numbers)) for read in reads]

    columns = [(column.name, listed(column.reads), listed(column.passes)) for column in output.columns]
    sets = [listed(reads) for reads in (output.rows, output.order, needs)]
    known = [(*read[:2], list(read.but), *read[3:]) for read in numbers]
    return [known, columns, sets, list(tables), list(map(list, output.unique))]


def _decode(document: Any) -> tuple[Relation, Reads, frozenset[str]]:
    known, columns, sets, tables, keys = document
    none: frozenset[str] = frozenset()
    reads = [Read(table, column, frozenset(but) or none, *notes) for table, column, but, *notes in known]

    def picked(numbers: Sequence[int]) -> Reads:
        return frozenset([reads[number] for number in numbers]) if numbers else NOTHING

    rows, order, needs = map(picked, sets)
    made = tuple(Projection(name, picked(read), picked(passes)) for name, read, passes in columns)
    return Relation(made, rows, order, frozenset(map(frozenset, keys))), needs, frozenset(tables)
