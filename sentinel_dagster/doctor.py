"""Probes all that Sentinel stands on. It reads no rows, and changes no table and no catalog."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from sqlglot import exp, parse_one

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.probes import Probe, probe, probe_datahub
from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Connectors, Table, list_tables
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import problems
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.masking import scrub
from sentinel_dagster.project import Project

# Engines give their refusals as text. This only chooses the word in the report.
_DENIED = re.compile(r"login to .* failed|permission denied|authentication failed|insufficient privileges", re.I)
_ABSENT = re.compile(r"does not exist|doesn't exist|has no table|no such|not found|there is no", re.I)
_ADMINS = ("ACCOUNTADMIN", "SECURITYADMIN", "SYSADMIN")
_SHARED = ("SENTINEL_SALT", "SENTINEL_SIGNING_KEY")
_WRITES = ("OWNERSHIP", "INSERT", "UPDATE", "DELETE", "TRUNCATE")


def examine(project: Project, writable: WritableLedger, catalog: Catalog) -> Iterator[Probe]:
    yield (ledger := probe("Ledger", lambda: _ledger(project, writable)))
    settings = project.with_declared() if ledger.state != "failing" else project.settings
    connectors = Connectors(settings)
    tables = list(dict.fromkeys(side for copy in settings.copies.values() for side in (copy.source, copy.target)))
    for name, connection in settings.connections.items():
        listing = probe(f"Connection {name}", lambda: f"{len(list_tables(settings, name)):,} tables.")  # noqa: B023
        yield (listing := _sorted_out(listing, settings.secrets))
        # One refused login is enough. More could lock the account.
        own = [table for table in tables if table.connection == name and listing.state == "working"]
        for table in own:
            found = probe(f"Table {table}", lambda: _table(connectors, table, connection.type))  # noqa: B023
            yield _sorted_out(found, settings.secrets)
        if own and connection.type == "snowflake" and settings.find_phantoms:
            yield _history(connectors, own[0])
    if settings.dbt:
        yield probe("dbt manifest", lambda: f"{len(project.dbt_manifest().get('nodes', ())):,} nodes.")
    if settings.datahub:
        urns = {name: Names(settings).of_table(copy.target) for name, copy in settings.copies.items()}
        with suppress(SentinelError):
            names = names_of(project)
            urns = {name: names.of_asset(project.asset_of(name)) for name in settings.copies}
        yield from probe_datahub(catalog, settings.datahub, urns)
    else:
        yield probe("Local catalog", lambda: f"{len([*catalog.store.search()]):,} datasets. DataHub is not set up.")


def _sorted_out(found: Probe, secrets: frozenset[str]) -> Probe:
    detail = scrub(found.detail, secrets)
    if found.state != "failing":
        return found
    return Probe(
        found.name, "denied" if _DENIED.search(detail) else "absent" if _ABSENT.search(detail) else "failing", detail
    )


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


def _table(connectors: Connectors, name: TableName, engine: str) -> Probe | str:
    with connectors[name.connection].open(name) as table:
        if excess := _excess(table, engine):
            detail = f"The login can do more than Sentinel needs to compare: {', '.join(excess)}."
            return Probe(f"Table {name}", "warn", detail, "Use a role that has only SELECT, unless it applies repairs.")
        return f"{len(table.fields):,} columns."


def _excess(table: Table, engine: str) -> list[str]:
    if engine == "postgres":
        relation = exp.Literal.string(table.relation()).sql("postgres")
        asked = (f"SELECT '{each}'::text WHERE has_table_privilege({relation}, '{each}')" for each in _WRITES[1:])
        superuser = "SELECT 'SUPERUSER'::text FROM pg_roles WHERE rolname = current_user AND rolsuper"
        return _column(table, " UNION ALL ".join([superuser, *asked]))
    if engine != "snowflake":
        return []
    named = next(parse_one(f"SELECT 1 FROM {table.relation()}", "snowflake").find_all(exp.Table))
    schema = f"{named.args['catalog'].sql('snowflake')}.INFORMATION_SCHEMA"
    roles = f"SELECT role_name FROM {schema}.ENABLED_ROLES"
    is_this = exp.and_(exp.column("table_schema").eq(named.db), exp.column("table_name").eq(named.name))
    granted = f"SELECT privilege_type FROM {schema}.TABLE_PRIVILEGES WHERE grantee IN ({roles}) AND "
    try:
        found = {*_column(table, roles), *_column(table, granted + is_this.sql("snowflake"))}
    except SentinelError:
        return ["perhaps, as its grants could not be read"]
    return [each for each in (*_ADMINS, *_WRITES) if each in found]


def _history(connectors: Connectors, name: TableName) -> Probe:
    title = f"Query history of {name.connection}"
    try:
        with connectors[name.connection].open(name) as table:
            _column(table, "SELECT query_type FROM SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY LIMIT 1")
    except SentinelError:
        fix = "Optional: GRANT DATABASE ROLE SNOWFLAKE.GOVERNANCE_VIEWER TO ROLE Sentinel's role."
        return Probe(title, "absent", "It can't be read, so phantom copies are found without it.", fix)
    return Probe(title, "working", "It is searched for phantom copies.")


def _column(table: Table, sql: str) -> list[str]:
    return [str(value) for batch in table.run(sql) for value in batch.column(0).to_pylist()]
