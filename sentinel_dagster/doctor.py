"""Probes all that Sentinel stands on. It reads no rows, and changes no table and no catalog."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.probes import Probe, probe, probe_datahub
from sentinel_dagster.checks.wildcards import Wildcards
from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.containment.graphs import asset_of
from sentinel_dagster.diagnosis import claude
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.abilities import AccessProbe, QueryHistory, SelfTest
from sentinel_dagster.engines.table import MissingTableError
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.health import problems
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.masking import scrub
from sentinel_dagster.project import Project

# Engines give their refusals as text. This only chooses the word in the report.
_DENIED = re.compile(r"login to .* failed|permission denied|authentication failed|insufficient privileges", re.I)
_LOGIN_REFUSED = re.compile(r"login to .* failed|authentication failed", re.I)
_ABSENT = re.compile(r"does not exist|doesn't exist|has no table|no such|not found|there is no", re.I)
_SHARED = ("SENTINEL_SALT", "SENTINEL_SIGNING_KEY")


def examine(project: Project, writable: WritableLedger, catalog: Catalog, wildcards: Wildcards) -> Iterator[Probe]:
    yield (ledger := probe("Ledger", lambda: _ledger(project, writable)))
    settings = project.with_declared() if ledger.state != "failing" else project.settings
    connectors, columns = Connectors(settings), set[str]()
    tables = list(dict.fromkeys(side for entry in settings.checked.values() for side in entry.ends))
    for name in settings.connections:
        yield (listing := _probe_engine(settings, f"Connection {name}", partial(_listing, connectors, name, columns)))
        # One refused login is enough. More could lock the account.
        is_reached = listing.state == "working" or _can_connect(connectors, name, listing)
        own = [table for table in tables if table.connection == name and is_reached]
        for table in own:
            yield _probe_engine(settings, f"Table {table}", partial(_table, connectors, table))
        if own and connectors.can(own[0], SelfTest):
            title = f"Self-test of {name}"
            yield _probe_engine(settings, title, partial(_self_test, connectors, own, title))
        if own and settings.find_phantoms and connectors.can(own[0], QueryHistory):
            title = f"Query history of {name}"
            yield _probe_engine(settings, title, partial(_history, connectors, own[0], title))
    if settings.wildcards and ledger.state != "failing":
        yield probe("Wildcards", lambda: _wildcards(wildcards))
    if settings.dagster and not (path := settings.dagster.definitions).is_file():
        yield Probe("Dagster definitions", "failing", f"{path} does not exist.", "Correct `dagster.definitions`.")
    if settings.protected or any(c.protected for c in (*settings.copies.values(), *settings.wildcards.values())):
        yield probe("Protected columns", lambda: _protected(settings, columns))
    if settings.dbt:
        yield probe("dbt manifest", lambda: f"{len(project.dbt_manifest().get('nodes', ())):,} nodes.")
    if ledger.state != "failing" and writable.exists and project.knows_dagster():
        yield probe("Assets", lambda: _assets(project))
    yield probe("Claude", lambda: _claude(settings))
    if settings.datahub:
        urns = {name: Names(settings).of_table(copy.target) for name, copy in settings.copies.items()}
        with suppress(SentinelError):
            names = names_of(project)
            urns = {name: names.of_asset(asset_of(names.graph, name, copy)) for name, copy in settings.copies.items()}
        yield from probe_datahub(catalog, settings.datahub, urns)
    else:
        yield probe("Local catalog", lambda: f"{len([*catalog.store.search()]):,} datasets. DataHub is not set up.")


def _probe_engine(settings: Settings, title: str, attempt: Callable[[], Probe | str]) -> Probe:
    found = probe(title, attempt)
    if found.state != "failing":
        return found
    detail = scrub(found.detail, settings.secrets)
    return Probe(
        title, "denied" if _DENIED.search(detail) else "absent" if _ABSENT.search(detail) else "failing", detail
    )


def _can_connect(connectors: Connectors, name: str, listing: Probe) -> bool:
    """Though its tables could not be listed."""
    if _LOGIN_REFUSED.search(listing.detail):
        return False
    with suppress(SentinelError), connectors[name].connected():
        return True
    return False


def _claude(settings: Settings) -> Probe | str:
    try:
        answer = claude.probe(settings)
    except SentinelError as error:
        return Probe("Claude", "failing", f"It can't diagnose: {error}")
    return answer or Probe("Claude", "absent", "Rules diagnose incidents.", "Optional: set ANTHROPIC_API_KEY.")


def _self_test(connectors: Connectors, tables: list[TableName], title: str) -> Probe | str:
    for name in tables:
        with suppress(MissingTableError), connectors.open(name) as table:
            outcomes = table.self_test() if isinstance(table, SelfTest) else {}
            if failed := [f"{kind} ({outcome})" for kind, outcome in outcomes.items() if outcome != "passed"]:
                fix = "A type with a wrong hash is compared by fetching every row. One with a wrong value is refused."
                return Probe(title, "warn", f"Known values came back wrong for {', '.join(failed)}.", fix)
            return f"Known values of {len(outcomes) - 1} types, and their sums, came back right."
    return Probe(title, "absent", "None of its tables exists yet.")


def _ledger(project: Project, ledger: WritableLedger) -> Probe | str:
    if not ledger.exists:
        return "The first scan will create it."
    with ledger.write() as tx:
        waiting, held = [entry for entry in tx.jobs.all(queue="catalog") if entry.error], tx.holds.count()
        found = problems(project, tx)
    if found:
        return Probe("Ledger", "warn", found[0].summary, "`sentinel status` lists all such problems.")
    if waiting:
        detail = f"{len(waiting):,} write-backs wait. {waiting[0].error}"
        return Probe("Ledger", "warn", detail, "`sentinel scan` retries them.")
    if project.settings.is_shared and (unset := [name for name in _SHARED if not os.environ.get(name)]):
        detail = f"Machines share this ledger, and each would make its own {' and '.join(unset)}."
        return Probe("Ledger", "warn", detail, "Set the same value on each. `openssl rand -hex 32` makes one.")
    return f"{held:,} holds."


def _wildcards(wildcards: Wildcards) -> Probe | str:
    if not (notes := wildcards.notes()):
        return "Nothing is reported as unmatched."
    more = f" `sentinel plan` lists {len(notes) - 1:,} more." if notes[1:] else ""
    return Probe("Wildcards", "warn", notes[0].summary + more, notes[0].clears_when)


def _assets(project: Project) -> Probe | str:
    """Raises for a copy that matches several."""
    known = project.graph(roughly=True).nodes
    if unmatched := [name for name, asset in project.assets_of_copies().items() if asset not in known]:
        detail = (
            f"{len(unmatched):,} copies match no asset, so a fault in them holds nothing. The first: {unmatched[0]}."
        )
        return Probe("Assets", "warn", detail, "If an asset loads it or stands for it, name that with `asset:`.")
    return "Each copy matches an asset."


def _listing(connectors: Connectors, connection: str, columns: set[str]) -> str:
    """Adds its tables' columns to `columns`."""
    tables = connectors.list_tables(connection)
    columns.update(field.name.lower() for table in tables for field in table.fields)
    errors = [table.error for table in tables if table.error]
    return f"{len(tables):,} tables." + (f" {len(errors):,} can't be read. The first: {errors[0]}" if errors else "")


def _protected(settings: Settings, columns: set[str]) -> Probe | str:
    entries = (*settings.copies.values(), *settings.wildcards.values())
    named = {*settings.protected, *(name for c in entries if not c.query for name in c.protected)}
    for name in sorted(named):
        if name.lower() not in columns:
            detail = f'`protected` names the column "{name}", which no listed table has.'
            return Probe("Protected columns", "warn", detail, suggest(name, columns) or "Correct it, or remove it.")
    return "Each name matches a column."


def _table(connectors: Connectors, name: TableName) -> Probe | str:
    with connectors.open(name) as table:
        if isinstance(table, AccessProbe) and (excess := table.excess_privileges()):
            detail = f"The login can do more than Sentinel needs to compare: {', '.join(excess)}."
            return Probe(f"Table {name}", "warn", detail, "Use a role that has only SELECT, unless it applies repairs.")
        return f"{len(table.fields):,} columns."


def _history(connectors: Connectors, name: TableName, title: str) -> Probe | str:
    with connectors.open(name) as table:
        if isinstance(table, QueryHistory) and (grant := table.missing_grant()):
            detail = "It can't be read, so phantom copies are found without it."
            return Probe(title, "absent", detail, f"Optional: {grant}")
    return "It is searched for phantom copies."
