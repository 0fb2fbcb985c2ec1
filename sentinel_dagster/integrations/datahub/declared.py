"""Adds the copies that are declared in DataHub alone to those of sentinel.yaml."""

import copy
import hashlib
import re
from typing import TYPE_CHECKING, Any

from sentinel_dagster.config import CopySettings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Memo, StoredGraph, Transaction

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

DECLARED = "declared"


def with_declared(loop: "Loop") -> "Loop":
    """A loop that has them too, as the ledger remembers them. It asks DataHub nothing."""
    if not loop.settings.datahub or not loop.ledger.exists:
        return loop
    with loop.ledger.read() as tx:
        memos = [memo for memo in tx.memos.all(kind=DECLARED) if memo.subject not in loop.settings.copies]
    entries = {memo.subject: CopySettings.model_validate(memo.facts["entry"]) for memo in memos}
    connections = loop.settings.connections.keys()
    usable = {name: e for name, e in entries.items() if {e.source.connection, e.target.connection} <= connections}
    if not usable:
        return loop
    wider = copy.copy(loop)
    wider.settings = loop.settings.model_copy(update={"copies": loop.settings.copies | usable})
    vars(wider).pop("comparer", None)
    wider.catalog, wider.versions = loop.catalog, loop.versions
    return wider


def read_declared(loop: "Loop") -> list[str]:
    """Bring the ledger's list up to date. Returns what is tagged and can't be checked, or could not be read."""
    if not loop.settings.datahub:
        return []
    from sentinel_dagster.catalog.declared import declared_copies
    from sentinel_dagster.catalog.names import Names

    names = Names(loop.settings)
    with loop.ledger.read() as tx:
        earlier = [memo.facts["urn"] for memo in tx.memos.all(kind=DECLARED)]
    in_settings = [urn for entry in loop.settings.copies.values() for urn in names.of_table(entry.target)]
    try:
        found, problem = declared_copies(loop.catalog.reader, names, earlier, in_settings)
    except SentinelError as error:
        found, problem = dict.fromkeys(earlier, ""), str(error)
    with loop.ledger.write() as tx:
        known = {memo.facts["urn"]: memo for memo in tx.memos.all(kind=DECLARED)}
        # Taking a tag off lifts no hold: the copy is checked until it passes.
        faulty = {finding.origin for finding in tx.findings.all() if finding.incident}
        for urn, memo in known.items():
            if urn not in found and memo.subject not in faulty:
                tx.memos.remove(memo)
                if memo.subject not in loop.settings.copies and (scan := tx.scans.get(copy=memo.subject)):
                    tx.scans.remove(scan)
                    tx.findings.clear(origin=memo.subject)
                    tx.queue("asset", scan.asset)
        for urn, entry in found.items():
            if not isinstance(entry, str):
                taken = {*loop.settings.copies, *(memo.subject for memo in tx.memos.all(kind=DECLARED))}
                name = known[urn].subject if urn in known else _name(entry, taken)
                tx.memos.put(Memo(DECLARED, name, tx.now, {"urn": urn, "entry": entry}))
        _watch(tx)
    problems = [entry for entry in found.values() if entry and isinstance(entry, str)]
    return problems + [f"Copies declared in DataHub may be missing. {problem}"] * bool(problem)


def _watch(tx: Transaction) -> None:
    """Gates mind the copies that some stored graph lists."""
    names = tuple(memo.subject for memo in tx.memos.all(kind=DECLARED))
    digest = f"{DECLARED}:{hashlib.sha256(repr(names).encode()).hexdigest()}"
    stored = tx.graphs.keys()
    for other in stored:
        if other.startswith(f"{DECLARED}:") and other != digest:
            tx.graphs.clear(digest=other)
    if names and digest not in stored:
        tx.graphs.put(StoredGraph(digest, "catalog", tx.now, (), (), names))


def _name(entry: dict[str, Any], taken: set[str]) -> str:
    name = re.sub(r"\W+", "_", entry["copy"].rpartition(".")[2]).strip("_").lower()
    return name if name not in taken else re.sub(r"\W+", "_", entry["copy"]).lower()
