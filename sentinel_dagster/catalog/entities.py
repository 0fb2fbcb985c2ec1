"""An entity as its aspects describe it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from sentinel_dagster.catalog.store import Json, entity_type

_MARKS = ("status", "ownership", "globalTags", "glossaryTerms")
ASPECTS: Mapping[str, tuple[str, ...]] = {
    "dataset": (
        *("datasetProperties", "schemaMetadata", "editableSchemaMetadata", "upstreamLineage", "siblings", "subTypes"),
        *("dataPlatformInstance", *_MARKS),
    ),
    "chart": ("chartInfo", "inputFields", *_MARKS),
    "dashboard": ("dashboardInfo", "inputFields", *_MARKS),
    "dataJob": ("dataJobInfo", "dataJobInputOutput", *_MARKS),
    "dataProcessInstance": ("dataProcessInstanceProperties", "dataProcessInstanceInput", "dataProcessInstanceOutput"),
    "mlModel": ("mlModelProperties", *_MARKS),
    "mlModelGroup": ("mlModelGroupProperties", *_MARKS),
    "mlFeature": ("mlFeatureProperties", *_MARKS),
    "mlPrimaryKey": ("mlPrimaryKeyProperties", *_MARKS),
    "corpuser": ("corpUserInfo", "corpUserEditableInfo", "corpUserStatus", "status"),
    "corpGroup": ("corpGroupInfo", "corpGroupEditableInfo", "status"),
    "schemaField": ("globalTags", "glossaryTerms"),
    "tag": ("tagProperties",),
    "glossaryTerm": ("glossaryTermInfo", "glossaryRelatedTerms"),
    "glossaryNode": ("glossaryNodeInfo",),
    "incident": ("incidentInfo",),
    "query": ("queryProperties", "querySubjects"),
}
"""What is read of each type. No key aspect is among them: some endpoints make one up for any URN."""

_INPUTS = {
    "upstreamLineage": ("upstreams",),
    "dataJobInputOutput": ("inputDatasets", "inputDatasetEdges", "inputDatajobs", "inputDatajobEdges"),
    "dataProcessInstanceInput": ("inputEdges",),
    "chartInfo": ("inputs", "inputEdges"),
    "dashboardInfo": ("charts", "chartEdges", "datasets", "datasetEdges", "dashboards"),
    "mlModelProperties": ("trainingJobs", "mlFeatures"),
    "mlModelGroupProperties": ("trainingJobs",),
    "mlFeatureProperties": ("sources",),
    "mlPrimaryKeyProperties": ("sources",),
}
_OUTPUTS = {
    "dataJobInputOutput": ("outputDatasets", "outputDatasetEdges"),
    "dataProcessInstanceOutput": ("outputEdges",),
    "mlModelProperties": ("downstreamJobs", "groups"),
    "mlModelGroupProperties": ("downstreamJobs",),
}
_DATASET = re.compile(r"urn:li:dataset:\(urn:li:dataPlatform:([^,]+),(.+),(\w+)\)")

ColumnRef = tuple[str, str]
"""An entity's URN, and a top-level column of it."""


@dataclass(frozen=True)
class Entity:
    urn: str
    aspects: Mapping[str, Json]

    def __getitem__(self, aspect: str) -> Json:
        return self.aspects.get(aspect, {})

    @property
    def type(self) -> str:
        return entity_type(self.urn)

    @property
    def platform(self) -> str:
        found = re.search(r"dataPlatform:([^,]+),|\(([^,:]+),", self.urn)
        return found[1] or found[2] if found else self.type

    @property
    def title(self) -> str:
        if dataset := parse_dataset(self.urn):
            return dataset[1]
        given = (value.get("title") or value.get("name") for value in self.aspects.values())
        parts = self.urn.split(":", 3)[3].strip("()").split(",")
        return next(filter(None, given), None) or parts[1 if self.type.startswith("ml") and parts[1:] else -1]

    @property
    def is_view(self) -> bool:
        return "view" in {name.lower() for name in self["subTypes"].get("typeNames", ())}

    @property
    def siblings(self) -> list[str]:
        return list(self["siblings"].get("siblings", ()))

    @property
    def owners(self) -> list[str]:
        return list(dict.fromkeys(owner["owner"] for owner in self["ownership"].get("owners", ())))

    @property
    def marks(self) -> list[str]:
        """Its tags and glossary terms."""
        return _marks(self.aspects)

    @cached_property
    def fields(self) -> list[Json]:
        return list(self["schemaMetadata"].get("fields", ()))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column_of(field["fieldPath"]) for field in self.fields))

    @property
    def key(self) -> list[str]:
        listed = self["schemaMetadata"].get("primaryKeys") or ()
        marked = (field["fieldPath"] for field in self.fields if field.get("isPartOfKey"))
        return list(dict.fromkeys(map(column_of, listed or marked)))

    @property
    def column_marks(self) -> dict[str, list[str]]:
        """A mark on a nested field counts for its whole column."""
        marks: dict[str, list[str]] = {}
        for field in (*self.fields, *self["editableSchemaMetadata"].get("editableSchemaFieldInfo", ())):
            for mark in _marks(field):
                marks.setdefault(column_of(field["fieldPath"]), []).append(mark)
        return marks

    def field_urn(self, path: str) -> str:
        return f"urn:li:schemaField:({self.urn},{encode(path)})"

    @cached_property
    def edges(self) -> list[tuple[str, str]]:
        """The table lineage that it stores, each as (upstream, downstream)."""
        found = [(urn, self.urn) for urn in self._named(_INPUTS)] + [(self.urn, urn) for urn in self._named(_OUTPUTS)]
        return [(above, below) for above, below in dict.fromkeys(found) if above != below]

    @property
    def column_edges(self) -> Iterator[tuple[ColumnRef, ColumnRef]]:
        """A chart or dashboard has no columns of its own, so its end has an empty name."""
        for aspect in ("upstreamLineage", "dataJobInputOutput"):
            for entry in self[aspect].get("fineGrainedLineages", ()):
                for below in _columns(entry.get("downstreams", ())):
                    yield from ((above, below) for above in _columns(entry.get("upstreams", ())))
        shown = _columns(field.get("schemaFieldUrn", "") for field in self["inputFields"].get("fields", ()))
        yield from ((above, (self.urn, "")) for above in shown)

    def _named(self, places: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
        for aspect, fields in places.items():
            for item in (item for field in fields for item in self[aspect].get(field) or ()):
                if isinstance(item, str):
                    yield item
                else:
                    yield item.get("dataset") or item.get("string") or item["destinationUrn"]


def parse_dataset(urn: str) -> tuple[str, str, str] | None:
    """Its platform, name and environment."""
    found = _DATASET.fullmatch(urn)
    return (found[1], decode(found[2]), found[3]) if found else None


def encode(name: str) -> str:
    return re.sub(r"[(),]", lambda match: f"%{ord(match[0]):02X}", name)


def decode(name: str) -> str:
    return re.sub(r"%2[89C]", lambda match: unquote(match[0]), name)


def plain_path(path: str) -> str:
    """`[version=2.0].[type=struct].address.[type=string].city` is `address.city`."""
    return re.sub(r"\[\w+=.*?\](\.|$)", "", path).rstrip(".")


def column_of(path: str) -> str:
    return plain_path(path).partition(".")[0]


def _columns(urns: Iterable[str]) -> list[ColumnRef]:
    found = (re.fullmatch(r"urn:li:schemaField:\((urn:li:\w+:\(.*?\)),(.+)\)", urn) for urn in urns)
    return [(match[1], column_of(decode(match[2]))) for match in found if match]


def _marks(holder: Mapping[str, Any]) -> list[str]:
    tags = [tag["tag"] for tag in (holder.get("globalTags") or {}).get("tags", ())]
    return tags + [term["urn"] for term in (holder.get("glossaryTerms") or {}).get("terms", ())]
