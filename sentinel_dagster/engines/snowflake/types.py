"""Snowflake's column types as Sentinel's."""

import re

from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE

_KINDS = {
    **dict.fromkeys(["NUMBER", "INTEGER"], Kind.DECIMAL),
    **dict.fromkeys(["FLOAT", "REAL"], Kind.DOUBLE),
    **dict.fromkeys(["VARCHAR", "TEXT"], Kind.TEXT),
    **dict.fromkeys(["TIMESTAMP_TZ", "TIMESTAMP_LTZ"], Kind.INSTANT),
    **dict.fromkeys(["VARIANT", "OBJECT", "ARRAY", "MAP", "VECTOR"], Kind.JSON),
    **dict.fromkeys(["BINARY", "GEOGRAPHY", "GEOMETRY"], Kind.BINARY),
    **{name: Kind[name] for name in ("BOOLEAN", "DATE", "TIME")},
    "TIMESTAMP_NTZ": Kind.TIMESTAMP,
    "DECFLOAT": Kind.NUMERIC,
}
_SYNONYMS = {"INTEGER": "NUMBER", "REAL": "FLOAT", "TEXT": "VARCHAR"}


def base_name(spelled: str) -> str:
    """NUMBER, for NUMBER(10,2)."""
    name = spelled.partition("(")[0].split()[0]
    return _SYNONYMS.get(name, name)


def data_type(spelled: str) -> DataType:
    kind = _KINDS.get(base_name(spelled), Kind.PRINTED)
    precision, scale = map(int, re.findall(r"\d+", spelled) or (38, 0)) if kind is Kind.DECIMAL else (0, 0)
    return DataType(kind, precision, scale, name=spelled, has_exponent=kind is Kind.NUMERIC)


def field(name: str, type_name: str, precision: int | None = None, scale: int | None = None) -> Field:
    spelled = f"NUMBER({precision or 38},{scale or 0})" if type_name in ("NUMBER", "FIXED") else type_name
    return SNOWFLAKE.field(name, data_type(spelled))
