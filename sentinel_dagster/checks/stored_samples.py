"""Notices that more of a copy is protected than before, and has what the ledger holds of it masked."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sentinel_dagster.containment import Recorder
from sentinel_dagster.containment.samples import mask_stored
from sentinel_dagster.ledger import Ledger
from sentinel_dagster.ledger.records import Blob
from sentinel_dagster.model import blob_prefix
from sentinel_dagster.project import Project

if TYPE_CHECKING:
    from sentinel_dagster.protection import Protection

_ALL, _NONE = "\0every column", "\0no hashes"


@dataclass
class StoredSamples:
    _project: Project
    _ledger: Ledger
    _recorder: Recorder
    _protection: Callable[[], "Protection"]

    def mask(self, names: Iterable[str] | None = None) -> None:
        """Without `names`, for whoever is about to read the ledger: every copy, by what can be told without DataHub."""
        if not self._ledger.exists:
            return
        with self._ledger.read() as tx:
            copies = self._project.with_declared(tx).copies
            scans = tx.scans.all() if names is None else filter(None, (tx.scans.get(check=name) for name in names))
            assets = {scan.check: scan.asset for scan in scans}
            graph = self._project.graphs.union(tx)
            roots = {name: {asset, *graph.upstream(asset)} for name, asset in assets.items() if name in copies}
            stored = [
                name
                for name in roots
                if tx.findings.count(origin=name) or any(tx.incidents.get(asset=root) for root in roots[name])
            ]
            applied = {name: tx.blobs.get(name=f"{blob_prefix(name)}masking") for name in stored}
        maskers = self._protection().known_maskers(stored, ask_datahub=names is not None) if stored else {}
        for name, masker in maskers.items():
            now = {*masker.protected, *([_ALL] if masker.everything else []), *([] if masker.salt else [_NONE])}
            before = set(json.loads(blob.content)) if (blob := applied[name]) else set()
            if now - before or (names is not None and now != before):
                column = copies[name].partition_by
                with self._recorder.recording() as recording:
                    if now - before:
                        is_hidden = bool(column and masker.protects(column))
                        mask_stored(recording.tx, name, roots[name], masker, hide_partitions=is_hidden)
                    recording.tx.blobs.put(Blob(f"{blob_prefix(name)}masking", json.dumps(sorted(now))))
