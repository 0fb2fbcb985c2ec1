"""MySQL's column types, from a table's definition or from a result."""

import re
from dataclasses import replace
from typing import Any

from pymysql.constants import FIELD_TYPE, FLAG

from sentinel_dagster.engines.datatypes import DataType, Kind

_DIGITS = {"tinyint": 3, "smallint": 5, "mediumint": 8, "int": 10, "bigint": 19, "year": 4}
_KINDS = {
    **{name: Kind(name) for name in ("float", "double", "date", "time", "json")},
    **dict.fromkeys(["char", "varchar", "tinytext", "text", "mediumtext", "longtext"], Kind.TEXT),
    **dict.fromkeys(["enum", "set", "uuid", "inet4", "inet6"], Kind.PRINTED),
    "datetime": Kind.TIMESTAMP,
    "timestamp": Kind.INSTANT,
}
_OF_RESULTS = {
    **{getattr(FIELD_TYPE, name.upper()): name for name in ("float", "double", "date", "time", "json", "year")},
    **{getattr(FIELD_TYPE, name.upper()): name for name in ("datetime", "timestamp", "bit")},
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
}
_BINARY_CHARSET = 63


def data_type(spelled: str) -> DataType:
    """Whatever is not known here is compared by its bytes, as blobs and geometries are."""
    name, sizes = re.split(r"[ (]", spelled)[0].lower(), [int(size) for size in re.findall(r"\d+", spelled)]
    if name == "decimal":
        found = DataType(Kind.DECIMAL if sizes[0] <= 38 else Kind.NUMERIC, sizes[0], sizes[1])
    elif (name == "bigint" and "unsigned" in spelled) or (name == "bit" and sizes == [64]):
        found = DataType(Kind.DECIMAL, 20)
    elif name in _DIGITS or name == "bit":
        found = DataType(
            Kind.INTEGER, _DIGITS.get(name, 19), may_be_boolean=name in ("tinyint", "bit") and sizes == [1]
        )
    else:
        found = DataType(_KINDS.get(name, Kind.BINARY))
    return replace(found, name=spelled)


def of_result(column: Any) -> DataType:
    """`column` is the driver's description of it."""
    is_unsigned = bool(column.flags & FLAG.UNSIGNED)
    if column.type_code == FIELD_TYPE.NEWDECIMAL:
        return data_type(f"decimal({column.length - bool(column.scale) - (not is_unsigned)},{column.scale})")
    if name := _OF_RESULTS.get(column.type_code):
        return data_type(f"{name}({column.length}){' unsigned' * is_unsigned}")
    return data_type("blob" if column.charsetnr == _BINARY_CHARSET else "text")
