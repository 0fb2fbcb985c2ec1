"""The check of a copy that has `publish`: it publishes what passes, and else judges what readers still get."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.checks import copy_findings
from sentinel_dagster.checks.copy import CopyCheck, CopyResult
from sentinel_dagster.compare.result import Behind, Versions
from sentinel_dagster.config import CopySettings, TableName
from sentinel_dagster.containment.graphs import published_asset_of
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.model import Change, Fault, Finding, Progress, Scan, Severity, Unknown, Verdict
from sentinel_dagster.publishing.records import Served
from sentinel_dagster.signing import digest

if TYPE_CHECKING:
    from sentinel_dagster.engines import Table
    from sentinel_dagster.publishing.publisher import Found, Publisher, Staged

_RETRY_AFTER = timedelta(minutes=1)


@dataclass
class _Attempt:
    """One copy's part in a publication."""

    result: CopyResult
    staged: "Staged | None" = None
    is_current: bool = False
    """Whether the published table has the state that was just checked."""
    obstacle: str | None = None
    """Why a state that passed is not published."""
    is_source_at_fault: bool = False


@dataclass
class PublishedCopyCheck(CopyCheck):
    publisher: Callable[[], "Publisher"]

    @property
    def reads(self) -> tuple[TableName, ...]:
        group = (self.settings.copies[name] for name in self.settings.published_with(self.id))
        return tuple(table for copy in group for table in (copy.source, copy.target))

    @property
    def published_asset(self) -> str:
        return published_asset_of(self.graph, self.id, self.copy)

    def fingerprint_by(self, versions_of: Callable[[CopySettings], Versions]) -> str | Unknown:
        return self._with_published(super().fingerprint_by(versions_of), versions_of)

    def _with_published(
        self, fingerprint: str | Unknown, versions_of: Callable[[CopySettings], Versions]
    ) -> str | Unknown:
        assert self.copy.publish
        try:
            both = self.copy.model_copy(update={"source": self.copy.publish, "target": self.copy.publish})
            proofs = fingerprint if isinstance(fingerprint, Unknown) else versions_of(both).proofs
        except SentinelError as error:
            return Unknown(str(error))
        return proofs if isinstance(proofs, Unknown) else digest(fingerprint, proofs)[:32]

    def _run(self, last: Scan | None, progress: Progress, *, for_gate: bool) -> CopyResult:
        publisher = self.publisher()
        try:
            with publisher.turn(self.id) as stack:
                own = self._attempt(stack, last, progress, for_gate=for_gate)
                if own.staged:
                    self._publish_group(stack, own, progress, for_gate=for_gate)
                return own.result if own.result.error else self._judged(own, publisher.find(self.id))
        except SentinelError as error:
            # The copy may have its own error, or a fault that must not go unrecorded.
            result = self.compare(last, progress, for_gate=for_gate)
            return result if result.error else self._unreadable(result, str(error))

    def _attempt(self, stack: ExitStack, last: Scan | None, progress: Progress, *, for_gate: bool) -> _Attempt:
        """Both tables stay open from the comparison until the copy is staged, so that is the state that was checked."""
        publisher, versions = self.publisher(), self.copies.versions
        found, started = publisher.find(self.id), publisher.ledger.clock()
        with versions.translated(), versions.connectors.open_together(self.copy.target, self.copy.source) as tables:
            attempt = _Attempt(result := self.compare(last, progress, for_gate=for_gate, pinned=tables))
            has_errors = any(finding.severity is Severity.ERROR for finding in result.findings)
            has_passed = not has_errors and result.verdict in (Verdict.IN_SYNC, Verdict.LAGGING)
            found = self._noting_emptiness(found, started if has_passed and not result.comparison.copy_rows else None)
            if not has_passed:
                return attempt
            served = Served("", publisher.state_of(tables[0]), started, result.behind_since)
            if (current := found.publication.current) and current.of_copy == served.of_copy:
                confirmed = replace(served, state=current.state, round=current.round)
                publisher.note(self.id, replace(found.publication, current=confirmed))
                attempt.is_current = True
            elif obstacle := self._source_obstacle(attempt, tables[0]) or self._obstacle(found, served, result.asset):
                attempt.obstacle = obstacle
            else:
                progress(f"{self.id}: staging the state that passed")
                try:
                    with versions.translated():
                        attempt.staged = publisher.stage(stack, self.id, tables[0], found, served)
                except SentinelError as error:
                    attempt.obstacle = str(error)
        return attempt

    def _source_obstacle(self, attempt: _Attempt, copy: "Table") -> str | None:
        obstacle = self.copies.source_fault(self.id, copy)
        attempt.is_source_at_fault = obstacle is not None
        return obstacle

    def _noting_emptiness(self, found: "Found", empty_at: datetime | None) -> "Found":
        since = empty_at and (found.publication.empty_since or empty_at)
        if found.publication.current and since != found.publication.empty_since:
            found = found._replace(publication=replace(found.publication, empty_since=since))
            self.publisher().note(self.id, found.publication)
        return found

    def _obstacle(self, found: "Found", served: Served, asset: str) -> str | None:
        if found.is_foreign:
            return "Sentinel did not write what it holds, and won't overwrite that."
        if served.of_copy == found.publication.withdrawn:
            return f"That state was rolled back. It waits for the next, or for `sentinel adopt {self.id}`."
        if since := found.publication.empty_since:
            due = since + max(self.copy.max_lag, _RETRY_AFTER)
            if self.copies.ledger.clock() < due:
                when = f"{due:%Y-%m-%d %H:%M:%S} UTC"
                return f"It has no rows, as in the middle of a reload. It is published if it still has none at {when}."
        with self.copies.ledger.read() as tx:
            others = [each.incident for each in tx.findings.all(asset=asset) if each.origin != self.id]
            incident = next(filter(None, [*others, *(hold.incident for hold in tx.active_holds(asset=asset))]), None)
        return incident and f"The incident {incident} reaches {asset}."

    def _publish_group(self, stack: ExitStack, own: _Attempt, progress: Progress, *, for_gate: bool) -> None:
        """The others are compared afresh, as one of them may have been loaded since its last scan."""
        checks, attempts = self.copies.checks(*self.settings.published_with(self.id)), {self.id: own}
        try:
            for name, check in checks.items():
                if name != self.id and isinstance(check, PublishedCopyCheck):
                    with self.copies.ledger.read() as tx:
                        last = tx.scans.get(check=name)
                    attempts[name] = other = check._attempt(stack, last, progress, for_gate=for_gate)
                    if not (other.staged or other.is_current):
                        why = other.obstacle or other.result.error or "That does not pass its check."
                        raise SentinelError(f"It waits for {name}, which is in its group. {why}")
            staged = {name: each.staged for name, each in attempts.items() if each.staged}
            progress(f"{self.id}: publishing")
            with self.copies.versions.translated():
                self.publisher().swap(staged)
        except SentinelError as error:
            own.obstacle = str(error)
            return
        assets = tuple(published_asset_of(self.graph, name, checks[name].copy) for name in staged)
        own.is_current, own.result = True, replace(own.result, published=assets)

    def _judged(self, attempt: _Attempt, found: "Found") -> CopyResult:
        """The copy's own faults reach no reader. What does is that the published table is missing, or has got old."""
        result, current, table = attempt.result, found.publication.current, self.copy.publish
        serving = f"{table} has no checked data yet."
        if current and current.checked_at:
            serving = f"{table} is serving checked data from {current.checked_at:%Y-%m-%d %H:%M:%S} UTC."
        findings = [replace(finding, withheld=serving) for finding in result.findings]
        deadline, fingerprint = result.deadline, self._with_published(result.fingerprint, self.copies.versions.of)
        if not (current and current.checked_at):
            findings.append(self._unpublished(attempt, found))
        elif not attempt.is_current:
            stale, due = self._age(found, attempt)
            deadline = min(filter(None, [deadline, due]), default=None)
            findings += stale
            if attempt.obstacle:
                summary = f"The copy's last state passed, and was not published to {table}. {attempt.obstacle}"
                cure = "Sentinel tries again each minute."
                findings.append(Finding(self.published_asset, self.id, "unpublished", Severity.WARN, summary, cure))
        if attempt.obstacle:
            fingerprint, retry = Unknown(attempt.obstacle), self.copies.ledger.clock() + _RETRY_AFTER
            deadline = min(deadline or retry, retry)
        return replace(
            result,
            findings=tuple(findings),
            deadline=deadline,
            fingerprint=fingerprint,
            serving=serving,
            root=self.source_asset,
        )

    def _unpublished(self, attempt: _Attempt, found: "Found") -> Finding:
        summary = f"{self.copy.publish} has no checked data. {attempt.obstacle or 'The copy has to pass first.'}"
        cure = "The first scan that can publish the copy clears this."
        if found.is_foreign:
            cure = (
                f"If its rows may be replaced, run `sentinel adopt {self.id}`. Or name another table under `publish`."
            )
        return Finding(
            self.published_asset, self.id, "unpublished", Severity.ERROR, summary, cure, (Fault(Change.ROWS),)
        )

    def _unreadable(self, result: CopyResult, why: str) -> CopyResult:
        summary, cure = f"{self.copy.publish} could not be checked. {why}", "Sentinel tries again each minute."
        finding = Finding(
            self.published_asset, self.id, "unpublished", Severity.ERROR, summary, cure, (Fault(Change.ROWS),)
        )
        retry = self.copies.ledger.clock() + _RETRY_AFTER
        return replace(result, findings=(*result.findings, finding), fingerprint=Unknown(why), deadline=retry)

    def _age(self, found: "Found", attempt: _Attempt) -> tuple[list[Finding], datetime | None]:
        """The published table against the source. Its state passed, so each row that differs is one that it lags in."""
        from sentinel_dagster.compare import Comparer

        current, now = found.publication.current, self.copies.ledger.clock()
        assert current
        options = self.copy.model_copy(update={"target": self.copy.publish, "max_lag": timedelta(0), "engine": "local"})
        settings = self.settings.model_copy(update={"copies": {self.id: options}})
        masker = self.copies.masker(self.id, ask_datahub=False)
        against = Comparer(settings, self.copies.ledger.clock, self.copies.versions).compare(self.id, masker)
        if against.error:
            raise SentinelError(against.error)
        since = None
        if against.missing or against.extra or against.changed:
            since = min(current.behind_since or now, against.behind.since if against.behind else now)
            behind = against.behind or Behind(None, (), since, since)
            against = replace(
                against, behind=replace(behind, since=since, deadline=since + self.copy.max_lag), movement=None
            )
        if since != current.behind_since:
            self.publisher().note(self.id, replace(found.publication, current=replace(current, behind_since=since)))
        due = since + self.copy.max_lag if since and now < since + self.copy.max_lag else None
        # A difference that the copy may have with only a warning must not hold its readers by keeping it unpublished.
        only_warns = not attempt.obstacle and all(each.severity is Severity.WARN for each in attempt.result.findings)
        # Nor must values in which it differs from a source that is wrong.
        only_warns |= attempt.is_source_at_fault and not (against.missing or against.extra)
        findings = [
            replace(
                finding,
                summary=f"The published table {self.copy.publish} is out of date. {finding.summary}",
                severity=Severity.WARN if only_warns else finding.severity,
            )
            for finding in copy_findings.findings(against, self.copy, self.published_asset, {}, now)
            if finding.faults and not (due and finding.kind == "stale")
        ]
        return findings, due
