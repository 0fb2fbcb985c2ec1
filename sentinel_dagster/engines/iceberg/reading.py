"""DuckDB's SQL that reads Iceberg data files: columns by field id, less the deleted rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from typing import Any

import pyarrow.parquet as pq
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table import Table
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField, StructType

from sentinel_dagster.engines.abilities import PART, ROW
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.dialect import numbers
from sentinel_dagster.engines.iceberg.manifests import DataPart, scope
from sentinel_dagster.engines.iceberg.schema import absent, fields_of, projected
from sentinel_dagster.engines.iceberg.stored import Stored, stored_file
from sentinel_dagster.engines.workspace.dialect import literal
from sentinel_dagster.engines.workspace.files import not_among, per_file, read_parquet, union
from sentinel_dagster.errors import SentinelError


class FileReader:
    def __init__(self, table: Table) -> None:
        self._table = table
        pairs = zip(fields_of(table.schema()), table.schema().fields, strict=True)
        self._fields = {field.sql: native for field, native in pairs if not field.unreadable}
        self._schemas: dict[str, Stored] = {}

    @cached
    def token(self) -> str:
        """Whatever decides how a file is read."""
        return sha256(
            f"{self._table.schema().as_struct().model_dump_json()}{self._table.name_mapping()}".encode()
        ).hexdigest()

    def relation(self, parts: Sequence[DataPart], *, numbered: bool) -> str:
        self._read_footers(
            file for part in parts for file in (part.entry.data_file, *(d.data_file for d in part.equality_deletes))
        )
        alike: dict[tuple[int, str], dict[int, DataPart]] = defaultdict(dict)
        for number, part in enumerate(parts):
            file = part.entry.data_file
            alike[id(self._schemas[file.file_path]), repr(self._partition_values(file))][number] = part
        selects = [self._select(group, numbered) for group in alike.values()]
        if not selects:
            nulls = [f"{absent(field)} AS {name}" for name, field in self._fields.items()]
            if numbered:
                nulls.append(f"0 AS {PART}, 0 AS {ROW}")
            selects = [f"SELECT {', '.join(nulls)} WHERE false"]
        return f"({union(selects)})"

    def _read_footers(self, files: Iterable[DataFile]) -> None:
        def footer(path: str) -> Any:
            with self._table.io.new_input(path).open() as stream:
                return pq.ParquetFile(stream).metadata.schema.to_arrow_schema()

        paths = list({file.file_path for file in files} - self._schemas.keys())
        mapping = list(self._table.name_mapping() or ()) if paths else []
        known = {stored: stored for stored in self._schemas.values()}
        distinct: dict[bytes, Stored] = {}
        with ThreadPoolExecutor(8) as pool:
            for path, schema in zip(paths, pool.map(footer, paths), strict=True):
                key = schema.remove_metadata().serialize().to_pybytes()
                if key not in distinct:
                    stored = stored_file(schema, mapping)
                    if not (stored.field_ids or mapping):
                        raise SentinelError(
                            f"The file {path} has no field ids. Set the table's `schema.name-mapping.default`."
                        )
                    distinct[key] = known.setdefault(stored, stored)
                self._schemas[path] = distinct[key]

    def _partition_values(self, file: DataFile) -> dict[int, Any]:
        """Tables migrated from Hive keep a partition's column out of its files."""
        stored = self._schemas[file.file_path]
        return {
            field.source_id: file.partition[position]
            for position, field in enumerate(self._table.specs()[file.spec_id].fields)
            if isinstance(field.transform, IdentityTransform) and field.source_id not in stored.field_ids
        }

    def _value(self, file: DataFile, field: NestedField, alias: str) -> str:
        stored = self._schemas[file.file_path]
        if (place := stored.place_of(field.field_id)) is not None:
            return projected(f"{alias}.c{place}", stored.children[place], field.field_type)
        return absent(field, self._partition_values(file).get(field.field_id))

    def _scan(self, files: Sequence[DataFile], alias: str) -> str:
        # By position, as a column's name may clash with another's or with one of the reader's own.
        names = ", ".join(f"c{position}" for position in range(len(self._schemas[files[0].file_path].children)))
        return f"{_read_parquet(files)} AS {alias}({names})"

    def _select(self, group: dict[int, DataPart], numbered: bool) -> str:
        parts = list(group.values())
        files = [part.entry.data_file for part in parts]
        values = [f"{self._value(files[0], f, 'data')} AS {name}" for name, f in self._fields.items()]
        if numbered:
            values.append(f"{per_file(map(str, group), 'data')} AS {PART}, data.file_row_number AS {ROW}")
        kept = [*self._position_deletes(parts), *self._equality_deletes(parts)]
        return f"SELECT {', '.join(values)} FROM {self._scan(files, 'data')} WHERE {' AND '.join(kept) or 'true'}"

    def _position_deletes(self, parts: Sequence[DataPart]) -> Iterator[str]:
        places = {part.entry.data_file.file_path: place for place, part in enumerate(parts)}
        selects = []
        if files := {f for part in parts for f in part.position_deletes if f.file_format == FileFormat.PARQUET}:
            paths = ", ".join(f"({literal(path)}, {place})" for path, place in places.items())
            selects.append(
                f"SELECT place, pos FROM {_read_parquet(list(files), ', union_by_name = true')} "
                f"JOIN (VALUES {paths}) AS paths(file_path, place) USING (file_path)"
            )
        for file in {f for part in parts for f in part.position_deletes if f.file_format == FileFormat.PUFFIN}:
            with self._table.io.new_input(file.file_path).open() as stream:
                vectors = deletion_vectors_from_puffin_file(PuffinFile(stream.read()))
            selects += [
                f"SELECT {places[vector.referenced_data_file]} AS place, "
                f"unnest(CAST('[{numbers(vector.to_vector().to_pylist())}]' AS BIGINT[])) AS pos"
                for vector in vectors
                if vector.referenced_data_file in places
            ]
        if selects:
            yield not_among(selects, "data")

    def _equality_deletes(self, parts: Sequence[DataPart]) -> Iterator[str]:
        alike: dict[tuple[tuple[int, ...], int, bool], dict[DataFile, int]] = defaultdict(dict)
        for delete in (delete for part in parts for delete in part.equality_deletes):
            file = delete.data_file
            kind = tuple(file.equality_ids or ()), id(self._schemas[file.file_path]), bool(scope(file, self._table))
            alike[kind][file] = delete.sequence_number or 0
        data = [part.entry.data_file for part in parts]
        for (ids, _, is_scoped), sequences in alike.items():
            files = list(sequences)
            ours = [self._member(data[0], field_id, "data") for field_id in ids]
            theirs = [self._member(files[0], field_id, "deletes") for field_id in ids]
            if not ids or not self._schemas[files[0].file_path].field_ids.issuperset(ids):
                raise SentinelError(f"The delete file {files[0].file_path} lacks its key columns. Compact the table.")
            if is_scoped:
                ours.append(per_file((literal(scope(file, self._table)) for file in data), "data"))
                theirs.append(per_file((literal(scope(file, self._table)) for file in files), "deletes"))
            columns = ", ".join(f"{value} AS e{place}" for place, value in enumerate(theirs))
            matches = " AND ".join(f"gone.e{place} IS NOT DISTINCT FROM {value}" for place, value in enumerate(ours))
            written = per_file((str(part.entry.sequence_number or 0) for part in parts), "data")
            yield (
                f"NOT EXISTS (SELECT 1 FROM (SELECT {columns}, {per_file(map(str, sequences.values()), 'deletes')} "
                f"AS sequence FROM {self._scan(files, 'deletes')}) AS gone "
                f"WHERE {matches} AND gone.sequence > {written})"
            )

    def _member(self, file: DataFile, field_id: int, alias: str) -> str:
        """A field that a delete goes by. It may sit in a struct, and may have been dropped since."""
        for schema in (self._table.schema(), *reversed(self._table.metadata.schemas)):
            if path := _path_to(field_id, schema.fields):
                value = self._value(file, path[0], alias)
                for field in path[1:]:
                    value = f"struct_extract({value}, {literal(field.name)})"
                return value
        raise SentinelError(f"A delete file goes by field {field_id}, which no schema has. Compact the table.")


def _path_to(field_id: int, fields: Sequence[NestedField]) -> list[NestedField]:
    for field in fields:
        if field.field_id == field_id:
            return [field]
        if isinstance(field.field_type, StructType) and (rest := _path_to(field_id, field.field_type.fields)):
            return [field, *rest]
    return []


def _read_parquet(files: Sequence[DataFile], options: str = "") -> str:
    return read_parquet([(file.file_path, file.file_size_in_bytes) for file in files], options)


def open_file(io: FileIO, location: str) -> Any:
    return io.new_input(location).open()
