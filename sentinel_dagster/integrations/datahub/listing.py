"""The project as `sentinel publish` sends it."""

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.publishing import Listed
from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Connectors
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.lineage.relation import UNNAMED, is_column
from sentinel_dagster.model import Progress
from sentinel_dagster.project import Project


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

    for name, options in project.settings.copies.items():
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
