"""Sends literal values of every type through Sentinel's own SQL, and compares what comes back with known answers."""

import json
from decimal import Decimal
from hashlib import md5
from typing import Any, Literal, NamedTuple

from sentinel_dagster.engines.datatypes import DataType, Family, Form, Kind, common
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.snowflake.dialect import SnowflakeDialect, literal
from sentinel_dagster.engines.snowflake.session import SnowflakeSession
from sentinel_dagster.engines.snowflake.types import base_name, data_type

Outcome = Literal["passed", "wrong hash", "wrong value"]
SUMS = "sums"
"""Stands beside the types, for the arithmetic that all of them need."""


class KnownValue(NamedTuple):
    type: str
    sql: str
    text: str | None
    """What is hashed."""
    form: Form | None = None
    value: float | None = None
    """What is fetched, where that is not `text`."""


def _cast(type_name: str, written: str, text: str, form: Form | None = None) -> KnownValue:
    return KnownValue(type_name, f"CAST({literal(written)} AS {type_name})", text, form)


def _float(written: str, text: str, form: Form | None = None) -> KnownValue:
    return _cast("FLOAT", written, text, form)._replace(value=float(written))


_POINT = "000000000000f03f0000000000000040"
_TEXT = "Aé 🙂,%\\' "
CASES = (
    _cast("NUMBER(38,0)", "-922337203685477580", "-922337203685477580"),
    _cast("NUMBER(38,4)", "1234567890123456789012345678901234.5000", "1234567890123456789012345678901234.5"),
    _cast("NUMBER(5,2)", "-0.50", "-0.5"),
    _cast("NUMBER(5,2)", "100.00", "100"),
    _cast("DECFLOAT", "-1234567890123456789012345678901.25", "-1234567890123456789012345678901.25"),
    _float("0.1", "7205759403792794p-3"),
    _float("-1e300", "-6724873095247260p997"),
    _float("0.1", "7205759511166976p-3", Form(DataType(Kind.FLOAT))),
    _float("-0.0", "0"),
    _float("NaN", "nan"),
    _float("-inf", "-inf"),
    _cast("VARCHAR", _TEXT, _TEXT),
    _cast("VARCHAR", "", ""),
    KnownValue("VARCHAR", "CAST(NULL AS VARCHAR)", None),
    _cast("BOOLEAN", "true", "true"),
    _cast("DATE", "1969-12-31", "-86400000000"),
    _cast("TIMESTAMP_NTZ", "2026-01-02 03:04:05.678901", "1767323045678901"),
    _cast("TIMESTAMP_NTZ", "1969-12-31 23:59:59.999999", "-1000", Form(DataType(Kind.TIMESTAMP), tick=1_000)),
    _cast("TIMESTAMP_TZ", "2026-01-02 08:34:05.678901+05:30", "1767323045678901"),
    _cast("TIMESTAMP_LTZ", "2026-01-02 03:04:05.678901+00:00", "1767323045678901"),
    _cast("TIME", "23:59:59.000001", "86399000001"),
    KnownValue("BINARY", "TO_BINARY('00FF', 'HEX')", "00ff"),
    KnownValue(
        "VARIANT",
        """PARSE_JSON('{"b": [1, null, "x"], "a": 1.234567890123e-7}')""",
        '{"a":1.234567890123e-7,"b":[1,null,"x"]}',
    ),
    KnownValue("OBJECT", "OBJECT_CONSTRUCT('t', CAST('20:57:01.123456' AS TIME))", '{"t":"20:57:01.123456"}'),
    KnownValue("ARRAY", "ARRAY_CONSTRUCT(1, 2)", "[1,2]"),
    KnownValue("MAP", """CAST(PARSE_JSON('{"k": 1}') AS MAP(VARCHAR, NUMBER))""", '{"k":1}'),
    KnownValue("VECTOR", "CAST(ARRAY_CONSTRUCT(1.5, -2.25) AS VECTOR(FLOAT, 2))", "[1.5,-2.25]"),
    KnownValue("GEOGRAPHY", "TO_GEOGRAPHY('POINT(1 2)')", f"0101000000{_POINT}"),
    KnownValue("GEOMETRY", "TO_GEOMETRY('SRID=4326;POINT(1 2)')", f"0101000020e6100000{_POINT}"),
    _cast("UUID", "0b7e5a3c-1f2d-4c6b-9a8e-7d5c3b1a2f40", "0b7e5a3c-1f2d-4c6b-9a8e-7d5c3b1a2f40"),
)


def run(session: SnowflakeSession) -> dict[str, str]:
    """Each type's worst outcome. It takes two statements, once for each login, and reads no table."""
    if session.self_test is None:
        dialect = session.dialect
        queries = [_queries(dialect, case) for case in CASES]
        arithmetic = _arithmetic(dialect)
        # First, so that a role that can run no query at all gets Snowflake's own error.
        with session.execute(f"SELECT {', '.join(arithmetic)}") as cursor:
            adds_up = list(cursor.fetchone()) == list(arithmetic.values())
        answers = session.values([*dict.fromkeys(sql for pair in queries for sql in pair)])
        outcomes: dict[str, str] = {SUMS: "passed" if adds_up else "wrong value"}
        for case, (exported, hashed) in zip(CASES, queries, strict=True):
            is_answered = exported in answers and hashed in answers
            outcome = _outcome(case, answers[exported], answers[hashed]) if is_answered else "wrong value"
            name = base_name(case.type)
            outcomes[name] = max(outcome, outcomes.get(name, outcome))
        session.self_test = outcomes
    return session.self_test


def _queries(dialect: SnowflakeDialect, case: KnownValue) -> tuple[str, str]:
    own = data_type(case.type)
    term = Term(case.sql, own, case.form or Form(common(own, own)))
    exported = dialect.export(term) if case.value is not None else dialect.plain(term)
    return exported, dialect.md5(dialect.row_text([term]))


def _arithmetic(dialect: SnowflakeDialect) -> dict[str, int]:
    large = 2**60 - 1
    rows = " UNION ALL ".join(f"SELECT {large - number} AS n" for number in range(20))
    total = dialect.cast(f"{dialect.total('n')} % {2**62}", "BIGINT")
    chosen = dialect.among("n", [large, large - 19, *range(100)])
    return {
        f"(SELECT {total} FROM ({rows}) AS numbers)": sum(large - number for number in range(20)) % 2**62,
        f"(SELECT COUNT(*) FROM ({rows}) AS numbers WHERE {chosen})": 2,
    }


def _outcome(case: KnownValue, exported: Any, hashed: Any) -> Outcome:
    own, text = data_type(case.type), case.text
    if case.value is not None:
        is_right = isinstance(exported, float) and repr(exported + 0.0) == repr(case.value + 0.0)
    elif text and (own.family is Family.NESTED or own.has_exponent):
        # Any spelling will do, as fetched values of these types are spelled anew.
        is_right, text = _parsed(exported) == _parsed(text), exported
    else:
        is_right = exported == text
    if not is_right:
        return "wrong value"
    if text is not None and own.family in (Family.TEXT, Family.NESTED):
        text = "=" + text.replace("%", "%%").replace(",", "%.")
    row = f"row,{'~' if text is None else text}".encode()
    return "passed" if hashed == int(md5(row, usedforsecurity=False).hexdigest()[-15:], 16) else "wrong hash"


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text, parse_float=Decimal)
    except (TypeError, ValueError):
        return None
