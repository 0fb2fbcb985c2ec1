"""Opens, lists and polls the tables of a Snowflake account."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from snowflake.connector import errors

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.snowflake import metadata
from sentinel_dagster.engines.snowflake.config import SnowflakeConnection
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE
from sentinel_dagster.engines.snowflake.errors import translated
from sentinel_dagster.engines.snowflake.session import SnowflakeSession, session_of
from sentinel_dagster.engines.snowflake.staging import SnowflakeStagingArea
from sentinel_dagster.engines.snowflake.table import SnowflakeTable
from sentinel_dagster.engines.table import Listing, MissingTableError, Table, Version
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.model import Unknown

_MISSING = Version("missing", Unknown("The table does not exist."))


class SnowflakeEngine(Engine):
    config, dialect, table, staging_area = SnowflakeConnection, SNOWFLAKE, SnowflakeTable, SnowflakeStagingArea
    connection: SnowflakeConnection

    @property
    def _session(self) -> SnowflakeSession:
        return session_of(self.name, self.connection, self.root)

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self.open_together([name]) as (table,):
            yield table

    @contextmanager
    def open_together(self, names: Sequence[TableName]) -> Iterator[list[Table]]:
        session, is_exempt, query_ids = self._session, self.connection.exempt_from_policies, list[str]()
        with translated(names[0]):
            found = metadata.survey(session, set(names))
        tables: list[Table] = []
        for name in names:
            with translated(name):
                if name not in found:
                    raise self._missing(name)
                tables.append(SnowflakeTable(name, found[name], session, is_exempt, query_ids))
        try:
            yield tables
        finally:
            if query_ids:
                session.charge_bytes(query_ids)

    def _missing(self, name: TableName) -> MissingTableError:
        schema = SNOWFLAKE.quote(*metadata.path_of(self._session, name)[:2])
        others = [row["name"] for row in self._session.ask(f"SHOW OBJECTS IN SCHEMA {schema}") or ()]
        hint = suggest(name.parts[-1], others)
        return MissingTableError(f"The table {name} does not exist, or Sentinel's role may not see it. {hint}")

    def versions(self, names: Collection[TableName]) -> Mapping[TableName, Version]:
        session, whole = self._session, set()
        account = session.account
        for name in names:
            with suppress(SentinelError):  # Opening it says what its name lacks.
                metadata.path_of(session, name)
                whole.add(name)
        with translated(self.subject):
            found = metadata.survey(session, whole)
        is_exempt = self.connection.exempt_from_policies
        return {name: found[name].version(account, is_exempt) if name in found else _MISSING for name in whole}

    @contextmanager
    def connected(self) -> Iterator[object]:
        yield self._session.account

    def list_tables(self) -> list[Listing]:
        session = self._session
        with translated(self.subject):
            given = session.namespace[0]
            databases = [given] if given else [row["name"] for row in session.rows("SHOW DATABASES")]
            found: list[Listing] = []
            for name in (name for name in databases if name != "SNOWFLAKE"):
                try:
                    found += metadata.listings(session, self.name, name)
                except errors.ProgrammingError as error:
                    if given:
                        raise
                    why = f"The database {name} can't be listed (error {error.errno}). Its share may have been revoked."
                    found.append(Listing(SNOWFLAKE.table_name(self.name, name), (), (), why))
            return found
