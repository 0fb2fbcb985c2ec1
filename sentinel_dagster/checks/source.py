"""The check of a table by itself: its freshness, schema, volume and columns."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING

from sentinel_dagster.checks.copy import Copies, fingerprint_of, next_due, options_digest
from sentinel_dagster.compare.result import Versions
from sentinel_dagster.config import ConnectionConfig, Settings, TableName
from sentinel_dagster.config.loaders import LOADERS
from sentinel_dagster.config.sources import SOURCE_CHECK, SourceSettings
from sentinel_dagster.containment.graphs import source_asset_of
from sentinel_dagster.containment.rules import is_needed
from sentinel_dagster.engines import Family, Field, Table, Version
from sentinel_dagster.engines.abilities import WriteHistory
from sentinel_dagster.engines.cost import Cost
from sentinel_dagster.engines.table import short_hash
from sentinel_dagster.errors import SentinelError, counted, in_words, suggest
from sentinel_dagster.lineage import Graph
from sentinel_dagster.model import (
    Change,
    CheckResult,
    Fault,
    Finding,
    Progress,
    Scan,
    Severity,
    TableState,
    Unknown,
    Verdict,
)

if TYPE_CHECKING:
    from sentinel_dagster.checks.profile import ColumnRule, Profile

KINDS = {"freshness": "stalled", "schema": "schema", "volume": "volume", "rules": "rules"}
"""The kind of finding that fails each of a source's asset checks."""
_RETRY_AFTER = timedelta(minutes=1)
_ACCEPTING = "If that is right, run `sentinel release INCIDENT --close --reason WHY`."


@dataclass(frozen=True, kw_only=True)
class SourceResult(CheckResult):
    rows: int = 0
    changed_at: datetime | None = None
    """Left out where a watermark tells it, as that is a cell's value."""


@dataclass
class SourceCheck:
    id: str
    source: SourceSettings
    settings: Settings
    graph: Graph
    copies: Copies

    @cached_property
    def asset(self) -> str | Unknown:
        try:
            return source_asset_of(self.graph, self.source, self.settings.copies)
        except SentinelError as error:
            return Unknown(f"sources.{self.name} can't be matched to an asset. {error} Set its `asset:` option.")

    @property
    def name(self) -> str:
        return self.id.removeprefix(SOURCE_CHECK)

    @property
    def table(self) -> tuple[str, ...]:
        return self.source.table.parts

    @property
    def reads(self) -> tuple[TableName, ...]:
        return (self.source.table,)

    tables = reads

    @property
    def billed_connections(self) -> list[ConnectionConfig]:
        return [each for each in [self.settings.connections[self.source.table.connection]] if each.billed_to]

    @cached_property
    def options(self) -> str:
        return options_digest(self.source)

    @cached_property
    def copy_assets(self) -> dict[str, str]:
        """Of the copies that are made from it."""
        own = (name for name in self.settings.copies if self.settings.source_check_of(name) == self.id)
        return {name: asset for name in own if isinstance(asset := self.copies.check(name).asset, str)}

    def fingerprint(self) -> str | Unknown:
        with self.copies.budgets.charging():
            return self.fingerprint_by(self.copies.versions.of)

    def fingerprint_by(self, versions_of: Callable[[SourceSettings], Versions]) -> str | Unknown:
        return fingerprint_of(versions_of(self.source).proofs)

    def overdue_at(self, scan: Scan) -> datetime:
        return next_due(scan, self.source, self.settings)

    def run(self, last: Scan | None, progress: Progress, *, for_gate: bool) -> SourceResult:
        asset, started = self.asset, perf_counter()
        try:
            if isinstance(asset, Unknown):
                raise SentinelError(asset.reason)
            if refusal := self.copies.budgets.refusal([self.source.table.connection]):
                raise SentinelError(refusal)
            progress(f"{self.name}: checking the source")
            with self.copies.budgets.charging() as costs, self.copies.versions.translated():
                result = self._run(asset, last)
        except SentinelError as error:
            asset = asset if isinstance(asset, str) else last.asset if last else str(self.source.table)
            return SourceResult(asset=asset, verdict=Verdict.ERROR, error=str(error))
        cost = {"statements": Cost.total(costs.values()).statements} if costs else {}
        return replace(result, metrics=result.metrics | cost | {"seconds": perf_counter() - started})

    def _run(self, asset: str, last: Scan | None) -> SourceResult:
        from sentinel_dagster.compare.fingerprint import version_of

        now, versions = self.copies.ledger.clock(), self.copies.versions
        # Closing its incident voids a scan's options, and so accepts the table as it now is.
        before = last.table if last and last.options and last.table.source == str(self.source.table) else TableState()
        with versions.connectors.open(self.source.table) as table:
            if policy := self.source.rules and table.possible_policy():
                raise SentinelError(
                    f"{policy} may hide rows or values of {table.name}, so it can't be checked as this role."
                )
            version, columns = version_of(table, versions.cache), {field.name.lower(): field for field in table.fields}
            seen = self._profile(table, columns, before, now)
            changed_at, content = self._changed_at(table, version, before, now)
        types, schema = self._schema(asset, columns, before)
        found = [*schema, *self._of_rules(asset, seen), *self._of_volume(asset, seen.rows, before.rows)]
        fresh_at, deadline = seen.newest if self.source.watermark else changed_at, None
        if self.source.fresh_within and fresh_at and now < fresh_at + self.source.fresh_within:
            deadline = fresh_at + self.source.fresh_within
        elif self.source.fresh_within and (not self.source.watermark or self._has_watermark(columns)):
            found.append(self._stalled(asset, changed_at))
        is_whole = not any(finding.kind == "volume" and finding.severity is Severity.ERROR for finding in found)
        state = TableState(
            columns=tuple(dict.fromkeys([*(field.name for field in columns.values()), *types])),
            source=str(self.source.table),
            families=types,
            rows=seen.rows if is_whole else before.rows,
            changed_at=changed_at,
            content=content,
        )
        found = [self._withheld(finding, before) for finding in found]
        left = list(self._left_in_copies(found, before))
        return SourceResult(
            asset=asset,
            verdict=Verdict.DRIFTED if any(finding.faults for finding in (*found, *left)) else Verdict.IN_SYNC,
            findings=(*found, *left),
            fingerprint=Unknown("A copy still has its fault.")
            if left
            else fingerprint_of(Versions.of(version, version).proofs),
            versions=(version.hint, version.hint),
            table=replace(state, rows=before.rows) if any(finding.kind == "volume" for finding in left) else state,
            deadline=min(now + _RETRY_AFTER, deadline or now + _RETRY_AFTER) if left else deadline,
            metrics={"rows": seen.rows, "rows_read": seen.rows_read},
            rows=seen.rows,
            changed_at=None if self.source.watermark else changed_at,
        )

    def _has_watermark(self, columns: Mapping[str, Field]) -> bool:
        watermark = columns.get((self.source.watermark or "").lower())
        return bool(watermark and watermark.type.family is Family.TIME)

    def _profile(self, table: Table, columns: Mapping[str, Field], before: TableState, now: datetime) -> "Profile":
        from sentinel_dagster.checks.profile import profile
        from sentinel_dagster.compare.selection import Selection

        known = {name.lower() for name in before.columns}
        for name in (*self.source.rules, *filter(None, [self.source.watermark])):
            # One that it had is a finding of its schema, for as long as something needs that.
            if name.lower() not in columns and name.lower() not in known:
                hint = suggest(name, [field.name for field in columns.values()])
                raise SentinelError(f'sources.{self.name} names the column "{name}", which {table.name} lacks. {hint}')
        # One that has changed kind is a finding of its schema too, and keeps the rules that fit any kind.
        expected = {name.lower(): family for name, family in before.families.items()}
        retyped = {name for name, f in columns.items() if expected.get(name, f.type.family) != f.type.family}
        name = (self.source.watermark or "").lower()
        watermark = None if name in retyped else columns.get(name)
        if watermark and watermark.type.family is not Family.TIME:
            raise SentinelError(f'`watermark` needs a date or a timestamp, and "{watermark.name}" is not one.')
        return profile(Selection(table), self._rules_on(columns, retyped), watermark, self.copies.versions.cache, now)

    def _rules_on(self, columns: Mapping[str, Field], retyped: Container[str] = ()) -> "list[ColumnRule]":
        """`columns` go by the source's names, in lower case."""
        from sentinel_dagster.checks.profile import rules_for

        found = []
        for name, rules in self.source.rules.items():
            if name.lower() in retyped:
                rules = rules.model_copy(update={"min": None, "max": None, "values": ()})
            if column := columns.get(name.lower()):
                found += rules_for(column, rules)
        return found

    def _changed_at(self, table: Table, version: Version, before: TableState, now: datetime) -> tuple[datetime, str]:
        """By the table's own record, or else by when a check first saw it as it is. With what tells that next time."""
        if not self.source.fresh_within or self.source.watermark:
            return now, ""
        hint, (last_hint, _, last_state) = short_hash(version.hint), before.content.partition(" ")
        state = last_state if version.hint and hint == last_hint else self._state(table, version)
        content = f"{hint} {state}"
        commits = table.history().commits if isinstance(table, WriteHistory) else ()
        if at := next((c.at for c in commits if c.operation != "replace" and (c.added or c.deleted)), None):
            return at, content
        if before.changed_at and state == last_state:
            return before.changed_at, content
        if commits:
            return commits[-1].at, content
        return min(table.written_at or now, now), content

    def _state(self, table: Table, version: Version) -> str:
        """A version also changes with a failed write, or with maintenance. It has to do where a pass is billed."""
        from sentinel_dagster.engines.states import state_of
        from sentinel_dagster.engines.workspace.table import WorkspaceTable

        is_hash_of_rows = isinstance(table, WorkspaceTable) and not table.is_versioned
        return version.hint if version.hint and (is_hash_of_rows or self.billed_connections) else state_of(table)

    def _finding(self, asset: str, kind: str, summary: str, cure: str, *faults: Fault) -> Finding:
        return Finding(asset, self.id, kind, self.source.severity, summary, cure, faults)

    def _stalled(self, asset: str, changed_at: datetime) -> Finding:
        table, limit = self.source.table, in_words(self.source.fresh_within or timedelta(0))
        summary = (
            f"The source {table} has not changed since {changed_at:%Y-%m-%d %H:%M:%S} UTC, and should within {limit}."
        )
        if self.source.watermark:
            summary = f"No row of the source {table} has its {self.source.watermark} within the last {limit}."
        return self._finding(
            asset, "stalled", summary, "Restart whatever writes to it. New data clears this.", Fault(Change.ROWS)
        )

    def _of_volume(self, asset: str, rows: int, passed: int | None) -> Iterator[Finding]:
        if self._has_dropped(rows, passed):
            summary = (
                f"The source {self.source.table} has {counted(rows, 'row')}, and had {passed:,} when it last passed."
            )
            finding = self._finding(asset, "volume", summary, f"Restore its rows. {_ACCEPTING}", Fault(Change.ROWS))
            yield replace(finding, evidence={"missing": (passed or 0) - rows})

    def _has_dropped(self, rows: int, passed: int | None) -> bool:
        return bool(self.source.max_row_drop and passed and passed - rows > self.source.max_row_drop.of(passed))

    def _of_rules(self, asset: str, seen: "Profile") -> Iterator[Finding]:
        if seen.broken:
            cure = "Correct those rows in the source, and then refresh its copies."
            summary = f"In the source {self.source.table}, {_described(seen)}."
            finding = self._finding(asset, "rules", summary, cure, *_faults(seen))
            yield replace(finding, evidence={"changed_columns": {r.column.name: n for r, n in seen.broken.items()}})

    def _schema(
        self, asset: str, columns: Mapping[str, Field], before: TableState
    ) -> tuple[dict[str, str], list[Finding]]:
        """The family to expect of each column. One that is gone or retyped stays expected while something needs it."""
        expected = {field.name: field.type.family.value for field in columns.values()}
        named = {name.lower() for name in (*self.source.rules, self.source.watermark or "")}
        graph, changes = self.copies.project.graph(), []
        for name, family in before.families.items():
            now = columns[name.lower()].type.family.value if name.lower() in columns else None
            if now != family and (name.lower() in named or is_needed(graph, asset, name)):
                expected[name] = family
                changes.append((name, f"{name} is {now}, and was {family}" if now else f"{name} was dropped", now))
        if not changes:
            return expected, []
        dropped, retyped = (
            tuple(name for name, _, now in changes if bool(now) is is_there) for is_there in (False, True)
        )
        faults = [fault for fault in (Fault(Change.DROPPED, dropped), Fault(Change.VALUES, retyped)) if fault.columns]
        if any(name.lower() == (self.source.watermark or "").lower() for name, _, _ in changes):
            faults.append(Fault(Change.ROWS))  # Nothing tells any more whether it has stopped.
        summary = f"In the source {self.source.table}, {'; '.join(said for _, said, _ in changes)}."
        cure = f"Restore the column, or take it out of the assets that need it. {_ACCEPTING}"
        finding = self._finding(asset, "schema", summary, cure, *faults)
        # Each copy's own check finds a dropped column, and can repair that.
        is_left_to_copies = (
            not retyped and self.copy_assets and set(graph.children(asset)) <= {*self.copy_assets.values()}
        )
        is_unchecked = named.intersection(map(str.lower, dropped))
        return expected, [
            replace(finding, severity=Severity.WARN, faults=()) if is_left_to_copies and not is_unchecked else finding
        ]

    def fault_in(
        self, name: str, table: Table, kinds: Sequence[str], passed: int | None
    ) -> tuple[str, str, list[Fault]] | None:
        """Whether a table that holds the rows of that copy has one of these kinds of fault: which, how, and where."""
        from sentinel_dagster.checks.profile import profile
        from sentinel_dagster.compare.loaded import as_loaded, with_times
        from sentinel_dagster.compare.selection import Selection

        copy = self.settings.copies[name]
        if copy.query:
            return None
        originals: Sequence[Field] = [Field(column, table.fields[0].type, "") for column in self.source.rules]
        if copy.loader and LOADERS[copy.loader].writes_times_as_numbers:
            with self.copies.versions.connectors.open(self.source.table) as source:
                originals = source.fields
        options = as_loaded(copy, originals, table)
        fields = {field.name.lower(): field for field in with_times(options, originals, table)}
        renamed = {old.lower(): new.lower() for old, new in options.rename.items()}
        columns = {c.lower(): f for c in self.source.rules if (f := fields.get(renamed.get(c.lower(), c.lower())))}
        rules = self._rules_on(columns) if "rules" in kinds else []
        if not (rules or ("volume" in kinds and not copy.where)):
            return None
        selection = Selection.of(table, "copy_where", options.copy_where)
        seen = profile(selection, rules, None, self.copies.versions.cache, self.copies.ledger.clock())
        if seen.broken:
            return "rules", _described(seen), _faults(seen)
        if "volume" in kinds and not copy.where and self._has_dropped(seen.rows, passed):
            return "volume", f"it has only {counted(seen.rows, 'row')}", [Fault(Change.ROWS)]
        return None

    def obstacle(self, name: str, table: Table | None, scan: Scan | None, found: Sequence[Finding]) -> str | None:
        """Why its rows must not be spread to that copy, or from there. `table` has the copy's, where they would be."""
        if not scan or scan.error:
            return f"Its source could not be checked. {scan.error if scan else ''}".strip()
        if own := next((each for each in found if each.incident and each.asset == scan.asset), None):
            return f"Its source has the incident {own.incident}: {own.summary}"
        # The copy may have been loaded at a moment that no check of the source saw.
        left = table and self.source.severity is Severity.ERROR and self.fault_in(name, table, ["rules"], None)
        return f"It breaks its source's rules: {left[1]}." if left else None

    def _withheld(self, finding: Finding, before: TableState) -> Finding:
        """Unless a published table has the fault too. A source that has stopped leaves all of them old."""
        published = {name: table for name in self.copy_assets if (table := self.settings.copies[name].publish)}
        if not published or finding.kind == "stalled":
            return finding
        try:
            for name, table in published.items():
                with self.copies.versions.connectors.open(table) as opened:
                    if self.settings.copies[name].query or self.fault_in(name, opened, [finding.kind], before.rows):
                        return finding
        except SentinelError:
            return finding
        return replace(finding, withheld=f"{', '.join(map(str, published.values()))} kept the last state that passed.")

    def _left_in_copies(self, found: Sequence[Finding], before: TableState) -> Iterator[Finding]:
        """A copy may trail a corrected source within its `max_lag`, and so pass with the fault still in it."""
        with self.copies.ledger.read() as tx:
            earlier = {f.kind for f in tx.findings.all(origin=self.id) if f.incident} & {"rules", "volume"}
        if not (corrected := sorted(earlier - {finding.kind for finding in found})):
            return
        for name, asset in self.copy_assets.items():
            copy = self.settings.copies[name]
            if copy.query:
                is_behind = self.copies.diff(name).verdict is not Verdict.IN_SYNC
                left = (corrected[0], "it is not refreshed yet", [Fault(Change.ROWS)]) if is_behind else None
            else:
                with self.copies.versions.connectors.open(copy.target) as table:
                    left = self.fault_in(name, table, corrected, before.rows)
            if left:
                kind, how, faults = left
                summary = f"The source {self.source.table} was corrected, and its copy {copy.target} was not: {how}."
                finding = self._finding(asset, kind, summary, "Refresh the copy from its source.", *faults)
                yield self._withheld(finding, before)


def _described(seen: "Profile") -> str:
    least = "" if seen.is_exact else "at least "
    return "; ".join(f"{rule} in {least}{counted(rows, 'row')}" for rule, rows in seen.broken.items())


def _faults(seen: "Profile") -> list[Fault]:
    """A value that repeats may be a whole row that does."""
    values = Fault(Change.VALUES, tuple(dict.fromkeys(rule.column.name for rule in seen.broken)))
    return [values, Fault(Change.ROWS)] if any(rule.kind == "unique" for rule in seen.broken) else [values]
