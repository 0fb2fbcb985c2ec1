"""The sensor that follows up on incidents, and the job that it starts for each."""

from collections.abc import Mapping
from contextlib import suppress

import dagster as dg
from pydantic_core import to_jsonable_python

from sentinel_dagster import markdown, telemetry
from sentinel_dagster.app import App
from sentinel_dagster.deadline import within
from sentinel_dagster.diagnosis import claude
from sentinel_dagster.errors import unexpected
from sentinel_dagster.integrations.dagster.checks import CopyChecks, with_declared
from sentinel_dagster.integrations.dagster.internals import location_of
from sentinel_dagster.integrations.dagster.runs import IN_PROCESS, ON, runs_in, unfinished
from sentinel_dagster.integrations.dagster.showing import update_failed_checks
from sentinel_dagster.reports.views import five_lines

_INCIDENT_TAG = "sentinel/incident"
_DIAGNOSING_FOR = 15
"""Seconds of a tick."""


def incident_definitions(app: App, checks: Mapping[str, CopyChecks]) -> dg.Definitions:
    """Dagster runs no op after a failed one, so the first two return their failures and `contain` raises them."""

    @dg.op(name="sentinel_diagnose", config_schema={"incident": str})
    def diagnose(context: dg.OpExecutionContext) -> list[str]:
        try:
            outcome = app.diagnoser.diagnose(_incident(context), context.log.info, runs=runs_in(context.instance))
            if outcome.error:
                return [f"The diagnosis failed, and will be retried. {outcome.error}"]
            with app.ledger.read() as tx:
                incident = tx.incident(_incident(context))
                evidence = tx.evidence.all(incident=incident.id)
        except Exception as error:
            return [unexpected("The diagnosis", error)]
        if diagnosis := incident.diagnosis:
            lines = five_lines(incident)
            heading = f"Diagnosed by {diagnosis.by}. {diagnosis.note}"
            context.log.info("\n".join([heading, *map(": ".join, lines.items())]))
            brief = "\n\n".join(f"**{label}:** {markdown.escape(line)}" for label, line in lines.items())
            cited = {citation.partition(":")[0] for citation in diagnosis.evidence}
            rows = ([f"E{e.number}", "yes" if f"E{e.number}" in cited else "", e.kind, e.title] for e in evidence)
            listed = markdown.table(["evidence", "cited", "kind", "what"], rows)
            facts = to_jsonable_python(diagnosis)
            context.add_output_metadata(
                {"diagnosis": dg.MetadataValue.md(brief)} | facts | {"evidence": dg.MetadataValue.md(listed)}
            )
        return []

    @dg.op(name="sentinel_write_back")
    def write_back(context: dg.OpExecutionContext, failures: list[str]) -> list[str]:
        with telemetry.exported(), telemetry.span("write_back", _incident(context)):
            # People first: a slow catalog must not delay the page.
            try:
                failures = [*failures, *filter(None, [app.notifier.notify()])]
            except Exception as error:
                failures = [*failures, unexpected("The notification", error)]
            try:
                sent = app.catalog_sync.write_back()
            except Exception as error:
                return [*failures, unexpected("The write-back", error)]
        context.add_output_metadata({"catalog": app.catalog.name, "written": sent.done, "waiting": sent.waiting})
        return [*failures, f"{sent.error} The write-back will be retried."] if sent.error else failures

    @dg.op(name="sentinel_contain")
    def contain(context: dg.OpExecutionContext, failures: list[str]) -> None:
        with telemetry.exported(), telemetry.span("contain", _incident(context)):
            app.recorder.deploy_graph()
        with app.ledger.read() as tx:
            holds = tx.active_holds()
        for hold in holds:
            context.log.info(f"{hold.incident} {'flags' if hold.dashboard else 'holds'} {hold.asset}: {hold.reason}")
        if failures:
            raise dg.Failure(" ".join(["The holds are in place.", *failures]))

    @dg.job(name="sentinel_incident", **IN_PROCESS)
    def job() -> None:
        """Diagnoses an incident, tells its owners and the catalog, and confirms its holds."""
        contain.alias("contain")(write_back.alias("write_back")(diagnose.alias("diagnose")()))

    @dg.sensor(name="sentinel_incidents", job=job, **ON)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Starts one incident job for each new fault, sends the messages that are due, and retries write-backs."""
        running, requests = {run.tags.get(_INCIDENT_TAG) for run in unfinished(context.instance, job.name)}, []
        app.inbox.process()  # in case the server that stored them is down
        for incident in app.diagnoser.due():
            if incident not in running:
                # Counted as an attempt, so that a run which dies before it starts is followed by another, later.
                app.diagnoser.postpone(incident)
                with app.ledger.read() as tx:
                    tags = {_INCIDENT_TAG: incident, "sentinel/revision": str(tx.incident(incident).revision)}
                config = {"ops": {"diagnose": {"config": {"incident": incident}}}}
                requests.append(dg.RunRequest(run_config=config, tags=tags))
        if not claude.is_available():
            # The rules take less time than a run takes to start, and that run may be killed.
            waiting, runs = [request.tags[_INCIDENT_TAG] for request in requests], runs_in(context.instance)
            with suppress(TimeoutError):
                within(_DIAGNOSING_FOR, lambda: [app.diagnoser.diagnose(each, runs=runs) for each in waiting])
        update_failed_checks(app, context.instance, with_declared(app, checks))
        note = app.notifier.notify() or "No incident waits for a diagnosis."
        if not requests:
            note = app.catalog_sync.write_back(at_once=False).error or note
        app.heartbeats.beat("sentinel_incidents", location_of(context))
        return dg.SensorResult(run_requests=requests, skip_reason=None if requests else note)

    return dg.Definitions(jobs=[job], sensors=[sensor])


def _incident(context: dg.OpExecutionContext) -> str:
    return str(context.run.run_config["ops"]["diagnose"]["config"]["incident"])  # type: ignore[index]
