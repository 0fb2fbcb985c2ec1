"""Whether an asset may run. A gate passes no data that is unchecked since its last known write."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from sentinel_dagster.config import CopySettings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.declared import DECLARED, with_declared
from sentinel_dagster.ledger import Hold, Scan, Transaction
from sentinel_dagster.loop.graphs import asset_of
from sentinel_dagster.loop.holds import active_holds
from sentinel_dagster.model import Progress, quietly

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

SCANNING = "Scanning"


@dataclass(frozen=True)
class GateDecision:
    """Whether one asset may run."""

    asset: str
    holds: tuple[Hold, ...] = ()
    unknown: tuple[str, ...] = ()
    """Why the gate can't tell."""
    is_outage: bool = False
    """It is Sentinel itself that isn't working, so no check shows red."""
    waived: str | None = None
    """The setting under which it runs all the same."""

    @property
    def may_run(self) -> bool:
        return self.waived is not None or not (self.holds or self.unknown)

    def __str__(self) -> str:
        reasons = [f"Held by {hold.incident}: {hold.reason}" for hold in self.holds]
        reasons += [f"Sentinel can't tell whether its input is right: {why}" for why in self.unknown]
        if self.waived:
            return " ".join([f"{self.asset} may run under {self.waived}.", *reasons])
        return " ".join([f"{self.asset} may not run.", *reasons]) if reasons else f"{self.asset} may run."


def bypass_reason() -> str | None:
    return os.environ.get("SENTINEL_BYPASS", "").strip() or None


def options_digest(copy: CopySettings) -> str:
    return hashlib.sha256(repr(copy).encode()).hexdigest()[:16]


def is_outdated(scan: Scan | None, copy: CopySettings, written_at: datetime | None, now: datetime) -> bool:
    """All that makes a scan due, short of asking the tables for their versions."""
    return (
        scan is None
        or scan.error is not None
        or scan.options != options_digest(copy)
        or (written_at is not None and written_at > scan.started_at)
        or (scan.deadline is not None and scan.deadline <= now)
    )


def gate(
    loop: "Loop",
    assets: Collection[str],
    progress: Progress = quietly,
    written_at: Callable[[str], datetime | None] = lambda _asset: None,
) -> dict[str, GateDecision]:
    """Whether each asset may run. Scans first where an upstream copy was written after its last verdict."""
    if reason := bypass_reason():
        return {asset: GateDecision(asset, waived=f"SENTINEL_BYPASS ({reason})") for asset in assets}
    try:
        decisions = _clear(loop, assets, progress, written_at)
    except SentinelError as error:
        return in_outage(loop, assets, error)
    return {decision.asset: _waive(loop, decision) for decision in decisions}


def in_outage(loop: "Loop", assets: Collection[str], error: SentinelError) -> dict[str, GateDecision]:
    """A ledger that can't be written may still be read, and what it holds binds even under `on_unknown: allow`."""
    holds: dict[str, list[Hold]] = defaultdict(list)
    with suppress(SentinelError), loop.ledger.read() as tx:
        holds = _holds_of(tx, assets)
    return {a: _waive(loop, GateDecision(a, tuple(holds[a]), (str(error),), is_outage=True)) for a in assets}


def _clear(
    loop: "Loop", assets: Collection[str], progress: Progress, written_at: Callable[[str], datetime | None]
) -> list[GateDecision]:
    with loop.ledger.read() as tx:
        graph, is_stored = loop.graphs.union(tx), loop.graphs.is_stored(tx)
        has_events = tx.inbox.get(state="waiting")
        scans = {scan.copy: scan for scan in tx.scans.all()}
        copies = {name: scans[name].asset for name in watched(loop, tx) & scans.keys()}
        copies |= {name: asset_of(graph, name, copy) for name, copy in loop.settings.copies.items()}
        above = {asset: graph.upstream(asset) - {asset} for asset in assets}
        upstream = set[str]().union(*above.values())
        builds = {asset: tx.builds.get(asset=asset) for asset in upstream.intersection(copies.values())}
    if not is_stored:
        loop.contain()
    if has_events:
        from sentinel_dagster.integrations.webhooks import inbox as intake

        intake.process(loop)
    unknown: dict[str, str] = {}
    for name, asset in copies.items():
        if asset in upstream:
            build = builds[asset]
            written = max(filter(None, [build.at if build else None, written_at(asset)]), default=None)
            if why := _vouch(loop, name, scans.get(name), written, progress):
                unknown[name] = f"{name} could not be checked. {why}"
    with loop.ledger.read() as tx:
        holds = _holds_of(tx, assets)
    return [
        GateDecision(
            asset,
            tuple(holds[asset]),
            tuple(why for name, why in unknown.items() if copies[name] in above[asset]),
        )
        for asset in assets
    ]


def on_record(loop: "Loop", tx: Transaction, assets: Collection[str]) -> list[GateDecision]:
    """What the ledger says of each asset as it stands, with no scan."""
    graph, holds = loop.graphs.union(tx), _holds_of(tx, assets)
    names = watched(loop, tx)
    failed = [(scan, graph.downstream(scan.asset)) for scan in tx.scans.all() if scan.error and scan.copy in names]
    return [
        GateDecision(
            asset,
            tuple(holds[asset]),
            tuple(f"{scan.copy} could not be checked. {scan.error}" for scan, below in failed if asset in below),
        )
        for asset in assets
    ]


def watched(loop: "Loop", tx: Transaction) -> frozenset[str]:
    """The copies that some project still scans. Any other's last scan is only history."""
    return loop.graphs.watched.union(memo.subject for memo in tx.memos.all(kind=DECLARED))


def _holds_of(tx: Transaction, assets: Collection[str]) -> dict[str, list[Hold]]:
    holds: dict[str, list[Hold]] = defaultdict(list)
    for hold in active_holds(tx, **({"asset": next(iter(assets))} if len(assets) == 1 else {})):
        holds[hold.asset].append(hold)
    return holds


def vouch(loop: "Loop", name: str) -> str | None:
    with loop.ledger.read() as tx:
        scan = tx.scans.get(copy=name)
        build = tx.builds.get(asset=scan.asset) if scan else None
    return _vouch(loop, name, scan, build.at if build else None, quietly)


def _vouch(loop: "Loop", name: str, scan: Scan | None, written: datetime | None, progress: Progress) -> str | None:
    """Make sure that the copy's verdict is current, or say why it has none."""
    loop = loop if name in loop.settings.copies else with_declared(loop)
    if name not in loop.settings.copies:
        assert scan
        is_current = written is None or written <= scan.started_at
        return scan.error if is_current else "It was written after its last scan, which another project runs."
    if scan and not is_outdated(scan, loop.settings.copies[name], written, loop.clock()):
        try:
            versions = loop.versions.of(loop.settings.copies[name])
        except SentinelError as error:
            return str(error)
        if (versions.source, versions.copy) == scan.versions:
            return None
    progress(f"{SCANNING} {name} first, as it has no verdict since its last write")
    return loop.scan(name, progress).comparison.error


def _waive(loop: "Loop", decision: GateDecision) -> GateDecision:
    if not decision.may_run and loop.settings.mode == "observe":
        return replace(decision, waived="`mode: observe`")
    if decision.unknown and not decision.holds and loop.settings.on_unknown == "allow":
        return replace(decision, waived="`on_unknown: allow`")
    return decision
