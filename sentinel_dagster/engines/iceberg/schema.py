"""Iceberg's types in DuckDB, and how a file written under an older schema is read under today's."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.iceberg.stored import Stored
from sentinel_dagster.engines.workspace.dialect import WORKSPACE, literal

_PRIMITIVES: dict[type, tuple[str, DataType]] = {
    types.BooleanType: ("BOOLEAN", DataType(Kind.BOOLEAN)),
    types.IntegerType: ("INTEGER", DataType(Kind.INTEGER, 10)),
    types.LongType: ("BIGINT", DataType(Kind.INTEGER, 19)),
    types.FloatType: ("FLOAT", DataType(Kind.FLOAT)),
    types.DoubleType: ("DOUBLE", DataType(Kind.DOUBLE)),
    types.DateType: ("DATE", DataType(Kind.DATE)),
    types.TimeType: ("TIME", DataType(Kind.TIME)),
    types.TimestampType: ("TIMESTAMP", DataType(Kind.TIMESTAMP)),
    types.TimestamptzType: ("TIMESTAMPTZ", DataType(Kind.INSTANT)),
    types.TimestampNanoType: ("TIMESTAMP_NS", DataType(Kind.TIMESTAMP, scale=9)),
    types.TimestamptzNanoType: ("TIMESTAMPTZ_NS", DataType(Kind.INSTANT, scale=9)),
    types.StringType: ("VARCHAR", DataType(Kind.TEXT)),
    types.UnknownType: ("VARCHAR", DataType(Kind.TEXT)),
    types.UUIDType: ("UUID", DataType(Kind.PRINTED)),
    types.FixedType: ("BLOB", DataType(Kind.BINARY)),
    types.BinaryType: ("BLOB", DataType(Kind.BINARY)),
}


class _OtherType(types.PrimitiveType):
    """A type of Iceberg's specification that pyiceberg can't parse, and would refuse the whole table for."""

    root: str

    def __str__(self) -> str:
        return self.root


def _with_other_types(given: Any) -> Any:
    if isinstance(given, dict):
        return given | {part: _with_other_types(given[part]) for part in ("element", "key", "value") if part in given}
    if isinstance(given, str) and re.fullmatch(r"variant|geo(metry|graphy)\([^'\"]*\)", given):
        return _OtherType.model_construct(given)
    return given


def _init_field(self: NestedField, *arguments: Any, **data: Any) -> None:
    if "type" in data:
        data["type"] = _with_other_types(data["type"])
    _plain_init(self, *arguments, **data)


# Every catalog parses metadata by itself, and none has a hook. This changes only what would have been an error.
_plain_init = NestedField.__init__
NestedField.__init__ = _init_field  # type: ignore[method-assign]


def fields_of(schema: Schema) -> tuple[Field, ...]:
    fields, taken = [], set()
    for field in schema.fields:
        # DuckDB can't tell apart two names that differ only in case.
        sql = f"{field.name}:{field.field_id}" if field.name.lower() in taken else field.name
        taken.add(field.name.lower())
        try:
            data_type, why = _data_type(field.field_type), ""
        except KeyError:
            data_type = DataType(Kind.PRINTED, name=str(field.field_type))
            why = f"Sentinel can't compare its type, {field.field_type}"
        fields.append(Field(field.name, data_type, WORKSPACE.quote(sql), why))
    return tuple(fields)


def _primitive(native: IcebergType) -> tuple[str, DataType]:
    if isinstance(native, types.DecimalType):
        return f"DECIMAL({native.precision}, {native.scale})", DataType(Kind.DECIMAL, native.precision, native.scale)
    return _PRIMITIVES[type(native)]


def _data_type(native: IcebergType) -> DataType:
    match native:
        case StructType():
            kind, children = Kind.STRUCT, [(field.name, field.field_type) for field in native.fields]
        case ListType():
            kind, children = Kind.LIST, [("element", native.element_type)]
        case MapType():
            kind, children = Kind.MAP, [("key", native.key_type), ("value", native.value_type)]
        case _:
            return replace(_primitive(native)[1], name=str(native))
    return DataType(kind, children=tuple((name, _data_type(child)) for name, child in children), name=kind.value)


def sql_type(native: IcebergType) -> str:
    match native:
        case StructType():
            return f"STRUCT({', '.join(f'{WORKSPACE.quote(f.name)} {sql_type(f.field_type)}' for f in native.fields)})"
        case ListType():
            return f"{sql_type(native.element_type)}[]"
        case MapType():
            return f"MAP({sql_type(native.key_type)}, {sql_type(native.value_type)})"
    return _primitive(native)[0]


def projected(sql: str, stored: Stored, wanted: IcebergType, depth: int = 0) -> str:
    """A stored value as today's type. Nested fields go by their ids, as columns do."""
    item = f'"sentinel:field{depth}"'
    match wanted:
        case StructType() if stored.children:
            members = []
            for field in wanted.fields:
                value = absent(field)
                if (place := stored.place_of(field.field_id)) is not None:
                    member = f"struct_extract_at({sql}, {place + 1})"
                    value = projected(member, stored.children[place], field.field_type, depth + 1)
                members.append(f"{WORKSPACE.quote(field.name)} := {value}")
            return f"CASE WHEN {sql} IS NOT NULL THEN struct_pack({', '.join(members)}) END"
        case ListType() if stored.children:
            element = projected(item, stored.children[0], wanted.element_type, depth + 1)
            return f"list_transform({sql}, lambda {item}: {element})"
        case MapType() if stored.children:
            key = projected(f"struct_extract({item}, 'key')", stored.children[0], wanted.key_type, depth + 1)
            value = projected(f"struct_extract({item}, 'value')", stored.children[-1], wanted.value_type, depth + 1)
            return f"map_from_entries(list_transform(map_entries({sql}), lambda {item}: {{k: {key}, v: {value}}}))"
        case types.TimestampType() | types.TimestamptzType() if isinstance(stored.primitive, pa.TimestampType):
            if stored.primitive.unit == "ns":
                # A cast would round.
                sql = f"make_timestamp(epoch_us({f'CAST({sql} AS TIMESTAMP_NS)' if stored.primitive.tz else sql}))"
    return f"CAST({sql} AS {sql_type(wanted)})"


def absent(field: NestedField, partition_value: Any = None) -> str:
    """The value of a field that a file lacks: its partition's, or the default it was added with, or NULL."""
    value, native = field.initial_default if partition_value is None else partition_value, field.field_type
    if value is None:
        sql = "NULL"
    elif isinstance(native, types.UUIDType) and isinstance(value, bytes):
        sql = literal(str(UUID(bytes=value)))
    elif isinstance(value, bytes):
        sql = f"unhex('{value.hex()}')"
    elif isinstance(value, int) and isinstance(native, types.DateType):
        sql = f"DATE '1970-01-01' + {value}"
    elif isinstance(value, int) and isinstance(native, types.TimestampNanoType | types.TimestamptzNanoType):
        sql = f"make_timestamp_ns({value})"
    elif isinstance(value, int) and isinstance(native, types.TimeType | types.TimestampType | types.TimestamptzType):
        sql = f"make_timestamp({value})"
    else:
        sql = literal(format(value, "f") if isinstance(value, Decimal) else str(value))
    return f"CAST({sql} AS {sql_type(native)})"
