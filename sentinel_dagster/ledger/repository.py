"""The records of one type, and all the SQL that reads and writes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Generic, Literal, Protocol, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")
Execute = Callable[[str, Sequence[object]], Iterable[Any]]
"""Runs a statement that has `?` for each value, and gives its rows."""
Access = Literal["read", "write", "record"]
"""`record` is the Recorder's, and alone may write the tables that holds are decided from."""


class TransactionState(Protocol):
    execute: Execute
    environment: str
    access: Access


class LedgerTable(Generic[T]):
    """Declares a table, as an attribute of `Transaction`. Its columns are `environment`, the fields that records are
    looked up by, and `record`, which is the whole record as JSON."""

    def __init__(self, kind: type[T], key: str, indexed: str = "", *, recorded: bool = False) -> None:
        self.kind: type = kind
        self.key, self.indexed = tuple(key.split()), tuple(indexed.split())
        self.writers = ("record",) if recorded else ("write", "record")

    def __set_name__(self, _owner: type, name: str) -> None:
        self.name = f"sentinel_{name}"

    def __get__(self, tx: TransactionState, _owner: type) -> "Repository[T]":
        return Repository(self, tx)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _listed(columns: Iterable[str], form: str = '"{}"') -> str:
    return ", ".join(map(form.format, columns))


class Repository(Generic[T]):
    """Keyword arguments pick records by their key or an indexed field. Only those names ever enter a statement."""

    def __init__(self, table: LedgerTable[T], tx: TransactionState) -> None:
        self._table, self._tx, self._execute = table, tx, tx.execute
        self._key, self._fields = table.key, tuple(dict.fromkeys([*table.key, *table.indexed]))

    def all(self, **fields: str) -> list[T]:
        return [self.parse(record) for (record,) in self.rows("record", **fields)]

    def get(self, **fields: str) -> T | None:
        where, values = self._where(fields)
        found = list(self._execute(f"SELECT record {where} LIMIT 1", values))
        return self.parse(found[0][0]) if found else None

    def page(self, order: str, size: int, skip: int = 0, **fields: str) -> list[T]:
        """`order` is a key or an indexed field, with a minus sign for the greatest first."""
        by = f"ORDER BY {self._column(order.removeprefix('-'))} {'DESC' if order.startswith('-') else 'ASC'}"
        where, values = self._where(fields)
        if skip:
            # The keys first, so that no skipped record is read.
            key = _listed(self._key)
            inner = f"SELECT {key} {where} {by} LIMIT {size:d} OFFSET {skip:d}"
            where, values = f"{self._where({})[0]} AND ({key}) IN ({inner})", [self._tx.environment, *values]
        return [self.parse(record) for (record,) in self._execute(f"SELECT record {where} {by} LIMIT {size:d}", values)]

    def last(self, **fields: str) -> T | None:
        return next(iter(self.page(f"-{self._key[-1]}", 1, 0, **fields)), None)

    def count(self, **fields: str) -> int:
        where, values = self._where(fields)
        [(count,)] = self._execute(f"SELECT count(*) {where}", values)
        return int(count)

    def keys(self) -> list[str]:
        """The first part of each key, without reading the records."""
        return [key for (key,) in self.rows(self._key[0])]

    def rows(self, *columns: str, **fields: str) -> Iterable[Any]:
        """Columns as they are stored, in the order of the key."""
        where, values = self._where(fields)
        selected = ", ".join(map(self._column, columns))
        return self._execute(f"SELECT {selected} {where} ORDER BY {_listed(self._key)}", values)

    def parse(self, record: str) -> T:
        found: T = _adapter(self._table.kind).validate_json(record)
        return found

    def put(self, record: T) -> None:
        columns, stored = (*self._fields, "record"), _adapter(self._table.kind).dump_json(record).decode()
        changes = _listed(columns[len(self._key) :], '"{0}" = excluded."{0}"')
        self._change(
            f"INSERT INTO {self._table.name} (environment, {_listed(columns)}) VALUES (?, {_listed(columns, '?')}) "
            f"ON CONFLICT (environment, {_listed(self._key)}) DO UPDATE SET {changes}",
            [self._tx.environment, *(getattr(record, name) for name in self._fields), stored],
        )

    def remove(self, record: T) -> None:
        self.clear(**{name: getattr(record, name) for name in self._key})

    def clear(self, **fields: str) -> None:
        where, values = self._where(fields)
        self._change(f"DELETE {where}", values)

    def _change(self, sql: str, values: Sequence[object]) -> None:
        if self._tx.access not in self._table.writers:
            raise RuntimeError(f"A transaction with {self._tx.access} access can't change {self._table.name}.")
        self._execute(sql, values)

    def _where(self, fields: Mapping[str, str]) -> tuple[str, list[object]]:
        tests = "".join(f" AND {self._column(name)} = ?" for name in fields)
        return f"FROM {self._table.name} WHERE environment = ?{tests}", [self._tx.environment, *fields.values()]

    def _column(self, name: str) -> str:
        if name not in (*self._fields, "record"):
            raise KeyError(name)
        return f'"{name}"'
