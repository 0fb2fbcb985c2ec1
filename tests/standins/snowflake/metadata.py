"""The statements that Snowflake answers from metadata, with no warehouse. Each takes the account and the session."""

import json
import re
from datetime import UTC, datetime

from tests.standins.snowflake.storage import now
from tests.standins.snowflake.wire import NAME, RefusedError, answer, missing, parts

_SCOPE = rf"(?: LIKE '(?P<like>[^']*)')? IN(?: (?P<kind>ACCOUNT|DATABASE|SCHEMA)\b)?(?: (?P<scope>{NAME}))?"
_TOKEN = rf"SYSTEM\$LAST_CHANGE_COMMIT_TIME\('({NAME})'\)"
_NOW = r"DATE_PART\(EPOCH_MILLISECOND, CURRENT_TIMESTAMP\(\)\)"
_KINDS = {"NUMBER": "FIXED", "FLOAT": "REAL", "VARCHAR": "TEXT"}


def _time(nanoseconds):
    return nanoseconds and datetime.fromtimestamp(nanoseconds / 1e9, UTC)


def _in_scope(account, session, found):
    kind = (found["kind"] or ("TABLE" if "COLUMNS" in found[0][:12].upper() else "SCHEMA")).upper()
    size, name = ["ACCOUNT", "DATABASE", "SCHEMA", "TABLE"].index(kind), parts(found["scope"] or "")
    scope = (*session.namespace[: size - len(name)], *name)
    if size == 3:
        return [account.find(session, scope)]
    if not any(schema[:size] == scope for schema in account.storage.schemas):
        raise missing(".".join(scope))
    like = re.escape(found["like"] or "%").replace("%", ".*").replace("_", ".")
    objects = [each for path, each in sorted(account.storage.objects.items()) if path[:size] == scope]
    return [each for each in objects if re.fullmatch(like, each.name, re.I) and account.grants.allow(session, each)]


def _objects(account, session, found):
    columns = "created_on name database_name schema_name kind rows bytes is_hybrid is_dynamic is_iceberg".split()  # noqa: SIM905
    rows = []
    for each in _in_scope(account, session, found):
        flags = ("Y" if flag in each.flags else "N" for flag in ("hybrid", "dynamic", "iceberg"))
        kind = "VIEW" if "view" in each.flags else "TABLE"
        rows.append([_time(each.created_on), each.name, *each.path[:2], kind, each.rows, each.bytes, *flags])
    return answer(columns, rows[: account.most_shown])


def _columns(account, session, found):
    rows = []
    for each in _in_scope(account, session, found):
        for name, spelled in (each.columns | each.declared).items():
            kind, sizes = spelled.partition("(")[0], map(int, re.findall(r"\d+", spelled))
            described = {"type": _KINDS.get(kind, kind)} | dict(zip(("precision", "scale"), sizes, strict=False))
            rows.append([each.name, each.path[1], name, json.dumps(described), each.path[0]])
    return answer(
        ["table_name", "schema_name", "column_name", "data_type", "database_name"], rows[: account.most_shown]
    )


def _dynamic_tables(account, session, found):
    tables = [each for each in _in_scope(account, session, found) if "dynamic" in each.flags]
    return answer(["name", "data_timestamp"], [[each.name, _time(each.data_timestamp)] for each in tables])


def _schemas(account, session, found):
    [database] = parts(found["database"])
    return answer(["name"], [[schema] for owner, schema in sorted(account.storage.schemas) if owner == database])


def _databases(account, session, found):
    names = {database for database, _ in account.storage.schemas}
    return answer(["name"], [[name] for name in sorted(names) if found["like"] in (None, name)])


def _primary_keys(account, session, found):
    columns = "database_name, schema_name, table_name, unnest(constraint_column_names)"
    keys = f"SELECT {columns} FROM duckdb_constraints() WHERE constraint_type = 'PRIMARY KEY' AND database_name = ?"
    rows = account.storage.duck.execute(keys, parts(found["database"])).fetchall()
    names = ["key_sequence", "database_name", "schema_name", "table_name", "column_name"]
    return answer(names, [[number, *row] for number, row in enumerate(rows)])


def _describe(account, session, found):
    """It shows no policy that a tag assigns, and none of a table behind a view or within a share."""
    table = account.find(session, parts(found["name"]))
    policies = {} if table.name in account.shares else account.masking_policies
    rows = [
        [name, kind, "COLUMN", None, policies.get((table.name, name))]
        for name, kind in (table.columns | table.declared).items()
    ]
    return answer(["name", "type", "kind", "default", "policy name"], rows)


def _explain(account, session, found):
    table = account.find(session, parts(found["name"]))
    account.with_history(session, found["relation"])

    def steps(each):
        if each.name in account.row_policies:
            return [["DynamicSecureView", f'"{each.name} (+ RowAccessPolicy)"']]
        if "secure" in each.flags:
            return [["SecureView", ".".join(each.path)]]
        below = [step for path in each.reads for step in steps(account.storage.objects[path])]
        return below or [["TableScan", ".".join(each.path)]]

    return answer(["operation", "objects"], [["GlobalStats", None], ["Result", None], *steps(table)])


def _tokens(account, session, found):
    tables = [account.find(session, parts(name)) for name in re.findall(_TOKEN, found[0])]
    if refused := [each.name for each in tables if each.name in account.without_token]:
        raise RefusedError("000002", "0A000", f"Unsupported feature for {refused[0]}.")
    values = [*map(account.storage.token, tables), *([now() // 10**6] if re.search(_NOW, found[0]) else [])]
    return answer([f"C{number}" for number in range(len(values))], [values])


def _definition(account, session, found):
    table = account.find(session, parts(found["name"]))
    if table.name in account.shares:
        raise RefusedError("002080", "0A000", "This operation is not supported on a shared database.")
    policy = account.row_policies.get(table.name)
    return answer(
        ["DDL"], [[f"create TABLE T (ID NUMBER){f' WITH ROW ACCESS POLICY {policy} ON (ID)' if policy else ''};"]]
    )


def _tags(account, session, found):
    table = account.find(session, parts(found["name"]))
    rows = [[column, tag] for (owner, column), tag in account.tags.items() if owner == table.name]
    return answer(["COLUMN_NAME", "TAG_NAME"], rows)


def _bytes_scanned(account, session, found):
    own = [each for each in account.log if each.session is session and f"'{each.id}'" in found["ids"]]
    return answer(["BYTES_SCANNED"], [[each.bytes] for each in own])


ANSWERS = [
    (re.compile(pattern, re.IGNORECASE), handler)
    for pattern, handler in {
        rf"SHOW (?:TERSE )?OBJECTS{_SCOPE}(?: LIMIT \d+)?": _objects,
        rf"SHOW COLUMNS{_SCOPE}": _columns,
        rf"SHOW DYNAMIC TABLES{_SCOPE}(?: STARTS WITH '.*')?": _dynamic_tables,
        rf"SHOW (?:TERSE )?SCHEMAS IN DATABASE (?P<database>{NAME})(?: LIMIT \d+)?": _schemas,
        rf"SHOW PRIMARY KEYS IN DATABASE (?P<database>{NAME})": _primary_keys,
        r"SHOW DATABASES(?: LIKE '(?P<like>.*)')?": _databases,
        r"SHOW USER FUNCTIONS .*": lambda *_: answer(["catalog_name", "schema_name", "name", "is_builtin"], []),
        rf"DESCRIBE TABLE (?P<name>{NAME})": _describe,
        rf"EXPLAIN SELECT \* FROM (?P<relation>(?P<name>{NAME}).*)": _explain,
        rf"SELECT (?:(?:{_TOKEN}|{_NOW}) AS c\d+(?:, )?)+": _tokens,
        rf"SELECT GET_DDL\('\w+', '(?P<name>{NAME})'\) AS ddl": _definition,
        rf"SELECT COLUMN_NAME, TAG_NAME FROM .*TAG_REFERENCES_ALL_COLUMNS\('(?P<name>{NAME})', 'table'\)\)": _tags,
        r"SELECT bytes_scanned FROM .*QUERY_HISTORY_BY_SESSION.* WHERE query_id IN \((?P<ids>.*)\)": _bytes_scanned,
    }.items()
]
