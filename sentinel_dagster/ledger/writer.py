"""Writing to the ledger, and the locks that processes take turns by."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta

from sentinel_dagster.ledger.database import Ledger
from sentinel_dagster.ledger.records import Blob, TaskRun
from sentinel_dagster.ledger.transaction import Transaction
from sentinel_dagster.signing import digest


class WritableLedger(Ledger):
    """Writers take turns, so a transaction may read, decide and write without a race."""

    def write(self) -> AbstractContextManager[Transaction]:
        return self._transaction("write")

    def record(self) -> AbstractContextManager[Transaction]:
        """For the Recorder alone: it may write findings, holds and builds too."""
        return self._transaction("record")

    @contextmanager
    def lock(self, subject: str, wait: timedelta = timedelta(0), *, shared: bool = False) -> Iterator[bool]:
        """Gives False if another process or thread has it. A lock ends with its process, however that ends."""
        name = digest(self._settings.environment, subject)[:15]
        with ExitStack() as stack:
            with self._errors_explained():
                is_ours = stack.enter_context(self._store.lock(name, wait.total_seconds(), shared=shared))
            yield is_ours

    def is_due(self, task: str, every: timedelta) -> bool:
        """For periodic work, which is done by whichever process comes to it."""
        with self.read() as tx:
            last = tx.task_runs.get(task=task)
            return last is None or tx.now - last.at >= every

    def note_done(self, task: str) -> None:
        with self.write() as tx:
            tx.task_runs.put(TaskRun(task, tx.now))


class LedgerBlobs:
    """Bytes that every machine must see alike."""

    def __init__(self, ledger: WritableLedger) -> None:
        self._ledger = ledger

    def read(self, name: str) -> bytes | None:
        with self._ledger.read() as tx:
            blob = tx.blobs.get(name=name)
        return b64decode(blob.content) if blob else None

    def write(self, name: str, content: bytes | None) -> None:
        with self._ledger.write() as tx:
            if content is None:
                tx.blobs.clear(name=name)
            else:
                tx.blobs.put(Blob(name, b64encode(content).decode()))
