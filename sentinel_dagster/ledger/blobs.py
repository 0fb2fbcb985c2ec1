"""Bytes that every machine must see alike, kept as memos."""

from base64 import b64decode, b64encode

from sentinel_dagster.ledger.database import Ledger
from sentinel_dagster.ledger.records import Memo


class LedgerBlobs:
    def __init__(self, ledger: Ledger, kind: str) -> None:
        self._ledger, self._kind = ledger, kind

    def read(self, name: str) -> bytes | None:
        with self._ledger.read() as tx:
            memo = tx.memos.get(kind=self._kind, subject=name)
        return b64decode(memo.facts["content"]) if memo else None

    def write(self, name: str, content: bytes | None) -> None:
        with self._ledger.write() as tx:
            if content is None:
                tx.memos.clear(kind=self._kind, subject=name)
            else:
                tx.memos.put(Memo(self._kind, name, tx.now, {"content": b64encode(content).decode()}))
