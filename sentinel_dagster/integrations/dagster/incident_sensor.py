"""The sensor that follows up on incidents."""

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.integrations.dagster.incident_job import INCIDENT_TAG
from sentinel_dagster.integrations.dagster.internals import location_of
from sentinel_dagster.integrations.dagster.runs import ON, unfinished


def incident_sensor(app: App, job: dg.JobDefinition) -> dg.SensorDefinition:
    @dg.sensor(name="sentinel_incidents", job=job, **ON)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Starts one incident job for each new fault, sends the messages that are due, and retries write-backs."""
        running, requests = {run.tags.get(INCIDENT_TAG) for run in unfinished(context.instance, job.name)}, []
        app.inbox.process()  # in case the server that stored them is down
        for incident in app.diagnoser.due():
            if incident not in running:
                # Counted as an attempt, so that a run which dies before it starts is followed by another, later.
                app.diagnoser.postpone(incident)
                with app.ledger.read() as tx:
                    tags = {INCIDENT_TAG: incident, "sentinel/revision": str(tx.incident(incident).revision)}
                config = {"ops": {"diagnose": {"config": {"incident": incident}}}}
                requests.append(dg.RunRequest(run_config=config, tags=tags))
        note = app.notifier.notify() or "No incident waits for a diagnosis."
        if not requests:
            note = app.catalog_sync.write_back(at_once=False).error or note
        app.heartbeats.beat("sentinel_incidents", location_of(context))
        return dg.SensorResult(run_requests=requests, skip_reason=None if requests else note)

    return sensor
