"""Keeps the list of copies that are declared in DataHub alone, and says when they are due for a scan."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.declared import declared_copies
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.checks.copy import Copies
from sentinel_dagster.containment import Recorder, rules
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.records import DeclaredCopy
from sentinel_dagster.project import Project

_RETRY_AFTER = timedelta(minutes=5)
_SCAN_EVERY = timedelta(hours=1)


def read_declared(project: Project, recorder: Recorder, catalog: Catalog) -> list[str]:
    """Bring the ledger's list up to date. Returns what is tagged and can't be checked, or could not be read."""
    names, copies = Names(project.settings), project.settings.copies
    with project.ledger.read() as tx:
        earlier = [each.urn for each in tx.declared_copies.all()]
    in_settings = [urn for entry in copies.values() for urn in names.of_table(entry.target)]
    try:
        found, problem = declared_copies(catalog.reader, names, earlier, in_settings)
    except SentinelError as error:
        found, problem = dict.fromkeys(earlier, ""), str(error)
    with recorder.recording() as recording:
        tx = recording.tx
        known = {each.urn: each for each in tx.declared_copies.all()}
        # Taking a tag off lifts no hold: the copy is checked until it passes.
        faulty = {finding.origin for finding in tx.findings.all() if finding.incident}
        for urn, declared in known.items():
            if urn not in found and declared.name not in faulty:
                tx.declared_copies.remove(declared)
                if declared.name not in copies:
                    recording.forget_check(declared.name)
        for urn, entry in found.items():
            if not isinstance(entry, str):
                name = known[urn].name if urn in known else _name(entry, {*copies, *tx.declared_copies.keys()})
                tx.declared_copies.put(DeclaredCopy(name, urn, entry))
    problems = [entry for entry in found.values() if entry and isinstance(entry, str)]
    return [*problems, f"Copies declared in DataHub may be missing. {problem}"] if problem else problems


def due_copies(copies: Copies) -> Iterator[str]:
    """They have no asset checks, since loading definitions asks DataHub nothing."""
    project = copies.project
    for name in sorted(project.with_declared().copies.keys() - project.settings.copies.keys()):
        check = copies.check(name)
        with project.ledger.read() as tx:
            scan = tx.scans.get(check=name)
        if scan and scan.error and tx.now - scan.started_at < _RETRY_AFTER:
            continue
        with suppress(SentinelError):
            # Hourly all the same, as a schedule would, for a table that has no version.
            if (
                scan
                and tx.now - scan.started_at < _SCAN_EVERY
                and rules.applies(scan, check.asset, check.options, tx.now)
            ):
                versions = copies.versions.of(check.copy)
                if (versions.source, versions.copy) == scan.versions:
                    continue
        yield name


def _name(entry: dict[str, Any], taken: set[str]) -> str:
    name = re.sub(r"\W+", "_", entry["copy"].rpartition(".")[2]).strip("_").lower()
    return name if name not in taken else re.sub(r"\W+", "_", entry["copy"]).lower()
