"""One account: its logins, and each statement from its request to its answer."""

import asyncio
import gzip
import json
import re
import warnings
from dataclasses import dataclass, field
from datetime import datetime
from importlib import import_module

import jwt
from fakesnow.instance import FakeSnow
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.standins.snowflake import metadata, rules
from tests.standins.snowflake.storage import Storage, now, point
from tests.standins.snowflake.wire import NAME, RefusedError, done, missing, parts, quoted

# `fakesnow.server` is also the name of a function.
server = import_module("fakesnow.server")

PASSWORD = "correct-horse-battery"
_MOMENT = r"\(TIMESTAMP => CAST\('([^']+)' AS TIMESTAMP_TZ\)\)"
_FULL_NAME = r'(?:"(?:[^"]|"")+"\.){2}"(?:[^"]|"")+"'
_HISTORY = re.compile(rf"({_FULL_NAME})( CHANGES\(INFORMATION => DEFAULT\))? AT{_MOMENT}(?: END{_MOMENT})?")
_NO_HISTORY = {
    "query": "user_name, query_type, execution_status, start_time",
    "task": "name, kind, state, query_start_time",
}
_SELF_TESTS = {}
"""Each login sends the same one, which takes fakesnow a second."""
# Snowflake's SQL that fakesnow lacks, as SQL that it has.
_SPELLINGS = {
    r"MD5_NUMBER_LOWER64\(": "past.main.md5_lower64(",
    r'(?i)\bSUM\((?=[\w"]+\)(?! over))': "past.main.exact_sum(",
    r"\b(ST_ASE?WKB)\(": "(",
    r"TO_GEO(?:GRAPHY|METRY)\('([^']*)'\)": lambda found: f"TO_BINARY('{point(found[1]).hex()}', 'HEX')",
    r" AS (DECFLOAT|UUID)\)": " AS VARCHAR)",
    r" AS (VECTOR\(FLOAT, \d+\)|MAP\(VARCHAR, NUMBER\))\)": " AS VARIANT)",
    r"^(CREATE .*?)(?:ICEBERG )?(TABLE .*) CLONE ": r"\1\2 AS SELECT * FROM ",
    r"(?is)^(create [^.]*?)(?:secure|iceberg|dynamic) ": r"\1",
    r"(?i)^create or replace (?=database)": "CREATE ",
    r"(?i)^alter iceberg ": "ALTER ",
    r"(?i)\s+(COPY GRANTS|CHANGE_TRACKING = TRUE|(CATALOG|EXTERNAL_VOLUME|TARGET_LAG|WAREHOUSE) = ('[^']*'|\w+))": "",
}


@dataclass(eq=False)
class Session:
    user: str
    role: str
    parameters: dict
    connection: object
    uncommitted: list = field(default_factory=list)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Threads may share a session, and not its DuckDB cursor."""

    @property
    def namespace(self):
        return self.connection.database, self.connection.schema

    @property
    def only_reads(self):
        return "QUERY_TAG" in self.parameters and "REPAIR" not in self.user + self.role


@dataclass
class Statement:
    sql: str
    session: Session
    needs_warehouse: bool
    id: str = ""
    bytes: int = 0
    tables: list = field(default_factory=list)
    """Those whose rows it read, and not just their changes."""


class Snowflake:
    """In the options below, a table is named in capitals and by its last part, such as "ORDERS".

    A session with a query tag is one of Sentinel's. Unless its user or role has REPAIR in its name, it may neither
    write nor call any function outside `rules.FUNCTIONS`.
    """

    def __init__(self, port):
        arguments = {"host": "127.0.0.1", "port": port, "protocol": "http", "disable_ocsp_checks": True}
        self.port = port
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
        self.public_key = None
        """Of every user."""
        self.log, self.logins = [], []
        self.shares = set()
        self.without_token = set()
        self.masking_policies = {}
        """By table and column."""
        self.row_policies = {}
        self.tags = {}
        """By table and column. As in Snowflake, neither DESCRIBE nor GET_DDL shows one that is inherited."""
        self.most_shown = 10_000
        self.before_statement = lambda sql: None
        """It may return other SQL to run."""
        self._fake, self._sessions = FakeSnow(), {}
        self._owner = Session("OWNER", "", {}, self._fake.connect("SHOP", "PUBLIC"))
        self.storage = Storage(self._fake.duck_conn.cursor())
        self.grants = rules.Grants(self.storage)

    def execute(self, sql):
        """Run Snowflake SQL as the tables' owner."""
        if self._runs_by_itself(self._owner, sql):
            return []
        with warnings.catch_warnings(action="ignore"):
            rows = self._owner.connection.cursor().execute(self._for_fakesnow(self._owner, sql)).fetchall()
        self._committed(self._owner, sql)
        return rows

    def load(self, table, select, rows=None, **declared):
        """Make a table in SHOP.PUBLIC from DuckDB's SQL, which is faster. It may read the Arrow table `rows`."""
        if rows is not None:
            self.storage.duck.register("rows", rows)
        self.storage.duck.execute(f"CREATE OR REPLACE TABLE {(name := quoted('SHOP', 'PUBLIC', table))} AS {select}")
        self._committed(self._owner, f"CREATE TABLE {name}")
        self.storage.objects["SHOP", "PUBLIC", table].declared = declared

    @property
    def sql(self):
        return [statement.sql for statement in self.log]

    def end_sessions(self):
        self._sessions.clear()

    def find(self, session, name):
        table = self.storage.objects.get((*session.namespace[: 3 - len(name)], *name))
        if not (table and self.grants.allow(session, table)):
            raise missing(".".join(name))
        return table

    def with_history(self, session, sql, statement=None):
        """The SQL with a table of DuckDB's for each use of time travel or CHANGES."""

        def stored(found):
            table = self.find(session, parts(found[1]))
            moments = [round(datetime.fromisoformat(at).timestamp() * 1000) * 10**6 for at in found.groups()[2:] if at]
            if table.name in self.shares:
                raise RefusedError("000707", "02000", f"Time travel data is not available for table {table.name}.")
            name, size = (
                self.storage.changes(table, *moments)
                if found[2]
                else (self.storage.as_of(table, *moments), table.bytes)
            )
            if statement:
                statement.bytes += size
                statement.tables += [] if found[2] else [table.name]
            return name

        sql = _HISTORY.sub(stored, sql)
        for name in re.findall(rf"FROM ({_FULL_NAME})", sql) if statement and rules.READS.match(sql) else ():
            table = self.find(session, parts(name))
            statement.bytes += table.bytes
            statement.tables.append(table.name)
        return sql

    def _runs_by_itself(self, session, sql):
        if found := re.fullmatch(rf"ALTER TABLE ({NAME}) SET CHANGE_TRACKING = TRUE", sql, re.IGNORECASE):
            self.find(session, parts(found[1])).tracked_since = now()
            return True
        if found := re.fullmatch(rf"ALTER DYNAMIC TABLE ({NAME}) REFRESH", sql, re.IGNORECASE):
            table, name = self.find(session, parts(found[1])), found[1]
            table.data_timestamp = now()
            self._owner.connection.cursor().execute(f"INSERT OVERWRITE INTO {name} {table.query}")
            self.before_statement("the commit of a refresh")
            self.storage.commit(table)
            return True
        return self.grants.run(sql) or bool(re.match(r"ALTER SESSION", sql, re.IGNORECASE))

    def _for_fakesnow(self, session, sql, statement=None):
        if target := self.storage.target(sql, session.namespace):
            if target[0] == "create" and {"replace", "database"} <= target[1]:
                self.storage.duck.execute(f"DETACH DATABASE IF EXISTS {quoted(*target[2])}")
            cloned = re.search(rf" CLONE ({NAME})", sql)
            if cloned and parts(cloned[1])[-1] in self.shares:
                raise RefusedError("003541", "42501", "Cannot clone from a table that was imported from a share.")
            rules.check_write(
                sql, target[0], self.storage.objects.get(target[2]), cloned and self.find(session, parts(cloned[1]))
            )
        sql = self.with_history(session, sql, statement)
        for pattern, spelled in _SPELLINGS.items():
            sql = re.sub(pattern, spelled, sql)
        sql = sql.replace("TO_JSON(", f"printed_json('{session.parameters.get('TIME_OUTPUT_FORMAT', 'HH24:MI:SS')}', ")
        # Without MONITOR, these show only one's own statements, and a reader has written nothing.
        for view, columns in _NO_HISTORY.items():
            no_rows = "SELECT '', '', '', CURRENT_TIMESTAMP(), '', '' WHERE FALSE"
            empty = f"(SELECT * FROM ({no_rows}) t({columns}, query_text, error_message))"
            sql = re.sub(rf"TABLE\(SNOWFLAKE.INFORMATION_SCHEMA.{view}_history\(.*?RESULT_LIMIT => \d+\)\)", empty, sql)
        return re.sub(r"INFORMATION_SCHEMA(?=\.(ENABLED_ROLES|TABLE_PRIVILEGES))", "PUBLIC", sql)

    def _committed(self, session, sql):
        target = self.storage.target(sql, session.namespace)
        before = target and self.storage.objects.get(target[2])
        self.storage.note(sql, session.namespace)
        if target and target[0] == "create" and (table := self.storage.objects.get(target[2])):
            if before and "COPY GRANTS" in sql.upper():
                self.grants.copy(before, table)
            table.tracked_since = table.created_on if "CHANGE_TRACKING = TRUE" in sql.upper() else table.tracked_since
            if "dynamic" in table.flags:
                table.query, table.data_timestamp = re.split(r"(?i) as ", sql, maxsplit=1)[1], table.created_on

    async def login(self, request):
        given = (await _body(request))["data"]
        self.logins.append(given["LOGIN_NAME"])
        if not self._is_authentic(given):
            return RefusedError("390100", "08001", "Incorrect username or password was specified.").response
        answer = json.loads((await server.login_request(request)).body)
        names, token = answer["data"]["sessionInfo"], answer["data"]["token"]
        if not any(database == names["databaseName"] for database, _ in self.storage.schemas):
            names |= {"databaseName": None, "schemaName": None}
        server.sessions[token] = self._fake.connect(names["databaseName"], names["schemaName"])
        role = request.query_params.get("roleName", "").upper()
        self._sessions[token] = Session(given["LOGIN_NAME"], role, given["SESSION_PARAMETERS"], server.sessions[token])
        return JSONResponse(answer)

    def _is_authentic(self, given):
        if given.get("AUTHENTICATOR") != "SNOWFLAKE_JWT":
            return given.get("PASSWORD") == PASSWORD
        try:
            return bool(self.public_key and jwt.decode(given["TOKEN"], self.public_key, ["RS256"]))
        except jwt.InvalidTokenError:
            return False

    async def query(self, request):
        if not (session := self._sessions.get(server.to_token(request))):
            return RefusedError("390114", "08001", "Authentication token has expired.").response
        body = await _body(request)
        sql = re.sub(r"(?s)^(\s|/\*.*?\*/|--[^\n]*\n)+|(\s|;|/\*[^*]*\*/)+$", "", body["sqlText"])
        self.log.append(
            statement := Statement(sql, session, rules.needs_warehouse(sql) and not body.get("describeOnly"))
        )
        sql = changed if isinstance(changed := self.before_statement(sql), str) else sql
        try:
            if session.only_reads:
                rules.check_reader(sql)
            async with session.turn:
                data = self._answer(session, sql) or await self._run(request, body, statement, sql)
        except RefusedError as refused:
            return refused.response
        statement.id = data["queryId"]
        return JSONResponse({"data": data, "success": True})

    def _answer(self, session, sql):
        for pattern, handler in metadata.ANSWERS:
            if found := pattern.fullmatch(" ".join(sql.split()) if "\n" in sql else sql):
                return handler(self, session, found)
        return done() if self._runs_by_itself(session, sql) else None

    async def _run(self, request, body, statement, sql):
        session = statement.session
        is_self_test = "TO_GEOGRAPHY" in sql and (key := (sql, session.parameters.get("TIME_OUTPUT_FORMAT")))
        if is_self_test and key in _SELF_TESTS:
            return _SELF_TESTS[key]
        content = json.dumps(body | {"sqlText": self._for_fakesnow(session, sql, statement)}).encode()

        async def receive():
            return {"type": "http.request", "body": content}

        headers = [header for header in request.scope["headers"] if header[0] != b"content-encoding"]
        with warnings.catch_warnings(action="ignore"):
            response = await server.query_request(Request(dict(request.scope, headers=headers), receive))
        answer = json.loads(response.body)
        if response.status_code == 500:
            # fakesnow's answer to a value that a query can't handle, which the connector would retry.
            raise RefusedError("100038", "22018", f"A value is not recognized in {sql}")
        if not answer["success"]:
            raise RefusedError(answer["code"], answer["data"]["sqlState"], answer["message"])
        if is_self_test:
            _SELF_TESTS[key] = answer["data"]
        if sql.upper() == "BEGIN" or session.uncommitted:
            session.uncommitted.append(sql)
        else:
            self._committed(session, sql)
        while sql.upper() in ("COMMIT", "ROLLBACK") and session.uncommitted:
            self._committed(session, session.uncommitted.pop(0))
        return answer["data"]


async def _body(request):
    body = await request.body()
    return json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body)
