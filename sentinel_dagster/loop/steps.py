"""detect, impact, hold, diagnose, record, release: each as one call. A step is imported when it is first taken."""

import json
from collections.abc import Callable, Collection, Mapping
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import Settings
from sentinel_dagster.errors import SentinelError, why
from sentinel_dagster.integrations.datahub.declared import with_declared
from sentinel_dagster.ledger import Ledger
from sentinel_dagster.ledger.blobs import LedgerBlobs
from sentinel_dagster.lineage import Graph, dbt_nodes
from sentinel_dagster.loop import gate
from sentinel_dagster.loop.gate import GateDecision
from sentinel_dagster.loop.graphs import Graphs, asset_of
from sentinel_dagster.loop.incidents import UNLEARNED
from sentinel_dagster.loop.reconcile import reconcile
from sentinel_dagster.masking import Masker
from sentinel_dagster.model import Clock, Diagnosis, Progress, now, quietly

if TYPE_CHECKING:
    from sentinel_dagster.catalog import Catalog
    from sentinel_dagster.checks.copy import Scanned
    from sentinel_dagster.compare import Comparer, Comparison
    from sentinel_dagster.diagnosis import Runs
    from sentinel_dagster.loop.cataloging.outbox import Delivered


class Loop:
    """For one thread at a time."""

    def __init__(self, settings: Settings, clock: Clock = now) -> None:
        self.settings = settings
        self.clock = clock
        self.ledger = Ledger(settings, clock)
        self.graphs = Graphs(settings.folder / "cache" / "lineage", settings.copies)
        self.runs: Runs | None = None

    def twin(self) -> "Loop":
        """The same project, for another thread."""
        other = Loop(self.settings, self.clock)
        other.graphs, other.runs = copy(self.graphs), self.runs
        other.graphs.forget()
        return other

    @cached_property
    def versions(self) -> VersionReader:
        return VersionReader(self.settings)

    @cached_property
    def comparer(self) -> "Comparer":
        from sentinel_dagster.compare import Comparer

        # A machine that started empty would take every extra row for a new one, and so for lag.
        extras = LedgerBlobs(self.ledger, "extras") if self.settings.is_shared else None
        return Comparer(self.settings, self.clock, self.versions, extras)

    @cached_property
    def catalog(self) -> "Catalog":
        from sentinel_dagster.catalog import Catalog

        return Catalog(self.settings, self.clock)

    def graph(self, *, roughly: bool = False) -> Graph:
        if not self.ledger.exists:
            return self.graphs.union(None)
        with self.ledger.read() as tx:
            return self.graphs.union(tx, roughly=roughly)

    def asset_of(self, name: str) -> str:
        return asset_of(self.graph(roughly=True), name, self.settings.select([name])[name])

    def read_dbt_project(self) -> None:
        """For a process that has no Dagster definitions. Models keep the names that Dagster stored for them."""
        if self.settings.dbt:
            names = {node.unique_id: node.name for node in self.graph().nodes.values() if node.unique_id}
            manifest, target = self.dbt_manifest(), self.settings.dbt.manifest_path.parent
            self.graphs.describe("dbt", dbt_nodes(manifest, names, target))

    def dbt_manifest(self) -> Mapping[str, Any]:
        assert self.settings.dbt
        path = self.settings.dbt.manifest_path
        try:
            manifest: dict[str, Any] = json.loads(path.read_bytes())
        except (OSError, ValueError):
            raise SentinelError(f"{path} is missing or unreadable. Run `dbt parse` in that project.") from None
        return manifest

    def masker(self, name: str) -> Masker:
        from sentinel_dagster.query.protection import masker

        return masker(self, name)

    def diff(self, name: str, progress: Progress = quietly) -> "Comparison":
        from sentinel_dagster.checks.copy import diff

        return diff(self, name, progress)

    def scan(self, name: str, progress: Progress = quietly) -> "Scanned":
        from sentinel_dagster.checks.copy import scan
        from sentinel_dagster.checks.metrics import measured

        scanned = measured(self, scan(with_declared(self), name, progress))
        self.remember()  # while the table is known to be right
        return scanned

    def remember(self) -> str | None:
        """Learn from each incident that was resolved since the last call. A failure is returned, and tried again."""
        from sentinel_dagster.memory import service as remembering

        with self.ledger.read() as tx:
            resolved = tx.memos.all(kind=UNLEARNED)
        for memo in resolved:
            try:
                remembering.remember(with_declared(self), memo.subject)
            except Exception as error:
                # Whatever it is, it must not fail the scan that released the holds.
                return f"Nothing was learnt from {memo.subject} yet. {why(error)}"
            with self.ledger.write() as tx:
                tx.memos.remove(memo)
        return None

    def diagnose(self, incident_id: str, progress: Progress = quietly) -> Diagnosis | None:
        from sentinel_dagster.diagnosis.service import diagnose

        return diagnose(with_declared(self), incident_id, progress)

    def write_back(self, *, wait_for_backoff: bool = False) -> "Delivered":
        """Tell the catalog what it has not yet heard. A failure is returned, and stays in the outbox."""
        from sentinel_dagster.loop.cataloging.outbox import write_back

        return write_back(self, wait_for_backoff=wait_for_backoff)

    def contain(self) -> None:
        """Bring the holds in line with the open findings and this project's graph."""
        with self.ledger.write() as tx:
            self.graphs.store(tx)
            reconcile(tx, self.graphs.union(tx))

    def gate(
        self,
        assets: Collection[str],
        progress: Progress = quietly,
        written_at: Callable[[str], datetime | None] = lambda _asset: None,
    ) -> dict[str, GateDecision]:
        return gate.gate(self, assets, progress, written_at)
