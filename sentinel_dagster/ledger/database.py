"""Opens the ledger, keeps its format current, and runs transactions on it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from sentinel_dagster.config import Settings
from sentinel_dagster.errors import DISK_FULL, SentinelError
from sentinel_dagster.ledger.repository import Execute
from sentinel_dagster.ledger.schema import REVISION, VERSION_TABLE
from sentinel_dagster.ledger.stores import FileStore, PostgresStore
from sentinel_dagster.ledger.transaction import Transaction
from sentinel_dagster.masking import scrub
from sentinel_dagster.model import Clock
from sentinel_dagster.signing import Signer, digest


class Ledger:
    """Writers take turns, so a transaction may read, decide and write without a race."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._has_tables = False
        self.folder = settings.folder

    @property
    def exists(self) -> bool:
        """False where there is nothing to read yet, so that a look leaves no file behind."""
        return self._store.exists

    @cached_property
    def signer(self) -> Signer:
        return Signer(self.folder)

    @property
    def trusted_keys(self) -> set[str]:
        return {self.signer.public, *self._settings.policy.trusted_keys}

    @contextmanager
    def alone(self, subject: str) -> Iterator[None]:
        """Refuses while another process works on the subject. The lock ends with its process, however that ends."""
        with ExitStack() as stack:
            with self._worded():
                is_ours = stack.enter_context(self._store.lock(digest(self._settings.environment, subject)[:15]))
            if not is_ours:
                raise SentinelError(
                    f"Another process is changing or rehearsing {subject}. Wait for it.", transient=True
                )
            yield

    def read(self) -> AbstractContextManager[Transaction]:
        return self._books(write=False)

    def write(self) -> AbstractContextManager[Transaction]:
        return self._books(write=True)

    @cached_property
    def _store(self) -> FileStore | PostgresStore:
        state = self._settings.state
        return PostgresStore(state) if self._settings.is_shared else FileStore(self.folder / "ledger.db")

    @contextmanager
    def _books(self, *, write: bool) -> Iterator[Transaction]:
        with self._worded():
            if not (self._has_tables and self.exists):
                self._migrate()
            with self._store.transaction(write=write) as execute:
                # Each time, since a newer Sentinel may have migrated it while this process ran.
                _stored_format(execute)
                tx = Transaction(execute, self._settings.environment, self._clock(), lambda: self.signer)
                yield tx
                tx.seal()

    @contextmanager
    def _worded(self) -> Iterator[None]:
        store = self._store
        try:
            yield
        except (store.error, OSError, ValidationError) as error:
            cause = scrub(str(error).strip().partition("\n")[0].rstrip("."), self._settings.secrets)
            message = f"The ledger at {store.name} can't be used: {cause}. {_advice(error)}"
            raise SentinelError(message, transient=True) from None

    def _migrate(self) -> None:
        store = self._store
        with store.transaction(write=False) as execute:
            stored = _stored_format(execute) if list(execute(store.has_version, ())) else None
        if stored != REVISION:
            from alembic import command
            from alembic.config import Config
            from sqlalchemy import NullPool, create_engine
            from sqlalchemy.exc import DBAPIError

            engine = create_engine(store.url, creator=store.connect, poolclass=NullPool)
            try:
                with engine.connect() as connection:
                    connection.exec_driver_sql(store.begin_writing)
                    config = Config(attributes={"connection": connection})
                    folder = str(Path(__file__).with_name("migrations"))
                    config.set_main_option("script_location", folder.replace("%", "%%"))
                    command.upgrade(config, "head")
                    connection.commit()
            except DBAPIError as error:
                raise error.orig or error from None
        self._has_tables = True


def _stored_format(execute: Execute) -> str:
    stored = max((str(number) for (number,) in execute(f"SELECT version_num FROM {VERSION_TABLE}", ())), default="")
    if stored > REVISION:
        raise SentinelError(f"The ledger has format {stored}, and this Sentinel reads {REVISION}. Upgrade Sentinel.")
    return stored


def _advice(error: Exception) -> str:
    code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or getattr(error, "errno", None)
    if code in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "53100", *DISK_FULL):
        return "Free some space on its disk, and try again. It is as it was before this step."
    if code in ("SQLITE_CORRUPT", "SQLITE_NOTADB") or isinstance(error, ValidationError):
        return "It is damaged: restore it from a backup."
    if code in ("SQLITE_BUSY", "55P03"):
        return "Another process has been writing to it for minutes. Stop that one."
    if type(error).__module__.startswith("psycopg") and (not code or str(code).startswith(("08", "57P", "25P03"))):
        return "Check that its server is up, and `state` in sentinel.yaml. A step is recorded whole or not at all."
    return "Check `state` in sentinel.yaml."
