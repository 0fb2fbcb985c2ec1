"""An account's tables and views, with every state that each table has had. Their rows are in fakesnow's DuckDB."""

import json
import re
import struct
import time
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count

import duckdb
import sqlglot
from sqlglot import exp

from tests.standins.snowflake.wire import NAME, RefusedError, parts, quoted

_WRITE = re.compile(
    r"(?P<verb>create|drop|alter|insert|update|delete|merge|truncate)\s+(?P<how>(?:or replace|transient|temporary|"
    r"secure|iceberg|dynamic|overwrite|into|from|table|view|schema|database|if (?:not )?exists)\s+)*"
    + f"(?P<name>{NAME})",
    re.IGNORECASE,
)
_TYPES = {
    **dict.fromkeys(["BIGINT", "INTEGER", "HUGEINT", "SMALLINT", "TINYINT", "UBIGINT"], "NUMBER(38,0)"),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMP_NS"], "TIMESTAMP_NTZ(9)"),
    **dict.fromkeys(["DOUBLE", "FLOAT"], "FLOAT"),
    "VARCHAR": "VARCHAR(16777216)",
    "BLOB": "BINARY(8388608)",
    "JSON": "VARIANT",
    "TIME": "TIME(9)",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMP_TZ(9)",
}


def now():
    return time.time_ns() // 10**6 * 10**6


@dataclass
class Stored:
    path: tuple
    created_on: int = field(default_factory=now)
    flags: set = field(default_factory=set)
    """Of "view", "secure", "iceberg" and "dynamic"."""
    columns: dict = field(default_factory=dict)
    declared: dict = field(default_factory=dict)
    """The types of columns that DuckDB holds as another."""
    rows: int = 0
    states: dict = field(default_factory=dict)
    """The DuckDB table that holds it as of each commit."""
    tracked_since: int | None = None
    reads: list = field(default_factory=list)
    query: str = ""
    data_timestamp: int | None = None

    @property
    def name(self):
        return self.path[-1]

    @property
    def bytes(self):
        return self.rows * len(self.columns) * 8


class Storage:
    def __init__(self, duck):
        self.duck, self.objects, self.schemas, self._numbers = duck, {}, {("SHOP", "PUBLIC")}, count()
        duck.execute("SET GLOBAL autoinstall_known_extensions = false; ATTACH ':memory:' AS past")
        duck.execute("CREATE MACRO past.md5_lower64(text) AS ('0x' || substr(md5(text), 17))::UBIGINT")
        duck.execute("CREATE MACRO past.exact_sum(number) AS sum(number)")
        duck.create_function("printed_json", _printed, ["VARCHAR", "VARCHAR"], "VARCHAR")

    def token(self, table):
        below = (self.token(self.objects[path]) for path in table.reads if path in self.objects)
        return max(table.states or below, default=table.created_on)

    def as_of(self, table, moment):
        if not (earlier := [at for at in table.states if at <= moment]):
            raise RefusedError("000707", "02000", f"Time travel data is not available for table {table.name}.")
        return table.states[earlier[-1]]

    def changes(self, table, start, end):
        """A DuckDB table of them, and its size in bytes."""
        if table.tracked_since is None or start < table.tracked_since:
            message = (
                f"Change tracking is not enabled or has been missing for the time range requested on '{table.name}'."
            )
            raise RefusedError("091930", "22000", message)
        old, new, name = self.as_of(table, start), self.as_of(table, end), f"PAST.MAIN.T{next(self._numbers)}"
        came, went = f"(FROM {new} EXCEPT ALL FROM {old})", f"(FROM {old} EXCEPT ALL FROM {new})"
        both = f"""SELECT *, 'INSERT' AS "METADATA$ACTION" FROM {came} UNION ALL SELECT *, 'DELETE' FROM {went}"""
        [(rows,)] = self.duck.execute(f"CREATE TABLE {name} AS {both}").fetchall()
        return name, rows * len(table.columns) * 8

    def target(self, sql, namespace):
        """What a statement does, the words before the name, and the path that it writes to."""
        if not (found := _WRITE.match(sql)):
            return None
        words = set(sql[found.end("verb") : found.start("name")].lower().split())
        size, name = 1 if "database" in words else 2 if "schema" in words else 3, parts(found["name"])
        return found["verb"].lower(), words, (*namespace[: size - len(name)], *name)

    def note(self, sql, namespace):
        """After a statement has committed."""
        if not (target := self.target(sql, namespace)):
            return
        verb, words, path = target
        if len(path) < 3:
            if verb == "drop" or "replace" in words:
                self.objects = {key: each for key, each in self.objects.items() if key[: len(path)] != path}
                self.schemas = {each for each in self.schemas if each[: len(path)] != path}
            if verb == "create":
                self.schemas.add(path if len(path) == 2 else (*path, "PUBLIC"))
        elif verb == "drop":
            self.objects.pop(path, None)
        elif verb != "create" or "exists" not in words or path not in self.objects:
            if verb == "create":
                self.objects[path] = Stored(path, flags=words & {"view", "secure", "iceberg", "dynamic"})
            if "view" in words and verb == "create":
                named = (parts(each.sql("snowflake")) for each in _tables_in(sql))
                self.objects[path].reads = [(*namespace[: 3 - len(name)], *name) for name in named]
            if path in self.objects:
                self.commit(self.objects[path])

    def commit(self, table):
        try:
            described = self.duck.execute(f"DESCRIBE {quoted(*table.path)}").fetchall()
        except duckdb.CatalogException:
            return
        table.columns = {name: _TYPES.get(kind, kind.replace("DECIMAL", "NUMBER")) for name, kind, *_ in described}
        if "view" not in table.flags:
            name = f"PAST.MAIN.T{next(self._numbers)}"
            [(table.rows,)] = self.duck.execute(f"CREATE TABLE {name} AS FROM {quoted(*table.path)}").fetchall()
            table.states[now()] = name
        time.sleep(0.002)


def _tables_in(sql):
    query = sqlglot.parse_one(sql, "snowflake").expression
    return [
        exp.table_(each.this, each.args.get("db"), each.args.get("catalog"))
        for each in query.find_all(exp.Table)
        if each.name
    ]


def point(text):
    """A point in (extended) well-known binary."""
    srid, x, y = re.fullmatch(r"(?:SRID=(\d+);)?POINT\((\S+) (\S+)\)", text).groups()
    head = struct.pack("<BII", 1, 0x20000001, int(srid)) if srid else struct.pack("<BI", 1, 1)
    return head + struct.pack("<dd", float(x), float(y))


def _printed(time_format, text):
    """A VARIANT as Snowflake prints it. A number with an exponent is a double, and the text "TIME ..." is a time."""

    def number(written):
        return _Raw(f"{float(written):.15e}" if "e" in written.lower() else format(Decimal(written), "f"))

    def written(value):
        if isinstance(value, dict):
            return "{" + ",".join(f"{written(key)}:{written(value[key])}" for key in sorted(value)) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(written, value)) + "]"
        if isinstance(value, str) and value.startswith("TIME "):
            value = value[5:] if "FF" in time_format else value[5:13]
        return value if isinstance(value, _Raw) else json.dumps(value, ensure_ascii=False)

    return written(json.loads(text, parse_float=number))


class _Raw(str):
    pass
