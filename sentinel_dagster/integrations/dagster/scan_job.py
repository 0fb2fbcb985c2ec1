"""The job that scans copies side by side, and its schedules. One run serves many, as a run takes seconds to start."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.checks.idle import put_off_idle
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import waiting_since
from sentinel_dagster.integrations.dagster.checks import CopyChecks, identifier, with_declared
from sentinel_dagster.integrations.dagster.runs import IN_PROCESS
from sentinel_dagster.integrations.dagster.scanning import evaluations

HEARTBEAT_SECONDS = 10


def request(names: Sequence[str], tags: Mapping[str, str] | None = None) -> dg.RunRequest:
    return dg.RunRequest(run_config={"ops": {"scan": {"config": {"copies": list(names)}}}}, tags=tags)


def copies_of(run: dg.DagsterRun) -> list[str]:
    config: Any = run.run_config
    return list(config.get("ops", {}).get("scan", {}).get("config", {}).get("copies", ()))


def scan_job(app: App, defined: Mapping[str, CopyChecks]) -> dg.JobDefinition:
    @dg.op(name="sentinel_scan_copies", config_schema={"copies": dg.Field([str], default_value=[])}, out={})
    def scan(context: dg.OpExecutionContext) -> Iterator[Any]:
        """Scans the named copies, or all of them."""
        checks = with_declared(app, defined)
        # A copy may have left sentinel.yaml while this run waited.
        names = [name for name in dict.fromkeys(context.op_config["copies"] or checks) if name in checks]
        with suppress(SentinelError):  # each scan will say what is wrong
            if loading := app.loads.being_loaded(names):
                context.log.info(f"Left for when their loads have ended: {', '.join(sorted(loading))}.")
                names = [name for name in names if name not in loading]
        failures: list[str] = []
        with _heartbeat(app, context):
            yield from evaluations(app, context.instance, checks, lanes_of(app, names), context.log.info, failures)
        if failures:
            raise dg.Failure(f"{len(failures):,} of {len(names):,} scans were not recorded. {failures[0]}")

    # Ahead of other runs in the queue, since their gates would each have to scan for themselves.
    @dg.job(name="sentinel_scan", **IN_PROCESS, tags={"dagster/priority": "3"})
    def job() -> None:
        """Compares copies with their sources, and holds or releases what is downstream."""
        scan.alias("scan")()

    return job


def lanes_of(app: App, names: Sequence[str]) -> list[list[str]]:
    """One for each pair of connections. The quickest copies go first, and time spent waiting counts as speed,
    or runs that keep being killed would each leave out the same ones."""
    seconds: dict[str, float] = {}
    with suppress(Exception), app.ledger.read() as tx:  # each scan will say what is wrong
        waits = waiting_since(tx)
        for scan in tx.scans.all():
            since = max(waits.get(scan.check, tx.now), scan.started_at)
            seconds[scan.check] = scan.seconds - (tx.now - since).total_seconds()
    lanes, copies = defaultdict(list), app.settings.checked
    with suppress(SentinelError):
        copies = app.project.with_declared().checked
    for name in sorted(names, key=lambda name: seconds.get(name, 0)):
        copy = copies.get(name)
        lanes[copy and tuple(table.connection for table in copy.ends)].append(name)
    return list(lanes.values())


@contextmanager
def _heartbeat(app: App, context: dg.OpExecutionContext) -> Iterator[None]:
    """Dagster can show a killed run as started for good. This is how the sensor tells it from a long one."""
    ended = Event()

    def beat() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):
                context.instance.add_run_tags(context.run_id, {"sentinel/alive": app.clock().isoformat()})

    thread = Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(HEARTBEAT_SECONDS)


def scan_schedules(app: App, job: dg.JobDefinition) -> list[dg.ScheduleDefinition]:
    by_cron: dict[str, list[str]] = defaultdict(list)
    poller = app.poller()
    if app.settings.datahub:
        by_cron[app.settings.schedule] = []
    for name, copy in {**app.settings.checked, **app.settings.wildcards}.items():
        by_cron[copy.schedule or app.settings.schedule].append(name)

    def due(cron: str) -> dg.RunRequest | dg.SkipReason:
        names = by_cron[cron]
        with suppress(SentinelError):  # each scan will say what is wrong
            checked = app.project.with_declared().checked
            names = [name for name, entry in checked.items() if (entry.schedule or app.settings.schedule) == cron]
            checks = app.all_checks()
            names = put_off_idle(app.copies, app.recorder, poller, {name: checks[name] for name in names})
        return request(names) if names else dg.SkipReason("No copy has changed since its last scan.")

    def schedule(cron: str, names: list[str]) -> dg.ScheduleDefinition:
        try:
            return dg.ScheduleDefinition(
                name="sentinel_scan_schedule" + ("" if cron == app.settings.schedule else f"_{identifier(names[0])}"),
                cron_schedule=cron,
                job=job,
                execution_fn=lambda _context: due(cron),
                default_status=dg.DefaultScheduleStatus.RUNNING,
            )
        except dg.DagsterInvalidDefinitionError:
            whose = f" of copies.{names[0]}" if names else ""
            raise SentinelError(f'The schedule "{cron}"{whose} is not a cron line, such as "0 * * * *".') from None

    return [schedule(cron, names) for cron, names in by_cron.items()]
