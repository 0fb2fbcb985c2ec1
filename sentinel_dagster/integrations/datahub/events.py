"""Turns DataHub's change events into findings, once each."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.catalog.entities import column_of, plain_path
from sentinel_dagster.catalog.events import ChangeEvent, parse_event
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.writing import own_urn
from sentinel_dagster.checks.copy import is_needed
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub import lineage as catalog_lineage
from sentinel_dagster.integrations.datahub.declared import with_declared
from sentinel_dagster.ledger import Memo, Transaction
from sentinel_dagster.lineage import Graph
from sentinel_dagster.loop.incidents import file_findings
from sentinel_dagster.loop.reconcile import reconcile
from sentinel_dagster.model import Change, Fault, Finding, Severity

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

_SEEN, _SCHEMA = "event", "datahub:schema"
_NOTED_FOR = timedelta(days=1)
_MOST_PAGES = 20


def take(loop: "Loop", text: str) -> str:
    """Act on one event, and say what came of it."""
    event, loop = parse_event(text), with_declared(loop)
    if event is None:
        return "It says nothing of the data."
    names = catalog_lineage.names_of(loop)
    if event.actor == names.options.actor or event.subject.startswith(own_urn("assertion", "")):
        return "It is Sentinel's own write."
    key = f"{event.urn} {event.subject}"
    with loop.ledger.read() as tx:
        if _is_seen(tx, key, event):
            return "It, or a later one, was taken before."
    copies = [
        name
        for name, copy in loop.settings.copies.items()
        if event.kind not in ("assertion", "run")
        and event.urn.lower() in {urn.lower() for table in (copy.source, copy.target) for urn in names.of_table(table)}
    ]
    # The tables themselves know better than the catalog, and can say when it is put right.
    for name in copies:
        loop.scan(name)
    assets = [] if copies else _assets(loop, names, event)
    if not (copies or assets):
        return "It is about no asset that Sentinel knows."
    with loop.ledger.write() as tx:
        if _is_seen(tx, key, event):
            return "It, or a later one, was taken before."
        tx.memos.put(Memo(_SEEN, key, datetime.fromtimestamp(event.time / 1000, UTC), {"kind": event.kind}))
        graph = loop.graphs.union(tx)
        for asset in assets:
            _file(tx, graph, asset, event)
        reconcile(tx, graph)
    return f"Scanned {', '.join(copies)}." if copies else f"Recorded for {', '.join(assets)}."


def _is_seen(tx: Transaction, key: str, event: ChangeEvent) -> bool:
    """Events have no id. One change can also come as a removal and an addition of the same moment."""
    last, at = tx.memos.get(kind=_SEEN, subject=key), datetime.fromtimestamp(event.time / 1000, UTC)
    return bool(last and (at < last.at or (at == last.at and last.facts["kind"] in (event.kind, "added"))))


def _assets(loop: "Loop", names: Names, event: ChangeEvent) -> list[str]:
    urns = [event.urn]
    if event.kind == "run":
        # Dagster's own runs are seen in Dagster, and one op's failure there says nothing of its other outputs.
        jobs = [job for job in loop.catalog.reader.entities(urns).values() if job.platform != "dagster"]
        urns = [below for job in jobs for above, below in job.edges if above == job.urn]
    return list(dict.fromkeys(filter(None, map(names.asset, urns))))


def _file(tx: Transaction, graph: Graph, asset: str, event: ChangeEvent) -> None:
    if event.kind in ("assertion", "run"):
        kind, what = ("failed_check", "assertion") if event.kind == "assertion" else ("failed_run", "job")
        summary, cure = f"DataHub reports that the {what} {event.subject} failed.", "Fix it, and run it again."
        origin, faults = f"datahub:{event.subject}", (Fault(Change.ROWS),)
        finding = Finding(asset, origin, kind, Severity.ERROR, summary, f"{cure} Its success clears this.", faults)
        file_findings(tx, asset, origin, [finding] * event.failed)
        return
    earlier = tx.findings.get(asset=asset, origin=_SCHEMA)
    changes = dict(earlier.evidence["fields"]) if earlier else {}
    path = plain_path(event.subject)
    if changes.pop(path, [None])[0] != "dropped" or event.kind != "added":
        changes[path] = [event.kind, tx.now.isoformat()]
    _file_schema(tx, graph, asset, changes)


def _file_schema(tx: Transaction, graph: Graph, asset: str, changes: dict[str, list[str]]) -> None:
    """A dropped column is an error while an asset needs it. An event doesn't say what a new type is, so that warns."""
    gone = [
        path for path, (kind, _) in changes.items() if kind == "dropped" and is_needed(graph, asset, column_of(path))
    ]
    changes = {p: c for p, c in changes.items() if p in gone or tx.now - datetime.fromisoformat(c[1]) < _NOTED_FOR}
    summary = f"DataHub reports that {'; '.join(f'{path} was {kind}' for path, (kind, _) in changes.items())}."
    finding = Finding(
        asset, _SCHEMA, "schema", Severity.WARN, summary, "It clears after a day.", (), {"fields": changes}
    )
    if gone:
        cure = "Restore the column and ingest the table again, or take it out of the assets that need it."
        faults = (Fault(Change.DROPPED, tuple(dict.fromkeys(map(column_of, gone)))),)
        finding = replace(finding, severity=Severity.ERROR, clears_when=cure, faults=faults)
    file_findings(tx, asset, _SCHEMA, [finding] * bool(changes))


def reconsider(loop: "Loop") -> None:
    """Schema findings end without an event too: with time, or when no asset needs the column any more."""
    with loop.ledger.write() as tx:
        if findings := tx.findings.all(origin=_SCHEMA):
            graph = loop.graphs.union(tx)
            for finding in findings:
                _file_schema(tx, graph, finding.asset, dict(finding.evidence["fields"]))
            reconcile(tx, graph)


def poll(loop: "Loop") -> list[str]:
    """Take the events since the last call. The first call only notes where the stream is."""
    said = []
    for _ in range(_MOST_PAGES):
        with loop.ledger.read() as tx:
            last = tx.memos.get(kind="offset", subject="events")
        events, offset = loop.catalog.server().events(last.facts["offset"] if last else None)
        for text in events:
            try:
                parse_event(text)
            except SentinelError as error:
                # It would fail again at each call, and keep all later ones out.
                with loop.ledger.write() as tx:
                    tx.log("unreadable", None, reason=str(error))
                said.append(f"An event was left out. {error}")
                continue
            said.append(take(loop, text))
        if not offset or (last and last.facts["offset"] == offset):
            break
        with loop.ledger.write() as tx:
            tx.memos.put(Memo("offset", "events", tx.now, {"offset": offset}))
    return said
