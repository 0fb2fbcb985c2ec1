"""Asks tables for their versions. For one in a local file that was asked before, no engine is loaded."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property

from sentinel_dagster.compare.cache import Cache
from sentinel_dagster.compare.result import Versions
from sentinel_dagster.config import CopySettings, Settings, TableName
from sentinel_dagster.config.sources import SourceSettings
from sentinel_dagster.engines import Connectors, Table, Version
from sentinel_dagster.errors import SentinelError, unexpected
from sentinel_dagster.masking import load_salt, scrub
from sentinel_dagster.model import Unknown

# The path of a data file spells out its partition's values.
_PARTITION_FOLDER = re.compile(r"(?<=/)([^/=\s]+)=[^/\s]*(?=/)")


class VersionReader:
    """Long-lived, and so the owner of the connectors and the cache that comparisons use too. Threads may share it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.connectors = Connectors(settings)

    def pinning(self, *tables: Table) -> "VersionReader":
        _ = self.cache  # so that both share it
        pinned = copy(self)
        pinned.connectors = self.connectors.pinning(*tables)
        return pinned

    def of(self, options: CopySettings | SourceSettings) -> Versions:
        """As of now. The proofs cover the two tables. Only a scan's own say whether the copy's SQL reads more."""
        tables = dict.fromkeys(options.ends)
        found: dict[TableName, Version] = {}
        for connection in dict.fromkeys(name.connection for name in tables):
            own = [name for name in tables if name.connection == connection]
            found |= self.remembered(connection, own)
            if rest := [name for name in own if name not in found]:
                with self.translated(), self.connectors[connection].connected():
                    told = self.connectors[connection].versions(rest)
                    found |= {name: told.get(name) or self.read(name) for name in rest}
        return Versions.of(*(found[table] for table in options.ends))

    def remembered(self, connection: str, names: Iterable[TableName]) -> dict[TableName, Version]:
        stamps = self.settings.connections[connection].stamps(self.settings.root, names)
        return {name: known for name, stamp in stamps.items() if (known := self.cache.version(name, stamp))}

    def read(self, name: TableName, *, is_poll: bool = False) -> Version:
        """A poll does without a server's proof, which may take further statements that are billed."""
        from sentinel_dagster.compare.fingerprint import version_of
        from sentinel_dagster.engines.workspace.dialect import WORKSPACE

        with self.translated(), self.connectors.open(name) as table:
            if is_poll and self.connectors[name.connection].dialect is not WORKSPACE:
                return Version(table.version, Unknown(f"A poll doesn't ask {name.connection} for a proof."))
            return version_of(table, self.cache)

    @cached_property
    def secret(self) -> bytes:
        try:
            return load_salt(self.settings.folder)
        except SentinelError:
            return secrets.token_bytes(32)  # nothing can be kept in that folder anyway

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.settings.folder / "cache", self.secret)

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Any failure as a SentinelError that holds no secret and no cell."""
        try:
            yield
        except SentinelError as error:
            message = _PARTITION_FOLDER.sub(r"\1=*", scrub(str(error), self.settings.secrets))
            raise SentinelError(message, transient=error.transient) from None
        except Exception as error:
            if os.environ.get("SENTINEL_DEBUG"):
                raise
            raise SentinelError(unexpected("The comparison", error)) from None
