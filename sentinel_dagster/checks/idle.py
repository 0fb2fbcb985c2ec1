"""Spares a schedule the scans of billed copies that have not changed."""

from collections.abc import Mapping

from sentinel_dagster.checks.copy import Copies, CopyCheck
from sentinel_dagster.checks.source import SourceCheck
from sentinel_dagster.compare.poller import VersionPoller
from sentinel_dagster.compare.result import Versions
from sentinel_dagster.config import CopySettings, TableName
from sentinel_dagster.config.sources import SourceSettings
from sentinel_dagster.containment import Recorder, rules
from sentinel_dagster.engines import Version
from sentinel_dagster.model import Scan, Unknown

AnyCheck = CopyCheck | SourceCheck
_NOT_POLLED = Version(None, Unknown("It did not answer."))


def put_off_idle(copies: Copies, recorder: Recorder, poller: VersionPoller, named: Mapping[str, AnyCheck]) -> list[str]:
    """Returns the others. One poll serves all, where a scan of each would send its own statements."""
    checks = {name: check for name, check in named.items() if check.billed_connections}
    if not checks:
        return list(named)
    with copies.ledger.read() as tx:
        scans = {scan.check: scan for scan in tx.scans.all() if scan.check in checks and scan.in_dagster}
    polled = poller.look([table for name in scans for table in checks[name].tables])
    fresh = {t: p.answer for t, p in polled.items() if p.asked_at >= tx.now and isinstance(p.answer, Version)}
    idle = {name: scan for name, scan in scans.items() if _is_idle(checks[name], scan, fresh)}
    recorder.put_off([(scan, checks[name].overdue_at) for name, scan in idle.items()])
    return [name for name in named if name not in idle]


def _is_idle(check: AnyCheck, scan: Scan, polled: Mapping[TableName, Version]) -> bool:
    """By proof, or else for a while by hints. Those don't excuse a gate, which scans."""

    def versions_of(entry: CopySettings | SourceSettings) -> Versions:
        return Versions.of(*(polled.get(table, _NOT_POLLED) for table in entry.ends))

    now, versions = check.copies.ledger.clock(), versions_of(check.settings.checked[check.id])
    if not rules.applies(scan, check.asset, check.options, now):
        return False
    if scan.fingerprint and not isinstance(fingerprint := check.fingerprint_by(versions_of), Unknown):
        return fingerprint == scan.fingerprint
    is_recent = now < scan.started_at + min(connection.recheck_after for connection in check.billed_connections)
    return is_recent and None not in (hints := (versions.source, versions.copy)) and hints == scan.versions
