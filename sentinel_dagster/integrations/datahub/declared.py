"""Copies that only DataHub declares: a dataset with one tag, downstream of a dataset with another."""

import re
from collections.abc import Iterable
from typing import Any

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reader import Reader, tag_urn
from sentinel_dagster.config import TableName
from sentinel_dagster.containment import Recorder
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.records import DeclaredCopy
from sentinel_dagster.project import Project


def read_declared(project: Project, recorder: Recorder, catalog: Catalog) -> list[str]:
    """Bring the ledger's list up to date. Returns what is tagged and can't be checked, or could not be read."""
    names, copies = Names(project.settings), project.settings.copies
    with project.ledger.read() as tx:
        earlier = [each.urn for each in tx.declared_copies.all() if not each.wildcard]
        own = {*copies, *(each.name for each in tx.declared_copies.all() if each.wildcard)}
        listed = [copy for name, copy in project.with_declared(tx).copies.items() if name in own]
    in_settings = [urn for entry in listed for urn in names.of_table(entry.target)]
    try:
        found, problem = _tagged_copies(catalog.reader, names, earlier, in_settings)
    except SentinelError as error:
        found, problem = dict.fromkeys(earlier, ""), str(error)
    with recorder.recording() as recording:
        tx = recording.tx
        known = {each.urn: each for each in tx.declared_copies.all() if not each.wildcard}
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


def _tagged_copies(
    reader: Reader, names: Names, earlier: Iterable[str], in_settings: Iterable[str]
) -> tuple[dict[str, dict[str, Any] | str], str | None]:
    """For each tagged dataset, its entry for `copies:` or why it has none; and why there may be more."""
    tag = tag_urn(names.options.tags.target)
    tagged = reader.tagged(tag)
    found: dict[str, dict[str, Any] | str] = {}
    done = {urn.lower() for urn in in_settings}
    # The index may lag, or drop an entry. Only its own aspects say that a copy is no longer one.
    for urn in dict.fromkeys([*earlier, *tagged.entities]):
        if urn.lower() in done:
            continue
        siblings = list(reader.find([urn], search=False).values())
        if done.isdisjoint(e.urn.lower() for e in siblings) and any(tag in entity.marks for entity in siblings):
            try:
                found[urn] = _entry(reader, names, siblings)
            except SentinelError as error:
                found[urn] = f"{urn} is tagged {names.options.tags.target}, and can't be checked. {error}"
        done.update(entity.urn.lower() for entity in siblings)
    return found, tagged.problem


def _entry(reader: Reader, names: Names, copy: list[Entity]) -> dict[str, Any]:
    read = reader.lineage((entity.urn for entity in copy), "upstream")
    if read.problem:
        raise SentinelError(read.problem)
    edges = [edge for entity in read.entities.values() for edge in entity.edges]
    seen = level = {entity.urn for entity in copy}
    while level := {above for above, below in edges if below in level and above in read.entities} - seen:
        level |= {other for urn in level for other in read.entities[urn].siblings if other in read.entities}
        seen = seen | level
        if sources := sorted(urn for urn in level if tag_urn(names.options.tags.source) in read.entities[urn].marks):
            source = list(reader.find(sources[:1], search=False).values())
            if not set(sources) <= {entity.urn for entity in source}:
                raise SentinelError(f"It has {len(sources)} sources. Declare it in sentinel.yaml instead.")
            key = next(filter(None, (entity.key for entity in (*source, *copy))), [])
            return {"source": str(_table(names, source)), "copy": str(_table(names, copy)), "key": key}
    raise SentinelError(f"Nothing upstream of it is tagged {names.options.tags.source}.")


def _table(names: Names, siblings: list[Entity]) -> TableName:
    if table := next(filter(None, (names.table(entity.urn) for entity in siblings)), None):
        return table
    raise SentinelError(
        f"No single connection leads to {siblings[0].urn}. Add one, or give the table's name under `datahub.urns`."
    )


def _name(entry: dict[str, Any], taken: set[str]) -> str:
    name = re.sub(r"\W+", "_", entry["copy"].rpartition(".")[2]).strip("_").lower()
    return name if name not in taken else re.sub(r"\W+", "_", entry["copy"]).lower()
