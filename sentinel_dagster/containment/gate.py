"""The only judge of whether an asset may run, for Dagster, dbt, Airflow, HTTP and the terminal."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Protocol

from sentinel_dagster.config import Settings
from sentinel_dagster.containment import rules
from sentinel_dagster.containment.graphs import ProjectGraph
from sentinel_dagster.containment.recorder import Recorder
from sentinel_dagster.containment.waiting import waits
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Ledger, LedgerError, Transaction
from sentinel_dagster.lineage import Graph
from sentinel_dagster.model import Carrier, Decision, Hold, Progress, quietly

WrittenAt = Callable[[str], datetime | None]
"""When the scheduler last saw an asset written."""
_ATTEMPTS = 3


class Checks(Protocol):
    """The checks that this process can run."""

    def assets(self) -> Mapping[str, Collection[str]]:
        """For each check, the asset that it is about. Several, where that can't be told."""

    def ensure_current(self, check_id: str, progress: Progress) -> None:
        """Run the check, unless its verdict is proven to be about the data as it is now."""


@dataclass(frozen=True)
class GateDecision:
    """Whether one asset may run."""

    asset: str
    holds: tuple[Hold, ...] = ()
    """One whose decision is `continue` says that it waits for a table above it."""
    unknown: tuple[str, ...] = ()
    """Why the gate can't tell."""
    is_outage: bool = False
    """It is Sentinel itself that isn't working, so no check shows red."""
    waived: str | None = None
    """The setting under which it runs all the same."""
    carrier: Carrier | None = None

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


@dataclass
class Gate:
    """It passes no data that is unchecked. It waits for scans, and for no diagnosis, catalog or notification."""

    _settings: Settings
    _ledger: Ledger
    _graphs: ProjectGraph
    _recorder: Recorder
    _checks: Checks
    _file_events: Callable[[], None]

    def decide(
        self, assets: Collection[str], progress: Progress = quietly, written_at: WrittenAt = lambda _asset: None
    ) -> dict[str, GateDecision]:
        """Whether each asset may run. It first runs each check upstream whose verdict may be out of date."""
        if reason := bypass_reason():
            return {asset: GateDecision(asset, waived=f"SENTINEL_BYPASS ({reason})") for asset in assets}
        try:
            for _ in range(_ATTEMPTS):
                if (decisions := self._decide(assets, progress, written_at)) is not None:
                    return {decision.asset: self._waived(decision) for decision in decisions}
            raise SentinelError("The project was deployed again each time that this gate had scanned. Try again.")
        except SentinelError as error:
            return self.in_outage(assets, error)

    def in_outage(self, assets: Collection[str], error: SentinelError) -> dict[str, GateDecision]:
        """A ledger that can't be written may still be read, and what it holds binds even under `on_unknown: allow`."""
        holds = rules.by_asset(())
        with suppress(SentinelError), self._ledger.read() as tx:
            holds = _holds_of(tx, Graph(()), assets)
            holds = _holds_of(tx, self._graphs.union(tx), assets, assets)
        return {a: self._waived(GateDecision(a, holds[a], (str(error),), is_outage=True)) for a in assets}

    def on_record(self, tx: Transaction, assets: Collection[str]) -> list[GateDecision]:
        """What the ledger says of each asset as it stands, for showing. It scans nothing, so it is no permission."""
        graph, watched = self._graphs.union(tx), self._graphs.watched(tx)
        holds, carriers = _holds_of(tx, graph, assets), rules.carriers(tx.incidents.all(state="open"))
        failed = [(s, graph.downstream(s.asset)) for s in tx.scans.all() if s.error and s.check in watched]
        return [
            GateDecision(
                a,
                holds[a],
                tuple(_unchecked(s.check, s.error) for s, below in failed if a in below),
                carrier=carriers.get(a),
            )
            for a in assets
        ]

    def doubts(self, asset: str) -> tuple[list[str], list[str]]:
        """What is known to be wrong with an asset's data, and what can't be told.

        That is more than whether it may run: no asset is held by its own fault, and a release makes no data right.
        """
        unknown = [*self.decide([asset])[asset].unknown]
        own = [check for check, about in self._checks.assets().items() if asset in about]
        failed = {check: self._make_current(check, quietly) for check in own}
        with self._ledger.read() as tx:
            reasons = {check: failed[check] or rules.unchecked_reason(tx.scans.get(check=check)) for check in own}
            unknown += [_unchecked(check, why) for check, why in reasons.items() if why]
            above = {asset, *self._graphs.union(tx).upstream(asset)}
            findings = [finding for finding in tx.findings.all() if finding.asset in above]
            wrong = [f"{f.incident}: {f.summary}" for f in findings if f.asset == asset and f.incident]
            unknown += [f"A warning on {f.asset}: {f.summary}" for f in findings if f.faults and not f.incident]
            for hold in tx.holds.all(asset=asset):
                (wrong if hold.decision is Decision.HOLD else unknown).append(f"{hold.incident}: {hold.reason}")
            carriers = rules.carriers(tx.incidents.all(state="open"))
            wrong += [str(carriers[asset])] if asset in carriers else []
            for each in (each for name in sorted(above) for each in tx.rebuilds.all(asset=name)):
                if each.why == "carried" and each.asset in carriers:
                    continue
                was = (
                    "missed a build while it was held" if each.why == "skipped" else "may have been built from bad data"
                )
                (wrong if each.asset == asset else unknown).append(f"{each.asset} {was}, and has not been rebuilt.")
            if bypass_reason():
                unknown.append("SENTINEL_BYPASS is set, so nothing above it was checked.")
            if not any(scan.asset in above for scan in tx.scans.all()):
                unknown.append("No copy that Sentinel checks is, or is above, this asset.")
        return wrong, unknown

    def warnings(self) -> dict[str, str]:
        """The most pressing thing that is on record against each asset, for whoever reads its rows."""
        if not self._ledger.exists:
            return {}
        with self._ledger.read() as tx:
            found = {scan.asset: _unchecked(scan.asset, scan.error) for scan in tx.scans.all() if scan.error}
            found |= {asset: str(each) for asset, each in rules.carriers(tx.incidents.all(state="open")).items()}
            found |= {h.asset: f"{h.asset} is held by {h.incident}: {h.reason}" for h in tx.active_holds()}
            errors = [finding for finding in tx.findings.all() if finding.incident]
        return found | {f.asset: f"{f.asset} has the open incident {f.incident}: {f.summary}" for f in errors}

    def _decide(self, assets: Collection[str], progress: Progress, written_at: WrittenAt) -> list[GateDecision] | None:
        """None if this project's graph was replaced meanwhile, so that the holds may not cover its assets."""
        self._recorder.deploy_graph()
        self._file_events()
        own = self._checks.assets()
        with self._ledger.read() as tx:
            graph, foreign = self._graphs.union(tx), {}
            for check, asset in self._graphs.watched(tx).items():
                if check not in own:
                    scan = tx.scans.get(check=check)
                    foreign[check] = scan.asset if scan else asset
        about = {**own, **{check: [asset] for check, asset in foreign.items() if asset}}
        above = {asset: graph.upstream(asset) for asset in assets}
        needed = {a: [check for check, each in about.items() if not above[a].isdisjoint(each)] for a in assets}
        checks = list(dict.fromkeys(check for each in needed.values() for check in each))
        reasons = {check: self._make_current(check, progress) for check in checks if check in own}
        written = {check: written_at(asset) for check in checks if (asset := foreign.get(check))}
        with self._ledger.read() as tx:
            if not self._graphs.is_active(tx):
                return None
            for check in checks:
                scan = tx.scans.get(check=check)
                reasons[check] = reasons.get(check) or rules.unchecked_reason(scan)
                if scan and check in foreign and not reasons[check]:
                    builds, at = tx.builds.all(asset=scan.asset), written[check]
                    is_written = any(max(build.finished, build.running or 0) > scan.sequence for build in builds)
                    is_written = is_written or (at is not None and at > scan.started_at)
                    reasons[check] = rules.foreign_reason(scan, is_written, tx.now)
            holds = _holds_of(tx, graph, assets, assets)
        return [
            GateDecision(a, holds[a], tuple(_unchecked(check, reasons[check]) for check in needed[a] if reasons[check]))
            for a in assets
        ]

    def _make_current(self, check: str, progress: Progress) -> str | None:
        """Returns why it can't be. One check's failure blocks only what depends on that check."""
        try:
            self._checks.ensure_current(check, progress)
        except LedgerError:
            raise
        except SentinelError as error:
            return str(error)
        return None

    def _waived(self, decision: GateDecision) -> GateDecision:
        if not decision.may_run and self._settings.mode == "observe":
            return replace(decision, waived="`mode: observe`")
        if decision.unknown and not decision.holds and self._settings.on_unknown == "allow":
            return replace(decision, waived="`on_unknown: allow`")
        return decision


def _holds_of(
    tx: Transaction, graph: Graph, assets: Collection[str], built_too: Collection[str] = ()
) -> Mapping[str, tuple[Hold, ...]]:
    own = tx.active_holds(asset=next(iter(assets))) if len(assets) == 1 else tx.active_holds()
    held = {hold.asset for hold in own}
    return rules.by_asset([*own, *waits(tx, graph, [asset for asset in assets if asset not in held], built_too)])


def _unchecked(check: str, why: str | None) -> str:
    return f"{check} could not be checked. {why}"
