"""A Delta schema, as its log has it in JSON, in DuckDB's terms. Files may store a field under another name."""

import re
from dataclasses import replace
from typing import Any

from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.workspace.dialect import WORKSPACE, literal

DeltaField = dict[str, Any]
DeltaType = str | dict[str, Any]
_PRIMITIVES = {
    "byte": ("TINYINT", DataType(Kind.INTEGER, 3)),
    "short": ("SMALLINT", DataType(Kind.INTEGER, 5)),
    "integer": ("INTEGER", DataType(Kind.INTEGER, 10)),
    "long": ("BIGINT", DataType(Kind.INTEGER, 19)),
    "float": ("FLOAT", DataType(Kind.FLOAT)),
    "double": ("DOUBLE", DataType(Kind.DOUBLE)),
    "string": ("VARCHAR", DataType(Kind.TEXT)),
    "boolean": ("BOOLEAN", DataType(Kind.BOOLEAN)),
    "binary": ("BLOB", DataType(Kind.BINARY)),
    "date": ("DATE", DataType(Kind.DATE)),
    "timestamp": ("TIMESTAMPTZ", DataType(Kind.INSTANT)),
    "timestamp_ntz": ("TIMESTAMP", DataType(Kind.TIMESTAMP)),
}


def stored_name(field: DeltaField) -> str:
    return str(field.get("metadata", {}).get("delta.columnMapping.physicalName", field["name"]))


def field_of(field: DeltaField) -> Field:
    try:
        return WORKSPACE.field(field["name"], _data_type(field["type"]))
    except KeyError as other:
        unknown = WORKSPACE.field(field["name"], DataType(Kind.PRINTED, name=other.args[0]))
        return replace(unknown, unreadable=f"Sentinel can't compare its type, {other.args[0]}")


def _primitive(name: str) -> tuple[str, DataType]:
    if decimal := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", name):
        return name.upper(), DataType(Kind.DECIMAL, int(decimal[1]), int(decimal[2]))
    return _PRIMITIVES[name]


def _data_type(native: DeltaType) -> DataType:
    if isinstance(native, str):
        return replace(_primitive(native)[1], name=native)
    if native["type"] == "struct":
        kind, children = Kind.STRUCT, [(field["name"], field["type"]) for field in native["fields"]]
    elif native["type"] == "array":
        kind, children = Kind.LIST, [("element", native["elementType"])]
    else:
        kind, children = Kind.MAP, [("key", native["keyType"]), ("value", native["valueType"])]
    return DataType(kind, children=tuple((name, _data_type(child)) for name, child in children), name=native["type"])


def stored_type(native: DeltaType) -> str:
    if isinstance(native, str):
        return _primitive(native)[0]
    if native["type"] == "struct":
        members = (f"{WORKSPACE.quote(stored_name(field))} {stored_type(field['type'])}" for field in native["fields"])
        return f"STRUCT({', '.join(members)})"
    if native["type"] == "array":
        return f"{stored_type(native['elementType'])}[]"
    return f"MAP({stored_type(native['keyType'])}, {stored_type(native['valueType'])})"


def renamed(sql: str, native: DeltaType, depth: int = 0) -> str:
    """A value of `stored_type`, with its nested fields under the table's names for them."""
    if isinstance(native, str):
        return sql
    item = f'"sentinel:field{depth}"'
    if native["type"] == "struct":
        members = []
        for field in native["fields"]:
            value = renamed(f"struct_extract({sql}, {literal(stored_name(field))})", field["type"], depth + 1)
            members.append(f"{WORKSPACE.quote(field['name'])} := {value}")
        return f"CASE WHEN {sql} IS NOT NULL THEN struct_pack({', '.join(members)}) END"
    if native["type"] == "array":
        return f"list_transform({sql}, lambda {item}: {renamed(item, native['elementType'], depth + 1)})"
    key, value = (renamed(f"struct_extract({item}, '{p}')", native[f"{p}Type"], depth + 1) for p in ("key", "value"))
    return f"map_from_entries(list_transform(map_entries({sql}), lambda {item}: {{k: {key}, v: {value}}}))"
