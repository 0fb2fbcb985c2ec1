"""What Snowflake refuses and fakesnow would not, and what needs a warehouse."""

import re
from collections import defaultdict

from sqlglot import TokenType, tokenize

from tests.standins.snowflake.wire import NAME, RefusedError, parts

FUNCTIONS = {
    *("ABS", "ARRAY_CONSTRUCT", "AT", "CAST", "CHANGES", "COALESCE", "COLLATE", "CONCAT_WS", "CORR", "COUNT"),
    *("CURRENT_TIMESTAMP", "DATEADD", "DATEDIFF", "DATE_PART", "DATE_TRUNC", "EXTRACT", "FLATTEN", "FLOOR", "GET_DDL"),
    *("GREATEST", "HEX_ENCODE", "LEAST", "LN", "LOWER", "MAX", "MD5_NUMBER_LOWER64", "MIN", "MOD", "NULLIF"),
    *("OBJECT_CONSTRUCT", "PARSE_JSON", "POWER", "QUERY_HISTORY", "QUERY_HISTORY_BY_SESSION", "REGEXP_LIKE", "REPLACE"),
    *("RTRIM", "SHA2", "ST_ASEWKB", "ST_ASWKB", "SUM", "SYSTEM$LAST_CHANGE_COMMIT_TIME", "TAG_REFERENCES_ALL_COLUMNS"),
    *("TASK_HISTORY", "TO_BINARY", "TO_GEOGRAPHY", "TO_GEOMETRY", "TO_JSON"),
}
READS = re.compile(r"\s*(select|show|describe|with|explain)\b", re.IGNORECASE)
_METADATA = re.compile(
    r"(show|describe|explain|use|begin|commit|rollback|grant|drop|alter session)\b|create [^(]* clone "
    r"|create (or replace )?(secure )?(view|schema|database|role|warehouse)\b"
    r"|select (system\$|get_ddl|date_part\(epoch_mil)",
    re.IGNORECASE,
)
_GRANT = re.compile(
    rf"GRANT SELECT ON (?P<which>ALL|FUTURE) (?P<kind>[A-Z ]+)S IN (?:DATABASE|SCHEMA) (?P<scope>{NAME}) "
    r"TO ROLE (?P<role>\w+)",
    re.IGNORECASE,
)


def needs_warehouse(sql):
    return not _METADATA.match(sql)


def check_reader(sql):
    """For a session of Sentinel's that only reads."""
    if not READS.match(sql):
        raise RefusedError("003001", "42501", "SQL access control error: Insufficient privileges.")
    tokens = tokenize(sql, "snowflake")
    for name, after in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
        is_call = name.token_type is TokenType.VAR and after.token_type is TokenType.L_PAREN
        if is_call and name.text.upper() not in FUNCTIONS:
            raise RefusedError("002140", "42601", f"SQL compilation error: Unknown function {name.text}")
    if len(sql.encode()) > 1_000_000:
        raise RefusedError("001003", "42000", "SQL compilation error: the statement is too long.")
    if re.search(r"INFORMATION_SCHEMA\.COLUMNS", sql, re.IGNORECASE):
        raise RefusedError("090030", "22000", "Information schema query returned too much data.")


def check_write(sql, verb, table, cloned):
    if table and "dynamic" in table.flags and verb in ("insert", "update", "delete", "merge", "truncate"):
        raise RefusedError("002706", "42601", f"DML statement's target '{table.name}' is a dynamic table.")
    for flag in {"iceberg", "dynamic", "view"} & (cloned.flags if cloned else set()):
        if not re.match(rf"create [^.]*\b{flag} table", sql, re.IGNORECASE):
            raise RefusedError("002203", "42601", f"SQL compilation error: the object to clone is of the kind {flag}.")


class Grants:
    """SELECT, for the roles that CREATE ROLE has made. Any other role may read everything."""

    def __init__(self, storage):
        self._storage, self._roles = storage, {}
        self._granted, self._future = set(), defaultdict(dict)

    def run(self, sql):
        """Whether it was a statement about access, which nothing else need run."""
        if found := re.match(r"CREATE ROLE (?:IF NOT EXISTS )?(\w+)", sql, re.IGNORECASE):
            self._roles.setdefault(found[1].upper(), {found[1].upper()})
        elif found := re.match(r"GRANT ROLE (\w+) TO ROLE (\w+)", sql, re.IGNORECASE):
            self._roles.get(found[2].upper(), set()).add(found[1].upper())
        elif found := _GRANT.match(sql):
            scope, kind, role = parts(found["scope"]), found["kind"].upper(), found["role"].upper()
            if found["which"].upper() == "FUTURE":
                self._future[scope, kind].setdefault(
                    role, max([0, *(o.created_on for o in self._storage.objects.values())])
                )
            for each in self._storage.objects.values() if found["which"].upper() == "ALL" else ():
                if each.path[: len(scope)] == scope and _kind(each) == kind:
                    self._granted.add((role, each.path, each.created_on))
        return bool(re.match(r"GRANT |CREATE (ROLE|USER|WAREHOUSE) |SET \w+ = ", sql, re.IGNORECASE))

    def copy(self, old, new):
        self._granted |= {
            (role, new.path, new.created_on) for role, *of in self._granted if of == [old.path, old.created_on]
        }

    def allow(self, session, table):
        """A schema's future grants, to any role, switch off its database's."""
        if session.role not in self._roles or table.path[1].startswith("SENTINEL_"):
            return True
        future = self._future[table.path[:2], _kind(table)] or self._future[table.path[:1], _kind(table)]
        return any(
            (role, table.path, table.created_on) in self._granted
            or future.get(role, table.created_on) < table.created_on
            for role in self._roles[session.role]
        )


def _kind(table):
    return "VIEW" if "view" in table.flags else " ".join([*sorted(table.flags - {"secure"}), "table"]).upper()
