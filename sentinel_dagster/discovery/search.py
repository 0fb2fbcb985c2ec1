"""Lists the connections, pairs their tables, and gives each pair a name, a key and a `max_lag`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import count
from typing import Any

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.config.loaders import LOADERS
from sentinel_dagster.discovery.dbt import DbtProject
from sentinel_dagster.discovery.likeness import (
    Inventory,
    Likeness,
    bare,
    is_loader_column,
    loader_of,
    lookalikes,
    without_loaders_own,
)
from sentinel_dagster.discovery.limits import propose_limits
from sentinel_dagster.discovery.proposals import Proposal, SourceProposal, usual_gap, with_margin
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.datatypes import are_comparable
from sentinel_dagster.errors import SentinelError, in_words
from sentinel_dagster.masking import scrub
from sentinel_dagster.model import Progress, quietly


@dataclass
class Discovery:
    proposals: dict[str, Proposal] = field(default_factory=dict)
    sources: dict[str, SourceProposal] = field(default_factory=dict)
    listed: dict[str, int] = field(default_factory=dict)
    """How many tables each connection showed."""
    notes: list[str] = field(default_factory=list)
    """What may be a copy, and got no proposal."""
    errors: list[str] = field(default_factory=list)
    """What could not be looked at."""


def discover(settings: Settings, manifest: Callable[[], Mapping[str, Any]], progress: Progress = quietly) -> Discovery:
    """`manifest` is called only where the settings name a dbt project."""
    found, listings, connectors = Discovery(), [], Connectors(settings)
    for connection in settings.connections:
        progress(f"Listing the tables of {connection}")
        try:
            tables = connectors.list_tables(connection)
        except SentinelError as error:
            found.errors.append(f'The connection "{connection}" could not be listed. {error}')
        else:
            listings += [table for table in tables if not table.error]
            found.notes += [table.error for table in tables if table.error]
            found.listed[connection] = len(tables)
    inventory = Inventory(settings, without_loaders_own(listings))
    project = DbtProject({"nodes": {}}, settings.root, inventory)
    if settings.dbt:
        progress("Reading the dbt project")
        try:
            project = DbtProject(manifest(), settings.dbt.manifest_path.parent, inventory)
        except SentinelError as error:
            found.errors.append(f"The dbt project could not be read. {error}")

    declared = {
        copy.name: {source.name for source in inventory.declared(entry.source)}
        for entry in settings.copies.values()
        for table in filter(None, (entry.target, entry.publish))
        for copy in inventory.declared(table)
    }
    for pair in (*project.copies(), *_by_likeness(inventory, project, declared)):
        if isinstance(pair, str):
            found.notes.append(pair)
        elif pair.copy.name not in declared:
            progress(f"Reading the history of {pair.copy.name}")
            proposal = _with_key(pair, inventory, project)
            try:
                proposal = _with_max_lag(proposal, project, connectors)
            except SentinelError as error:
                found.errors.append(f"{pair.copy.name} has no max_lag. {scrub(str(error), settings.secrets)}")
            found.proposals[_name(pair.copy.name, {*settings.copies, *found.proposals})] = proposal

    copied = [*(each.source for each in settings.copies.values()), *(p.source.name for p in found.proposals.values())]
    for table in dict.fromkeys(copied):
        listed = [each.table for each in settings.sources.values()] + [each.table for each in found.sources.values()]
        if not any(map(table.is_same, listed)):
            progress(f"Reading the history of {table}")
            try:
                if limits := propose_limits(connectors, table):
                    found.sources[_name(table, {*settings.sources, *found.sources})] = limits
            except SentinelError as error:
                found.errors.append(f"{table} has no limits. {scrub(str(error), settings.secrets)}")
    return found


def _by_likeness(
    inventory: Inventory, project: DbtProject, declared: Mapping[TableName, Set[TableName]]
) -> Iterator[Proposal | str]:
    known = project.explained | declared.keys()
    candidates: dict[TableName, list[Likeness]] = defaultdict(list)
    undirected: dict[TableName, Likeness] = {}
    for pair in lookalikes([t for t in inventory.listings if t.name not in project.views], inventory.connection):
        if pair.direction and pair.copy.name not in known and pair.copy.name not in declared.get(pair.source.name, ()):
            candidates[pair.copy.name].append(pair)
        elif not pair.direction and known.isdisjoint([pair.source.name, pair.copy.name]):
            undirected.setdefault(pair.copy.name, pair)

    def rank(pair: Likeness) -> tuple[bool, float, bool, float]:
        one, other = (".".join(table.name.parts).lower() for table in (pair.source, pair.copy))
        is_original = pair.source.name not in known and pair.source.name not in candidates
        return pair.named_alike, pair.share, is_original, SequenceMatcher(None, one, other).ratio()

    for pairs in candidates.values():
        best, *others = sorted(pairs, key=rank, reverse=True)
        proposal = _propose(best)
        names = ", ".join(str(pair.source.name) for pair in others[:3]) + (", and more" if others[3:] else "")
        yield proposal.adding(f"It also looks like {names}.") if others else proposal
    for name, pair in undirected.items():
        if candidates.keys().isdisjoint([name, pair.source.name]):
            yield f"{name} looks like {pair.source.name}, but nothing says that either copies the other."


def _propose(pair: Likeness) -> Proposal:
    ours, theirs = ({field.name.lower(): field for field in table.fields} for table in (pair.source, pair.copy))
    loader, respelled = loader_of(pair.copy), {bare(name): name for name in ours if name not in theirs}
    renamed = {name: respelled[bare(name)] for name in theirs if name not in ours and bare(name) in respelled}
    renamed = {new: old for new, old in renamed.items() if not is_loader_column(new)}
    theirs = {renamed.get(name, name): field for name, field in theirs.items()}
    if loader:
        theirs = {n: field for n, field in theirs.items() if n in ours or not LOADERS[loader].owns_column(n)}
    copied = {field.name: theirs[name].name for name, field in ours.items() if name in theirs}
    alike = ", and so do the tables' names" if pair.named_alike else ""
    evidence = (
        f"{pair.share:.0%} of the columns match by name and type{alike}.",
        f"Taken for the copy, as {pair.direction}.",
    )
    proposal = Proposal(pair.source, pair.copy, "medium" if pair.named_alike else "low", copied, evidence)
    if loader:
        proposal = proposal.adding(f"It has {loader}'s own columns.", loader=loader)
    elif names := {ours[old].name: theirs[old].name for old in renamed.values()}:
        proposal = proposal.adding("Some columns are spelled otherwise.", rename=names)
    added = [field.name for name, field in theirs.items() if name not in ours]
    if loaded := [name for name in added if is_loader_column(name)]:
        proposal = proposal.adding(f"A loader seems to write {', '.join(loaded)}.", ignore=loaded)
    if unread := [f.name for name, f in ours.items() if name in theirs and (f.unreadable or theirs[name].unreadable)]:
        ignored = [*loaded, *unread]
        proposal = proposal.adding(f"Sentinel can't read {', '.join(unread)}.", ignore=ignored)
    differences = {
        "Only the copy has {}, which will show as drift.": [name for name in added if name not in loaded],
        "Only the source has {}, which will show as a warning.": [f.name for n, f in ours.items() if n not in theirs],
        "The type of {} differs, which will show as drift.": [
            field.name for name, field in ours.items() if not are_comparable(theirs.get(name, field).type, field.type)
        ],
    }
    for wording, columns in differences.items():
        proposal = proposal.adding(wording.format(", ".join(columns))) if columns else proposal
    return proposal


def _with_key(proposal: Proposal, inventory: Inventory, project: DbtProject) -> Proposal:
    sides = (
        (proposal.source, {old.lower(): old for old in proposal.copied}),
        (proposal.copy, {new.lower(): old for old, new in proposal.copied.items()}),
    )
    for table, in_source in sides:
        own = (table.key, f"the {inventory.connection(table).key_term} of {table.name}")
        for columns, declared_by in (own, *project.keys.get(table.name, ())):
            if columns and all(column.lower() in in_source for column in columns):
                return proposal.adding(f"The key is from {declared_by}.", key=[in_source[c.lower()] for c in columns])
    return proposal.adding("No key is declared, so a changed row will count as one missing and one extra.")


def _with_max_lag(proposal: Proposal, project: DbtProject, connectors: Connectors) -> Proposal:
    if gap := usual_gap(connectors, proposal.copy.name):
        lag, why = with_margin(gap), f"The copy is usually written again within {in_words(gap)}."
    elif limit := project.freshness.get(proposal.copy.name):
        lag, why = in_words(limit), "max_lag is the copy's `error_after` in dbt's source freshness."
    elif gap := usual_gap(connectors, proposal.source.name):
        why = f"The source is usually written again within {in_words(gap)}. The copy is taken to keep pace."
        lag = with_margin(gap)
    else:
        return proposal.adding("There is too little history for a max_lag. Without one, any difference is drift.")
    return proposal.adding(why, max_lag=lag)


def _name(table: TableName, taken: Set[str]) -> str:
    """The table's own name, with as much before it as sets it apart."""
    parts = [re.sub(r"[^a-z0-9_]+", "_", p.lower()).strip("_") or "copy" for p in (table.connection, *table.parts)]
    names = ["_".join(parts[start:]) for start in reversed(range(len(parts)))]
    numbered = (f"{names[-1]}_{number}" for number in count(2))
    return next(name for choices in (names, numbered) for name in choices if name not in taken)
