"""Checksums and counts kept between scans. Losing any of it only costs time."""

import json
import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Version

_FORMAT = 1
_MOST_BYTES = 1_000_000_000
_MOST_IDLE_SECONDS = 7 * 86_400


class Blobs(Protocol):
    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes | None) -> None:
        """None removes it."""


@dataclass(frozen=True)
class Folder:
    path: Path

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.path / name).read_bytes()
        return None

    def write(self, name: str, content: bytes | None) -> None:
        if content is None:
            return (self.path / name).unlink(missing_ok=True)
        self.path.mkdir(parents=True, exist_ok=True)
        draft = self.path / f"draft-{os.urandom(12).hex()}"
        try:
            draft.write_bytes(content)
            draft.replace(self.path / name)
        finally:
            draft.unlink(missing_ok=True)


class Sealed:
    """Under authenticated encryption: damage is noticed, and a checksum can't be used to guess at a value."""

    def __init__(self, blobs: Blobs, secret: bytes) -> None:
        self.blobs = blobs
        self._cipher = AESGCM(sha256(b"sealed" + secret).digest())
        self._secret = secret

    def name(self, key: object) -> str:
        return sha256(self._secret + repr(key).encode()).hexdigest()[:40]

    def read(self, name: str) -> bytes | None:
        """Raises ValueError for a damaged one."""
        if (sealed := self.blobs.read(name)) is None:
            return None
        try:
            return zlib.decompress(self._cipher.decrypt(sealed[:12], sealed[12:], name.encode()))
        except InvalidTag:
            raise ValueError(name) from None

    def write(self, name: str, content: bytes) -> None:
        nonce = os.urandom(12)
        self.blobs.write(name, nonce + self._cipher.encrypt(nonce, zlib.compress(content, 1), name.encode()))


class Cache:
    """A key is a tuple of all that its entry depends on. One with None in it is never kept."""

    def __init__(self, folder: Path, secret: bytes) -> None:
        self.folder, self._sealed, self._pruned_at = folder, Sealed(Folder(folder), secret), 0.0

    def get(self, *key: object) -> bytes | None:
        content = None
        if None not in key:
            with suppress(OSError, ValueError):
                content = self._sealed.read(name := self._sealed.name((_FORMAT, key)))
                os.utime(self.folder / name)
        return content

    def put(self, content: bytes, *key: object) -> None:
        if None not in key:
            with suppress(OSError):
                self._sealed.write(self._sealed.name((_FORMAT, key)), content)
                if time.time() - self._pruned_at > 3600:
                    self._prune()

    def text(self, compute: Callable[[], str], *key: object) -> str:
        if (known := self.get(*key)) is not None:
            return known.decode()
        found = compute()
        self.put(found.encode(), *key)
        return found

    def version(self, name: TableName, stamp: str | None) -> Version | None:
        """The one that the table had when it last had this stamp."""
        known = self.get("proven version", name, stamp)
        return Version(*json.loads(known)) if known else None

    def put_version(self, version: Version, name: TableName, stamp: str | None) -> None:
        if isinstance(version.proof, str):
            self.put(json.dumps([version.hint, version.proof]).encode(), "proven version", name, stamp)

    def _prune(self) -> None:
        self._pruned_at, kept = time.time(), 0
        entries = [(path.stat(), path) for path in self.folder.iterdir() if path.is_file()]
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            kept += stat.st_size
            if kept > _MOST_BYTES or self._pruned_at - stat.st_mtime > _MOST_IDLE_SECONDS:
                path.unlink(missing_ok=True)
