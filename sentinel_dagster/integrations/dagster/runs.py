"""Reads Dagster's runs: those under way, for the sensors, and an asset's recent ones, for a diagnosis."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import dagster as dg

from sentinel_dagster.diagnosis import Run, Runs
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import gist
from sentinel_dagster.model import now

IN_PROCESS: dict[str, Any] = {
    "executor_def": dg.in_process_executor,
    "resource_defs": {"io_manager": dg.mem_io_manager},
}
"""For Sentinel's own jobs. The project's I/O manager may take only its own kind of value, or need config."""
ON: dict[str, Any] = {"default_status": dg.DefaultSensorStatus.RUNNING, "minimum_interval_seconds": 10}
"""The options of each sensor."""
_MOST = 5
_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]
_WRAPPING_ERRORS = ("DagsterExecution", "RetryRequested", "DagsterMax")
_LOST = timedelta(minutes=10)


def unfinished(instance: dg.DagsterInstance, job: str, silence: timedelta = _LOST) -> list[dg.DagsterRun]:
    """Newest first. One that a crash left unfinished stops counting once it has left the queue and been silent."""
    return [
        record.dagster_run
        for record in instance.get_run_records(dg.RunsFilter(job_name=job, statuses=_UNFINISHED))
        if now() - record.update_timestamp
        < (_LOST if record.dagster_run.status == dg.DagsterRunStatus.QUEUED else silence)
    ]


def runs_in(instance: dg.DagsterInstance) -> Runs:
    return partial(_runs, instance)


def runs_at_home(asset: str, names: Sequence[str]) -> list[Run]:
    """For a terminal, which has no instance of its own."""
    if not os.environ.get("DAGSTER_HOME"):
        raise SentinelError("DAGSTER_HOME is not set, so this terminal can't see Dagster's runs.")
    with dg.DagsterInstance.get() as instance:
        return _runs(instance, asset, names)


def _runs(instance: dg.DagsterInstance, asset: str, names: Sequence[str]) -> list[Run]:
    key = dg.AssetKey.from_user_string(asset)
    written = {record.run_id: _time(record.timestamp) for record in instance.fetch_materializations(key, _MOST).records}
    # A run that dies logs nothing more of the asset than that it was planned.
    planned = instance.event_log_storage.get_event_records(
        dg.EventRecordsFilter(dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED, asset_key=key), limit=_MOST
    )
    runs = {run_id: Run(run_id, "succeeded", at, at) for run_id, at in written.items()}
    for run_id in {*written, *(record.run_id for record in planned)}:
        if not (run_id and (record := instance.get_run_record_by_id(run_id))):
            continue
        run, started = record.dagster_run, _time(record.start_time or record.create_timestamp.timestamp())
        if run_id in written:
            runs[run_id] = Run(run_id, "succeeded", started, written[run_id])
        elif not run.is_finished:
            runs[run_id] = Run(run_id, "running", started, started)
        elif not run.is_success:
            ended = _time(record.end_time) if record.end_time else started
            steps = {each.event_log_entry.step_key for each in planned if each.run_id == run_id}
            runs[run_id] = Run(run_id, "failed", started, ended, _error(instance, run, steps, names))
    return sorted(runs.values(), key=lambda run: run.at, reverse=True)[:_MOST]


def _error(instance: dg.DagsterInstance, run: dg.DagsterRun, steps: set[str | None], names: Sequence[str]) -> str:
    failures = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
    for entry in sorted(failures, key=lambda entry: entry.step_key not in steps):
        error = entry.get_dagster_event().step_failure_data.error
        while error and error.cause and str(error.cls_name).startswith(_WRAPPING_ERRORS):
            error = error.cause
        if error:
            return ": ".join(filter(None, [f"{error.cls_name} in {entry.step_key}", gist(error.message, names)]))
    return f"the run ended as {run.status.value.lower()}"


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
