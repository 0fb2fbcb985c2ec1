"""Quality events from other tools: stored, then turned into findings once each."""

from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.errors import SentinelError, why
from sentinel_dagster.integrations.webhooks.quality import QualityEvent, Result
from sentinel_dagster.ledger import Memo, Received, Transaction
from sentinel_dagster.lineage import Graph
from sentinel_dagster.lineage.questions import known_columns
from sentinel_dagster.loop.failures import failed_check, file_failure
from sentinel_dagster.loop.graphs import asset_of
from sentinel_dagster.loop.incidents import file_findings
from sentinel_dagster.loop.reconcile import reconcile
from sentinel_dagster.model import Severity
from sentinel_dagster.signing import digest

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

MOST_TRIES = 6
_LEASE = timedelta(seconds=30)
_FIRST_WAIT = timedelta(seconds=5)
_REPORTED = "reported"


def receive(loop: "Loop", event: QualityEvent, key: str) -> tuple[Received, bool]:
    """The stored event, and whether it is new. One with this id that says something else is refused."""
    name, content = digest(event.source, event.id)[:24], event.model_dump(mode="json")
    with loop.ledger.write() as tx:
        if earlier := tx.inbox.get(id=name):
            if earlier.event != content:
                raise SentinelError("Another event from this source has that id. Give each event its own.")
            return earlier, False
        tx.inbox.put(received := Received(name, content, key, tx.now, tx.now))
        return received, True


def process(loop: "Loop") -> int:
    """Work through the events that are due. Returns how many were tried."""
    with loop.ledger.read() as tx:
        due = sorted((e for e in tx.inbox.all(state="waiting") if e.due_at <= tx.now), key=lambda e: e.at)
    for entry in due:
        # The try is counted first, so that an event which kills its process is parked too.
        with loop.ledger.write() as tx:
            if tx.inbox.get(id=entry.id) != entry:
                continue
            if entry.tries >= MOST_TRIES:
                _failed(tx, entry, entry.error or "The process that took it up was stopped each time.")
                continue
            tx.inbox.put(leased := replace(entry, tries=entry.tries + 1, due_at=tx.now + _LEASE))
        try:
            with loop.ledger.write() as tx:
                if tx.inbox.get(id=entry.id) == leased:
                    _file(loop, tx, leased)
        except Exception as error:
            with loop.ledger.write() as tx:
                if tx.inbox.get(id=entry.id) == leased:
                    _failed(tx, leased, why(error))
    return len(due)


def retry(loop: "Loop", event_id: str) -> None:
    with loop.ledger.write() as tx:
        if not (entry := tx.inbox.get(id=event_id, state="parked")):
            raise SentinelError(f'No parked event has the id "{event_id}".')
        tx.inbox.put(replace(entry, state="waiting", tries=0, due_at=tx.now))


def _file(loop: "Loop", tx: Transaction, entry: Received) -> None:
    event = QualityEvent.model_validate(entry.event)
    loop.graphs.store(tx)
    graph, at, problems = loop.graphs.union(tx), min(event.at, entry.at), []
    names = {node.unique_id: node.name for node in graph.nodes.values() if node.unique_id}
    checks: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in event.results:
        try:
            checks[names.get(result.asset) or _asset(loop, graph, result.asset), result.check].append(result)
        except SentinelError as error:
            problems += [str(error)] * (result.status != "pass")
    for (asset, check), results in checks.items():
        origin, result = f"event:{event.source}:{check}", _worst(results)
        last = tx.memos.get(kind=_REPORTED, subject=f"{asset} {origin}")
        if last and (last.at > at or last.facts["event"] == entry.id):
            continue
        tx.memos.put(Memo(_REPORTED, f"{asset} {origin}", at, {"event": entry.id}))
        if result.status == "pass":
            file_findings(tx, asset, origin, [])
        else:
            # A column that the asset lacks would reach nothing, and let everything through.
            known = {column.lower() for column in known_columns(graph, asset)} if asset in graph.nodes else set()
            columns = result.columns if known.issuperset(map(str.lower, result.columns)) else ()
            severity = Severity.ERROR if result.status == "fail" else Severity.WARN
            finding = failed_check(asset, f"{result.check} of {event.source}", severity, columns)
            file_failure(tx, graph, replace(finding, origin=origin))
    reconcile(tx, graph)
    if problems:
        _failed(tx, entry, problems[0])
    else:
        tx.inbox.put(replace(entry, state="done", error=None))


def _worst(results: list[Result]) -> Result:
    """Of one check that is reported several times, as for each of its columns."""
    worst = max(results, key=lambda result: ("pass", "warn", "fail").index(result.status))
    lists = [result.columns for result in results if result.status == worst.status]
    return worst.model_copy(update={"columns": sorted({c for each in lists for c in each}) if all(lists) else []})


def _asset(loop: "Loop", graph: Graph, name: str) -> str:
    copies = loop.settings.copies
    return asset_of(graph, name, copies[name]) if name in copies and name not in graph.nodes else graph.resolve(name)


def _failed(tx: Transaction, entry: Received, reason: str) -> None:
    if entry.tries >= MOST_TRIES:
        tx.inbox.put(replace(entry, state="parked", error=reason))
        tx.log("parked", None, event=entry.id, reason=reason)
    else:
        tx.inbox.put(replace(entry, error=reason, due_at=tx.now + _FIRST_WAIT * 3 ** (entry.tries - 1)))
