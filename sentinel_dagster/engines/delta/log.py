"""One table's transaction log: its versions, their files, and what each commit did."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from deltalake.fs import DeltaStorageHandler
from pyarrow import fs, parquet

from sentinel_dagster.engines.abilities import CountedCommit, Part, TableHistory
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.delta.schema import DeltaField, stored_name
from sentinel_dagster.engines.workspace.files import is_remote
from sentinel_dagster.errors import SentinelError

_MOST_COMMITS = 50
_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"}
_KNOWN_FEATURES |= {"typeWidening-preview", "vacuumProtocolCheck", "variantType", "variantType-preview"}


@contextmanager
def translated(subject: object) -> Iterator[None]:
    try:
        yield
    except (DeltaError, OSError, pa.ArrowException, json.JSONDecodeError) as error:
        reason = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:300]
        if re.search(r"pars|json", f"{type(error)}{reason}", re.IGNORECASE):
            reason = "its log is damaged"  # The message may quote a file's least and greatest values.
        raise SentinelError(
            f"{subject} can't be read: {reason.rstrip('.')}. Check the connection's path and storage_options.",
            transient=isinstance(error, OSError),
        ) from None


def file_system(location: str, options: Mapping[str, str]) -> fs.FileSystem:
    """Its paths start at that location."""
    if is_remote(location):
        return fs.PyFileSystem(DeltaStorageHandler(location, dict(options)))
    return fs.SubTreeFileSystem(location.removeprefix("file://"), fs.LocalFileSystem())


@dataclass(frozen=True)
class DeltaFile(Part):
    location: str = ""
    action: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The log's entry that added it."""


class Log:
    def __init__(self, location: str, options: Mapping[str, str]) -> None:
        self.location, self._options = location, dict(options)

    @cached
    def _files(self) -> fs.FileSystem:
        return file_system(self.location, self._options)

    def load(self, version: int | None = None) -> DeltaTable:
        loaded = DeltaTable(self.location, version, self._options)
        if unknown := set(loaded.protocol().reader_features or ()) - _KNOWN_FEATURES:
            raise SentinelError(f"The Delta table {self.location} uses {min(unknown)}, which Sentinel can't read.")
        return loaded

    def open(self, location: str) -> pa.NativeFile:
        if not is_remote(location):
            return pa.OSFile(location.removeprefix("file://"))
        if not location.startswith(f"{self.location}/"):  # A shallow clone's.
            folder, _, name = location.rpartition("/")
            return file_system(folder, self._options).open_input_file(name)
        return self._files.open_input_file(location.removeprefix(f"{self.location}/"))

    def located(self, path: str) -> str:
        """The log has paths as URIs, which may be relative."""
        return unquote(path) if re.match(r"[\w+]+:/|/", path) else f"{self.location}/{unquote(path)}"

    def files(self, loaded: DeltaTable, schema_token: str) -> list[DeltaFile]:
        found = []
        for action in pa.table(loaded.get_add_actions()).to_pylist():
            location, deleted = self.located(action["path"]), action.get("deletion_vector")
            if (rows := action["num_records"]) is None:
                with self.open(location) as stream:
                    rows = parquet.read_metadata(stream).num_rows
            facts = [location, action["size_bytes"], action["modification_time"], action.get("partition"), deleted]
            rows -= deleted["cardinality"] if deleted else 0
            found.append(DeltaFile(repr([schema_token, *facts]), rows, location, action))
        return found

    def actions(self, version: int) -> list[dict[str, Any]] | None:
        """None where that commit has been cleaned up."""
        try:
            with self._files.open_input_stream(f"_delta_log/{version:020}.json") as stream:
                return [json.loads(line) for line in stream.read().splitlines() if line.strip()]
        except FileNotFoundError:
            return None

    def time_of(self, version: int, actions: list[dict[str, Any]]) -> datetime:
        info: dict[str, Any] = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
        if milliseconds := info.get("inCommitTimestamp") or info.get("timestamp"):
            return datetime.fromtimestamp(milliseconds / 1000, UTC)
        written: datetime = self._files.get_file_info(f"_delta_log/{version:020}.json").mtime
        return written

    def history(self, newest: int) -> TableHistory:
        """The latest commits, replayed over the version before them, as a removal need not count its rows."""
        recent = {n: found for n in range(max(newest - _MOST_COMMITS, 0), newest + 1) if (found := self.actions(n))}
        first = min(recent, default=newest)
        start = self.load(first)
        rows, fields = {file.location: file.rows for file in self.files(start, "")}, fields_in(start)
        commits, changes, changed_at = list[CountedCommit](), list[tuple[str, str, str]](), None
        if 0 in recent and (total := sum(rows.values())):
            commits.append(CountedCommit("0", self.time_of(0, recent[0]), "append", total, 0, total))
        for version, actions in sorted(recent.items())[1:]:
            at = self.time_of(version, actions)
            removed, added = ([each[kind] for each in actions if kind in each] for kind in ("remove", "add"))
            deleted = sum(rows.pop(self.located(file["path"]), 0) for file in removed)
            rows |= (new := {self.located(file["path"]): _rows_added(file) for file in added})
            if operation := operation_of(actions):
                commits.append(
                    CountedCommit(str(version), at, operation, sum(new.values()), deleted, sum(rows.values()))
                )
                changed_at = None
            for metadata in (each["metaData"] for each in actions if "metaData" in each):
                before, fields = fields, json.loads(metadata["schemaString"])["fields"]
                if altered := list(_schema_changes(before, fields)):
                    changes, changed_at = changes + altered, None if operation else at
        return TableHistory(tuple(commits[::-1]), 0 in recent, (), None, tuple(changes), changed_at)


def fields_in(loaded: DeltaTable) -> list[DeltaField]:
    return list(json.loads(loaded.schema().to_json())["fields"])


def operation_of(actions: list[dict[str, Any]]) -> str | None:
    """In Iceberg's words. None for a commit that touches no file."""
    files = [(kind, each[kind]) for each in actions for kind in ("add", "remove") if kind in each]
    kinds = {kind for kind, file in files if file.get("dataChange", True)}
    if not kinds:
        return "replace" if files else None
    return "overwrite" if len(kinds) == 2 else "append" if "add" in kinds else "delete"


def _rows_added(file: Mapping[str, Any]) -> int:
    written = json.loads(file.get("stats") or "{}").get("numRecords", 0)
    return int(written - (file.get("deletionVector") or {}).get("cardinality", 0))


def _schema_changes(before: list[DeltaField], after: list[DeltaField]) -> Iterator[tuple[str, str, str]]:
    old, new = ({stored_name(each): each for each in fields} for fields in (before, after))
    for stored, was in old.items():
        if stored not in new:
            yield was["name"], "dropped", ""
        elif new[stored]["name"] != was["name"]:
            yield was["name"], "renamed", new[stored]["name"]
        elif _type_name(new[stored]) != _type_name(was):
            yield was["name"], "retyped", _type_name(new[stored])
    yield from ((each["name"], "added", _type_name(each)) for stored, each in new.items() if stored not in old)


def _type_name(of: DeltaField) -> str:
    return str(of["type"] if isinstance(of["type"], str) else of["type"]["type"])
