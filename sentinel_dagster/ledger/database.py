"""Opens the ledger, keeps its format current, and reads it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import Lock

from pydantic import ValidationError

from sentinel_dagster.config import Settings
from sentinel_dagster.errors import DISK_FULL, SentinelError
from sentinel_dagster.ledger.repository import Access, Execute
from sentinel_dagster.ledger.stores import VERSION_TABLE, FileStore, PostgresStore
from sentinel_dagster.ledger.transaction import SEQUENCE, Transaction
from sentinel_dagster.masking import scrub
from sentinel_dagster.model import Clock
from sentinel_dagster.signing import Signer, digest

REVISION = "0003"
"""The newest migration. Kept here so that opening an up-to-date ledger need not import Alembic."""
_MIGRATING = Lock()
"""Alembic keeps its context in global variables."""


class LedgerError(SentinelError):
    """The ledger itself can't be used, so no check shows red for it."""


class Ledger:
    """Safe to share between threads. Making one opens nothing."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings, self.clock, self.folder = settings, clock, settings.folder
        self._is_open = False

    @property
    def exists(self) -> bool:
        """False where there is nothing to read yet, so that a look leaves no file behind."""
        return self._store.exists or self._marker.exists()

    @cached_property
    def signer(self) -> Signer:
        return Signer(self.folder)

    @property
    def trusted_keys(self) -> set[str]:
        return {self.signer.public, *self._settings.policy.trusted_keys}

    def read(self) -> AbstractContextManager[Transaction]:
        return self._transaction("read")

    @cached_property
    def _store(self) -> FileStore | PostgresStore:
        state = self._settings.state
        return PostgresStore(state) if self._settings.is_shared else FileStore(self.folder / "ledger.db")

    @cached_property
    def _marker(self) -> Path:
        """A file that says that this machine has used the ledger. It tells an emptied ledger from a new one."""
        return self.folder / f"ledger-{digest(self._store.identity, self._settings.environment)[:12]}.used"

    @contextmanager
    def _transaction(self, access: Access) -> Iterator[Transaction]:
        with self._errors_explained():
            if not (self._is_open and self._store.exists):
                self._open()
            with self._store.transaction(write=access != "read") as execute:
                # Each time, since it may have been migrated or emptied while this process ran.
                _stored_format(execute)
                tx = self._on(execute, access)
                if not tx.counters.count(name=SEQUENCE):
                    raise self._emptied()
                yield tx
                tx.seal()

    def _on(self, execute: Execute, access: Access) -> Transaction:
        return Transaction(execute, self._settings.environment, access, self.clock(), lambda: self.signer)

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        store = self._store
        try:
            yield
        except (store.error, OSError, ValidationError) as error:
            self._is_open = False
            cause = scrub(str(error).strip().partition("\n")[0].rstrip("."), self._settings.secrets)
            message = f"The ledger at {store.name} can't be used: {cause}. {_advice(error)}"
            raise LedgerError(message, transient=True) from None

    def _emptied(self) -> LedgerError:
        self._is_open = False
        return LedgerError(
            f"The ledger at {self._store.name} is empty or gone, though it was in use, so its holds are lost. "
            f"Restore it from a backup. To start again without them, delete {self._marker}.",
            transient=True,
        )

    def _open(self) -> None:
        # The marker first: another process that is creating the ledger makes it last.
        was_used, store = self._marker.exists(), self._store
        with store.transaction(write=False) as execute:
            stored = _stored_format(execute) if list(execute(store.has_version, ())) else ""
            is_started = stored == REVISION and self._on(execute, "read").counters.count(name=SEQUENCE)
        if was_used and not is_started and stored in ("", REVISION):
            raise self._emptied()
        if stored != REVISION:
            self._migrate()
        if not is_started:
            with store.transaction(write=True) as execute:
                self._on(execute, "write").next_sequence()
        if not was_used:
            with suppress(OSError):  # With a ledger on Postgres, the folder may be read-only.
                self.folder.mkdir(parents=True, exist_ok=True)
                self._marker.touch()
        self._is_open = True

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.exc import DBAPIError

        engine = create_engine(self._store.url, creator=self._store.connect, poolclass=NullPool)
        try:
            with _MIGRATING, engine.connect() as connection:
                connection.exec_driver_sql(self._store.begin_writing)
                config = Config(attributes={"connection": connection})
                folder = str(Path(__file__).with_name("migrations"))
                config.set_main_option("script_location", folder.replace("%", "%%"))
                command.upgrade(config, "head")
                connection.commit()
        except DBAPIError as error:
            raise error.orig or error from None


def _stored_format(execute: Execute) -> str:
    stored = max((str(number) for (number,) in execute(f"SELECT version_num FROM {VERSION_TABLE}", ())), default="")
    if stored > REVISION:
        raise LedgerError(f"The ledger has format {stored}, and this Sentinel reads {REVISION}. Upgrade Sentinel.")
    return stored


def _advice(error: Exception) -> str:
    code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or getattr(error, "errno", None)
    if code in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "53100", *DISK_FULL):
        return "Free some space on its disk, and try again. It is as it was before this step."
    if code in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "42P01") or isinstance(error, ValidationError):
        return "It is damaged: restore it from a backup."
    if code in ("SQLITE_BUSY", "55P03"):
        return "Another process has been writing to it for minutes. Stop that one."
    if type(error).__module__.startswith("psycopg") and (not code or str(code).startswith(("08", "57P", "25P03"))):
        return "Check that its server is up, and `state` in sentinel.yaml. A step is recorded whole or not at all."
    return "Check `state` in sentinel.yaml."
