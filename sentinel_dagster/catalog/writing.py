"""What Sentinel writes to the catalog. Every write is idempotent, and goes under a URN that Sentinel chose."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_exponential

from sentinel_dagster.catalog import marks
from sentinel_dagster.catalog.entities import Entity, column_of, plain_path
from sentinel_dagster.catalog.reader import tag_urn
from sentinel_dagster.catalog.store import Json, Store, entity_type, update
from sentinel_dagster.config.datahub import CatalogSettings
from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.markdown import escape, table
from sentinel_dagster.model import Clock, Diagnosis, Finding

Status = Literal["failing", "warning", "affected", "review", "exposed"]
_UNTIL_INDEXED = Retrying(
    retry=retry_if_not_result(bool),
    wait=wait_exponential(0.2),
    stop=stop_after_delay(5),
    retry_error_callback=lambda _: False,
)


@dataclass(frozen=True)
class IncidentReport:
    id: str
    asset: str
    findings: tuple[Finding, ...]
    opened_at: datetime
    resolved_at: datetime | None = None
    diagnosis: Diagnosis | None = None
    reached: Mapping[str, str] = field(default_factory=dict)
    """The decision for each asset that may not continue."""
    notes: tuple[str, ...] = ()
    risk: int = 50
    timeline: tuple[tuple[datetime, str], ...] = ()
    link: str | None = None

    @property
    def title(self) -> str:
        return " ".join(f"{self.asset}: {self.findings[0].summary}".split())[:200]

    def describe(self) -> str:
        lines = [escape(finding.summary) for finding in self.findings]
        if diagnosis := self.diagnosis:
            lines.append(f"**Diagnosis, by {diagnosis.by}:** {escape(diagnosis.summary)}")
            lines.append(f"**Next:** {escape(f'{diagnosis.next_step} {diagnosis.recalls}'.strip())}")
        reached = [f"{name} ({decision})" for name, decision in self.reached.items()]
        if len(reached) > 50:
            reached[50:] = [f"{len(reached) - 50:,} more"]
        lines.append(f"**Reaches:** {escape(', '.join(reached) or 'no known asset')}")
        lines += map(escape, self.notes)
        if self.link:
            lines.append(f"[Open it in Sentinel](<{self.link}>)")
        return "\n\n".join(lines)

    def post_mortem(self) -> str:
        rows = [(f"{at:%Y-%m-%d %H:%M:%S}", what) for at, what in self.timeline]
        if len(rows) > 200:
            rows[100:-100] = [("", f"{len(rows) - 200:,} more events")]
        return f"## What happened\n\n{self.describe()}\n\n## Timeline\n\n{table(['UTC', 'Event'], rows)}"


class Flag(NamedTuple):
    """Why an asset is not to be trusted now."""

    status: Status
    note: str
    columns: tuple[str, ...] = ()
    incidents: tuple[str, ...] = ()


Outcome = Literal["SUCCESS", "FAILURE", "ERROR"]
FLAGGABLE = ("dataset", "chart", "dashboard", "dataJob", "mlModel", "mlModelGroup", "mlFeature", "mlPrimaryKey")
_TAKE_INCIDENTS = ("dataset", "chart", "dashboard", "dataJob")
_INCIDENT_TYPES = {"schema": "DATA_SCHEMA", "stale": "FRESHNESS", "rows": "FIELD", "failed_check": "FIELD"}
_PROPERTY = {
    "valueType": "urn:li:dataType:datahub.string",
    "cardinality": "SINGLE",
    "entityTypes": [f"urn:li:entityType:datahub.{kind}" for kind in FLAGGABLE],
}
_PROPERTIES: dict[str, Json] = {
    "status": _PROPERTY | {"allowedValues": [{"value": {"string": status}} for status in get_args(Status)]},
    "note": _PROPERTY,
    "incidents": _PROPERTY | {"cardinality": "MULTIPLE"},
}


def own_urn(kind: str, name: str) -> str:
    return f"urn:li:{kind}:sentinel-{name}"


def lessons_urn(asset: str) -> str:
    """By the asset alone, so that another deployment finds it with no search."""
    return own_urn("document", f"lessons-{_digest(asset.lower())}")


class Writer:
    def __init__(self, store: Store, options: CatalogSettings, environment: str, clock: Clock) -> None:
        self.store, self.options = store, options
        self._environment, self._clock = environment, clock
        self.defined: set[str] = set()
        """Tags and properties known to exist. Cleared before each round of writes, in case one was deleted."""

    def incident(self, report: IncidentReport, urn: str, assignees: Sequence[str]) -> None:
        """Raise, update or resolve it. A priority, assignee, stage or text that a person has set stays."""
        opened = self.stamp(report.opened_at)
        status = {"state": "ACTIVE", "stage": "TRIAGE", "lastUpdated": opened}
        if report.resolved_at:
            status = {"state": "RESOLVED", "stage": "FIXED", "lastUpdated": self.stamp(report.resolved_at)}
        first = {
            "type": _INCIDENT_TYPES.get(report.findings[0].kind, "OPERATIONAL"),
            "priority": 0 if report.risk >= 80 else 1 if report.risk >= 50 else 2 if report.risk >= 25 else 3,
            "assignees": [{"actor": actor, "assignedAt": opened} for actor in assignees],
            "source": {"type": "MANUAL"},
            "startedAt": opened["time"],
            "created": opened,
        }

        def change(info: Json) -> Json:
            info = info or dict(first)
            if _is_untouched(info.get("title"), info.get("description")):
                info |= {"title": report.title, "description": _signed(report.title, report.describe())}
            if info.get("status", {}).get("state") != status["state"]:
                info["status"] = status
            return info | {"entities": list(dict.fromkeys([*info.get("entities", ()), urn]))}

        if "incidents" in self.options.writes and entity_type(urn) in _TAKE_INCIDENTS:
            update(self.store, own_urn("incident", report.id), "incidentInfo", change)

    def document(self, name: str, title: str, text: str, about: Sequence[str], at: datetime) -> None:
        """Publish a Markdown document, or revise one that no person has edited."""
        stamp = self.stamp(at)
        first = {"status": {"state": "PUBLISHED"}, "source": {"sourceType": "NATIVE"}, "created": stamp}
        first |= {"lastModified": stamp}

        def change(info: Json) -> Json:
            if not _is_untouched(info.get("title"), info.get("contents", {}).get("text")):
                return info
            related = info.get("relatedAssets") or [{"asset": urn} for urn in about]
            return first | info | {"title": title, "contents": {"text": _signed(title, text)}, "relatedAssets": related}

        if "documents" in self.options.writes:
            update(self.store, own_urn("document", name), "documentInfo", change)

    def lessons(
        self, asset: str, ours: Mapping[str, str], dropped: Collection[str], text: str, about: Sequence[str]
    ) -> None:
        """A page for people, with each lesson's attestation among its properties."""
        urn = lessons_urn(asset)

        def change(info: Json) -> Json:
            others = {k: v for k, v in info.get("customProperties", {}).items() if k not in dropped}
            return info | {"customProperties": others | dict(ours)}

        if "documents" in self.options.writes:
            title = f"Lessons from incidents on {asset}"
            self.document(urn.partition("sentinel-")[2], title, text, about, self._clock())
            update(self.store, urn, "documentInfo", change)

    def term(self, entity: Entity, term: str, column: str | None, *, is_on: bool) -> None:
        signature = self.signature()
        if column is None:
            update(self.store, entity.urn, "glossaryTerms", lambda old: marks.with_term(old, term, is_on, signature))
        elif paths := self._paths(entity, [column]):
            change = lambda old: marks.with_column_term(old, paths[0], term, is_on, signature)  # noqa: E731
            update(self.store, entity.urn, "editableSchemaMetadata", change)
        else:
            raise SentinelError(f'{self.store.name} lists no column "{column}". {suggest(column, entity.columns)}')

    def flag(self, entity: Entity, flag: Flag | None) -> None:
        """Put the tag, note and properties on an entity and its columns. With no flag, take them off."""
        tag, signature, note = tag_urn(self.options.tags.risk), self.signature(), flag.note[:1000] if flag else None
        if entity.type not in FLAGGABLE:
            return
        if "tags" in self.options.writes:
            if flag:
                self.define_tag(tag, "This is, or depends on, data that Sentinel found wrong.")
            update(self.store, entity.urn, "globalTags", lambda tags: marks.with_tag(tags, tag, note, signature))
            if entity.type == "dataset":
                paths = self._paths(entity, flag.columns if flag else ())
                change = lambda fields: marks.with_column_tags(fields, paths, tag, note, signature)  # noqa: E731
                update(self.store, entity.urn, "editableSchemaMetadata", change)
        if "properties" in self.options.writes:
            values: dict[str, Sequence[str]] = {}
            if flag:
                values = {"status": [flag.status], "note": [flag.note[:1000]], "incidents": flag.incidents}
            for name in values:
                named = {"qualifiedName": f"sentinel.{name}", "displayName": f"Sentinel {name}"}
                self._define(marks.PROPERTY + name, "propertyDefinition", named | _PROPERTIES[name])
            update(self.store, entity.urn, "structuredProperties", lambda old: marks.with_properties(old, values))

    def own(self, urn: str, owners: Sequence[str]) -> None:
        """Only where there is no owner."""
        common = {"type": "TECHNICAL_OWNER", "source": {"type": "SERVICE"}, "attribution": self.signature()}
        common["typeUrn"] = "urn:li:ownershipType:__system__technical_owner"
        entries = [{"owner": owner} | common for owner in owners]
        if entries and "owners" in self.options.writes and entity_type(urn) in FLAGGABLE:
            update(self.store, urn, "ownership", lambda old: old if old.get("owners") else old | {"owners": entries})

    def disown(self, urn: str) -> None:
        def change(old: Json) -> Json:
            others = [owner for owner in old.get("owners", []) if not marks.is_ours(owner, self.signature())]
            return old if others == old.get("owners", []) else old | {"owners": others}

        if "owners" in self.options.writes and entity_type(urn) in FLAGGABLE:
            update(self.store, urn, "ownership", change)

    def assertion_urn(self, copy: str, check: str, dataset: str) -> str:
        return own_urn("assertion", _digest(self._environment, copy, check, dataset))

    def assertion(
        self, copy: str, check: str, dataset: str, at: datetime, outcome: Outcome, summary: str
    ) -> Json | None:
        """By proposals, since `reportAssertionResult` needs the index to have caught up with a new assertion.

        Returns the result that it wrote, for `confirm_results`.
        """
        if "assertions" not in self.options.writes or entity_type(dataset) != "dataset":
            return None
        urn, time = self.assertion_urn(copy, check, dataset), self.stamp(at)["time"]
        source = copy.removeprefix(SOURCE_CHECK)
        info = {
            "type": "CUSTOM",
            "customAssertion": {"type": "Sentinel", "entity": dataset},
            "description": f"The source {source} passes in {check}"
            if source != copy
            else f"The copy {copy} matches its source in {check}",
            "source": {"type": "EXTERNAL"},
        }
        update(self.store, urn, "assertionInfo", lambda old: old or info)
        event = {"timestampMillis": time, "runId": str(time), "asserteeUrn": dataset, "assertionUrn": urn}
        event |= {"status": "COMPLETE", "result": {"type": outcome, "nativeResults": {"summary": summary}}}
        self.store.write(urn, "assertionRunEvent", event, None)  # A repeat of the same time overwrites.
        return event

    def confirm_results(self, events: Iterable[Json]) -> None:
        """Results live only in the search index, which takes a moment to show them."""
        for event in events:
            if not _UNTIL_INDEXED(self._has_result, event):
                raise SentinelError(
                    f"{self.store.name} accepted a result of {event['assertionUrn']}, and does not show it."
                )

    def _has_result(self, event: Json) -> bool:
        found = self.store.series(event["assertionUrn"], "assertionRunEvent", event["timestampMillis"])
        return any(each.get("result", {}).get("type") == event["result"]["type"] for each in found)

    def withdraw(self, incident: str) -> None:
        """Delete an incident and its post-mortem. It is resolved first, or DataHub would still count it as active."""
        urn, resolved = own_urn("incident", incident), {"state": "RESOLVED"}
        update(self.store, urn, "incidentInfo", lambda info: info and info | {"status": info["status"] | resolved})
        self.delete(urn, "incidentInfo")
        self.delete(own_urn("document", incident), "documentInfo")

    def delete(self, urn: str, aspect: str) -> None:
        if self.store.read([urn], [aspect]).get(urn):
            self.store.delete(urn)

    def define_tag(self, urn: str, about: str) -> None:
        self._define(urn, "tagProperties", {"name": urn.removeprefix("urn:li:tag:"), "description": about})

    def _define(self, urn: str, aspect: str, definition: Json) -> None:
        if urn not in self.defined:
            update(self.store, urn, aspect, lambda old: old or definition)
            self.defined.add(urn)

    def _paths(self, entity: Entity, columns: Collection[str]) -> list[str]:
        """As the catalog spells them. A nested column goes by its shortest path."""
        if self.store.is_local and not entity.fields:
            return list(columns)
        paths = sorted((field["fieldPath"] for field in entity.fields), key=lambda path: -len(plain_path(path)))
        spelled = {column_of(path).lower(): path for path in paths}
        return [spelled[column.lower()] for column in columns if column.lower() in spelled]

    def stamp(self, at: datetime) -> Json:
        return {"time": int(at.timestamp() * 1000), "actor": self.options.actor}

    def signature(self) -> Json:
        """By environment, so that a release in one deployment leaves another's tag on."""
        return self.stamp(self._clock()) | {"source": own_urn("dataHubAction", _digest(self._environment)[:8])}


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _signed(title: str, text: str) -> str:
    """Ends in a Markdown comment, by which a later write can tell that nobody has edited either."""
    return f"{text}\n\n[//]: # (sentinel {_digest(title, text)})"


def _is_untouched(title: str | None, text: str | None) -> bool:
    return (title, text) == (None, None) or text == _signed(title or "", (text or "").rpartition("\n\n")[0])
