"""Has each incident diagnosed once, whichever process gets to it first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from sentinel_dagster import telemetry
from sentinel_dagster.diagnosis import claude, rules
from sentinel_dagster.diagnosis.budget import Accounts
from sentinel_dagster.diagnosis.evidence import Case, EvidenceSet, Recall, Runs
from sentinel_dagster.ledger import Job
from sentinel_dagster.ledger.records import Spending
from sentinel_dagster.ledger.worker import Drained, Retries, Worker
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import Progress, quietly
from sentinel_dagster.query import Queries

_RETRIES = Retries(timedelta(minutes=1), timedelta(hours=1))


@dataclass
class Diagnoser:
    ledger: WritableLedger
    queries: Callable[[], Queries]
    recall: Recall
    prepare: Callable[[], None]
    """Adds what the catalog has below the fault to the incident's reach, and masks what has become protected."""
    runs: Runs | None

    def diagnose(
        self, incident_id: str, progress: Progress = quietly, *, runs: Runs | None = None, again: bool = False
    ) -> Drained:
        """Run the incident's job, unless that is done or another process is at it."""
        with self.ledger.write() if again else self.ledger.read() as tx:
            if tx.incident(incident_id).state == "open" and again:
                tx.spending.clear(account=incident_id)
                tx.enqueue("diagnosis", incident_id, payload="again")
        return self._worker(progress, runs).drain(at_once=True, subject=incident_id)

    def due(self, *, at_once: bool = False) -> list[str]:
        """The incidents that wait for a diagnosis."""
        with self.ledger.read() as tx:
            return [job.subject for job in tx.jobs.all(queue="diagnosis") if at_once or job.is_due(tx.now)]

    def postpone(self, incident_id: str) -> None:
        """For a sensor that hands the job to a run, which may die before it starts."""
        with self.ledger.write() as tx:
            for job in tx.jobs.all(queue="diagnosis", subject=incident_id):
                self._worker(quietly, None).postpone(tx, job)

    def _worker(self, progress: Progress, runs: Runs | None) -> Worker:
        return Worker(self.ledger, "diagnosis", lambda job: self._run(job, progress, runs or self.runs), _RETRIES)

    def _run(self, job: Job, progress: Progress, runs: Runs | None) -> None:
        self.prepare()
        with self.ledger.read() as tx:
            incident = tx.incident(job.subject)
        if not (incident.needs_diagnosis or job.payload):
            return
        with telemetry.exported(), telemetry.span("diagnose", incident.id, asset=incident.asset) as span:
            queries = self.queries()
            with self.ledger.read() as tx:
                case = Case(tx, incident, queries, runs, self.recall)
            evidence = EvidenceSet(incident.id, case.resolver.settings.secrets)
            with telemetry.span("rules"):
                first_reading = rules.diagnose(case, evidence)
            diagnosis = claude.diagnose(case, evidence, first_reading, self.accounts(incident.id), progress)
            span.set_attributes({"sentinel.by": diagnosis.by, "sentinel.cause": diagnosis.cause})
        with self.ledger.write() as tx:
            current = tx.incident(incident.id)
            tx.incidents.put(replace(current, diagnosis=diagnosis, diagnosed_revision=incident.revision))
            tx.evidence.clear(incident=incident.id)
            for entry in evidence.entries.values():
                tx.evidence.put(entry)
            tx.log("diagnosed", incident.id, by=diagnosis.by, cause=diagnosis.cause, summary=diagnosis.summary)
            tx.enqueue("catalog", incident.id, "incident")

    def accounts(self, incident_id: str | None) -> Accounts:
        """A question has no incident, so its own total is not kept."""
        own = Spending(incident_id or "")

        def add(turns: int, tokens: int, seconds: float) -> Sequence[Spending]:
            nonlocal own
            with self.ledger.write() as tx:
                day = tx.spending.get(account=f"{tx.now:%Y-%m-%d}") or Spending(f"{tx.now:%Y-%m-%d}")
                own, day = (
                    Spending(s.account, s.turns + turns, s.tokens + tokens, s.seconds + seconds)
                    for s in (tx.spending.get(account=own.account) or own, day)
                )
                for spending in (own, day) if incident_id else (day,):
                    tx.spending.put(spending)
            return own, day

        return add
