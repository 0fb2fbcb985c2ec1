"""The asset checks that Sentinel adds: three on each copy, and one on each asset below that shows its hold."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.checks.check import Check
from sentinel_dagster.checks.copy import CopyResult
from sentinel_dagster.checks.runner import Scanned
from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.containment import GateDecision
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.integrations.dagster.presentation import (
    CHECKS,
    SOURCE_CHECKS,
    check_result,
    could_not_check,
    hold_status,
)
from sentinel_dagster.integrations.dagster.project import name_of
from sentinel_dagster.model import CheckResult

HOLD_CHECK = "sentinel_hold"
_NOT_BLOCKING = "It runs before the asset's dependants, and a failure holds only those that the fault can reach."


def identifier(name: str) -> str:
    """A name that Dagster accepts, and that no other name maps to."""
    return re.sub(r"[^A-Za-z0-9_]", lambda match: f"_{ord(match[0]):x}_", name)


def _placeholder(key: dg.AssetKey) -> dg.AssetKey:
    """Dagster names a check's input and output by its asset's key, and refuses `order items` or `class` as a name.

    So checks are defined on this key, and then moved to their own.
    """
    return dg.AssetKey(["asset", identifier(name_of(key))])


class CopyChecks(NamedTuple):
    asset: dg.AssetKey
    aspects: dict[str, str]
    """By each check's name."""


def name_checks(keys: Mapping[str, dg.AssetKey]) -> dict[str, CopyChecks]:
    """Where copies share an asset, their names tell their checks apart."""
    copies = Counter(key for name, key in keys.items() if not name.startswith(SOURCE_CHECK))
    found = {}
    for name, key in keys.items():
        if name.startswith(SOURCE_CHECK):
            found[name] = CopyChecks(key, {f"sentinel_source_{aspect}": aspect for aspect in SOURCE_CHECKS})
        else:
            suffix = f"_{identifier(name)}" if copies[key] > 1 else ""
            found[name] = CopyChecks(key, {f"sentinel_{aspect}{suffix}": aspect for aspect in CHECKS})
    return found


def with_declared(app: App, defined: Mapping[str, CopyChecks]) -> dict[str, CopyChecks]:
    """The checks of the copies that there are now. DataHub may have declared or dropped some since the load."""
    try:
        names = app.project.with_declared().checked.keys()
        assets = app.project.declared_assets(app.project.graph(roughly=True)) if names - defined.keys() else {}
    except SentinelError:
        return dict(defined)
    keys = {name: dg.AssetKey.from_user_string(asset) for name, asset in assets.items()}
    named = name_checks(keys | {name: own.asset for name, own in defined.items()}) | dict(defined)
    return {name: own for name, own in named.items() if name in names}


def copy_checks(app: App, name: str, own: CopyChecks, *, is_added: bool) -> dg.AssetsDefinition:
    """For a run that builds the copy, or that a person starts from its checks. One scan answers all three."""
    key, aspects = own.asset, own.aspects
    about = SOURCE_CHECKS if name.startswith(SOURCE_CHECK) else CHECKS
    specs = [
        dg.AssetCheckSpec(
            check, asset=_placeholder(key), description=f"Checks whether t{about[a][1:]} {_NOT_BLOCKING}", blocking=True
        )
        for check, a in aspects.items()
    ]

    @dg.multi_asset_check(name=f"sentinel_scan_{identifier(name)}", specs=specs, can_subset=True)
    def scan(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        selected = [check.name for check in context.selected_asset_check_keys]
        scanned: Scanned[Any] | None = None
        try:
            internals.require_shared_ledger(app.settings, context.instance)
            scanned = app.checks.run(_check_of(app, name), context.log.info)
            results = {check: check_result(aspects[check], scanned, app.project.with_declared()) for check in selected}
            announce_published(context.instance, scanned)
            if scanned.released:
                context.log.info(f"Released {', '.join(scanned.released)}.")
        except SentinelError as error:
            results = dict.fromkeys(selected, could_not_check(str(error)))
        for check in sorted(selected):
            yield from internals.evaluate(context, results[check]._replace(asset_key=key, check_name=check))
        if scanned and len(selected) == len(aspects):
            with suppress(SentinelError):  # unmarked, it is scanned again
                app.recorder.mark_shown(name, scanned.sequence)

    return internals.moved(scan, {_placeholder(key): key}, with_inputs=not is_added)


def _check_of(app: App, name: str) -> Check[CheckResult]:
    return app.source_checks()[name] if name.startswith(SOURCE_CHECK) else app.copies.check(name)


def announce_published(instance: dg.DagsterInstance, scanned: Scanned[Any]) -> None:
    """As a materialization, so that automation builds what reads the published table."""
    for asset in scanned.result.published if isinstance(scanned.result, CopyResult) else ():
        instance.report_runless_asset_event(
            dg.AssetMaterialization(asset.split("/"), "Sentinel published a checked state.")
        )


def runnable_assets(specs: Sequence[dg.AssetSpec]) -> dg.AssetsDefinition:
    """Dagster refuses a selection such as `orders+` if it has an asset that can't run. So these run, and do nothing."""
    keys = {_placeholder(key): key for spec in specs for key in (spec.key, *(dep.asset_key for dep in spec.deps))}
    placed = [
        spec.replace_attributes(
            key=_placeholder(spec.key), deps=[_placeholder(dep.asset_key) for dep in spec.deps], skippable=True
        )
        for spec in specs
    ]

    def observe() -> Iterator[dg.ObserveResult]:
        yield from ()

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # The project can do nothing about it.
        define = dg.multi_observable_source_asset(name="sentinel_added_assets", specs=placed, can_subset=True)
        assets: dg.AssetsDefinition = define(observe)
        return assets.with_attributes(asset_key_replacements=keys)


def hold_checks(app: App, keys: Iterable[dg.AssetKey]) -> dg.AssetsDefinition:
    """They only show what the ledger says, and a sensor keeps them current. The hold itself is in the asset's step."""
    about = "Warns while an incident upstream reaches this asset."
    placeholders = {_placeholder(key): key for key in keys}
    specs = [dg.AssetCheckSpec(HOLD_CHECK, asset=key, description=about) for key in placeholders]

    @dg.multi_asset_check(name="sentinel_show_holds", specs=specs, can_subset=True)
    def show(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        selected = {name_of(check.asset_key): check.asset_key for check in context.selected_asset_check_keys}
        try:
            with app.ledger.read() as tx:
                decisions = app.gate.on_record(tx, selected)
        except SentinelError as error:
            decisions = [GateDecision(name, unknown=(str(error),)) for name in selected]
        for each in decisions:
            status = hold_status(each, app.settings)
            yield dg.AssetCheckResult(asset_key=selected[each.asset], check_name=HOLD_CHECK, **status)

    return internals.moved(show, placeholders, with_inputs=False)
