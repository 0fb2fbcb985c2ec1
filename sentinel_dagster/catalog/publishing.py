"""Sends the project's datasets, lineage and tags to a catalog that lacks them. What others wrote there stays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sentinel_dagster.catalog.catalog import Catalog
from sentinel_dagster.catalog.entities import Entity, column_of
from sentinel_dagster.catalog.marks import with_tag
from sentinel_dagster.catalog.names import is_lowercase
from sentinel_dagster.catalog.reader import tag_urn
from sentinel_dagster.catalog.store import Json, update
from sentinel_dagster.engines import DataType, Family

_OURS = "sentinel"
_TYPES = {
    Family.NUMBER: "Number",
    Family.TEXT: "String",
    Family.BOOLEAN: "Boolean",
    Family.TIME: "Time",
    Family.TIME_OF_DAY: "Time",
    Family.BINARY: "Bytes",
    Family.NESTED: "Record",
}


@dataclass
class Listed:
    """One table or dashboard of the project. Parents go by their keys in the mapping that holds it."""

    urns: Sequence[str]
    title: str
    columns: dict[str, DataType | None] = field(default_factory=dict)
    key: Sequence[str] = ()
    protected: set[str] = field(default_factory=set)
    parents: dict[str, str] = field(default_factory=dict)
    """Each with the type of its edge."""
    made_from: dict[str, set[tuple[str, str]]] = field(default_factory=dict)
    tags: set[str] = field(default_factory=set)
    owners: Sequence[str] = ()


def publish(catalog: Catalog, project: Mapping[str, Listed]) -> Iterator[tuple[str, bool]]:
    """Yields each URN, and whether anything had to be written for it."""
    entities = {
        name: (catalog.locate(list(each.urns), search=True) or [Entity(each.urns[0], {})])[0]
        for name, each in project.items()
    }
    for name, listed in project.items():
        changes = _Changes(catalog, name, listed, entities)
        urn, writer = entities[name].urn, catalog.writer
        for tag in sorted(listed.tags | ({"PII"} if listed.protected else set())):
            writer.define_tag(tag_urn(tag), "Put on by `sentinel publish`.")
        aspects = {"dashboardInfo": changes.dashboard} if entities[name].type == "dashboard" else {}
        if entities[name].type == "dataset":
            aspects = {"datasetProperties": lambda old: old or {"name": changes.listed.title}}  # noqa: B023
            aspects |= {
                "schemaMetadata": changes.schema,
                "upstreamLineage": changes.lineage,
                "globalTags": changes.tags,
            }
        written = [update(catalog.store, urn, aspect, change) for aspect, change in aspects.items()]
        writer.own(urn, listed.owners)
        yield urn, any(written)


@dataclass
class _Changes:
    catalog: Catalog
    name: str
    listed: Listed
    entities: Mapping[str, Entity]

    @property
    def _stamp(self) -> Json:
        # With a time, DataHub would hide the edge from a view of any later period.
        return {"time": 0, "actor": self.catalog.writer.options.actor}

    def schema(self, old: Json) -> Json:
        if not self.listed.columns or (old and old.get("hash") != _OURS):
            return old
        key, protected = {name.lower() for name in self.listed.key}, {name.lower() for name in self.listed.protected}
        fields = [
            {
                "fieldPath": self._spelled(self.name, name),
                "type": {"type": {f"com.linkedin.schema.{_TYPES[kind.family] if kind else 'Null'}Type": {}}},
                "nativeDataType": kind.kind.value if kind else "unknown",
                "isPartOfKey": name.lower() in key,
            }
            | ({"globalTags": {"tags": [{"tag": tag_urn("PII")}]}} if name.lower() in protected else {})
            for name, kind in self.listed.columns.items()
        ]
        return old | {
            "schemaName": self.listed.title,
            "platform": f"urn:li:dataPlatform:{self.entities[self.name].platform}",
            "version": 0,
            "hash": _OURS,
            "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
            "fields": fields,
        }

    def lineage(self, old: Json) -> Json:
        """An edge that an earlier call added, and the project no longer has, goes."""
        tables = [each for each in old.get("upstreams", ()) if _OURS not in each.get("properties", {})]
        columns = [each for each in old.get("fineGrainedLineages", ()) if each.get("transformOperation") != _OURS]
        known = {each["dataset"] for each in tables} | {self.entities[self.name].urn}
        for parent, kind in self.listed.parents.items():
            if (urn := self.entities[parent].urn) not in known and self.entities[parent].type == "dataset":
                known.add(urn)
                tables.append({"dataset": urn, "type": kind, "auditStamp": self._stamp, "properties": {_OURS: "true"}})
        covered = {urn for each in columns for urn in each.get("downstreams", ())}
        for column, sources in self.listed.made_from.items():
            if sources and (made := self._field(self.name, column)) not in covered:
                above = {"upstreamType": "FIELD_SET", "upstreams": sorted(self._field(*each) for each in sources)}
                columns.append(above | {"downstreamType": "FIELD", "downstreams": [made], "transformOperation": _OURS})
        if (tables, columns) == (old.get("upstreams", []), old.get("fineGrainedLineages", [])):
            return old
        return old | {"upstreams": tables, "fineGrainedLineages": columns}

    def dashboard(self, old: Json) -> Json:
        if old and _OURS not in old.get("customProperties", {}):
            return old
        first = {"title": self.listed.title, "description": "", "customProperties": {_OURS: "true"}}
        first |= {"lastModified": {"created": self._stamp, "lastModified": self._stamp}}
        urns = sorted(self.entities[name].urn for name in self.listed.parents if self.entities[name].type == "dataset")
        return first | old | {"datasetEdges": [{"destinationUrn": urn} for urn in urns]}

    def tags(self, old: Json) -> Json:
        for tag in sorted(self.listed.tags):
            old = with_tag(old, tag_urn(tag), "From sentinel.yaml.", self.catalog.writer.signature())
        return old

    def _field(self, name: str, column: str) -> str:
        return self.entities[name].field_urn(self._spelled(name, column))

    def _spelled(self, name: str, column: str) -> str:
        """As the catalog has it, or as its connector would."""
        entity = self.entities[name]
        paths = [each["fieldPath"] for each in entity.fields if column_of(each["fieldPath"]).lower() == column.lower()]
        return min(paths, key=len, default=column.lower() if is_lowercase(entity.platform) else column)
