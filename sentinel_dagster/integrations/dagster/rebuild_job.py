"""The job that rebuilds released assets."""

from collections.abc import Callable
from itertools import groupby

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.containment.rebuilds import plan_rebuild

AUTOMATIC_TAG = "sentinel/automatic"


def rebuild_job(app: App, own: dict[str, dg.AssetKey], guarded: Callable[[], dg.Definitions]) -> dg.JobDefinition:
    """One run can't hold assets with different partitions, so the op launches a run for each batch, in order."""

    @dg.op(name="sentinel_rebuild_in_order")
    def rebuild(context: dg.OpExecutionContext) -> None:
        with app.ledger.read() as tx:
            graph, pending, held = app.graphs.union(tx), tx.rebuilds.all(), set(tx.holds.keys())
        plan = plan_rebuild(graph, pending, held, own, automatic=AUTOMATIC_TAG in context.run.tags)
        for note in plan.notes:
            context.log.warning(note)
        repository = context.repository_def if _has_repository(context) else guarded().get_repository_def()
        assets = repository.asset_graph
        failed: list[str] = []
        for (partition, _), batch in groupby(
            plan.rebuilds, lambda d: (d.partition, assets.get(own[d.asset]).partitions_def)
        ):
            names = [each.asset for each in batch if not graph.upstream(each.asset).intersection(failed)]
            keys = [own[name] for name in names]
            if keys and (job := repository.get_implicit_job_def_for_assets(keys)):
                context.log.info(f"Rebuilding {', '.join(names)} {partition}")
                result = job.execute_in_process(
                    instance=context.instance,
                    asset_selection=keys,
                    partition_key=partition or None,
                    raise_on_error=False,
                )
                failed += [] if result.success else names
        context.add_output_metadata({"assets": [each.asset for each in plan.rebuilds], "notes": list(plan.notes)})
        if failed:
            raise dg.Failure(f"The rebuild of {', '.join(failed)} failed. See the runs that this one launched.")

    @dg.job(name="sentinel_rebuild", executor_def=dg.in_process_executor)
    def job() -> None:
        """Rebuilds, parents first, the released assets that a hold skipped or that were built from bad data."""
        rebuild.alias("rebuild")()

    return job


def _has_repository(context: dg.OpExecutionContext) -> bool:
    return context.run.job_code_origin is not None
