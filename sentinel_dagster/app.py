"""Wires the services together. Only the edges import this, and each service is given just what it uses.

A service is made, and its module imported, when it is first asked for, so that a gate starts quickly.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sentinel_dagster.checks.copy import Copies, CopyCheck, CopyResult
from sentinel_dagster.checks.loads import Loads
from sentinel_dagster.checks.runner import CheckRunner, Scanned
from sentinel_dagster.checks.source import SourceCheck, SourceResult
from sentinel_dagster.checks.stored_samples import StoredSamples
from sentinel_dagster.checks.wildcards import Wildcards
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.containment import Gate, ProjectGraph, Recorder
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import Heartbeats
from sentinel_dagster.ledger import Ledger, Transaction
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.lineage import Graph
from sentinel_dagster.model import Clock, Finding, Progress, Scan, now, quietly
from sentinel_dagster.project import Project, resolver_of

if TYPE_CHECKING:
    from sentinel_dagster.catalog import Catalog
    from sentinel_dagster.catalog.probes import Probe
    from sentinel_dagster.compare.poller import VersionPoller
    from sentinel_dagster.diagnosis import Runs
    from sentinel_dagster.diagnosis.service import Diagnoser
    from sentinel_dagster.discovery.phantoms import PhantomSearch
    from sentinel_dagster.engines import Table
    from sentinel_dagster.integrations.datahub.events import CatalogEvents
    from sentinel_dagster.integrations.datahub.lineage import CatalogLineage
    from sentinel_dagster.integrations.datahub.sync import CatalogSync
    from sentinel_dagster.integrations.notifications.notifier import Notifier
    from sentinel_dagster.integrations.webhooks.inbox import Inbox
    from sentinel_dagster.memory.service import Lessons
    from sentinel_dagster.protection import Protection
    from sentinel_dagster.publishing.publisher import Publisher
    from sentinel_dagster.query import Queries
    from sentinel_dagster.repair.applying import Executor
    from sentinel_dagster.repair.approvals import Approvals
    from sentinel_dagster.repair.rehearsal import Repairs
    from sentinel_dagster.repair.requests import Requests


class App:
    """One sentinel.yaml. Making it opens nothing, and threads may share it."""

    def __init__(self, settings: Settings, clock: Clock = now, *, state: str | None = None) -> None:
        """`state` is a folder for a throwaway ledger, in place of the one that the settings name."""
        self.settings, self.clock = settings, clock
        self.runs: Runs | None = None
        kept = settings.model_copy(update={"state": state}) if state else settings
        self._ledger = WritableLedger(kept, clock)
        self.ledger: Ledger = self._ledger
        self.graphs = ProjectGraph(settings.folder / "cache" / "lineage", settings)
        self.project = Project(settings, self.ledger, self.graphs)
        self.recorder = Recorder(settings, self._ledger, self.graphs, self._find_cause)
        self.copies = Copies(self.project, self._ledger, VersionReader(settings), lambda: self.protection)
        if not state:  # A dry run publishes nothing.
            self.copies.publishing = self._published_check
        self.loads = Loads(self.project, self._ledger)
        self.wildcards = Wildcards(settings, self._ledger, self.recorder, self.copies.versions, self.copies.budgets)
        self.stored_samples = StoredSamples(self.project, self.ledger, self.recorder, lambda: self.protection)
        limits = {name: each.scans_at_once for name, each in settings.connections.items() if each.scans_at_once}
        self.checks = CheckRunner(
            self._ledger, self.recorder, self.loads, self.project.graph, self.all_checks, self.wildcards.expand, limits
        )
        if not state:
            self.copies.source_fault = self._source_fault
        self.gate = Gate(settings, self.ledger, self.graphs, self.recorder, self.checks, self._file_events)
        self.heartbeats = Heartbeats(self._ledger, settings.overdue_after)

    def scan(self, name: str, progress: Progress = quietly) -> Scanned[CopyResult]:
        """A scan that no gate waits for. It goes on to what the catalog has below a fault, and to lessons."""
        self.stored_samples.mask([name])
        scanned = self.checks.run(self.copies.check(name), progress)
        self.catalog_lineage.extend()
        self.lessons.learn()  # while the table is known to be right
        return self.checks.outcome(name, scanned.sequence, scanned.result, scanned.released)

    def scan_source(self, check: str, progress: Progress = quietly) -> Scanned[SourceResult]:
        """As `scan`, by the id of a source's check."""
        scanned = self.checks.run(self.source_checks()[check], progress)
        self.catalog_lineage.extend()
        return self.checks.outcome(check, scanned.sequence, scanned.result, scanned.released)

    def source_checks(self) -> dict[str, SourceCheck]:
        if not self.settings.sources:
            return {}
        settings, graph = self.project.with_declared(), self.project.graph(roughly=True)
        sources = {SOURCE_CHECK + name: source for name, source in settings.sources.items()}
        return {check: SourceCheck(check, source, settings, graph, self.copies) for check, source in sources.items()}

    def all_checks(self) -> dict[str, CopyCheck | SourceCheck]:
        return {**self.source_checks(), **self.copies.checks()}

    def _source_fault(self, name: str, table: "Table | None") -> str | None:
        if not (check_id := self.project.with_declared().source_check_of(name)):
            return None
        self.checks.ensure_current(check_id)
        with self.ledger.read() as tx:
            scan, found = tx.scans.get(check=check_id), tx.findings.all(origin=check_id)
        return self.source_checks()[check_id].obstacle(name, table, scan, found)

    def poller(self) -> "VersionPoller":
        from sentinel_dagster.compare.poller import VersionPoller

        around_file = partial(self.loads.reading, wait=False)
        return VersionPoller(self.settings, self.clock, around_file, self.copies.budgets.charging)

    def dry_run(self, folder: str) -> "App":
        """The same project on a copy of the ledger in that folder, and with writes to the catalog only noted."""
        from sentinel_dagster.catalog import Catalog

        trial = App(self.settings, self.clock, state=folder)
        trial.graphs.own, trial.graphs.is_fresh = self.graphs.own, self.graphs.is_fresh
        trial.catalog = Catalog(self.settings, self.clock, dry_run=True)
        trial.recorder.reset(copy_of=self.ledger if self.ledger.exists else None)
        return trial

    def queries(self) -> "Queries":
        return self.protection.queries(self.gate.warnings())

    def examine(self) -> "Iterator[Probe]":
        from sentinel_dagster.doctor import examine

        with suppress(SentinelError):  # The probes of its connections say why.
            self.wildcards.expand()
        return examine(self.project, self._ledger, self.catalog, self.wildcards)

    @cached_property
    def catalog(self) -> "Catalog":
        from sentinel_dagster.catalog import Catalog

        return Catalog(self.settings, self.clock)

    @cached_property
    def protection(self) -> "Protection":
        from sentinel_dagster.protection import Protection

        return Protection(self.project, self.catalog)

    @cached_property
    def catalog_lineage(self) -> "CatalogLineage":
        from sentinel_dagster.integrations.datahub.lineage import CatalogLineage

        return CatalogLineage(self.project, self.recorder, self.catalog)

    @cached_property
    def catalog_events(self) -> "CatalogEvents":
        from sentinel_dagster.integrations.datahub.events import CatalogEvents

        return CatalogEvents(self.project, self._ledger, self.recorder, self.catalog, self.copies, self.checks)

    @cached_property
    def catalog_sync(self) -> "CatalogSync":
        from sentinel_dagster.integrations.datahub.sync import CatalogSync

        return CatalogSync(self.project, self._ledger, self.catalog, self.catalog_lineage, self.lessons)

    @cached_property
    def phantoms(self) -> "PhantomSearch":
        from sentinel_dagster.discovery.phantoms import PhantomSearch

        return PhantomSearch(self.project, self._ledger, self.recorder, self.catalog, self.copies.budgets)

    @cached_property
    def inbox(self) -> "Inbox":
        from sentinel_dagster.integrations.webhooks.inbox import Inbox

        return Inbox(self.project, self._ledger, self.recorder)

    @cached_property
    def notifier(self) -> "Notifier":
        from sentinel_dagster.integrations.notifications.notifier import Notifier

        return Notifier(self.project, self._ledger)

    @cached_property
    def lessons(self) -> "Lessons":
        from sentinel_dagster.memory.service import Lessons

        return Lessons(self.project, self._ledger, self.catalog)

    @cached_property
    def diagnoser(self) -> "Diagnoser":
        from sentinel_dagster.diagnosis.service import Diagnoser

        return Diagnoser(self._ledger, self.queries, self.lessons.recall, self._before_diagnosis, self.runs)

    @cached_property
    def approvals(self) -> "Approvals":
        from sentinel_dagster.repair.approvals import Approvals
        from sentinel_dagster.repair.policy import ContextReader

        return Approvals(self.project, self._ledger, ContextReader(self.project, self.catalog, self.copies))

    @cached_property
    def executor(self) -> "Executor":
        from sentinel_dagster.repair.applying import Executor

        ledger, recorder = self._ledger, self.recorder
        return Executor(self.project, ledger, recorder, self.approvals, self.catalog, self.copies, self.checks)

    @cached_property
    def requests(self) -> "Requests":
        from sentinel_dagster.repair.requests import Requests

        return Requests(self.project, self.approvals, self.executor, self.catalog)

    @cached_property
    def repairs(self) -> "Repairs":
        from sentinel_dagster.repair.rehearsal import Repairs

        accounts = partial(self.diagnoser.accounts, None)
        return Repairs(self.project, self._ledger, self.approvals, self.executor, self.copies, self.checks, accounts)

    @cached_property
    def publisher(self) -> "Publisher":
        from sentinel_dagster.publishing.publisher import Publisher

        return Publisher(self.settings, self._ledger, self.copies.versions)

    def _published_check(
        self, name: str, copy: CopySettings, settings: Settings, graph: Graph, copies: Copies
    ) -> CopyCheck:
        from sentinel_dagster.publishing.check import PublishedCopyCheck

        return PublishedCopyCheck(name, copy, settings, graph, copies, lambda: self.publisher)

    def _before_diagnosis(self) -> None:
        self.catalog_lineage.extend()
        with self.ledger.read() as tx:
            origins = {finding.origin for finding in tx.findings.all()}
        self.stored_samples.mask(origins)

    def _file_events(self) -> None:
        with self.ledger.read() as tx:
            new = [job.subject for job in tx.jobs.all(queue="event") if not job.error]
        if new:
            self.inbox.file_new(new)

    def _find_cause(
        self, tx: Transaction, graph: Graph, found: Sequence[Finding], others: Sequence[Finding], scans: dict[str, Scan]
    ) -> str | None:
        from sentinel_dagster.diagnosis.joining import common_cause

        return common_cause(resolver_of(self.project.with_declared(tx), graph), found, others, scans)
