"""The sensor that starts a scan of each copy that has changed."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import takewhile
from threading import Lock

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.checks.copy import fingerprint_of, options_digest
from sentinel_dagster.compare.poller import PolledVersion, VersionPoller
from sentinel_dagster.compare.result import Versions
from sentinel_dagster.config import CopySettings, Settings, TableName
from sentinel_dagster.config.sources import SourceSettings
from sentinel_dagster.containment import rules
from sentinel_dagster.deadline import within
from sentinel_dagster.engines import Version
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster.checks import CopyChecks, with_declared
from sentinel_dagster.integrations.dagster.internals import location_of
from sentinel_dagster.integrations.dagster.runs import ON, unfinished
from sentinel_dagster.integrations.dagster.scan_job import HEARTBEAT_SECONDS, copies_of, lanes_of, request
from sentinel_dagster.integrations.dagster.scanning import evaluations
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.model import Scan, Unknown
from sentinel_dagster.signing import digest

Entry = CopySettings | SourceSettings
_NAME = "sentinel_scan_on_change"
_ASKED_TAG = "sentinel/asked"
"""On this sensor's runs alone: a copy that changes does not wait for its turn in a scheduled run."""
_POLLED = ""
"""The cursor's entry for when each connection that has a `poll_interval` was last polled. It outlasts a reload."""
_LONGEST_BILLED_RETRY = timedelta(hours=1)
_RETRY_AFTER = timedelta(minutes=5)
_STARTING_FOR, _WAITING_FOR = 12, 20
"""Seconds of a tick's own scans. Dagster gives a tick a minute, of which its poll may take half."""
_LOST_RUN = timedelta(minutes=1)
_BUSY_PATIENCE = timedelta(minutes=2)
_LONG_AGO = "2000-01-01T00:00:00+00:00"


def scan_sensor(app: App, job: dg.JobDefinition, checks: Mapping[str, CopyChecks]) -> dg.SensorDefinition:
    poller, at_work = app.poller(), Lock()

    @dg.sensor(name=_NAME, job=job, **ON | {"minimum_interval_seconds": 5})
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Scans a copy as soon as it or its source has a new version, or its lag runs out."""
        cursor, copies = json.loads(context.cursor or "{}"), app.project.with_declared().checked
        asked = {name: entry for name, entry in cursor.items() if name in copies and len(entry) == 3}
        polled = cursor.get(_POLLED, {})
        runs = unfinished(context.instance, job.name, timedelta(seconds=3 * HEARTBEAT_SECONDS))
        runs = [run for run in runs if _ASKED_TAG in run.tags]
        pending = {name: datetime.fromisoformat(run.tags[_ASKED_TAG]) for run in runs[::-1] for name in copies_of(run)}
        (due, changed), note = _due(app, poller, pending, asked, polled), "No scan is due."
        if done := _scan_here(app, context, checks, due, changed, at_work):
            due, note = [name for name in due if name not in done], f"Scanned {listing(sorted(done))}."
        if due and any(_is_about_to_start(run, app.clock()) for run in runs):
            for name in due:
                asked[name][1] = _LONG_AGO  # so that it is due again at the next tick
            due, note = [], "A run is about to start. The next takes all that is due by then."
        long_ago = (app.clock() - min(_LOST_RUN, app.settings.overdue_after / 2)).isoformat()
        waiting = {name: datetime.fromisoformat(first) for name, (_, _, first) in asked.items() if first < long_ago}
        app.heartbeats.beat(_NAME, location_of(context), due=waiting)
        requests = [request(due, {_ASKED_TAG: app.clock().isoformat()})] if due else []
        return dg.SensorResult(requests, None if due else note, json.dumps(asked | {_POLLED: polled}))

    return sensor


def _scan_here(
    app: App,
    context: dg.SensorEvaluationContext,
    checks: Mapping[str, CopyChecks],
    due: list[str],
    changed: set[str],
    at_work: Lock,
) -> set[str]:
    """Those that were quick last time are scanned in this tick, as a run takes longer to start. Returns those begun.

    Those that have `changed` go first, so that a new fault does not wait behind a backlog. One that turns out slow goes
    on in the background, and until it ends every scan gets a run.
    """
    if not (wanted := sorted({*due, *changed})):
        return set()
    with app.ledger.read() as tx:
        settings, scans = app.project.with_declared(tx), [tx.scans.get(check=name) for name in wanted]
    billed = {name for name, connection in settings.connections.items() if connection.billed_to}
    own, entries = with_declared(app, checks), settings.checked
    quick = [
        scan.check
        for scan in scans
        if scan and scan.check in own and scan.seconds < settings.scan_in_sensor.total_seconds()
        if billed.isdisjoint(table.connection for table in entries[scan.check].ends)
    ]
    if not quick or not at_work.acquire(blocking=False):
        return set()
    begun, last_start, instance = set[str](), time.monotonic() + _STARTING_FOR, context.instance

    def lane(names: list[str]) -> Iterator[str]:
        in_order = sorted(names, key=lambda name: name not in changed)
        for name in takewhile(lambda _: time.monotonic() < last_start, in_order):
            begun.add(name)
            yield name

    def scan() -> None:
        try:
            for evaluation in evaluations(app, instance, own, map(lane, lanes_of(app, quick)), context.log.info, []):
                instance.report_runless_asset_event(evaluation)
        finally:
            at_work.release()

    with suppress(TimeoutError):
        within(_WAITING_FOR, scan)
    return set(begun)


def _is_about_to_start(run: dg.DagsterRun, now: datetime) -> bool:
    """One that is slow to start may have been killed, and must not keep other copies waiting."""
    is_young = now - datetime.fromisoformat(run.tags[_ASKED_TAG]) < _LOST_RUN / 2
    return run.status == dg.DagsterRunStatus.QUEUED or (is_young and run.status != dg.DagsterRunStatus.STARTED)


def _due(
    app: App,
    poller: VersionPoller,
    pending: Mapping[str, datetime],
    asked: dict[str, list[str]],
    polled_at: dict[str, str],
) -> tuple[list[str], set[str]]:
    """With the copies that have changed since they were last due, also those that a run has yet to reach.

    `asked` has, for each copy that wants a scan: its state, when that was last acted on, and since when it waits.
    """
    with app.ledger.read() as tx:
        scans = {scan.check: scan for scan in tx.scans.all()}
        written = {build.asset: build.finished for build in sorted(tx.builds.all(), key=lambda build: build.finished)}
        sequence, settings = tx.sequence(), app.project.with_declared(tx)
    copies = {name: copy for name, copy in settings.checked.items() if _may_scan(scans.get(name), copy, tx.now)}
    tables = [table for name, c in copies.items() if name in scans for table in c.ends]
    resting = _resting(settings, {table.connection for table in tables}, polled_at, tx.now)
    answers = poller.look([table for table in tables if table.connection not in resting])
    now, last_write, due, changed, unchanged = app.clock(), max(written.values(), default=0), [], set(), []
    for name, copy in copies.items():
        scan = scans.get(name)
        polled, seen_at = _versions(answers, resting, copy, scan, now) if scan else (None, now)
        versions = polled and (polled.source, polled.copy)
        options, is_written = options_digest(copy), scan and written.get(scan.asset, 0) > scan.sequence
        is_current = scan and scan.in_dagster and not is_written and rules.applies(scan, scan.asset, options, now)
        if scan and is_current and seen_at and versions == scan.versions:
            asked.pop(name, None)
            is_needed = rules.has_passed(scan) and scan.passed_sequence <= last_write and seen_at >= tx.now
            if is_needed and polled and scan.fingerprint == fingerprint_of(polled.proofs):
                unchanged.append(scan)
            continue
        is_late = bool(scan and scan.deadline and scan.deadline <= now)
        reasons = digest(versions, scan and written.get(scan.asset), options, is_late)[:12]
        # A file that a build has locked is worth waiting for. A scan that keeps failing is not worth each tick.
        state = reasons if seen_at else "busy"
        before, since, first = asked.get(name, ("", now.isoformat(), now.isoformat()))
        if seen_at and state != before:
            changed.add(name)
        # Once a run has scanned a copy, that copy does not wait for the rest of the run.
        if name in pending and not (scan and scan.started_at >= pending[name]):
            continue
        was_scanned = scan and scan.in_dagster and scan.started_at >= datetime.fromisoformat(since)
        has_failed = scan and was_scanned and (scan.error or not versions)
        patience = _LOST_RUN if seen_at else _BUSY_PATIENCE
        if scan and has_failed:
            patience = _retry_after(scan, copy, settings)
        is_due = now - datetime.fromisoformat(since) > patience if state == before else bool(seen_at)
        if is_due or state != before:
            is_new = scan and scan.started_at >= datetime.fromisoformat(first)
            asked[name] = [state, now.isoformat(), now.isoformat() if is_new else first]
        if is_due:
            due.append(name)
    if unchanged:
        app.recorder.confirm_unchanged(unchanged, sequence, tx.now)
    loading = app.loads.being_loaded(sorted({*due, *changed}))
    for name in loading.intersection(due):
        asked[name][0] = "loading"  # so that it is due again at the first tick after that
    return [name for name in due if name not in loading], changed - loading


def _resting(settings: Settings, connections: set[str], polled_at: dict[str, str], now: datetime) -> set[str]:
    """Those whose `poll_interval` has not passed. The others are noted as polled now."""
    resting = set()
    for name in connections:
        if interval := settings.connections[name].poll_interval:
            if name in polled_at and now < datetime.fromisoformat(polled_at[name]) + interval:
                resting.add(name)
            else:
                polled_at[name] = now.isoformat()
    return resting


def _retry_after(scan: Scan, copy: Entry, settings: Settings) -> timedelta:
    """Where each try is billed, the wait grows with the time that it has been failing."""
    if not (scan.failing_since and any(settings.connections[t.connection].billed_to for t in copy.ends)):
        return _RETRY_AFTER
    return min(max(_RETRY_AFTER, scan.started_at - scan.failing_since), _LONGEST_BILLED_RETRY)


def _may_scan(scan: Scan | None, copy: Entry, now: datetime) -> bool:
    return not (scan and scan.in_dagster and now < scan.started_at + copy.min_interval)


def _versions(
    answers: Mapping[TableName, PolledVersion], resting: set[str], copy: Entry, scan: Scan, now: datetime
) -> tuple[Versions | None, datetime | None]:
    """With when they were seen, which is None while either table is locked, slow or out of reach."""

    def latest(table: TableName, scanned: str | None) -> PolledVersion | None:
        answer = answers.get(table)
        if table.connection not in resting:
            return answer if answer and answer.asked_at >= max(scan.started_at, now - _RETRY_AFTER) else None
        if answer and answer.asked_at >= scan.started_at:
            return answer
        return PolledVersion(scan.started_at, Version(scanned, Unknown("It has not been polled since its scan.")))

    source, target = map(latest, copy.ends, scan.versions or (None, None))
    if not source or not target:
        return None, None
    seen_at = min(source.asked_at, target.asked_at)
    if isinstance(source.answer, Version) and isinstance(target.answer, Version):
        return Versions.of(source.answer, target.answer), seen_at
    is_busy = any(isinstance(each, SentinelError) and each.transient for each in (source.answer, target.answer))
    return None, None if is_busy else seen_at
