"""Whether an asset's data can be trusted. That is more than whether it may run: no asset is held by its own fault."""

from typing import TYPE_CHECKING

from sentinel_dagster.loop.gate import bypass_reason, vouch
from sentinel_dagster.loop.graphs import asset_of

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop


def doubts(loop: "Loop", asset: str) -> tuple[list[str], list[str]]:
    """What is known to be wrong, and what can't be told. A release or `mode: observe` makes no data right."""
    graph = loop.graph()
    above = {asset, *graph.upstream(asset)}
    own = [name for name, copy in loop.settings.copies.items() if asset_of(graph, name, copy) == asset]
    unknown = [*loop.gate([asset])[asset].unknown]
    unknown += [f"{name} could not be checked. {why}" for name in own if (why := vouch(loop, name))]
    with loop.ledger.read() as tx:
        watching = any(scan.asset in above for scan in tx.scans.all())
        findings = [finding for finding in tx.findings.all() if finding.asset in above]
        wrong = [f"{f.incident}: {f.summary}" for f in findings if f.asset == asset and f.incident]
        unknown += [f"A warning on {f.asset}: {f.summary}" for f in findings if f.faults and not f.incident]
        for hold in tx.holds.all(asset=asset):
            (wrong if hold.decision == "hold" else unknown).append(f"{hold.incident}: {hold.reason}")
        for debt in (debt for name in sorted(above) for debt in tx.rebuilds.all(asset=name)):
            was = "may have been built from bad data" if debt.why == "tainted" else "missed a build while it was held"
            (wrong if debt.asset == asset else unknown).append(f"{debt.asset} {was}, and has not been rebuilt.")
    unknown += ["SENTINEL_BYPASS is set, so nothing above it was checked."] * bool(bypass_reason())
    return wrong, unknown + ["No copy that Sentinel checks is, or is above, this asset."] * (not watching)
