"""Counts what idle Snowflake pairs cost in a day: Sentinel's sensors and schedule tick on a moved clock.

The statements go through the real connector to the loopback server of the tests, which counts them.
"""

import argparse
import os
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import yaml

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.integrations.dagster.guard import guard
from tests.standins.snowflake import snowflake

SENSORS = ("sentinel_scan_on_change", "sentinel_catalog")


class Daemon:
    """Does what Dagster's daemon would, for one guarded project."""

    def __init__(self, config, instance):
        self.now, self.instance, self.cursors = datetime.now(UTC).replace(second=0), instance, {}
        self.app = App(load_settings(config), self.clock)
        self.defs = guard(self.app, dg.Definitions(), checks=True)
        self.repository = self.defs.get_repository_def()

    def clock(self):
        self.now += timedelta(microseconds=1)
        return self.now

    def run_for(self, length, step=timedelta(minutes=1)):
        """Returns the results of the runs that it started."""
        results = []
        for _ in range(length // step):
            hour, self.now = self.now.hour, self.now + step
            for name in SENSORS:
                context = dg.build_sensor_context(self.instance, self.cursors.get(name), repository_def=self.repository)
                tick = (sensor := self.repository.get_sensor_def(name)).evaluate_tick(context)
                self.cursors[name] = tick.cursor
                results += self._launch(sensor.job_name, tick)
            if self.now.hour != hour:
                schedule = self.repository.get_schedule_def("sentinel_scan_schedule")
                context = dg.build_schedule_context(self.instance, self.now, repository_def=self.repository)
                results += self._launch(schedule.job_name, schedule.evaluate_tick(context))
        return results

    def _launch(self, job_name, tick):
        job, quiet = self.repository.get_job(job_name), {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
        return [
            job.execute_in_process(each.run_config | quiet, instance=self.instance, raise_on_error=False)
            for each in tick.run_requests
        ]


def declare_pairs(account, folder, pairs, **options):
    """Each pair has columns of its own, so that none looks like an undeclared copy of another."""
    copies = {}
    for number in range(pairs):
        for side in ("SOURCE", "COPY"):
            account.load(f"{side}_{number}", f'select i "ID", i "A{number}", i "B{number}" from range(50) t(i)')
        copies[f"pair_{number}"] = {"source": f"db.source_{number}", "copy": f"db.copy_{number}", "key": "id"}
    config = Path(folder, "sentinel.yaml")
    config.write_text(yaml.safe_dump({"connections": {"db": account.connection | options}, "copies": copies}))
    return config


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    pairs = parser.parse_args().pairs
    os.environ |= {"DAGSTER_DISABLE_TELEMETRY": "1", "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}
    with snowflake() as account, tempfile.TemporaryDirectory() as folder, dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(declare_pairs(account, folder, pairs), instance)
        daemon.run_for(timedelta(hours=2), step=timedelta(minutes=10))
        print(f"The first two hours, with each pair's first scan: {len(account.log):,} statements")
        account.log.clear()
        runs = Counter(result.job_def.name for result in daemon.run_for(timedelta(days=1)))
        awake = sum(statement.needs_warehouse for statement in account.log)
        print(f"An idle day: {len(account.log):,} statements, {awake} with a warehouse. Runs: {dict(runs)}")
        print(f"Logins in all: {len(account.logins)}")


if __name__ == "__main__":
    main()
