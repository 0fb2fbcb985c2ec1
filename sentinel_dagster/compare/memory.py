"""Where the baseline of one copy is kept between scans."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from sentinel_dagster.compare.baseline import Baseline
from sentinel_dagster.compare.cache import Blobs, Folder, Sealed
from sentinel_dagster.config import Settings
from sentinel_dagster.model import blob_prefix


class Memory:
    def __init__(self, settings: Settings, name: str, blobs: Blobs | None, secret: bytes) -> None:
        """Make it before the tables are opened, so that `last` is older than what they show."""
        self._folder = Sealed(Folder(settings.folder / "extras"), secret)
        self._store = Sealed(blobs, secret) if blobs else self._folder
        copy = settings.copies[name]
        self._identity = (settings.environment, name, str(copy.source), str(copy.target))
        self._name = blob_prefix(name) + self._store.name(self._identity)[:16]
        self.last = Baseline.read(self._store, self._name)

    def keep(self, baseline: Baseline) -> None:
        if not (self.last and self.last.summary == baseline.summary):
            baseline.write(self._store, self._name)

    def extra_since(self) -> datetime | None:
        """Before ledger format 0003, only extra rows were remembered. This is when the oldest was first seen."""
        for store in (self._store, self._folder):
            with suppress(ValueError):
                if content := store.read(store.name(self._identity)):
                    since = np.frombuffer(content, [("id", "<u8"), ("since", "<f8")])["since"]
                    return datetime.fromtimestamp(since.min(), UTC)
        return None
