"""Tables in Hadoop's layout, which has no catalog: WAREHOUSE/namespace/table/metadata/vN.metadata.json."""

import re
from collections.abc import Iterator
from contextlib import suppress

from pyarrow.fs import FileSelector, FileType
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.io import FileIO, load_file_io
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier

from sentinel_dagster.errors import SentinelError

_NUMBERED = re.compile(r"v(\d+)(?:\.gz)?\.metadata\.json")


class FolderCatalog(NoopCatalog):
    """Only reads."""

    def load_table(self, identifier: str | Identifier) -> Table:
        folder = f"{self._location(identifier)}/metadata"
        io = load_file_io(self.properties, folder)
        # A writer updates the hint after its commit, and may fail to.
        version = self._hint(io, folder)
        if not (location := _metadata_file(io, folder, version)):
            version = self._last_listed(identifier)
            location = _metadata_file(io, folder, version)
        while location and (newer := _metadata_file(io, folder, version + 1)):
            location, version = newer, version + 1
        if not location:
            raise NoSuchTableError(identifier)
        metadata = FromInputFile.table_metadata(io.new_input(location))
        return Table(self.identifier_to_tuple(identifier), metadata, location, io, self)

    def list_namespaces(self, namespace: str | Identifier = ()) -> list[Identifier]:
        return [each for each in self._children(namespace, FileType.Directory) if not self._last_listed(each)]

    def list_tables(self, namespace: str | Identifier) -> list[Identifier]:
        return [each for each in self._children(namespace, FileType.Directory) if self._last_listed(each)]

    def _location(self, identifier: str | Identifier) -> str:
        return "/".join([self.properties["warehouse"].rstrip("/"), *self.identifier_to_tuple(identifier)])

    def _children(self, parent: str | Identifier, kind: FileType) -> Iterator[Identifier]:
        io = PyArrowFileIO(self.properties)
        scheme, host, path = io.parse_location(self._location(parent))
        selector = FileSelector(path, allow_not_found=bool(parent))
        for found in io.fs_by_scheme(scheme, host).get_file_info(selector):
            if found.type == kind:
                yield *self.identifier_to_tuple(parent), found.base_name

    def _last_listed(self, table: str | Identifier) -> int:
        files = self._children((*self.identifier_to_tuple(table), "metadata"), FileType.File)
        return max((int(found[1]) for file in files if (found := _NUMBERED.fullmatch(file[-1]))), default=0)

    def _hint(self, io: FileIO, folder: str) -> int:
        with suppress(FileNotFoundError, ValueError), io.new_input(f"{folder}/version-hint.text").open() as stream:
            return int(stream.read())
        return 0


def is_numbered(table: Table) -> bool:
    return bool(_NUMBERED.fullmatch(table.metadata_location.rpartition("/")[2]))


def refuse_if_frozen(table: Table) -> None:
    """A catalog in which such a table was registered never hears of its later commits."""
    folder, _, file = table.metadata_location.rpartition("/")
    if isinstance(table.catalog, FolderCatalog) or not (found := _NUMBERED.fullmatch(file)):
        return
    if _metadata_file(table.io, folder, int(found[1]) + 1):
        raise SentinelError(
            f"The catalog has {'.'.join(table.name())} as of {file}, and its folder has later commits. "
            "Read it through a connection with `catalog_type: hadoop` and its `warehouse`."
        )


def _metadata_file(io: FileIO, folder: str, version: int) -> str | None:
    locations = (f"{folder}/v{version}{compression}.metadata.json" for compression in ("", ".gz"))
    return next((location for location in locations if io.new_input(location).exists()), None)
