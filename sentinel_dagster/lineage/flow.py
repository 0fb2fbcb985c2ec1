"""How one asset depends on its parents: from its SQL, from what it declares, or not known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple

from sentinel_dagster.errors import suggest
from sentinel_dagster.lineage import cache
from sentinel_dagster.lineage.nodes import Node, best_matches
from sentinel_dagster.lineage.relation import (
    NOTHING,
    ORDER,
    OTHER,
    REST,
    ROWS,
    Projection,
    Read,
    Reads,
    Relation,
    all_reads,
    by_name,
    find,
    in_clause,
    is_column,
    merge_rest,
    star_reads,
    table_relation,
    uncertain,
)

UNKNOWN_COLUMNS = (REST,)
UNDECLARED_FILTERS = "its declared lineage doesn't say which columns it filters or groups by"


class Gap(NamedTuple):
    """Something unknown about an asset, which turns decisions into `review`."""

    asset: str
    unknown: str
    fix: str


class Parent(NamedTuple):
    relations: tuple[tuple[str, ...], ...]
    columns: tuple[str, ...]


Readers = Mapping[tuple[str, str], Sequence[tuple[str, Read]]]
"""For a parent's column, the parts that read it. A fault is in few columns, so it is quickest to start from those."""


def readers(makes: Iterable[tuple[str, Reads]]) -> Readers:
    found: dict[tuple[str, str], list[tuple[str, Read]]] = {}
    for part, reads in makes:
        for read in reads:
            found.setdefault(read[:2], []).append((part, read))
    return found


@dataclass(frozen=True)
class Flow:
    output: Relation
    needs: Reads = NOTHING
    """The columns without which it would not run."""
    tables: frozenset[str] = frozenset()
    """The parents whose use is known."""
    gap: Gap | None = None
    """Why the use of any other parent isn't."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.output.columns)

    def indexed(self) -> "Flow":
        """Now, so that the first fault costs no more than the next."""
        _ = self.readers, self.passers, self.named
        return self

    @cached_property
    def named(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(is_column, self.columns)))

    @cached_property
    def readers(self) -> Readers:
        """Of each part of the asset other than its rows."""
        parts: list[tuple[str, Reads]] = []
        for name, reads, passes in self.output.columns:
            parts += [(OTHER, reads), (REST, passes)] if name == REST else [(name, reads)]
        return readers([*parts, (ORDER, self.output.order)])

    @cached_property
    def passers(self) -> Readers:
        return readers((column.name, column.passes) for column in self.output.columns)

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
    if node.kind == "dashboard":
        return _unknown(node, "it doesn't list the columns it shows", "List them in the exposure's meta.columns.")
    return _unknown(node, "it doesn't declare the columns it reads", "Declare them as dagster/column_lineage metadata.")


def _own_columns(node: Node) -> tuple[Projection, ...]:
    return tuple(Projection(name if name == REST else name.lower()) for name in node.columns or UNKNOWN_COLUMNS)


def _unknown(node: Node, unknown: str, fix: str) -> Flow:
    return Flow(Relation(_own_columns(node)), gap=Gap(node.name, unknown, fix))


def _declared(node: Node, parents: Mapping[str, Parent]) -> Flow:
    lineage = node.column_lineage or {}
    where = "the exposure's meta.columns" if node.uses else "its dagster/column_lineage metadata"
    tables = {name: table_relation(name, parent.columns) for name, parent in parents.items() if name != node.name}
    reads: dict[tuple[str, str], Reads] = {}
    known: set[str] = set()
    for parent, column in (*node.uses, *(pair for pairs in lineage.values() for pair in pairs)):
        meant = [name for name in tables if parent in ("", name)]
        candidates = [each for name in meant for each in tables[name].columns]
        found = candidates if column == "*" else find(candidates, column.lower())[0]
        if meant and not found:
            hint = suggest(column, (each.name for each in candidates))
            lacks = f"{parent} doesn't have" if parent else "none of its parents has"
            return _unknown(node, f'it lists the column "{column}", which {lacks}', f"Correct {where}. {hint}")
        reads[parent, column] = all_reads(found)
        known.update(meant)
    made = [Projection(name.lower(), NOTHING.union(*(reads[p] for p in pairs))) for name, pairs in lineage.items()]
    # A filter on a declared column would change every other column, and declarations leave filters out.
    rows = uncertain(UNDECLARED_FILTERS, all_reads(made)).union(*(reads[pair] for pair in node.uses))
    rows |= {Read(name, ROWS) for name in known}
    if node.partial:
        rows |= uncertain(UNDECLARED_FILTERS, all_reads(column for name in known for column in tables[name].columns))
    own = _own_columns(node)
    columns = [*(c._replace(reads=all_reads(m for m in made if m.name == c.name)) for c in own)]
    columns += [column for column in made if column.name not in {c.name for c in own}]
    gap = Gap(node.name, "it doesn't say which columns of {parent} it reads", f"Add them to {where}.")
    return Flow(Relation(tuple(columns), rows), NOTHING.union(*reads.values()), frozenset(known), gap)


def _from_sql(node: Node, parents: Mapping[str, Parent], folder: Path | None) -> Flow:
    inputs = (node.sql, node.dialect, sorted(parents.items()))
    if folder and (document := cache.load(folder, node.name, inputs)):
        flow = _decode(document)
    else:
        # Imported late, so that a gate with a warm cache doesn't wait for sqlglot.
        from sentinel_dagster.lineage.sql import UnreadableError

        fix = "Rewrite that part as a plain query."
        try:
            flow = _analyse(node, parents)
        except UnreadableError as error:
            return _unknown(node, f"its SQL {error}", fix)
        except RecursionError:
            return _unknown(node, "its SQL nests deeper than Sentinel follows", "Split it into several models.")
        except Exception as error:  # One odd model must cost a review, not everybody's answer.
            return _unknown(node, f"its SQL has a form that Sentinel doesn't follow ({type(error).__name__})", fix)
        if folder:
            cache.store(folder, node.name, inputs, _encode(flow))
    return _materialized(node, flow)


def _analyse(node: Node, parents: Mapping[str, Parent]) -> Flow:
    from sentinel_dagster.lineage.sql import QueryTracer, UnreadableError, cte_names, parse

    dialect = node.dialect or "duckdb"
    relations = [(name, relation) for name, parent in parents.items() for relation in parent.relations]
    seen: set[str] = set()
    ctes: set[str] = set()

    def table(parts: tuple[str, ...]) -> Relation:
        names = best_matches(parts, relations)
        names = [name for name in names if name != node.name] or names
        if len(names) > 1:
            raise UnreadableError(f'reads "{".".join(parts)}", which could be {" or ".join(sorted(names))}')
        if not names and len(parts) == 1 and parts[0].lower() in ctes:
            raise UnreadableError(f'reads the CTE "{parts[0]}" where Sentinel finds no such name')
        seen.update(names)
        return table_relation(names[0], parents[names[0]].columns) if names else Relation((Projection(REST),))

    tracer = QueryTracer(dialect, table)
    results = []
    for sql in node.sql:
        tree = parse(sql, dialect)
        ctes = cte_names(tree)
        results.append(tracer.read(tree))
    result = reduce(_either, results)
    columns = tuple(column._replace(name=column.name.lower()) for column in merge_rest(result.columns))
    return Flow(result._replace(columns=columns), frozenset(tracer.needs), frozenset(seen))


def _either(one: Relation, other: Relation) -> Relation:
    if [column.name for column in one.columns] == [column.name for column in other.columns]:
        pairs = zip(one.columns, other.columns, strict=True)
        columns = tuple(Projection(a.name, a.reads | b.reads, a.passes | b.passes) for a, b in pairs)
    else:
        both = (*one.columns, *other.columns)
        merged = by_name(one.columns, other.columns)
        # Either query may be the one that runs. The leading REST says that no column's position is known.
        columns = (
            Projection(REST),
            *(c._replace(passes=c.passes | star_reads(b for b in both if b.name == c.name)) for c in merged),
        )
    return Relation(columns, one.rows | other.rows, one.order | other.order)


def _materialized(node: Node, flow: Flow) -> Flow:
    """Adds what dbt does around the query: merges, snapshots, batches and contracts."""
    columns, rows, order = flow.output
    for key in node.keys:
        rows |= in_clause("its merge key", all_reads(columns if key == "*" else find(columns, key)[0]))
    uses = frozenset(Read(parent, column.lower(), clause="its batch filter") for parent, column in node.uses)
    needs = flow.needs | uses | (star_reads(columns) if node.fixed else NOTHING)
    if node.kind == "snapshot":
        columns += (Projection(REST),)  # dbt_valid_from and the like, which a project may rename
    fix = "Read it in the SQL, or drop the dependency."
    gap = Gap(node.name, "it depends on {parent}, which its SQL doesn't name", fix)
    return Flow(Relation(columns, rows | uses, order), needs, flow.tables, gap)


def _encode(flow: Flow) -> Any:
    numbers: dict[Read, int] = {}

    def listed(reads: Reads) -> list[int]:
        return [numbers.setdefault(read, len(numbers)) for read in reads]

    columns = [(column.name, listed(column.reads), listed(column.passes)) for column in flow.output.columns]
    sets = [listed(reads) for reads in (flow.output.rows, flow.output.order, flow.needs)]
    return [[read._replace(but=list(read.but)) for read in numbers], columns, sets, list(flow.tables)]  # type: ignore[arg-type]


def _decode(document: Any) -> Flow:
    known, columns, sets, tables = document
    none: frozenset[str] = frozenset()
    reads = [Read(table, column, frozenset(but) or none, *notes) for table, column, but, *notes in known]

    def picked(numbers: Sequence[int]) -> Reads:
        return frozenset([reads[number] for number in numbers]) if numbers else NOTHING

    rows, order, needs = map(picked, sets)
    made = tuple(Projection(name, picked(read), picked(passes)) for name, read, passes in columns)
    return Flow(Relation(made, rows, order), needs, frozenset(tables))
