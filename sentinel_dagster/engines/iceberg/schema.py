"""Iceberg's types in DuckDB, and how a file written under an older schema is read under today's."""

from dataclasses import replace
from decimal import Decimal
from typing import Any
from uuid import UUID

from pyiceberg import types
from pyiceberg.schema import Schema
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.workspace.dialect import WORKSPACE, literal
from sentinel_dagster.errors import SentinelError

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


def fields_of(schema: Schema) -> tuple[Field, ...]:
    fields, taken = [], set()
    for field in schema.fields:
        # DuckDB can't tell apart two names that differ only in case.
        sql = f"{field.name}:{field.field_id}" if field.name.lower() in taken else field.name
        taken.add(field.name.lower())
        fields.append(Field(field.name, _data_type(field.field_type), WORKSPACE.quote(sql)))
    return tuple(fields)


def _primitive(native: IcebergType) -> tuple[str, DataType]:
    if isinstance(native, types.DecimalType):
        return f"DECIMAL({native.precision}, {native.scale})", DataType(Kind.DECIMAL, native.precision, native.scale)
    if type(native) not in _PRIMITIVES:
        raise SentinelError(f"Sentinel can't read Iceberg's type {native}. Compare the table through another engine.")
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


def projected(sql: str, stored: IcebergType, wanted: IcebergType, depth: int = 0) -> str:
    """A stored value as today's type. Nested fields go by their ids, as columns do."""
    item = f'"sentinel:field{depth}"'
    match stored, wanted:
        case StructType(), StructType():
            places = {field.field_id: (place, field.field_type) for place, field in enumerate(stored.fields, 1)}
            members = []
            for field in wanted.fields:
                value = absent(field)
                if field.field_id in places:
                    place, old = places[field.field_id]
                    value = projected(f"struct_extract_at({sql}, {place})", old, field.field_type, depth + 1)
                members.append(f"{WORKSPACE.quote(field.name)} := {value}")
            return f"CASE WHEN {sql} IS NOT NULL THEN struct_pack({', '.join(members)}) END"
        case ListType(), ListType():
            element = projected(item, stored.element_type, wanted.element_type, depth + 1)
            return f"list_transform({sql}, lambda {item}: {element})"
        case MapType(), MapType():
            key = projected(f"struct_extract({item}, 'key')", stored.key_type, wanted.key_type, depth + 1)
            value = projected(f"struct_extract({item}, 'value')", stored.value_type, wanted.value_type, depth + 1)
            return f"map_from_entries(list_transform(map_entries({sql}), lambda {item}: {{k: {key}, v: {value}}}))"
        case types.TimestampNanoType() | types.TimestamptzNanoType(), types.TimestampType() | types.TimestamptzType():
            sql = f"make_timestamp(epoch_us({sql}))"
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
