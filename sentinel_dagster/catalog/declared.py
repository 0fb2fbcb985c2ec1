"""Copies that only the catalog declares: a dataset with one tag, downstream of a dataset with another."""

from collections.abc import Iterable
from typing import Any

from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reader import Reader, tag_urn
from sentinel_dagster.config import TableName
from sentinel_dagster.errors import SentinelError


def declared_copies(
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
