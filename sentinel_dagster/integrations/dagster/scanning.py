"""Scans copies side by side and sets their asset checks, for a run or for a sensor."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.checks.runner import Scanned
from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.deadline import side_by_side
from sentinel_dagster.errors import unexpected
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.integrations.dagster.checks import CopyChecks, announce_published
from sentinel_dagster.integrations.dagster.presentation import check_result, could_not_check


def evaluations(
    app: App,
    instance: dg.DagsterInstance,
    checks: Mapping[str, CopyChecks],
    lanes: Iterable[Iterable[str]],
    log: Callable[[str], None],
    failures: list[str],
) -> Iterator[dg.AssetCheckEvaluation]:
    """The caller records each before it asks for the next. `failures` gets why a scan was not recorded."""
    targets: dict[str, Any] = {}

    def work(name: str) -> Scanned[Any]:
        internals.require_shared_ledger(app.settings, instance)
        return app.scan_source(name) if name.startswith(SOURCE_CHECK) else app.scan(name)

    def lane(names: Iterable[str]) -> Iterator[str]:
        for name in names:
            # Just before its scan, so that no result is taken to be about a later write.
            targets[name] = internals.latest_materialization(instance, checks[name].asset)
            yield name

    for name, outcome in side_by_side(work, map(lane, lanes), app.settings.scans_at_once):
        aspects = checks[name].aspects
        try:
            scanned = outcome.result()
            results = {check: check_result(aspects[check], scanned, app.project.with_declared()) for check in aspects}
        except Exception as error:
            failures.append(why := unexpected(f"The scan of {name}", error))
            scanned, results = None, dict.fromkeys(aspects, could_not_check(why))
        for check, result in results.items():
            yield internals.evaluation(checks[name].asset, check, result, targets[name])
        if scanned:
            with suppress(Exception):  # unmarked, it is scanned again
                app.recorder.mark_shown(name, scanned.sequence)
            announce_published(instance, scanned)
            if scanned.released:
                log(f"Released {', '.join(scanned.released)}.")
