"""Keeps what Dagster shows in line with the ledger, as diagnoses arrive and holds change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.containment import GateDecision, rules
from sentinel_dagster.integrations.dagster import explaining, internals
from sentinel_dagster.integrations.dagster.checks import CopyChecks
from sentinel_dagster.model import Hold, Incident
from sentinel_dagster.signing import digest


def notices(app: App, incidents: Sequence[Incident], holds: Sequence[Hold]) -> dict[str, dict[str, Any]]:
    """For each asset that an open incident touches. Its own incident says the most, and then a hold."""
    settings, waived = app.settings, "`mode: observe`" if app.settings.mode == "observe" else None
    found = {asset: explaining.carrier_notice(each, settings) for asset, each in rules.carriers(incidents).items()}
    for asset, own in rules.by_asset(holds).items():
        reasons = (f"{explaining.label_of(hold, settings)} by {hold.incident}: {hold.reason}" for hold in own)
        has_run = not all(hold.dashboard or hold.exposed for hold in own)
        why = str(GateDecision(asset, own, waived=waived)) if has_run else " ".join(reasons)
        found[asset] = explaining.held_notice(asset, why, own, settings)
    by_incident = defaultdict(list)
    for hold in holds:
        by_incident[hold.incident].append(hold)
    for incident in incidents:
        notice, held = (
            explaining.incident_notice(incident, by_incident[incident.id], settings),
            found.get(incident.asset),
        )
        found[incident.asset] = held | notice | {"why": f"{notice['why']} {held['why']}"} if held else notice
    return found


def changed_notices(
    instance: dg.DagsterInstance,
    keys: Mapping[str, dg.AssetKey],
    now: Mapping[str, dict[str, Any]],
    shown: dict[str, Any],
) -> Iterator[dg.AssetObservation]:
    """`shown` has a digest and the entries of each asset's last notice, and is brought up to date."""
    touched = [keys[name] for name in now if name in keys]
    built = instance.get_latest_materialization_events(touched) if touched else {}
    for name in sorted({*now, *shown} & keys.keys()):
        was, entries = shown.pop(name) if name in shown else ("", [])
        if name not in now:
            yield explaining.observation(keys[name], explaining.cleared_notice(entries))
            continue
        # An overview leaves out what was observed before the latest materialization.
        event = built.get(keys[name])
        shown[name] = [digest(repr(now[name]), event and event.timestamp)[:12], list(now[name])]
        if shown[name][0] != was:
            yield explaining.observation(keys[name], explaining.cleared_notice(entries) | now[name])


def update_failed_checks(app: App, instance: dg.DagsterInstance, checks: Mapping[str, CopyChecks]) -> None:
    """A scan writes its check before the diagnosis exists. Each is written again when its incident says more."""
    with app.ledger.read() as tx:
        findings = [f for f in tx.findings.all() if f.incident and f.origin in checks]
        scans = {f.origin: tx.scans.get(check=f.origin) for f in findings}
        incidents = {
            f.incident: (tx.incident(f.incident), tx.active_holds(incident=f.incident)) for f in findings if f.incident
        }
    keys = {dg.AssetCheckKey(checks[name].asset, check): name for name in scans for check in checks[name].aspects}
    for key, shown in internals.latest_evaluations(instance, keys).items():
        name, said = keys[key], {entry: value.value for entry, value in shown.metadata.items()}
        own = sorted((f for f in findings if f.origin == name), key=lambda f: f.asset != key.asset_key.to_user_string())
        finding, scan = next((f for f in own if f.kind == said.get("finding")), None), scans[name]
        if shown.passed or not (finding and finding.incident and scan and scan.in_dagster):
            continue
        description, more = explaining.explained(
            finding, *incidents[finding.incident], app.settings, str(said.get("hint", ""))
        )
        if description != shown.description:
            result = dg.AssetCheckResult(
                passed=False, metadata={**shown.metadata, **more}, severity=shown.severity, description=description
            )
            instance.report_runless_asset_event(
                internals.evaluation(key.asset_key, key.name, result, shown.target_materialization_data)
            )
            with app.ledger.read() as tx:
                latest = tx.scans.get(check=name)
            if latest and latest.sequence != scan.sequence:
                app.recorder.mark_shown(name, None)  # This may have covered a newer result, so it is scanned again.
