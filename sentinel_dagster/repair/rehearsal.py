"""Finds an incident's candidate repairs, rehearses each, and asks for its approval."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sentinel_dagster.checks.copy import Copies
from sentinel_dagster.checks.runner import CheckRunner
from sentinel_dagster.config import Settings
from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.containment.rules import carriers
from sentinel_dagster.diagnosis import propose
from sentinel_dagster.diagnosis.budget import Accounts
from sentinel_dagster.engines.abilities import WriteHistory
from sentinel_dagster.engines.staging import staging_area
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action, Invariant
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import Asker, Change, Decision, Fault, Incident, Progress, quietly
from sentinel_dagster.project import Project, resolver_of
from sentinel_dagster.repair import branches, candidates, dbt, invariants
from sentinel_dagster.repair.applying import Executor
from sentinel_dagster.repair.approvals import Approvals, set_state
from sentinel_dagster.repair.candidates import Candidate
from sentinel_dagster.repair.models import Rebuilding
from sentinel_dagster.repair.shapes import reshaping
from sentinel_dagster.repair.staging import FROM_SOURCE, stage_of
from sentinel_dagster.repair.statements import retargeted
from sentinel_dagster.reports.views import reached
from sentinel_dagster.signing import digest


@dataclass(frozen=True)
class RepairRequest:
    """What someone adds to Sentinel's own candidates."""

    by: str
    asker: Asker
    statements: Sequence[str] = ()
    renames: Mapping[str, str] = field(default_factory=dict)
    from_claude: bool = False


@dataclass(frozen=True)
class Repairs:
    project: Project
    ledger: WritableLedger
    approvals: Approvals
    executor: Executor
    copies: Copies
    checks: CheckRunner
    accounts: Callable[[], Accounts]
    """For what Claude uses."""

    def rehearse(self, incident_id: str, request: RepairRequest, progress: Progress = quietly) -> list[Action]:
        with self.ledger.read() as tx:
            incident = tx.incident(incident_id)
        with self.executor.alone(incident.asset):
            self.executor.recover(incident.asset)
            rehearsal = _Rehearsal(self, self._still_open(incident, progress), progress)
            return [rehearsal.of(candidate) for candidate in rehearsal.candidates(request)]

    def _still_open(self, incident: Incident, progress: Progress) -> Incident:
        for name in _copies(self.project.with_declared(), incident) if incident.state == "open" else ():
            self.checks.run(self.copies.check(name), progress)
        self.executor.recorder.deploy_graph()
        with self.ledger.read() as tx:
            incident = tx.incident(incident.id)
        if incident.state != "open":
            raise SentinelError(f"{incident.id} is resolved, so there is nothing to repair.")
        return incident


def _copies(settings: Settings, incident: Incident) -> list[str]:
    return list(dict.fromkeys(f.origin for f in incident.findings if f.origin in settings.copies))


class _Rehearsal:
    def __init__(self, repairs: Repairs, incident: Incident, progress: Progress) -> None:
        project, self.incident, self.progress = repairs.project, incident, progress
        self.ledger, self.approvals, self.copies = repairs.ledger, repairs.approvals, repairs.copies
        self.settings, self.graph, self.accounts = project.with_declared(), project.graph(), repairs.accounts
        self.manifest = project.dbt_manifest() if self.settings.dbt else {}
        # Findings with one root share an incident, and the root comes first.
        sources = {finding.origin for finding in incident.findings}
        below = (name for name in self.settings.copies if self.settings.source_check_of(name) in sources)
        self.name = next(iter([*_copies(self.settings, incident), *below]), None)
        self.asset = project.asset_of(self.name) if self.name else incident.asset
        self.before = self.copies.diff(self.name, progress) if self.name else None
        if self.before and self.before.error:
            raise SentinelError(self.before.error)
        target = self.settings.copies[self.name].target if self.name else None
        self.dialect = self.settings.connections[target.connection].dialect_name if target else ""
        self._compiled: dict[str, dbt.Manifest] = {}

    def candidates(self, request: RepairRequest) -> list[Candidate]:
        found: list[Candidate] = []
        if self.before:
            found += candidates.for_rows(self.settings, self.before, self.incident, self.ledger.clock())
        lost = candidates.lost_columns(self.settings, self.incident, self.before)
        lost |= {old.lower(): new for old, new in request.renames.items()}
        if edit := candidates.for_models(self.settings, self.graph, self.manifest, self.asset, lost):
            found.append(replace(edit, by=request.by, asker=request.asker) if request.renames else edit)
        found = [self._with_shape(each, lost, request) for each in found]
        found += [self._statement(sql, request.by, request.asker) for sql in request.statements]
        if request.from_claude:
            found += self._from_claude()
        if not found and self.incident.findings[0].origin.startswith(SOURCE_CHECK):
            return []  # The fault is in a table that Sentinel never writes.
        if not found:
            raise SentinelError(f"Sentinel knows no repair for this. {self.incident.findings[0].clears_when}")
        return found

    def _with_shape(self, candidate: Candidate, lost: Mapping[str, str | None], request: RepairRequest) -> Candidate:
        """The approver sees every column that would be dropped or added."""
        if not (self.name and self.before and candidate.kind in ("refresh", "dbt_change")):
            return candidate
        with self.ledger.read() as tx:
            scan = tx.scans.get(check=self.name)
        known = [*(scan.table.seen_in_source if scan else ()), *request.renames]
        with self.copies.versions.connectors.open(self.settings.copies[self.name].source) as source:
            if isinstance(source, WriteHistory):
                known += [column for column, *_ in source.history().schema_changes]
        shape = reshaping(self.before, known, lost, self.copies.masker(self.name))
        changes = {name: columns for name, columns in shape._asdict().items() if columns}
        return replace(candidate, summary=f"{candidate.summary} {shape}".strip(), details=candidate.details | changes)

    def of(self, candidate: Candidate) -> Action:
        self.progress(f"Rehearsing: {candidate.summary}")
        details = candidate.details | (
            {"copy": self.name, "source_rows": self.before.source_rows} if self.before else {}
        )
        action = self.approvals.draft(
            candidate.kind, self.asset, self.incident.id, candidate.summary, details, candidate.by, candidate.asker
        )
        judged_on, proof = self.approvals.contexts.read(action), list[Invariant]()
        try:
            if self.name and action.kind in FROM_SOURCE and (fault := self.copies.source_fault(self.name, None)):
                raise SentinelError(f"It would copy a fault. {fault}")
            proof.extend(self._invariants(action, candidate.files))
        except SentinelError as error:
            proof.append(Invariant("the rehearsal runs", False, str(error)))
        if candidate.files:
            action = self._with_branch(action, candidate.files, proof)
        with self.ledger.write() as tx:
            for earlier in tx.actions.all(incident=self.incident.id, state="waiting"):
                if (earlier.kind, earlier.summary) == (action.kind, action.summary):
                    set_state(tx, earlier, "outdated", f"It was rehearsed again as {action.id}.")
        return self.approvals.request(action, judged_on, proof)

    def _invariants(self, action: Action, files: Mapping[str, str]) -> Iterator[Invariant]:
        table = resolver_of(self.settings, self.graph).table(self.asset)
        if table is None:
            raise SentinelError(f"Where {self.asset} is stored isn't known.")
        columns = action.details.get("columns", {})
        affected = self._affected(columns)
        manifest = self._compile(affected, files)
        with staging_area(self.settings, table) as area:
            area.names |= {*columns, *(name.rpartition("/")[2] for name in affected)}
            if self.before and self.name:
                with stage_of(area, self.name, self.before, self.copies.masker(self.name)) as stage:
                    stage.make(action.kind, action.details)
                    yield from invariants.of_copy(stage, stage.compare(), self.asset, action.details, self.ledger.clock)
                staged = stage.table
                if action.kind not in FROM_SOURCE:
                    action.details["result"] = area.state(staged, stage.scope)
            else:
                area.clone_table(staged := area.folded(table.parts[-1]))
            rebuilding = Rebuilding(area, self.graph, manifest, {self.asset: staged})
            yield from rebuilding.run(affected)
        edited = {key for key, entry in manifest.get("nodes", {}).items() if entry["original_file_path"] in files}
        if unproven := [name for name in rebuilding.untried if self.graph.nodes[name].unique_id in edited]:
            yield Invariant("every edited model was tried", False, f"{unproven[0]} was not")

    def _affected(self, columns: Mapping[str, str | None]) -> list[str]:
        affected = {*reached(self.incident), *carriers([self.incident])}
        more = self.graph.impact(self.asset, [Fault(Change.DROPPED, tuple(columns))]).assets if columns else ()
        affected |= {reach.name for reach in more if reach.decision is not Decision.CONTINUE or reach.carries}
        return self.graph.ordered(affected & self.graph.downstream(self.asset))

    def _compile(self, affected: Sequence[str], files: Mapping[str, str]) -> dbt.Manifest:
        nodes = (self.graph.nodes.get(name) for name in (self.asset, *affected))
        unique_ids = [node.unique_id for node in nodes if node and node.unique_id and node.kind != "dashboard"]
        if not (self.manifest and unique_ids):
            return {}
        if (key := repr((unique_ids, files))) not in self._compiled:
            self.progress("Compiling the affected dbt models")
            self._compiled[key] = dbt.compiled(self.settings, self.manifest, unique_ids, files)
        return self._compiled[key]

    def _with_branch(self, action: Action, files: Mapping[str, str], proof: Sequence[Invariant]) -> Action:
        assert self.settings.dbt
        patch = branches.as_patch(self.settings.dbt.project, files)
        action = replace(action, details=action.details | {"patch": patch})
        if any(each.holds is False for each in proof):
            return action
        branch = f"sentinel/{self.incident.id}-{digest(patch)[:6]}"
        message = f"{action.summary.rstrip('.')}\n\n{self.incident.findings[0].summary}\n"
        try:
            branches.commit(self.settings.dbt.project, branch, patch, message)
        except SentinelError as error:
            path = self.settings.folder / "patches" / f"{branch.partition('/')[2]}.patch"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(patch.encode(errors="surrogateescape"))
            return replace(action, summary=f"{action.summary} No branch was made, as {error} The change is in {path}.")
        summary = f"{action.summary} The change is on the branch {branch}."
        return replace(action, summary=summary, details=action.details | {"branch": branch})

    def _statement(self, sql: str, by: str, asker: Asker) -> Candidate:
        if not (self.name and self.before):
            raise SentinelError(f"{self.asset} is no copy, so a repair in SQL has no source to be checked against.")
        columns = [column.copy for column in self.before.columns if column.copy]
        checked = retargeted(sql, self.dialect, "sentinel_copy", self.copies.masker(self.name), columns)
        sql = checked.replace("sentinel_copy", "{copy}")
        return Candidate("sql", f"Run: {sql}", {"sql": sql}, by=by, asker=asker)

    def _from_claude(self) -> Iterator[Candidate]:
        with self.ledger.read() as tx:
            evidence = tx.evidence.all(incident=self.incident.id)
        try:
            accounts = self.accounts()
            found = propose(self.settings, self.incident.findings, evidence, self.dialect, accounts, self.progress)
        except SentinelError as error:
            raise SentinelError(f"Claude proposed no repair: {error} Run this without --claude.") from None
        for sql in found:
            try:
                yield self._statement(sql, "claude", "agent")
            except SentinelError as error:
                with self.ledger.write() as tx:
                    tx.log("refused", self.incident.id, by="claude", reason=str(error))
