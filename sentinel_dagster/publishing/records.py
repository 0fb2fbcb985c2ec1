"""What the ledger knows of a published table. States are those of `engines.states`."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import TypeAdapter

from sentinel_dagster.ledger import Transaction
from sentinel_dagster.ledger.records import Blob
from sentinel_dagster.model import blob_prefix


@dataclass(frozen=True)
class Served:
    """One state that Sentinel gave the table, or that a person let it take over."""

    state: str
    of_copy: str | None = None
    """The copy's own, which differs between engines. None for a state that was never checked."""
    checked_at: datetime | None = None
    """The latest scan that it passed."""
    behind_since: datetime | None = None
    """When the source first had a change that it lacks."""
    round: int = 0
    """The same for the tables of a group that were written together, and greater for later ones."""


@dataclass(frozen=True)
class Publication:
    table: str
    current: Served | None = None
    previous: Served | None = None
    pending: Served | None = None
    """Noted before a write, whose process may be killed. The table's own state then tells whether it went through."""
    withdrawn: str | None = None
    """The state of the copy that a person rolled back, which is not published again."""
    empty_since: datetime | None = None
    """Since when each scan has found the copy to pass with no rows."""

    def as_of(self, state: str | None) -> "Publication":
        """Given the table's state, or None if it does not exist. `current` is None if the table is not Sentinel's."""
        if self.pending and state == self.pending.state:
            return Publication(self.table, self.pending, self.current, None, self.withdrawn)
        if self.current and state == self.current.state:
            return Publication(self.table, self.current, self.previous, None, self.withdrawn, self.empty_since)
        return Publication(self.table, withdrawn=self.withdrawn)


_JSON = TypeAdapter(Publication)


def read(tx: Transaction, check: str, table: str) -> Publication:
    blob = tx.blobs.get(name=_name(check))
    found = _JSON.validate_json(blob.content) if blob else None
    return found if found and found.table == table else Publication(table)


def write(tx: Transaction, check: str, publication: Publication) -> None:
    tx.blobs.put(Blob(_name(check), _JSON.dump_json(publication).decode()))


def _name(check: str) -> str:
    return f"{blob_prefix(check)}publication"
