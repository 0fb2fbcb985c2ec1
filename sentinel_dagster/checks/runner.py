"""Runs checks and records their results, one run of each check at a time across all processes."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import cycle
from typing import Generic, TypeVar

from sentinel_dagster.checks.check import Check
from sentinel_dagster.checks.loads import Loads
from sentinel_dagster.containment import Recorder, rules
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.lineage import Graph
from sentinel_dagster.model import CheckResult, Finding, Hold, Incident, Progress, Scan, Unknown, quietly

R = TypeVar("R", bound=CheckResult)
SCANNING = "Scanning"
_LONGEST_WAIT, _A_TURN = timedelta(hours=1), timedelta(seconds=0.25)


@dataclass(frozen=True)
class Scanned(Generic[R]):
    """One run of a check, and what now stands in the ledger."""

    check: str
    sequence: int
    result: R
    released: tuple[str, ...]
    findings: tuple[Finding, ...]
    incident: Incident | None
    holds: tuple[Hold, ...]


@dataclass
class CheckRunner:
    _ledger: WritableLedger
    _recorder: Recorder
    _loads: Loads
    _graph: Callable[[], Graph]
    _checks: Callable[[], Mapping[str, Check[CheckResult]]]
    _find_checks: Callable[[], object] = lambda: None
    _limits: Mapping[str, int] = field(default_factory=dict)

    def assets(self) -> dict[str, set[str]]:
        self._find_checks()
        checks = self._checks()
        found = {name: {check.asset} for name, check in checks.items() if not isinstance(check.asset, Unknown)}
        for name, check in checks.items():
            # A gate below a copy waits for its source's verdict, also before a scan has linked the two.
            found.get(name, set()).update(getattr(check, "copy_assets", {}).values())
        matched = set[str]().union(*found.values())
        for name in checks.keys() - found.keys():
            graph, last = self._graph(), self._last(name)
            hints = [last.asset if last else None]
            with suppress(SentinelError):
                hints.append(graph.find_table(checks[name].table))
            found[name] = rules.possible_assets(graph, hints, matched)
        return found

    def run(self, check: Check[R], progress: Progress = quietly) -> Scanned[R]:
        """Run it whatever is on record, after any run of it or load of its tables that is under way."""
        with self._loads.reading(check.reads, progress), self._turn(check.id):
            return self._run(check, progress, for_gate=False)

    def ensure_current(self, check_id: str, progress: Progress = quietly) -> None:
        """Callers that ask at the same time share one run."""
        check = self._checks()[check_id]
        if isinstance(check.asset, Unknown):
            raise SentinelError(check.asset.reason)
        with self._loads.reading(check.reads, progress):
            with self._ledger.read() as tx:
                asked, last = tx.sequence(), tx.scans.get(check=check_id)
            if self._is_current(check, last, asked):
                return
            with self._turn(check_id):
                latest = self._last(check_id)
                if latest == last or not self._is_current(check, latest, asked):
                    progress(f"{SCANNING} {check_id} first, as its last verdict may be out of date")
                    self._run(check, progress, for_gate=True)

    def outcome(self, check: str, sequence: int, result: R, released: tuple[str, ...]) -> Scanned[R]:
        with self._ledger.read() as tx:
            findings = tuple(sorted(tx.findings.all(origin=check), key=lambda finding: finding.asset != result.asset))
            incident = next((tx.incident(finding.incident) for finding in findings if finding.incident), None)
            holds = tuple(tx.active_holds(incident=incident.id)) if incident else ()
        return Scanned(check, sequence, result, released, findings, incident, holds)

    def _is_current(self, check: Check[CheckResult], scan: Scan | None, asked: int) -> bool:
        if scan is None:
            return False
        if scan.sequence > asked and (scan.asset, scan.options) == (check.asset, check.options):
            return True  # It began after the question, so it is as good as a run of our own.
        applies = rules.applies(scan, check.asset, check.options, self._ledger.clock())
        return applies and scan.fingerprint is not None and scan.fingerprint == check.fingerprint()

    def _last(self, check: str) -> Scan | None:
        with self._ledger.read() as tx:
            return tx.scans.get(check=check)

    @contextmanager
    def _turn(self, check: str) -> Iterator[None]:
        with self._ledger.lock(f"check {check}", _LONGEST_WAIT) as is_ours:
            if not is_ours:
                message = f"Another process has been scanning {check} for an hour. Stop that one."
                raise SentinelError(message, transient=True)
            yield

    @contextmanager
    def _place(self, connection: str, progress: Progress) -> Iterator[None]:
        """One of the connection's `scans_at_once`."""
        count, deadline = self._limits[connection], time.monotonic() + _LONGEST_WAIT.total_seconds()
        for attempt, number in enumerate(cycle(range(count))):
            if attempt == count:
                progress(f"Waiting for another scan of {connection} to end")
            with self._ledger.lock(f"scan {number} of {connection}", _A_TURN * (attempt >= count)) as is_ours:
                if is_ours:
                    yield
                    return
            if time.monotonic() > deadline:
                raise SentinelError(
                    f"No scan of {connection} has ended for an hour. Raise its `scans_at_once`.", transient=True
                )

    def _run(self, check: Check[R], progress: Progress, *, for_gate: bool) -> Scanned[R]:
        from sentinel_dagster.checks.metrics import measure

        with ExitStack() as places:
            for connection in sorted({table.connection for table in check.reads} & self._limits.keys()):
                places.enter_context(self._place(connection, progress))
            started = self._recorder.start_check(check.id, check.options)
            result = check.run(self._last(check.id), progress, for_gate=for_gate)
        if result.findings:
            # Parse the SQL below now, and not while other writers wait for the ledger.
            rules.impact_of(self._graph(), result.findings, result.asset)
        released = self._recorder.record_result(started, result, check.overdue_at)
        scanned = self.outcome(check.id, started.sequence, result, tuple(released))
        measure(self._ledger, check.id, result, scanned.incident)
        return scanned
