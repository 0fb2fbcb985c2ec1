"""Lineage between the project and DataHub: what DataHub has below a faulty asset, and what `publish` sends it."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.publishing import Listed
from sentinel_dagster.catalog.reach import mark_incomplete, reach
from sentinel_dagster.config import TableName
from sentinel_dagster.containment import Recorder
from sentinel_dagster.containment.graphs import asset_of
from sentinel_dagster.containment.recording import Recording
from sentinel_dagster.engines import Connectors
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.ledger.records import LineageRead
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.lineage.relation import UNNAMED, is_column
from sentinel_dagster.model import Progress, StoredGraph
from sentinel_dagster.project import Project
from sentinel_dagster.signing import digest

_FRESH = timedelta(minutes=5)


def names_of(project: Project, *, with_catalog: bool = True) -> Names:
    learned: dict[str, list[str]] = defaultdict(list)
    with project.ledger.read() as tx:
        settings, graph = project.with_declared(tx), project.graphs.union(tx, with_catalog=with_catalog)
        phantoms = tx.findings.all(origin="phantom")
        for read in tx.lineage_reads.all() if with_catalog else ():
            for name, urns in read.urns.items():
                learned[name] += [urn for urn in urns if urn not in learned[name]]
    learned |= {f.asset: [f.evidence["urn"]] for f in phantoms if "urn" in f.evidence}
    tables = {f.asset: TableName.parse(f.asset) for f in phantoms if "entry" in f.evidence}
    for name, copy in settings.copies.items():
        with suppress(SentinelError):  # That copy's own scan reports this.
            tables[asset_of(graph, name, copy)] = copy.target
    return Names(settings, graph, tables, learned)


@dataclass(frozen=True)
class CatalogLineage:
    project: Project
    recorder: Recorder
    catalog: Catalog

    def widened(self, asset: str) -> Graph:
        """The graph with what is below an asset now, for a question. It records nothing."""
        if not self.project.settings.datahub:
            return self.project.graph()
        names = names_of(self.project, with_catalog=False)
        found = reach(self.catalog.reader, names, asset)
        nodes = mark_incomplete(found.nodes, asset, found.problem) if found.problem else found.nodes
        return Graph([*names.graph.nodes.values(), *nodes], self.project.settings.folder / "cache" / "lineage")

    def extend(self) -> None:
        """For each asset with an open error. The project's own holds are in place by now, and never wait for this."""
        if not self.project.settings.datahub:
            self._forget()
            return
        with self.project.ledger.read() as tx:
            faulty = {finding.asset: finding.incident for finding in tx.findings.all() if finding.incident}
            due = {asset: incident for asset, incident in faulty.items() if _is_due(tx, asset, incident)}
        if due:
            names = names_of(self.project, with_catalog=False)
            for asset, incident in due.items():
                self._read(names, asset, incident, tx.now)

    def _read(self, names: Names, asset: str, incident: str, started: datetime) -> None:
        found = reach(self.catalog.reader, names, asset)
        with self.recorder.recording() as recording:
            tx, last = recording.tx, recording.tx.lineage_reads.get(asset=asset)
            if last and last.at > started:
                return
            nodes, urns, whole = list(found.nodes), found.urns, [node.to_dict() for node in found.nodes]
            if found.problem:
                # What an earlier read knew still stands.
                whole = [*(last.nodes if last else ()), *whole]
                whole = list({json.dumps(node, sort_keys=True): node for node in whole}.values())
                nodes = mark_incomplete(map(Node.from_dict, whole), asset, found.problem)
                urns = (last.urns if last else {}) | urns
            tx.lineage_reads.put(LineageRead(asset, started, incident, found.problem, found.receipts, urns, whole))
            if _store(recording, asset, nodes) or not last or last.incident != incident:
                tx.log("lineage_read", incident, asset=asset, receipts=found.receipts)
                tx.enqueue("catalog", incident, "incident")

    def _forget(self) -> None:
        """With DataHub taken out of sentinel.yaml, what it said can only go out of date. Open incidents keep it."""
        with self.project.ledger.read() as tx:
            declared = [each for each in tx.declared_copies.all() if not each.wildcard]
            if not (tx.lineage_reads.count() or declared):
                return
        with self.recorder.recording() as recording:
            if not (tx := recording.tx).incidents.count(state="open"):
                tx.lineage_reads.clear()
                for each in declared:
                    tx.declared_copies.remove(each)
                recording.replace_graphs([g for g in tx.graphs.all(state="active") if g.origin == "catalog"], None)


def _is_due(tx: Transaction, asset: str, incident: str) -> bool:
    last = tx.lineage_reads.get(asset=asset)
    if last is None or last.incident != incident:
        return True
    return tx.now - last.at > (_FRESH / 20 if last.problem else _FRESH)


def _store(recording: Recording, asset: str, nodes: list[Node]) -> bool:
    tx, stored = recording.tx, tuple(node.to_dict() for node in nodes)
    new = StoredGraph(digest(asset, stored), "catalog", tx.now, (asset,), stored)
    if tx.graphs.count(digest=new.digest, state="active"):
        return False
    earlier = [each for each in tx.graphs.all(state="active") if each.origin == "catalog" and each.defines == (asset,)]
    recording.replace_graphs(earlier, new)
    return True


def listed(project: Project, catalog: Catalog, progress: Progress) -> dict[str, Listed]:
    names, connectors = names_of(project, with_catalog=False), Connectors(project.settings)
    graph, entries = names.graph, {}
    for name in graph.ordered(graph.nodes):
        progress(f"Reading the lineage of {name}")
        node, flow = graph.nodes[name], graph.flow(name)
        if urns := names.of_asset(name):
            spelled = {column.lower(): column for column in node.columns}
            columns = [column for column in flow.output.columns if is_column(column.name) and column.name[0] != UNNAMED]
            entries[name] = Listed(
                urns,
                name.rpartition("/")[2],
                {spelled.get(column.name, column.name): None for column in columns},
                protected=set(node.protected),
                parents=dict.fromkeys(node.parents, "VIEW" if node.kind == "view" else "TRANSFORMED"),
                made_from={
                    spelled.get(c.name, c.name): {(r.table, r.column) for r in c.reads if is_column(r.column)}
                    for c in columns
                },
                owners=catalog.owners(names, name),
            )

    def table(name: TableName, asset: str, tag: str) -> Listed:
        progress(f"Reading the columns of {name}")
        entry = entries.setdefault(asset, Listed(names.of_table(name), name.parts[-1]))
        with connectors[name.connection].open(name) as opened:
            entry.columns = {field.name: field.type for field in opened.fields}
        entry.tags.add(tag)
        return entry

    for name, options in project.with_declared().copies.items():
        above = names.asset(names.of_table(options.source)[0]) or str(options.source)
        source = table(options.source, above, names.options.tags.source)
        copy = table(options.target, project.asset_of(name), names.options.tags.target)
        copy.parents[above] = "TRANSFORMED" if options.query else "COPY"
        renamed = {old.lower(): new.lower() for old, new in options.rename.items()}
        theirs = {column.lower(): column for column in copy.columns}
        pairs = {old: theirs[new] for old in source.columns if (new := renamed.get(old.lower(), old.lower())) in theirs}
        marked = {column.lower() for column in (*options.protected, *source.protected, *copy.protected)}
        copy.key = [renamed.get(column.lower(), column) for column in options.key]
        copy.protected |= marked
        if not options.query:
            source.key = options.key
            copy.made_from |= {new: {(above, old)} for old, new in pairs.items()}
            for old, new in pairs.items():
                if marked & {old.lower(), new.lower()}:
                    source.protected.add(old)
                    copy.protected.add(new)
    for entry in entries.values():
        entry.parents = {name: kind for name, kind in entry.parents.items() if name in entries}
        entry.made_from = {c: {pair for pair in pairs if pair[0] in entries} for c, pairs in entry.made_from.items()}
    return entries
