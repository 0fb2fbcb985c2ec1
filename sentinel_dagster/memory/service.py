"""Turns a resolved incident into a lesson and a prevention pack, and recalls lessons, here and from the catalog."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from sentinel_dagster import markdown
from sentinel_dagster.catalog import Catalog
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.ledger import Action, Job, Lesson, Transaction
from sentinel_dagster.ledger.worker import Drained, Retries, Worker
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.lineage import Graph
from sentinel_dagster.memory import lessons
from sentinel_dagster.model import Incident
from sentinel_dagster.project import Project, resolver_of
from sentinel_dagster.reports.views import report_of
from sentinel_dagster.signing import digest

_REPAIRS = ("refresh", "patch", "restore", "sql", "dbt_change")
_RETRIES = Retries(timedelta(seconds=15), timedelta(minutes=15))


@dataclass(frozen=True)
class Lessons:
    project: Project
    ledger: WritableLedger
    catalog: Catalog

    def learn(self, *, at_once: bool = True) -> Drained:
        """From each incident that was resolved since the last call. A failure is returned, and tried again."""
        drained = Worker(self.ledger, "lesson", self._remember, _RETRIES).drain(at_once=at_once)
        if drained.error:
            return replace(drained, error=f"Nothing was learnt from a resolved incident yet. {drained.error}")
        return drained

    def _remember(self, job: Job) -> None:
        """Once for each incident whose fault was really put right."""
        with self.ledger.read() as tx:
            incident, events = tx.incidents.get(id=job.subject), tx.events.all(incident=job.subject)
            if not (incident and incident.resolved_at and incident.findings) or tx.lessons.get(id=job.subject):
                return
            if incident.joined or any(event.type == "closed" for event in events):
                return
            graph, fix = self.project.graphs.union(tx), _fix(tx.actions.all(incident=job.subject))
            proven_on = _context_of(tx, graph, incident.asset)
            columns = {c.lower() for scan in tx.scans.all() if scan.asset == incident.asset for c in scan.table.columns}
        faults = lessons.faults_of(incident)
        lesson = Lesson(
            incident.id,
            incident.asset,
            lessons.fingerprint(incident.asset, incident.findings),
            incident.resolved_at,
            incident.resolved_at + self.project.settings.policy.lessons_last,
            incident.diagnosis.summary if incident.diagnosis else incident.findings[0].summary,
            incident.diagnosis.cause if incident.diagnosis else "",
            tuple(faults),
            tuple(column for column in lessons.dropped_columns(faults) if column not in columns),
            fix.summary if fix else None,
            proven_on,
            signer=self.ledger.signer.public,
        )
        self._write_pack(graph, incident, fix, report_of(incident, events).post_mortem())
        with self.ledger.write() as tx:
            if not tx.lessons.get(id=lesson.id):
                for earlier in tx.lessons.all(asset=lesson.asset):
                    if lessons.best([earlier], lesson.fingerprint) and (lesson.fix or not earlier.fix):
                        _record(tx, earlier, state="superseded", reason=f"{lesson.id} supersedes it.")
                tx.lessons.put(lesson)
                tx.log("remembered", lesson.id, fingerprint=lesson.fingerprint)
                tx.enqueue("catalog", lesson.asset, "lessons")

    def _write_pack(self, graph: Graph, incident: Incident, fix: Action | None, post_mortem: str) -> None:
        from sentinel_dagster.engines import Connectors
        from sentinel_dagster.memory import prevention

        resolver, test = resolver_of(self.project.with_declared(), graph), None
        options = next((link.options for link in resolver.links(incident.asset) if link.asset == incident.asset), None)
        if name := resolver.table(incident.asset):
            with suppress(SentinelError), Connectors(self.project.settings).open(name) as table:
                test = prevention.dbt_test(incident, table, resolver.node(incident.asset).unique_id, options)
        try:
            prevention.write_pack(self.ledger.folder / "prevention" / incident.id, incident, test, fix, post_mortem)
        except OSError as error:
            raise SentinelError(f"The prevention pack of {incident.id} can't be written: {error.strerror}.") from None

    def known(self, assets: Iterable[str] | None = None) -> tuple[list[Lesson], str | None]:
        """The lessons of these assets, or of all, brought up to date. And why the catalog's could not be read."""
        graph, problem = self.project.graph(), None
        wanted = {*graph.nodes, *self.project.graphs.copy_assets(graph).values()} if assets is None else set(assets)
        theirs: list[Lesson] = []
        try:
            theirs = [lesson for text in self.catalog.lessons(wanted) if (lesson := lessons.from_envelope(text))]
        except SentinelError as error:
            problem = str(error)
        with self.ledger.write() as tx:
            for lesson in (lesson for lesson in theirs if lesson.asset in wanted):
                if not (ours := tx.lessons.get(id=lesson.id)):
                    tx.lessons.put(lesson)
                elif ours.state == "current" != lesson.state:
                    _record(tx, ours, state=lesson.state, reason=lesson.reason)
            found = tx.lessons.all() if assets is None else [x for asset in wanted for x in tx.lessons.all(asset=asset)]
            return sorted((_reviewed(tx, graph, lesson) for lesson in found), key=lambda lesson: lesson.at), problem

    def recall(self, incident: Incident) -> dict[str, Any] | None:
        found, _ = self.known([incident.asset])
        if not (lesson := lessons.best(found, lessons.fingerprint(incident.asset, incident.findings))):
            return None
        fix = f"This fixed it: {lesson.fix}" if lesson.fix else "It was put right outside Sentinel."
        said = f"It is like {lesson.id} of {lesson.at:%Y-%m-%d}. {fix}"
        if lesson.changed:
            said += f" The {' and '.join(lesson.changed)} changed since, so that needs a new proof."
        if lesson.signer not in self.ledger.trusted_keys:
            said += " Another deployment recorded it, with a key that is not trusted here."
        return {"incident": lesson.id, "cause": lesson.cause, "summary": lesson.summary, "recalled": said}

    def revoke(self, lesson_id: str, by: str, reason: str) -> Lesson:
        found = {lesson.id: lesson for lesson in self.known()[0]}
        if lesson_id not in found:
            raise SentinelError(f'There is no lesson "{lesson_id}". {suggest(lesson_id, found)}')
        with self.ledger.write() as tx:
            return _record(tx, found[lesson_id], state="revoked", reason=f"{by} revoked it: {reason}")

    def publish(self, asset: str, about: list[str]) -> None:
        """Another deployment's lesson is signed anew only once it has ended here, so that none is endorsed unseen."""
        found, problem = self.known([asset])
        if problem:
            raise SentinelError(problem, transient=True)
        signer, old, found = self.ledger.signer, found[:-50], found[-50:]
        ours = {x.id: lessons.envelope(signer, x) for x in found if x.signer == signer.public or x.state != "current"}
        rows = ([each.id, f"{each.at:%Y-%m-%d}", each.state, each.summary, each.fix or ""] for each in found)
        page = markdown.table(["Incident", "Resolved", "State", "What happened", "What fixed it"], rows)
        self.catalog.writer.lessons(asset, ours, [lesson.id for lesson in old], page, about)


def _fix(actions: Iterable[Action]) -> Action | None:
    """The last repair that was applied and not undone. Another process may see it work before it is read back."""
    actions = sorted(actions, key=lambda action: action.at)
    undone = {action.details["of"] for action in actions if action.kind == "undo" and action.state == "applied"}
    fixes = [a for a in actions if a.state in ("applied", "applying") and a.kind in _REPAIRS and a.id not in undone]
    return fixes[-1] if fixes else None


def _reviewed(tx: Transaction, graph: Graph, lesson: Lesson) -> Lesson:
    if lesson.state != "current":
        return lesson
    if lesson.expires_at <= tx.now:
        return _record(tx, lesson, state="expired", reason=f"It expired on {lesson.expires_at:%Y-%m-%d}.")
    now = _context_of(tx, graph, lesson.asset)
    changed = tuple(name for name, then in lesson.proven_on.items() if now.get(name) != then)
    if changed != lesson.changed:
        tx.lessons.put(lesson := replace(lesson, changed=changed))
        tx.log("needs_proof" if changed else "proof_holds", lesson.id, changed=changed)
    return lesson


def _context_of(tx: Transaction, graph: Graph, asset: str) -> dict[str, str]:
    schemas = sorted(scan.table.schema for scan in tx.scans.all() if scan.asset == asset)
    columns = graph.flow(asset).columns if asset in graph.nodes and not schemas else ()
    return {"schema": digest(schemas, columns), "lineage": graph.digest(asset)}


def _record(tx: Transaction, lesson: Lesson, *, state: Any, reason: str) -> Lesson:
    tx.lessons.put(lesson := replace(lesson, state=state, reason=reason))
    tx.log(state, lesson.id, lesson=lesson.id, reason=reason)
    tx.enqueue("catalog", lesson.asset, "lessons")
    return lesson
