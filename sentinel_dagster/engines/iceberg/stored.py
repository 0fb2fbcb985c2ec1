"""Which of a table's fields a Parquet file has. An imported file may have others too, of any type."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from pyiceberg.table.name_mapping import MappedField

_UNMAPPED = MappedField.model_validate({"names": []})


class Stored(NamedTuple):
    """A file, one of its columns, or a part of one."""

    name: str
    field_id: int | None
    """None for one that the table does not know."""
    children: tuple["Stored", ...]
    primitive: pa.DataType | None

    @property
    def field_ids(self) -> set[int]:
        """Of all that it holds."""
        own = {child.field_id for child in self.children if child.field_id is not None}
        return own.union(*(child.field_ids for child in self.children))

    def place_of(self, field_id: int) -> int | None:
        return next((place for place, child in enumerate(self.children) if child.field_id == field_id), None)


def stored_file(schema: pa.Schema, mapping: Sequence[MappedField]) -> Stored:
    return Stored("", None, tuple(_stored(field, field.name, mapping) for field in schema), None)


def _stored(field: pa.Field, name: str, mapping: Sequence[MappedField]) -> Stored:
    """By the id that the file gives it, or else by the table's name mapping."""
    mapped = next((each for each in mapping if name in each.names), _UNMAPPED)
    written = (field.metadata or {}).get(b"PARQUET:field_id")
    field_id = int(written) if written else mapped.field_id
    members: list[tuple[str, pa.Field]] = []
    if pa.types.is_map(field.type):
        members = [("key", field.type.key_field), ("value", field.type.item_field)]
    elif pa.types.is_struct(field.type):
        members = [(member.name, member) for member in field.type]
    elif pa.types.is_nested(field.type):
        members = [("element", field.type.value_field)]
    children = tuple(_stored(member, role, mapped.fields) for role, member in members)
    return Stored(field.name, field_id, children, None if members else field.type)
