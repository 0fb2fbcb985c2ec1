"""The sensor that follows up on incidents."""

import dagster as dg

from sentinel_dagster.health import pulse
from sentinel_dagster.integrations.dagster.incident_job import INCIDENT_TAG
from sentinel_dagster.integrations.dagster.internals import location_of
from sentinel_dagster.integrations.dagster.runs import ON, unfinished
from sentinel_dagster.integrations.notifications.notifier import notify
from sentinel_dagster.integrations.webhooks import inbox as intake
from sentinel_dagster.loop import Loop


def incident_sensor(loop: Loop, job: dg.JobDefinition) -> dg.SensorDefinition:
    @dg.sensor(name="sentinel_incidents", job=job, **ON)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Starts one incident job for each new fault, sends the messages that are due, and retries write-backs."""
        running, requests = {run.tags.get(INCIDENT_TAG) for run in unfinished(context.instance, job.name)}, []
        intake.process(loop)  # in case the server that stored them is down
        with loop.ledger.read() as tx:
            waiting = [i for i in tx.incidents.all(state="open") if i.needs_diagnosis and i.id not in running]
            has_mail = tx.outbox.count()
        for incident in waiting:
            # A run that died leaves the incident undiagnosed, and gets two more tries.
            tags = {INCIDENT_TAG: incident.id, "sentinel/revision": str(incident.revision)}
            tries = context.instance.get_runs_count(dg.RunsFilter(job_name=job.name, tags=tags))
            if tries < 3 and (incident.diagnosing_until or tx.now) <= tx.now:
                config = {"ops": {"diagnose": {"config": {"incident": incident.id}}}}
                requests.append(dg.RunRequest(f"{incident.id}/{incident.revision}/{tries}", config, tags))
        note = notify(loop) or "No incident waits for a diagnosis."
        if has_mail and not requests:
            note = loop.write_back(wait_for_backoff=True).error or note
        pulse(loop, "sentinel_incidents", location_of(context))
        return dg.SensorResult(run_requests=requests, skip_reason=None if requests else note)

    return sensor
