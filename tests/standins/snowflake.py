"""Snowflake's protocol on loopback: fakesnow's server, made stricter, with what it lacks added.

It checks passwords, and has change tokens, time travel, shares and policies. In a session with a query tag (one of
Sentinel's) of any user but REPAIRER it refuses any write, and any function outside the list below.
"""

import gzip
import json
import re
import time
import warnings
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module

from fakesnow.instance import FakeSnow
from sqlglot import TokenType, tokenize
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.standins.postgres import free_port
from tests.standins.web import serving

# `fakesnow.server` is also the name of a function.
server = import_module("fakesnow.server")

PASSWORD = "correct-horse-battery"
FUNCTIONS = {
    *("ABS", "CAST", "COALESCE", "COLLATE", "CONCAT_WS", "COUNT", "CURRENT_TIMESTAMP", "DATEDIFF", "DATE_PART"),
    *("DATE_TRUNC", "FLATTEN", "FLOOR", "GET_DDL", "GREATEST", "HEX_ENCODE", "LEAST", "LN", "LOWER", "MAX"),
    *("MD5_NUMBER_LOWER64", "MOD", "NULLIF", "PARSE_JSON", "POWER", "REPLACE", "RTRIM", "SUM", "TO_JSON"),
    *("SYSTEM$LAST_CHANGE_COMMIT_TIME", "AT", "TAG_REFERENCES_ALL_COLUMNS"),
}
_NAME = r'((?:"(?:[^"]|"")+"\.){2}"(?:[^"]|"")+")'
_READS = re.compile(r"\s*(select|show|describe|with)\b", re.IGNORECASE)
_TARGET = re.compile(r"\b(?:into|update|from|table|view)\s+(?:if (?:not )?exists\s+)?([\w.\"]+)", re.IGNORECASE)


class RefusedError(Exception):
    def __init__(self, code, state, message):
        data = {"errorCode": code, "sqlState": state}
        self.response = JSONResponse({"data": data, "code": code, "message": message, "success": False})


class Snowflake:
    """Tables are named in capitals, such as "ORDERS", and sit in SHOP.PUBLIC."""

    def __init__(self, port):
        arguments = {"host": "127.0.0.1", "port": port, "protocol": "http", "disable_ocsp_checks": True}
        self.connection = {
            "type": "snowflake",
            "account": "shop",
            "user": "SENTINEL",
            "password": PASSWORD,
            "database": "SHOP",
            "schema": "PUBLIC",
            "login_timeout": 5,
            "network_timeout": 120,
            "additional_snowflake_connection_args": arguments | {"platform_detection_timeout_seconds": 0.0},
        }
        """An entry for `connections:` in sentinel.yaml."""
        self.statements = []
        """Each with its session's parameters."""
        self.shares = set()
        self.masking_policies = {}
        """By table and column."""
        self.row_policies = {}
        self.tags = {}
        """By table and column. As in Snowflake, neither DESCRIBE nor GET_DDL shows one that is inherited."""
        self.before_statement = lambda sql: None
        self._fake = FakeSnow()
        self._owner = self._fake.connect("SHOP", "PUBLIC")
        self._duck = self._fake.duck_conn.cursor()
        self._duck.execute(
            "SET GLOBAL autoinstall_known_extensions = false; CREATE SCHEMA SHOP.PAST; "
            "CREATE MACRO SHOP.PUBLIC.m_d5_number_lower64(text) AS ('0x' || substr(md5(text), 17))::UBIGINT"
        )
        self._versions = {}
        self._parameters = {}
        self._uncommitted = {}

    def execute(self, sql):
        """Run Snowflake SQL as the tables' owner."""
        with warnings.catch_warnings(action="ignore"):
            rows = self._owner.cursor().execute(sql).fetchall()
        self._note_write(sql)
        return rows

    def load(self, table, select, rows=None):
        """Make a table from DuckDB's SQL, which is faster. It may read the Arrow table `rows`."""
        if rows is not None:
            self._duck.register("rows", rows)
        self._duck.execute(f'CREATE OR REPLACE TABLE SHOP.PUBLIC."{table}" AS {select}')
        self._note_write(f'CREATE TABLE "{table}"')

    def _note_write(self, sql):
        if _READS.match(sql) or not (found := _TARGET.search(sql)):
            return
        last = found[1].split(".")[-1]
        if "SENTINEL_" in found[1]:
            return
        table = last.strip('"') if last.startswith('"') else last.upper()
        exists = "FROM duckdb_tables() WHERE database_name = 'SHOP' AND schema_name = 'PUBLIC' AND table_name = ?"
        if self._duck.execute(exists, [table]).fetchall():
            moment = time.time_ns() // 10**6 * 10**6
            self._duck.execute(f'CREATE TABLE SHOP.PAST."{table}@{moment}" AS FROM SHOP.PUBLIC."{table}"')
            kept = [] if re.match(r"\s*create", sql, re.IGNORECASE) else self._versions.get(table, [])
            self._versions[table] = [*kept, moment]
            time.sleep(0.002)

    def _rewritten(self, sql):
        def table(found):
            _, schema, name = found[1].split('"."')
            return name[:-1] if schema == "PUBLIC" else None

        def token(found):
            return str(self._versions.get(table(found), ["NULL"])[-1])

        def ddl(found):
            policy = self.row_policies.get(table(found))
            return f"'create TABLE T (ID NUMBER){f' WITH ROW ACCESS POLICY {policy} ON (ID)' if policy else ''};'"

        def as_of(found):
            moment = round(datetime.fromisoformat(found[2]).timestamp() * 1000) * 10**6
            versions = [version for version in self._versions.get(table(found), []) if version <= moment]
            if not versions or table(found) in self.shares:
                raise RefusedError("000707", "02000", f"Time travel data is not available for table {table(found)}.")
            return f'SHOP.PAST."{table(found)}@{versions[-1]}"'

        sql = re.sub(rf"SYSTEM\$LAST_CHANGE_COMMIT_TIME\('{_NAME}'\)", token, sql)
        # fakesnow's own clone forgets OR REPLACE.
        sql = re.sub(r"^(CREATE .*) CLONE ", r"\1 AS SELECT * FROM ", sql.removesuffix(" COPY GRANTS"))
        if found := re.search(rf"TAG_REFERENCES_ALL_COLUMNS\('{_NAME}', 'table'\)", sql):
            tags = [f"('{tag} on {column}')" for (owner, column), tag in self.tags.items() if owner == table(found)]
            return f"SELECT * FROM (VALUES {', '.join(tags)}) AS t(tag)" if tags else "SELECT 1 WHERE FALSE"
        sql = re.sub(rf"GET_DDL\('\w+', '{_NAME}'\)", ddl, sql)
        if found := re.fullmatch(f"DESCRIBE TABLE {_NAME}", sql):
            masks = {column: name for (owner, column), name in self.masking_policies.items() if owner == table(found)}
            columns = [(row[0], row[1], masks.get(row[0], "")) for row in self.execute(sql)] if masks else []
            if values := ", ".join(map(repr, columns)):
                return f'SELECT * FROM (VALUES {values}) AS t("name", "type", "policy name")'
        return re.sub(rf"{_NAME} AT\(TIMESTAMP => CAST\('([^']+)' AS TIMESTAMP_TZ\)\)", as_of, sql)

    def _check(self, sql):
        if not _READS.match(sql):
            raise RefusedError("003001", "42501", "SQL access control error: Insufficient privileges.")
        tokens = tokenize(sql, "snowflake")
        for name, after in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
            is_call = name.token_type is TokenType.VAR and after.token_type is TokenType.L_PAREN
            if is_call and name.text.upper() not in FUNCTIONS:
                raise RefusedError("002140", "42601", f"SQL compilation error: Unknown function {name.text}")
        if len(sql.encode()) > 1_000_000:
            raise RefusedError("001003", "42000", "SQL compilation error: the statement is too long.")

    async def login(self, request):
        given = (await _body(request))["data"]
        if given.get("PASSWORD") != PASSWORD:
            return RefusedError("390100", "08001", "Incorrect username or password was specified.").response
        answer = json.loads((await server.login_request(request)).body)
        names = answer["data"]["sessionInfo"]
        server.sessions[answer["data"]["token"]] = self._fake.connect(names["databaseName"], names["schemaName"])
        self._parameters[answer["data"]["token"]] = given["SESSION_PARAMETERS"]
        if given["LOGIN_NAME"] == "REPAIRER":
            self._uncommitted[answer["data"]["token"]] = []
        return JSONResponse(answer)

    async def query(self, request):
        body, parameters = await _body(request), self._parameters[server.to_token(request)]
        sql, written = body["sqlText"], self._uncommitted.get(server.to_token(request))
        self.statements.append((sql, parameters))
        self.before_statement(sql)
        try:
            if "QUERY_TAG" in parameters and written is None:
                self._check(sql)
            content = json.dumps(body | {"sqlText": self._rewritten(sql)}).encode()
        except RefusedError as refused:
            return refused.response

        async def receive():
            return {"type": "http.request", "body": content}

        headers = [header for header in request.scope["headers"] if header[0] != b"content-encoding"]
        with warnings.catch_warnings(action="ignore"):
            answer = await server.query_request(Request(dict(request.scope, headers=headers), receive))
        if answer.status_code == 500:
            # fakesnow's answer to a value that a query can't handle, which the connector would retry.
            return RefusedError("100038", "22018", f"A value is not recognized in {sql}").response
        if not written and sql != "BEGIN":
            self._note_write(sql)
        elif sql in ("COMMIT", "ROLLBACK"):
            while written:
                self._note_write(written.pop(0))
        elif written is not None:
            written.append(sql)
        return answer


async def _body(request):
    body = await request.body()
    return json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body)


@contextmanager
def snowflake():
    port = free_port()
    account = Snowflake(port)
    own = [
        Route("/session/v1/login-request", account.login, methods=["POST"]),
        Route("/queries/v1/query-request", account.query, methods=["POST"]),
        Route("/telemetry/send", lambda _: JSONResponse({"success": True}), methods=["POST"]),
    ]
    with serving([*own, *server.routes], port):
        yield account
