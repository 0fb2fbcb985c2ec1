"""What Snowflake tells of tables without a warehouse, in a number of statements that does not grow with theirs."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from os.path import commonprefix
from typing import Literal

from snowflake.connector import errors

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.snowflake import types
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE, literal
from sentinel_dagster.engines.snowflake.errors import is_refusal
from sentinel_dagster.engines.snowflake.session import Row, SnowflakeSession
from sentinel_dagster.engines.table import Listing, Version, pick, short_hash
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.model import Unknown

Path = tuple[str, ...]
"""A database, a schema and a table, or the first of those."""
MOST_SHOWN = 10_000
"""SHOW leaves out further rows, and may not say so."""
_TOO_MANY_ROWS = 90153
_FEW_TABLES = 2
_NOW = "DATE_PART(EPOCH_MILLISECOND, CURRENT_TIMESTAMP())"


@dataclass(frozen=True)
class Metadata:
    shown: Row
    """Its row of SHOW OBJECTS."""
    columns: list[tuple[str, str]]
    token: int | None
    """SYSTEM$LAST_CHANGE_COMMIT_TIME."""
    at: datetime
    """By Snowflake's clock."""

    @property
    def sql(self) -> str:
        return SNOWFLAKE.quote(*_path(self.shown))

    @property
    def is_view(self) -> bool:
        return "VIEW" in self.shown["kind"]

    @property
    def identity(self) -> str:
        """Stays while only its rows change."""
        return short_hash((self.sql, str(self.shown["created_on"]), sorted(self.columns)))

    @property
    def hint(self) -> str | None:
        size = self.shown.get("rows"), self.shown.get("bytes")
        if self.token is None and (self.is_view or not any(size)):
            return None
        return short_hash((self.identity, self.token, size))

    def version(self, account: str, is_exempt: bool) -> Version:
        """Snowflake promises its token for DML. A view's functions, and other writers' files, change without any."""
        is_native = not self.is_view and all(self.shown.get(flag) != "Y" for flag in ("is_iceberg", "is_hybrid"))
        if self.token is None or not is_native:
            return Version(self.hint, Unknown(f"{self.sql} is no native table with a change token."))
        return Version(self.hint, f"{account}:{self.hint}:{is_exempt}")


def path_of(session: SnowflakeSession, name: TableName) -> Path:
    written = [p if quoted else SNOWFLAKE.folded(p) for p, quoted in zip(name.parts, name.quoted, strict=True)]
    path = (*filter(None, session.namespace[: max(3 - len(written), 0)]), *written)
    if len(path) != 3:
        raise SentinelError(f"{name} must be a connection, then a database, a schema and a table.")
    return path


def survey(session: SnowflakeSession, names: Collection[TableName]) -> dict[TableName, Metadata]:
    """Three statements, for many tables. One that the role can't see is left out."""
    paths = {name: path_of(session, name) for name in names}
    depth = 3 if len(paths) <= _FEW_TABLES else len(commonprefix([*paths.values()]))  # noqa: RUF071
    schemas: dict[Path, dict[str, Row]] = defaultdict(dict)
    for row in _show(session, "OBJECTS", paths.values(), depth):
        schemas[_path(row)[:2]][row["name"]] = row
    shown = {}
    for name, path in paths.items():
        if (picked := pick(name.parts[-1], name.quoted[-1], schemas[path[:2]], SNOWFLAKE)) is not None:
            shown[name] = schemas[path[:2]][picked]
    if not shown:
        return {}
    columns = _columns(session, {_path(row) for row in shown.values()}, depth)
    tokens, now = _tokens(session, shown.values())
    return {name: Metadata(row, columns[_path(row)], tokens.get(_path(row)), now) for name, row in shown.items()}


def token_of(session: SnowflakeSession, table: Metadata) -> int | None:
    return _tokens(session, [table.shown])[0].get(_path(table.shown))


def listings(session: SnowflakeSession, connection: str, database: str) -> Iterator[Listing]:
    objects = session.rows(f"SHOW OBJECTS IN DATABASE {SNOWFLAKE.quote(database)}")
    if len(objects) >= MOST_SHOWN:
        why = f"The database {database} has more than the {MOST_SHOWN:,} tables that Snowflake lists."
        yield Listing(SNOWFLAKE.table_name(connection, database), (), (), why)
    shown = {_path(row): row for row in objects if row["schema_name"] != "INFORMATION_SCHEMA"}
    columns, keys = _columns(session, shown, 1), defaultdict(list)
    declared = session.ask(f"SHOW PRIMARY KEYS IN DATABASE {SNOWFLAKE.quote(database)}") or []  # shares refuse
    for row in sorted(declared, key=lambda row: row["key_sequence"]):
        keys[_path(row)].append(row["column_name"])
    for path, row in shown.items():
        described = [(name, json.loads(text)) for name, text in columns[path]]
        fields = tuple(types.field(name, t["type"], t.get("precision"), t.get("scale")) for name, t in described)
        why_not = None if fields else f"Snowflake shows no columns of {'.'.join(path)}."
        yield Listing(SNOWFLAKE.table_name(connection, *path), fields, tuple(keys[path]), why_not, row.get("rows"))


def _path(row: Row) -> Path:
    return row["database_name"], row["schema_name"], row.get("table_name") or row["name"]


def _columns(session: SnowflakeSession, paths: Collection[Path], depth: int) -> dict[Path, list[tuple[str, str]]]:
    found = defaultdict(list)
    for row in _show(session, "COLUMNS", paths, depth):
        found[_path(row)].append((row["column_name"], row["data_type"]))
    return found


def _tokens(session: SnowflakeSession, shown: Collection[Row]) -> tuple[dict[Path, int], datetime]:
    calls = {}
    for row in shown:
        if (key := ("token", _path(row), row["created_on"])) not in session.refused:
            calls[key] = f"SYSTEM$LAST_CHANGE_COMMIT_TIME({literal(SNOWFLAKE.quote(*_path(row)))})"
    answers = session.values([*calls.values(), _NOW])
    if _NOW not in answers:
        raise SentinelError("Snowflake refuses even to tell the time. Check the user and its role.", transient=True)
    session.refused.update(key for key, call in calls.items() if call not in answers)
    tokens = {path: int(answers[call]) for (_, path, _), call in calls.items() if answers.get(call)}
    return tokens, datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=int(answers[_NOW]))


def _show(
    session: SnowflakeSession, what: Literal["OBJECTS", "COLUMNS"], paths: Collection[Path], depth: int
) -> Iterator[Row]:
    """One statement for each account (depth 0), database, schema or table (3). One that has too many is split."""
    for scope in sorted({path[:depth] for path in paths}):
        rows = None if (what, scope) in session.refused else _rows_in(session, what, scope)
        if rows is not None:
            yield from rows
        elif depth < 3:
            session.refused.add((what, scope))
            yield from _show(session, what, [path for path in paths if path[:depth] == scope], depth + 1)


def _rows_in(session: SnowflakeSession, what: str, scope: Path) -> list[Row] | None:
    """None where it can't give them all."""
    place = ("IN ACCOUNT", "IN DATABASE ", "IN SCHEMA ", "IN ")[len(scope)] + SNOWFLAKE.quote(*scope)
    if what == "OBJECTS" and len(scope) == 3:
        pattern = re.sub(r"\W", "_", scope[2])
        place = f"LIKE '{pattern}' IN SCHEMA {SNOWFLAKE.quote(*scope[:2])}"
    try:
        rows = session.rows(f"SHOW {what} {place}")
    except errors.Error as error:
        if not is_refusal(error):
            raise
        return None if error.errno == _TOO_MANY_ROWS or not scope else []
    return rows if len(rows) < MOST_SHOWN else None
