"""The sensor that follows the catalog, and the job that looks for undeclared copies."""

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.discovery.phantoms import PHANTOM
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster.internals import location_of
from sentinel_dagster.integrations.dagster.runs import IN_PROCESS, ON, unfinished
from sentinel_dagster.markdown import escape


def catalog_definitions(app: App) -> dg.Definitions:
    @dg.op(name="sentinel_find_phantoms", config_schema={"always": dg.Field(bool, default_value=True)})
    def find_phantoms(context: dg.OpExecutionContext) -> None:
        """Looks for copies that nobody declared."""
        is_due = context.op_config["always"] or app.phantoms.is_due()
        problems = app.phantoms.run(context.log.info) if is_due else []
        with app.ledger.read() as tx:
            found = [*tx.findings.all(origin=PHANTOM), *app.wildcards.notes()]
        for finding in found:
            entry = finding.evidence.get("entry", "")
            context.log.warning(f"{finding.summary} {finding.clears_when}\n{entry}")
            indented = "".join(f"    {line}\n" for line in entry.splitlines())
            told = f"{escape(finding.summary)}\n\n{escape(finding.clears_when)}\n\n{indented}"
            context.add_output_metadata({finding.asset: dg.MetadataValue.md(told)})
        if problems:
            raise dg.Failure(" ".join(problems))

    @dg.job(name="sentinel_undeclared", **IN_PROCESS)
    def job() -> None:
        """Looks for copies that nobody has declared."""
        find_phantoms()

    @dg.sensor(name="sentinel_catalog", job=job, **ON | {"minimum_interval_seconds": 30})
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Takes in DataHub's events and new tables, puts back wiped tags, and starts searches for phantoms."""
        problems = app.catalog_events.follow(patiently=True)
        try:
            problems += app.wildcards.expand(if_due=True)
        except SentinelError as error:
            problems.append(str(error))
        for problem in problems:
            context.log.warning(problem)
        is_due = not unfinished(context.instance, job.name) and app.phantoms.is_due()
        app.heartbeats.beat("sentinel_catalog", location_of(context))
        if is_due:
            config = {"ops": {"sentinel_find_phantoms": {"config": {"always": False}}}}
            return dg.SensorResult([dg.RunRequest(run_config=config)])
        return dg.SensorResult(skip_reason=" ".join(problems) or "Nothing is due.")

    return dg.Definitions(jobs=[job], sensors=[sensor])
