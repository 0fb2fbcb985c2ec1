"""The job that does what `sentinel repair`, `approve`, `reject` and `apply` do."""

from typing import Any

import dagster as dg

from sentinel_dagster import markdown
from sentinel_dagster.app import App
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster.runs import IN_PROCESS
from sentinel_dagster.ledger import Action
from sentinel_dagster.model import Progress

_CONFIG = dg.Selector(  # type: ignore[no-untyped-call]
    {
        "rehearse": {"incident": str, "sql": dg.Field([str], default_value=[])},
        "approve": {"action": str},
        "reject": {"action": str, "reason": str},
        "apply": {"action": str, "execute": dg.Field(bool, default_value=False)},
    }
)


def repair_job(app: App) -> dg.JobDefinition:
    @dg.op(name="sentinel_repair_step", config_schema=_CONFIG)
    def step(context: dg.OpExecutionContext) -> None:
        [(verb, given)] = context.op_config.items()
        try:
            found = _do(app, verb, given, context.log.info)
        except SentinelError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        for action in found:
            context.log.info(f"{action.id} is {action.state}. {action.summary} {action.reason}")
            marks = {True: "yes", False: "NO", None: "not tried"}
            rows = ([each.name, marks[each.holds], each.detail] for each in action.invariants)
            proof = markdown.table(["checked", "holds", ""], rows)
            told = f"**{action.state}:** {markdown.escape(f'{action.summary} {action.reason}')}\n\n{proof}"
            context.add_output_metadata({action.id: dg.MetadataValue.md(told)})
        if given.get("execute") and found[0].state != "applied":
            raise dg.Failure(found[0].reason, allow_retries=False)

    @dg.job(name="sentinel_repair", **IN_PROCESS)
    def job() -> None:
        """Rehearses an incident's repairs, or approves, rejects or applies one. Choose in the launchpad."""
        step.alias("repair")()

    return job


def _do(app: App, verb: str, given: dict[str, Any], progress: Progress) -> list[Action]:
    from sentinel_dagster.repair.approvals import whoami
    from sentinel_dagster.repair.rehearsal import RepairRequest

    # Anyone who can launch a run can set its tags and config, so neither may say who approves.
    person = whoami()
    if verb == "rehearse":
        app.stored_samples.mask()
        return app.repairs.rehearse(given["incident"], RepairRequest(person, "person", given["sql"]), progress)
    if verb == "approve":
        return [app.approvals.approve(given["action"], person)]
    if verb == "reject":
        return [app.approvals.reject(given["action"], person, given["reason"])]
    return [app.executor.apply(given["action"], execute=given["execute"], progress=progress)]
