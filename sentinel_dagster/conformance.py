"""The tests that every engine must pass. Needs pytest. docs/contributing/adding-an-engine.md has an example."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar
from uuid import uuid4

import duckdb
import pyarrow as pa
import pytest

from sentinel_dagster.compare import Comparer, Comparison
from sentinel_dagster.config import Settings
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.staging import NotWrittenError, Staging, staging_area
from sentinel_dagster.masking import Masker
from sentinel_dagster.model import Unknown

Writer = Callable[[str, pa.Table], str]
_VALUES = {
    "integer": pa.array([0, -1, 2**63 - 1, -(2**63), None]),
    "decimal": pa.array([*map(Decimal, ("0", "-0.01", "100", "0.5")), None], pa.decimal128(30, 4)),
    "double": pa.array([0.1 + 0.2, 0.3, 5e-324, -1.7976931348623157e308, None]),
    "infinity": pa.array([float("inf"), float("-inf"), 0, 1, None]),
    "text": pa.array(["", "NULL", "a, 'b' \\ %", "\u65e5\u672c ", None]),
    "boolean": pa.array([True, False, True, False, None]),
    "binary": pa.array([b"", b"\x00", b"\xff\\", b"~", None]),
    "date": pa.array([date(2026, 3, 29), date(1969, 12, 31), date(1970, 1, 1), date(9999, 12, 31), None]),
    "instant": pa.array([*(datetime(y, 1, 1, 0, 0, 0, 1, UTC) for y in (1600, 1969, 2026, 9999)), None]),
    "time_of_day": pa.array([time(0), time(0, 0, 0, 1), time(12, 30), time(23, 59, 59, 999_999), None]),
    "nested": pa.array([[], [None], [0, 1], [1, 0], None]),
}


def _orders(*ids: int) -> pa.Table:
    return pa.table({"id": ids, "amount": [n * 2 for n in ids], "note": [f"secret {n}" for n in ids]})


def _counts(found: Comparison) -> tuple[str, int, int, int]:
    assert found.error is None, found.error
    return found.verdict.value, found.missing, found.extra, found.changed


class EngineConformance:
    """Subclass it under a name that starts with `Test`, and give it two fixtures.

    `connection` is the engine's entry for `connections:`, whose relative paths start at `tmp_path`. `write` is a
    function that makes a table from a name and Arrow rows, or replaces one, and returns its name in that connection.
    The engine's tables are compared with the same rows in a DuckDB file.
    """

    lacks: ClassVar[set[str]] = set()
    """What the engine can't hold: any of decimal, infinity, boolean, binary, date, instant, time_of_day and nested."""
    writer: ClassVar[dict[str, Any]] = {}
    """The options that differ in a connection that may write, for an engine with `Staging`."""

    @pytest.fixture(autouse=True)
    def _prepare(self, tmp_path: Path, connection: dict[str, Any], write: Writer) -> None:
        self._root, self._connection, self._write = tmp_path, connection, write
        self._name = f"t{uuid4().hex[:12]}"

    def _tested(self, rows: pa.Table) -> str:
        return f"tested.{self._write(self._name, rows)}"

    def _reference(self, rows: pa.Table) -> str:
        with duckdb.connect(self._root / "reference.duckdb") as database:
            database.register("given", rows).execute("CREATE OR REPLACE TABLE expected AS FROM given")
        return "reference.expected"

    def _settings(self, source: str, copy: str, **options: Any) -> Settings:
        connections = {"tested": self._connection, "writer": self._connection | self.writer}
        document = {
            "connections": connections | {"reference": {"type": "duckdb", "path": "reference.duckdb"}},
            "copies": {"pair": {"source": source, "copy": copy, "key": "id"} | options},
            "repair": {"write_with": {"tested": "writer"}},
        }
        return Settings.model_validate(document, context={"root": self._root})

    def _compare(self, source: str, copy: str, **options: Any) -> Comparison:
        return Comparer(self._settings(source, copy, **options)).compare("pair", Masker(b"salt"))

    def test_equal_values_have_equal_checksums_and_others_differ(self) -> None:
        values = {name: column for name, column in _VALUES.items() if name not in self.lacks}
        table = self._tested(rows := pa.table({"id": range(5), **values}))
        same = self._compare(table, self._reference(rows))
        assert (_counts(same), same.schema, same.contents[0]) == (("in_sync", 0, 0, 0), (), same.contents[1])
        shifted = self._compare(table, self._reference(rows.set_column(0, "id", [[1, 2, 3, 4, 0]])))
        assert {name.lower(): n for name, n in shifted.changed_columns.items()} == dict.fromkeys(values, 5)

    @pytest.mark.parametrize(("key", "expected"), [("id", (1, 2, 1)), ("note", (1, 2, 1)), (None, (2, 3, 0))])
    def test_differing_rows_are_counted_and_few_are_fetched(self, key: str | None, expected: tuple[int, ...]) -> None:
        changed = _orders(7).set_column(1, "amount", [[0]])
        copy = pa.concat_tables([_orders(-1, 5, *range(1, 7), *range(8, 3000)), changed])
        found = self._compare(self._reference(_orders(*range(3000))), self._tested(copy), key=key)
        assert (_counts(found), found.duplicate_keys) == (("drifted", *expected), 1 if key else 0)
        assert found.stats.rows_fetched < 2000

    def test_two_empty_tables_are_in_sync_and_a_missing_one_is_an_error(self) -> None:
        empty = self._tested(_orders(1).slice(0, 0))
        assert _counts(self._compare(empty, empty)) == ("in_sync", 0, 0, 0)
        error = str(self._compare(empty, f"{empty}x").error)
        assert f"{empty}x does not exist" in error and "Did you mean" in error

    def test_filters_and_queries_are_in_the_engines_own_sql(self) -> None:
        table = self._tested(_orders(*range(10)))
        found = self._compare(table, table, where="note like 's%' and id < 5 -- few", copy_where="id between 1 and 4;")
        assert (_counts(found), found.source_rows, found.copy_rows) == (("drifted", 1, 0, 0), 5, 4)
        query = "with kept as (select * from {source} s) select id % 2 as id, sum(amount) as total from kept group by 1"
        totals = self._reference(pa.table({"id": [0, 1], "total": [24, 31]}))
        found = self._compare(table, totals, query=query, where="id < 8")
        assert _counts(found) == ("drifted", 0, 0, 1)
        assert [float(str(value)) for value in found.samples[0].source.values()] == [32]

    def test_an_error_names_its_cause_and_quotes_no_value(self) -> None:
        table = self._tested(_orders(1))
        assert "nope" in str(self._compare(table, table, where="nope = 1").error).lower()
        assert "secret" not in str(self._compare(table, table, where="cast(note as integer) = 1").error)

    def test_column_names_stay_names(self) -> None:
        names = ['a"b`; --', "id", "it's %s", "h", "k", "p", "v0", "mark", "file_row_number", "order"]
        ours, theirs = (pa.table([[first], *([n] for n in range(9))], names=names) for first in (1, 2))
        found = self._compare(self._tested(ours), self._reference(theirs))
        assert [name.lower() for name in found.changed_columns] == names[:1]

    def test_tables_are_listed_under_names_that_open_them(self) -> None:
        settings = self._settings(table := self._tested(_orders(1)), table)
        tables = Connectors(settings).list_tables("tested")
        [listed] = [each for each in tables if each.name.parts[-1].lower() == self._name]
        assert [field.type.family for field in listed.fields] == ["number", "number", "text"]
        assert _counts(self._compare(str(listed.name), table)) == ("in_sync", 0, 0, 0)

    def test_a_proof_holds_until_a_value_or_a_column_changes(self) -> None:
        comparer = Comparer(self._settings(table := self._tested(rows := _orders(1, 2)), table))
        for changed in (rows.set_column(1, "amount", [[2, 5]]), rows.drop_columns("note")):
            scanned = comparer.compare("pair", Masker(b"salt")).versions
            if scanned and isinstance(scanned.proofs, Unknown):
                pytest.skip("The engine gives no proofs, so every gate scans.")
            assert scanned and comparer.versions("pair").proofs == scanned.proofs
            self._tested(changed)
            assert comparer.versions("pair").proofs != scanned.proofs

    def test_threads_share_the_engine(self) -> None:
        comparer = Comparer(self._settings(self._tested(_orders(1, 2)), self._reference(_orders(2, 3))))
        with ThreadPoolExecutor(3) as pool:
            found = pool.map(lambda _: _counts(comparer.compare("pair", Masker(b"salt"))), range(3))
        assert list(found) == [("drifted", 1, 1, 0)] * 3

    def test_staged_rows_reach_the_table_only_when_they_replace_it_and_can_be_undone(self) -> None:
        settings = self._settings(expected := self._reference(_orders(1, 2)), table := self._tested(_orders(1, 2)))
        if not isinstance(Comparer(settings).reader.connectors["tested"], Staging):
            pytest.skip("The engine only reads.")
        with staging_area(settings, settings.copies["pair"].target) as area:
            state = area.clone_table("staged")
            area.run(f"DELETE FROM {area.place('staged')} WHERE id = 1")
            write = area.prepare("staged", state, self._name)
            assert _counts(self._compare(expected, table)) == ("in_sync", 0, 0, 0)
            area.commit([write])
            assert _counts(self._compare(expected, table)) == ("drifted", 1, 0, 0)
            area.recall(self._name, "earlier")
            with pytest.raises(NotWrittenError):
                area.commit([area.prepare("earlier", state, f"{self._name}_undone")])
            area.commit([area.prepare("earlier", write.after, f"{self._name}_undone")])
            area.forget(self._name)
            area.forget(f"{self._name}_undone")
        assert _counts(self._compare(expected, table)) == ("in_sync", 0, 0, 0)
