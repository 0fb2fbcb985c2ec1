"""Sentinel's own failures. They follow from the ledger and the clock, so any process that still runs can tell them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.ledger.records import Heartbeat, Queue
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.project import Project

_QUEUES: dict[Queue, str] = {
    "catalog": "write-backs",
    "hold_notice": "hold notices",
    "message": "messages",
    "event": "events",
    "diagnosis": "diagnoses",
    "lesson": "lessons",
}
Kind = Literal["overdue", "stuck", "silent"]


@dataclass(frozen=True)
class HealthProblem:
    kind: Kind
    subject: str
    """A copy, a queue or a sensor."""
    summary: str


def problems(project: Project, tx: Transaction) -> list[HealthProblem]:
    limit = tx.now - project.settings.overdue_after
    return [*_silent(tx, limit), *_overdue(project, tx), *_stuck(tx, limit)]


def waiting_since(tx: Transaction) -> dict[str, datetime]:
    """The copies whose scan a sensor asked for a while ago. One may have had it since that sensor's last tick."""
    return {name: at for beat in tx.heartbeats.all() for name, at in beat.due.items()}


def _silent(tx: Transaction, limit: datetime) -> Iterator[HealthProblem]:
    for beat in tx.heartbeats.all():
        if beat.at < limit:
            said = f"The sensor {beat.sensor} has not ended a tick since {_time(beat.at)}."
            yield HealthProblem("silent", beat.sensor, f"{said} Check Dagster's daemon, and that the sensor is on.")


def _overdue(project: Project, tx: Transaction) -> Iterator[HealthProblem]:
    names, scans = {*project.graphs.watched(tx), *project.settings.checked}, {s.check: s for s in tx.scans.all()}
    wanted = waiting_since(tx)
    if names - scans.keys():
        graphs = project.graphs.active(tx)
        wanted |= {name: graph.stored_at for graph in graphs for name in graph.copies if name not in scans}
    for name in sorted(names):
        scan, copy, asked = scans.get(name), project.settings.checked.get(name), wanted.get(name)
        grace = (copy and copy.overdue_after) or project.settings.overdue_after
        is_ignored = asked and asked + grace < tx.now and not (scan and scan.started_at >= asked)
        if is_ignored or (scan and scan.overdue_at and scan.overdue_at < tx.now):
            if scan and scan.error:
                said = f"could not be checked since {_time(scan.failing_since or scan.started_at)}. {scan.error}"
            else:
                said = f"was last checked at {_time(scan.started_at)}" if scan else "has never been checked"
                said += ", and is overdue. Look at the runs of sentinel_scan, or run `sentinel scan`."
            subject = f"source {name.removeprefix(SOURCE_CHECK)}" if name.startswith(SOURCE_CHECK) else f"copy {name}"
            yield HealthProblem("overdue", name, f"The {subject} {said}")


def _stuck(tx: Transaction, limit: datetime) -> Iterator[HealthProblem]:
    for queue, name in _QUEUES.items():
        jobs = tx.jobs.all(queue=queue)
        if jobs and (since := min(job.queued_at for job in jobs)) < limit:
            why = next((job.error for job in jobs if job.error), "No sensor, server or scan has taken them up.")
            yield HealthProblem("stuck", name, f"The {name} are stuck: {len(jobs):,} wait, since {_time(since)}. {why}")


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"


@dataclass(frozen=True)
class Heartbeats:
    """What the sensors of each code location say of themselves."""

    ledger: WritableLedger
    overdue_after: timedelta

    def beat(self, sensor: str, location: str = "", due: dict[str, datetime] | None = None) -> None:
        """Say that a sensor's tick has ended well."""
        name, due = _named(sensor, location), due or {}
        with self.ledger.read() as tx:
            last = tx.heartbeats.get(sensor=name)
        if not last or last.due != due or tx.now - last.at > min(timedelta(minutes=1), self.overdue_after / 4):
            with self.ledger.write() as tx:
                tx.heartbeats.put(Heartbeat(name, tx.now, location, due))

    def expect(self, sensors: Collection[str], location: str = "") -> None:
        """Watch these sensors of a code location and no others, also those that have never ticked."""
        with self.ledger.write() as tx:
            known = {beat.sensor for beat in tx.heartbeats.all() if beat.location == location}
            for name in known.symmetric_difference(_named(sensor, location) for sensor in sensors):
                if name in known:
                    tx.heartbeats.clear(sensor=name)
                else:
                    tx.heartbeats.put(Heartbeat(name, tx.now, location))

    def forget(self) -> None:
        with self.ledger.write() as tx:
            tx.heartbeats.clear()


def _named(sensor: str, location: str) -> str:
    return f"{sensor} of {location}" if location else sensor
