"""The only writer of findings, holds and builds."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta

from sentinel_dagster.config import Settings
from sentinel_dagster.containment import failures, rebuilds, rules
from sentinel_dagster.containment.graphs import ProjectGraph, may_replace, replaced_by
from sentinel_dagster.containment.rebuilds import BuildTarget
from sentinel_dagster.containment.recording import Recording, carry_out, unrecorded
from sentinel_dagster.ledger import Action, Ledger, Transaction
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.model import Build, CheckResult, CheckRun, Finding, Scan, StoredGraph, Verdict, blob_prefix
from sentinel_dagster.signing import digest

FindCause = Callable[[Transaction, Graph, Sequence[Finding], Sequence[Finding], dict[str, Scan]], str | None]
"""Given an asset's findings and all others, the open incident that accounts for all of its errors."""
_RECENT_RUNS, _MOST_RUNS, _OLDER_RUNS_APART = 24, 400, timedelta(hours=3)
_MOST_EXPIRED = 2_000
"""In one transaction."""


class Recorder:
    """Each method is one transaction, which also reconciles the holds and queues the work that follows.

    So no run slips in between a finding and its holds, and a process that is killed has recorded all or nothing.
    """

    def __init__(self, settings: Settings, ledger: WritableLedger, graphs: ProjectGraph, find_cause: FindCause) -> None:
        self._settings, self._ledger, self._graphs, self._find_cause = settings, ledger, graphs, find_cause

    @contextmanager
    def recording(self) -> Iterator[Recording]:
        """For a caller whose own records must be written together with its findings."""
        with self._ledger.record() as tx:
            recording, own = Recording(tx, self._graphs), self._graphs.own
            if own and (self._graphs.is_fresh or not tx.graphs.count(digest=own.digest)):
                self._deploy(recording, None)
            yield recording
            recording.reconcile()
        self._graphs.is_fresh = False

    def deploy_graph(self, location: str | None = None) -> None:
        """Make the holds cover this project's assets. A sensor gives its code location, which makes it a deploy."""
        with self._ledger.read() as tx:
            if self._deployment(tx, location) == ([], None):
                self._graphs.is_fresh = False
                return
        with self.recording() as recording:
            self._deploy(recording, location)

    def _deployment(self, tx: Transaction, location: str | None) -> tuple[list[StoredGraph], StoredGraph | None]:
        """The graphs to take out of the union, and the one to put in."""
        if not (own := self._graphs.own):
            return [], None
        active = self._graphs.active(tx)
        stored = next((graph for graph in active if graph.digest == own.digest), None)
        own = replace(own, location=location or (stored.location if stored else ""))
        is_new = self._graphs.is_fresh or not tx.graphs.count(digest=own.digest)
        limit = tx.now - self._settings.overdue_after
        live = {beat.location for beat in tx.heartbeats.all() if beat.location and beat.at > limit}
        gone = [
            graph
            for graph in replaced_by(own, active)
            if may_replace(graph, by_sensor=location is not None, is_new=is_new, live_locations=live)
            # A terminal's view of dbt may be newer than Dagster's, and would only be stored again.
            and not (stored and graph.origin != own.origin)
        ]
        return gone, None if stored and stored.location == own.location else own

    def _deploy(self, recording: Recording, location: str | None) -> None:
        gone, new = self._deployment(recording.tx, location)
        if new:
            new = replace(new, copy_assets=self._graphs.copy_assets(self._graphs.union(recording.tx)))
        if gone or new:
            recording.replace_graphs(gone, new)
            recording.reconcile()

    def start_check(self, check: str, options: str) -> Scan:
        """Before the check reads anything. Its number orders it among other runs and builds, as no clock can."""
        with self.recording() as recording:
            tx = recording.tx
            return Scan(check, "", tx.now, Verdict.ERROR, tx.next_sequence(), options=options)

    def record_result(self, started: Scan, result: CheckResult, overdue_at: Callable[[Scan], datetime]) -> list[str]:
        """Returns the assets that it released. A result that a later run has overtaken is dropped."""
        with self.recording() as recording:
            tx, last = recording.tx, recording.tx.scans.get(check=started.check)
            if last and last.sequence > started.sequence:
                return []
            scan = rules.after_run(last, started, result)
            tx.scans.put(replace(scan, overdue_at=overdue_at(scan)))
            recording.is_graph_changed = not last or last.shape != scan.shape
            run = CheckRun(scan.check, scan.sequence, scan.started_at, scan.verdict, scan.fingerprint, result.metrics)
            tx.check_runs.put(run)
            _thin_history(tx, scan.check)
            if self._settings.datahub and result.verdict is not Verdict.LAGGING:
                tx.enqueue("catalog", scan.check, "check")
            earlier = tx.findings.all(origin=scan.check)
            if result.error or not (earlier or result.findings):
                return []
            held = {hold.asset for hold in tx.active_holds()}
            self._report_result(recording, scan, [each for each in result.findings if each.asset == scan.asset])
            for asset in sorted({each.asset for each in (*earlier, *result.findings)} - {scan.asset}):
                above = (each for name in (scan.asset, result.root) if name for each in tx.findings.all(asset=name))
                # What a corrected source has left in a copy stays in the source's incident.
                own = next(
                    (each.incident for each in (*above, *(earlier if scan.table.source else ())) if each.incident), None
                )
                found, root = [each for each in result.findings if each.asset == asset], own and tx.incident(own).asset
                recording.report(asset, scan.check, found, root=root, right=(scan.passed_at, scan.passed_sequence))
            recording.reconcile()
            return sorted(held - {hold.asset for hold in tx.active_holds()})

    def _report_result(self, recording: Recording, scan: Scan, found: Sequence[Finding]) -> None:
        """Findings with one root share one incident, in whichever order their checks run."""
        tx = recording.tx
        others = [other for other in tx.findings.all() if other.incident and other.asset != scan.asset]
        graph = recording.graph if found and others else None
        cause = self._find_cause(tx, graph, found, others, {scan.check: scan}) if graph else None
        root = tx.incident(cause).asset if cause else None
        recording.report(scan.asset, scan.check, found, root=root, right=(scan.passed_at, scan.passed_sequence))
        if not (graph and (host := tx.incidents.get(open_asset=scan.asset))):
            return
        findings, scans = tx.findings.all(), {each.check: each for each in tx.scans.all()}
        for incident in tx.incidents.all(state="open"):
            own = [each for each in findings if (each.incident, each.asset) == (incident.id, incident.asset)]
            others = [each for each in findings if each.incident and each.asset != incident.asset]
            if incident.id != host.id and self._find_cause(tx, graph, own, others, scans) == host.id:
                recording.join(incident, host)
                findings = tx.findings.all()

    def confirm_unchanged(self, scans: Sequence[Scan], sequence: int, at: datetime) -> None:
        """Their fingerprints, asked for after that number was read, were the same. So no earlier build is tainted."""
        with self.recording() as recording:
            current = {scan.check: scan for scan in recording.tx.scans.all()}
            for scan in scans:
                if current.get(scan.check) == scan and rules.has_passed(scan):
                    recording.tx.scans.put(replace(scan, passed_at=at, passed_sequence=sequence + 1))

    def put_off(self, unchanged: Sequence[tuple[Scan, Callable[[Scan], datetime]]]) -> None:
        """Each comes with its check's `overdue_at`, which now counts as from a scan."""
        with self.recording() as recording:
            tx = recording.tx
            for scan, overdue_at in unchanged:
                if tx.scans.get(check=scan.check) == scan:
                    tx.scans.put(replace(scan, overdue_at=overdue_at(replace(scan, started_at=tx.now))))

    def mark_shown(self, check: str, sequence: int | None) -> None:
        """Say which run Dagster's asset checks show. A run that they don't show is made again."""
        with self.recording() as recording:
            if (scan := recording.tx.scans.get(check=check)) and sequence in (None, scan.sequence):
                recording.tx.scans.put(replace(scan, in_dagster=sequence is not None))

    def void_verdicts(self, checks: Iterable[str]) -> None:
        """Something that they depend on has changed, which no fingerprint shows. The next gate or tick scans."""
        with self.recording() as recording:
            for scan in filter(None, (recording.tx.scans.get(check=check) for check in checks)):
                recording.tx.scans.put(replace(scan, deadline=recording.tx.now))

    def record_reports(self, read: Callable[[], failures.Reports]) -> None:
        """For a sensor that polls results. They are read outside the transaction, and dropped if anything was
        recorded meanwhile, so that an older result can't overwrite a step's newer one."""
        for _ in range(3):
            with self._ledger.read() as tx:
                sequence = tx.sequence("reports")
            reports = read()
            with self._ledger.read() as tx:
                if not unrecorded(tx, reports):
                    return
            with self.recording() as recording:
                if recording.tx.sequence("reports") == sequence:
                    recording.report_all(reports)
                    return

    def start_build(self, targets: Sequence[BuildTarget]) -> int:
        """Before a step writes. Returns the number to give `finish_build`."""
        with self.recording() as recording:
            tx, started, graph = recording.tx, recording.tx.next_sequence(), recording.graph
            together = {target.asset for target in targets}
            for target in targets:
                build = tx.builds.get(asset=target.asset, partition=target.partition)
                tx.builds.put(replace(build or Build(target.asset, target.partition), running=started))
                recording.inherit(target, rebuilds.parents_of(graph, target.asset) - together, started, was_held=False)
        return started

    def finish_build(
        self,
        started: int,
        targets: Sequence[BuildTarget],
        built: Collection[str],
        *,
        skipped: Iterable[BuildTarget] = (),
        reports: failures.Reports | None = None,
        bypass: str | None = None,
    ) -> None:
        """`built` names those of the targets that were written, and `skipped` what a hold kept from being tried."""
        with self.recording() as recording:
            tx, finished, graph = recording.tx, recording.tx.next_sequence(), recording.graph
            for target in skipped:
                recording.mark_for_rebuild(target.asset, target.partition, "skipped", finished)
            position = {name: place for place, name in enumerate(graph.ordered(t.asset for t in targets))}
            for target in sorted(targets, key=lambda target: position[target.asset]):
                where = {"asset": target.asset, "partition": target.partition}
                build = tx.builds.get(**where) or Build(target.asset, target.partition)
                if build.running is not None and build.running <= started:
                    build = replace(build, running=None)
                if target.asset not in built:
                    tx.builds.put(build)
                    continue
                tx.builds.put(replace(build, at=tx.now, finished=finished))
                recording.report(target.asset, failures.RUN, [])
                if (pending := tx.rebuilds.get(**where)) and rebuilds.clears(graph, target, started, pending):
                    tx.rebuilds.remove(pending)
                parents = rebuilds.parents_of(graph, target.asset)
                recording.inherit(target, parents, finished, was_held=build.released > started)
            for asset in graph.ordered(built) if bypass else ():
                tx.log("bypassed", None, asset=asset, reason=bypass)
            if reports:
                tx.next_sequence("reports")
                recording.report_all(reports)

    def record_lineage(self, node: Node) -> None:
        """What an asset's latest run said of the columns that it read, which may be nothing."""
        stored = (node.to_dict(),)
        with self.recording() as recording:
            tx, name = recording.tx, digest("run", stored)
            earlier = [g for g in self._graphs.active(tx) if g.origin == "run" and g.nodes[0]["name"] == node.name]
            new = None if node.column_lineage is None else StoredGraph(name, "run", tx.now, (), stored)
            if [graph.digest for graph in earlier] != ([name] if new else []):
                recording.replace_graphs(earlier, new)

    def record_missed_build(self, asset: str, partition: str, at: datetime) -> None:
        """A held asset's build that only Dagster knows of, as its step could not reach the ledger."""
        with self.recording() as recording:
            tx, known = recording.tx, recording.tx.builds.get(asset=asset, partition=partition)
            since = [tx.incident(hold.incident).wrong_since for hold in tx.holds.all(asset=asset)]
            is_known = known and known.at and known.at >= at
            if not is_known and any(wrong is None or at >= wrong for wrong in since):
                recording.mark_for_rebuild(asset, partition, "tainted", tx.next_sequence())

    def release(
        self, claim: Callable[[Transaction], Action], done: Callable[[Transaction, Action, str], Action]
    ) -> Action:
        """Carry out an approved action on holds, in the transaction in which `claim` spends its permit."""
        with self.recording() as recording:
            action = claim(recording.tx)
            outcome = carry_out(recording, action)
            recording.reconcile()
            return done(recording.tx, action, outcome)

    def expire(self) -> None:
        """Drop routine records that are older than `retention`. The event log, and all that a hold rests on, stay."""
        if not self._ledger.is_due("expire", timedelta(hours=1)):
            return
        with self._ledger.record() as tx:
            limit = tx.now - self._settings.retention
            for check in set(tx.check_runs.keys()):
                while (oldest := tx.check_runs.page("sequence", 1, check=check)) and oldest[0].at < limit:
                    tx.check_runs.remove(oldest[0])
            for graph in (graph for graph in tx.graphs.all(state="replaced") if graph.stored_at < limit):
                tx.graphs.remove(graph)
            recent = (scan.check for scan in tx.scans.all() if scan.started_at >= limit)
            kept = tuple(map(blob_prefix, {*self._settings.copies, *tx.declared_copies.keys(), *recent}))
            for name in tx.blobs.keys():  # noqa: SIM118
                if "-" in name and not name.startswith(kept):
                    tx.blobs.clear(name=name)
            old = [entry for entry in tx.inbox.page("received", _MOST_EXPIRED, state="done") if entry.at < limit]
            for entry in old:
                tx.inbox.remove(entry)
        if len(old) < _MOST_EXPIRED:
            self._ledger.note_done("expire")

    def reset(self, copy_of: Ledger | None = None) -> None:
        """Forget everything, the event log too. For the demo, and for a dry run's throwaway copy of a ledger."""
        with self._ledger.record() as tx:
            for repository in tx.repositories().values():
                repository.clear()
            tx.next_sequence()
            if copy_of:
                with copy_of.read() as original:
                    for name, repository in tx.repositories().items():
                        for record in getattr(original, name).all():
                            repository.put(record)


def _thin_history(tx: Transaction, check: str) -> None:
    """Of the runs before the recent ones, those stay that changed the verdict, and one for every few hours."""
    runs = tx.check_runs.page("-sequence", 2, _RECENT_RUNS, check=check)
    if runs[1:] and runs[0].verdict == runs[1].verdict and runs[0].at - runs[1].at < _OLDER_RUNS_APART:
        tx.check_runs.remove(runs[0])
    elif runs:
        for run in tx.check_runs.page("-sequence", 1, _MOST_RUNS, check=check):
            tx.check_runs.remove(run)
