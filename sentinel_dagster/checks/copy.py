"""The check that compares a copy with its source."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import TYPE_CHECKING

from pydantic import BaseModel

from sentinel_dagster.checks import copy_findings
from sentinel_dagster.checks.budgets import Budgets
from sentinel_dagster.compare import Comparison
from sentinel_dagster.compare.result import Versions
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import ConnectionConfig, CopySettings, Settings, TableName
from sentinel_dagster.config.sources import SOURCE_CHECK, SourceSettings
from sentinel_dagster.containment.graphs import asset_of, source_alias, source_asset_of
from sentinel_dagster.containment.rules import is_needed
from sentinel_dagster.engines.cost import Cost
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.writer import LedgerBlobs, WritableLedger
from sentinel_dagster.lineage import Graph
from sentinel_dagster.masking import Masker
from sentinel_dagster.model import CheckResult, Progress, Scan, TableState, Unknown, Verdict, quietly
from sentinel_dagster.project import Project
from sentinel_dagster.signing import digest

if TYPE_CHECKING:
    from sentinel_dagster.compare.differences import RowSink
    from sentinel_dagster.engines import Table
    from sentinel_dagster.protection import Protection


@dataclass(frozen=True, kw_only=True)
class CopyResult(CheckResult):
    comparison: Comparison
    serving: str | None = None
    """For a copy with `publish`: what its readers get."""
    published: tuple[str, ...] = ()
    """The assets that this run gave a new state."""


class Copies:
    """The project's copies: their checks, and comparing one without recording anything."""

    def __init__(
        self, project: Project, ledger: WritableLedger, versions: VersionReader, protection: Callable[[], "Protection"]
    ) -> None:
        self.project, self.ledger, self.versions, self._protection = project, ledger, versions, protection
        self.budgets = Budgets(project.settings, ledger)
        self.publishing: Callable[[str, CopySettings, Settings, Graph, Copies], CopyCheck] = CopyCheck
        """Makes the check of a copy that has `publish`."""
        self.source_fault: Callable[[str, Table | None], str | None] = lambda _name, _table: None
        """Why a copy's source must not be copied or published now, if so. The table holds the rows in question."""

    def checks(self, *names: str) -> dict[str, "CopyCheck"]:
        settings, graph = self.project.with_declared(), self.project.graph(roughly=True)
        return {
            name: (self.publishing if copy.publish else CopyCheck)(name, copy, settings, graph, self)
            for name, copy in settings.select(names).items()
        }

    def check(self, name: str) -> "CopyCheck":
        return self.checks(name)[name]

    def masker(self, name: str, *, ask_datahub: bool = True) -> Masker:
        return self._protection().masker(name, ask_datahub=ask_datahub)

    def diff(
        self,
        name: str,
        progress: Progress = quietly,
        *,
        sink: "RowSink | None" = None,
        is_scan: bool = False,
        for_gate: bool = False,
        pinned: "Sequence[Table]" = (),
    ) -> Comparison:
        """`sink` is given every differing row, masked. `pinned` are the copy's tables, if they are open already."""
        from sentinel_dagster.compare import Comparer

        settings, last = self.project.with_declared(), None
        copy = settings.select([name])[name]
        if not is_scan and (refusal := self.budgets.refusal([copy.source.connection, copy.target.connection])):
            return Comparison(name, Verdict.ERROR, error=refusal)
        if self.ledger.exists:
            with self.ledger.read() as tx:
                last = tx.scans.get(check=name)
        # A mere look at a copy that has no `max_lag` records nothing.
        blobs = LedgerBlobs(self.ledger) if is_scan or copy.max_lag else None
        masker = self.masker(name, ask_datahub=not for_gate)
        seen = frozenset(last.table.shared_columns if last else ())
        comparer = Comparer(settings, self.ledger.clock, self.versions.pinning(*pinned), blobs)
        with self.budgets.charging():
            return comparer.compare(name, masker, seen_in_both=seen, progress=progress, sink=sink)


@dataclass
class CopyCheck:
    id: str
    copy: CopySettings
    settings: Settings
    graph: Graph
    copies: Copies

    @cached_property
    def asset(self) -> str | Unknown:
        try:
            return asset_of(self.graph, self.id, self.copy)
        except SentinelError as error:
            return Unknown(str(error))

    @property
    def table(self) -> tuple[str, ...]:
        return self.copy.target.parts

    @property
    def reads(self) -> tuple[TableName, ...]:
        return self.copy.source, self.copy.target

    @cached_property
    def options(self) -> str:
        return options_digest(self.copy)

    @property
    def tables(self) -> tuple[TableName, ...]:
        """All that its fingerprint covers."""
        return self.copy.source, self.copy.target, *filter(None, [self.copy.publish])

    @property
    def billed_connections(self) -> list[ConnectionConfig]:
        connections = (self.settings.connections[table.connection] for table in self.tables)
        return [connection for connection in connections if connection.billed_to]

    def fingerprint(self) -> str | Unknown:
        with self.copies.budgets.charging():
            return self.fingerprint_by(self.copies.versions.of)

    def fingerprint_by(self, versions_of: Callable[[CopySettings], Versions]) -> str | Unknown:
        return fingerprint_of(versions_of(self.copy).proofs)

    def run(self, last: Scan | None, progress: Progress, *, for_gate: bool) -> CopyResult:
        budgets = self.copies.budgets
        if refusal := budgets.refusal(table.connection for table in self.tables):
            return self._failed(Comparison(self.id, Verdict.ERROR, error=refusal), last)
        with budgets.charging() as costs:
            result = self._run(last, progress, for_gate=for_gate)
        cost, comparison = Cost.total(costs.values()), result.comparison
        warnings = (*comparison.warnings, *budgets.warnings(costs))
        return replace(
            result,
            comparison=replace(comparison, stats=comparison.stats.costing(cost), warnings=warnings),
            metrics=result.metrics
            | ({"statements": cost.statements, "bytes_scanned": cost.bytes_scanned} if costs else {}),
        )

    def _run(self, last: Scan | None, progress: Progress, *, for_gate: bool) -> CopyResult:
        return self.compare(last, progress, for_gate=for_gate)

    def _failed(self, comparison: Comparison, last: Scan | None) -> CopyResult:
        asset = self.asset
        if isinstance(asset, Unknown):
            asset = last.asset if last else str(self.copy.asset or self.copy.target)
        metrics = {"seconds": comparison.stats.seconds, "differing_rows": 0}
        return CopyResult(
            asset=asset, verdict=Verdict.ERROR, error=comparison.error, metrics=metrics, comparison=comparison
        )

    def compare(
        self, last: Scan | None, progress: Progress, *, for_gate: bool, pinned: "Sequence[Table]" = ()
    ) -> CopyResult:
        if isinstance(asset := self.asset, Unknown):
            return self._failed(Comparison(self.id, Verdict.ERROR, error=asset.reason), last)
        comparison = self.copies.diff(self.id, progress, is_scan=True, for_gate=for_gate, pinned=pinned)
        if comparison.error or not (versions := comparison.versions):
            return self._failed(comparison, last)
        rows = comparison.missing + comparison.extra + comparison.changed
        metrics = {"seconds": comparison.stats.seconds, "differing_rows": rows, "rows_read": comparison.stats.rows_read}
        metrics |= {"source_rows": comparison.source_rows, "copy_rows": comparison.copy_rows}
        metrics |= {"statements": comparison.stats.statements} if comparison.stats.statements else {}
        if comparison.behind or not rows:
            lag = self.copies.ledger.clock() - comparison.behind.since if comparison.behind else timedelta(0)
            metrics["lag_seconds"] = lag.total_seconds()
        before, behind = last.table.shared_columns if last else {}, comparison.behind
        shared = copy_findings.shared_columns(
            comparison, self.copy, before, lambda column: is_needed(self.copies.project.graph(), asset, column)
        )
        now = self.copies.ledger.clock()
        found = copy_findings.findings(comparison, self.copy, asset, shared, now)
        # The copy's own order, as `select *` under a UNION goes by position.
        in_order = sorted(comparison.columns, key=lambda column: column.copy_position or 0)
        columns = tuple(dict.fromkeys([*(column.copy for column in in_order if column.copy), *shared.values()]))
        earlier = last.table.seen_in_source if last else ()
        seen = tuple(c.copy for c in in_order if c.copy and (c.source or c.copy in earlier))
        deadline = comparison.movement.deadline if comparison.movement else None
        return CopyResult(
            asset=asset,
            verdict=comparison.verdict,
            findings=tuple(found),
            fingerprint=fingerprint_of(versions.proofs),
            versions=(versions.source, versions.copy),
            table=TableState(
                self.table,
                columns,
                schema_digest(comparison),
                shared,
                comparison.duplicate_keys,
                seen,
                self._made_from(comparison),
            ),
            behind_since=behind.since if behind else None,
            deadline=deadline if deadline and (deadline > now or comparison.verdict is Verdict.LAGGING) else None,
            metrics=metrics,
            comparison=comparison,
        )

    def overdue_at(self, scan: Scan) -> datetime:
        return next_due(scan, self.copy, self.settings)

    @cached_property
    def source_asset(self) -> str | None:
        """Where its source has a check."""
        if not (check := self.settings.source_check_of(self.id)):
            return None
        with suppress(SentinelError):  # That check says so.
            source = self.settings.sources[check.removeprefix(SOURCE_CHECK)]
            return source_asset_of(self.graph, source, self.settings.copies)
        return None

    def _made_from(self, comparison: Comparison) -> tuple[str, str, str] | None:
        from sqlglot import exp

        if not self.source_asset:
            return None
        dialect = self.settings.connections[self.copy.source.connection].dialect_name
        sql, renamed = f"select * from {source_alias(self.source_asset)}", []
        sql += f" where ({self.copy.where}\n)" if self.copy.where else ""
        if self.copy.query:
            query = self.copy.query.replace("{source}", "sentinel_rows").rstrip("; ")
            sql = f"with sentinel_rows as ({sql}) select * from ({query}\n) as result"
        for column in comparison.columns:
            if column.source and column.copy and column.source.lower() != column.copy.lower():
                renamed.append(
                    " as ".join(exp.to_identifier(name, True).sql(dialect) for name in (column.source, column.copy))
                )
        return (
            self.source_asset,
            f"select * rename ({', '.join(renamed)}) from ({sql}) as copied" if renamed else sql,
            dialect,
        )


def next_due(scan: Scan, entry: CopySettings | SourceSettings, settings: Settings) -> datetime:
    """`Check.overdue_at`. `guard` refuses a bad schedule."""
    from croniter import CroniterError, croniter

    scheduled = scan.started_at + timedelta(hours=1)
    with suppress(CroniterError):
        scheduled = croniter(entry.schedule or settings.schedule, scan.started_at).get_next(datetime)
    due = min(filter(None, [scan.failing_since, scan.deadline, scheduled]))
    return due + (entry.overdue_after or settings.overdue_after)


def options_digest(entry: CopySettings | SourceSettings) -> str:
    """Without the defaults, so that a new option voids no stored verdict."""
    defaults = _defaults(type(entry))
    return digest({name: value for name, value in entry if value != defaults[name]})[:16]


@cache
def _defaults(model: type[BaseModel]) -> dict[str, object]:
    return {name: each.get_default(call_default_factory=True) for name, each in model.model_fields.items()}


def fingerprint_of(proofs: tuple[str, str] | Unknown) -> str | Unknown:
    return proofs if isinstance(proofs, Unknown) else digest(*proofs)[:32]


def schema_digest(comparison: Comparison) -> str:
    return digest(sorted(repr((c.source, c.source_type, c.copy, c.copy_type)) for c in comparison.columns))
