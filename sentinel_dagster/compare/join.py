"""Judges the rows of one slice, and leaves those that differ in the table `diff`.

Its columns are `kind`, the source's values s0, s1..., the copy's c0, c1..., whether each changed x0, x1...,
`k`, `mark` and `copy_mark`, `source_place` and `copy_place`, and `doubled`: only the copy repeats the key.
"""

from itertools import groupby

import duckdb
import pyarrow as pa

from sentinel_dagster.compare.plan import Plan
from sentinel_dagster.compare.tolerance import unmatched, within
from sentinel_dagster.config import Allowance
from sentinel_dagster.engines.workspace.dialect import WORKSPACE


class Join:
    def __init__(self, database: duckdb.DuckDBPyConnection, plan: Plan) -> None:
        self._database, self._plan = database, plan
        self._all, self._kind = range(len(plan.pairs)), "TABLE"
        self._loose = {n: pair.tolerance for n, pair in enumerate(plan.pairs) if pair.tolerance}
        for position, tolerance in self._loose.items():
            self._define(f"within{position}", tolerance)

    def _define(self, name: str, tolerance: Allowance) -> None:
        self._database.create_function(name, lambda a, b: within(a, b, tolerance), ["VARCHAR", "VARCHAR"], "BOOLEAN")

    def _value(self, table: str, position: int) -> str:
        return WORKSPACE.relaxed(f"{table}.v{position}", self._plan.pairs[position].form)

    def run(self, *, has_unique_keys: bool = False, is_only_counted: bool = False) -> tuple[int, int]:
        """How many keys are repeated in the source alone, and how many in the copy alone.

        Storing the rows costs more than joining them, so those that are only counted are left in a view.
        """
        self._database.execute(f"DROP {self._kind} IF EXISTS diff")
        self._kind = "VIEW" if self._plan.key and has_unique_keys and is_only_counted else "TABLE"
        both = "(SELECT 1 AS sign, * FROM source UNION ALL SELECT -1, * FROM copy)"
        if not self._plan.key:
            rows = f"SELECT *, false AS doubled FROM {both}"
            self._database.execute(f"CREATE TABLE diff AS {self._as_multisets(rows)}")
            return 0, 0
        if has_unique_keys:
            self._database.execute(f"CREATE {self._kind} diff AS {self._by_key('')}")
            return 0, 0
        keys = ", ".join(f"{self._value('t', n)} AS k{n}" for n in self._plan.key)
        self._database.execute(
            f"CREATE OR REPLACE TABLE repeated AS SELECT {keys}, count_if(sign = 1) > 1 AS in_source, "
            f"count_if(sign = -1) > 1 AS in_copy FROM {both} AS t GROUP BY ALL HAVING in_source OR in_copy"
        )
        [(repeats, in_source, in_copy)] = self._database.execute(
            "SELECT count(*), count(*) FILTER (NOT in_copy), count(*) FILTER (NOT in_source) FROM repeated"
        ).fetchall()
        same_key = " AND ".join(f"{self._value('t', n)} IS NOT DISTINCT FROM repeated.k{n}" for n in self._plan.key)
        unique = f"ANTI JOIN repeated ON {same_key}" if repeats else ""
        self._database.execute(f"CREATE TABLE diff AS {self._by_key(unique)}")
        if repeats:
            rows = f"SELECT t.*, NOT repeated.in_source AS doubled FROM {both} AS t JOIN repeated ON {same_key}"
            self._database.execute(f"INSERT INTO diff BY NAME {self._as_multisets(rows)}")
        return in_source, in_copy

    def _by_key(self, unique: str) -> str:
        source, copy = (f"(SELECT true AS here, t.* FROM {view} AS t {unique})" for view in ("source", "copy"))
        on = " AND ".join(f"{self._value('s', n)} IS NOT DISTINCT FROM {self._value('c', n)}" for n in self._plan.key)
        columns = [
            f"s.v{n} AS s{n}, c.v{n} AS c{n}, (s.here AND c.here AND {self._differs(n)}) IS TRUE AS x{n}"
            for n in self._all
        ]
        return (
            "SELECT * FROM (SELECT CASE WHEN c.here IS NULL THEN 'missing' WHEN s.here IS NULL THEN 'extra' "
            "ELSE 'changed' END AS kind, COALESCE(s.k, c.k) AS k, s.mark, c.mark AS copy_mark, "
            "s.place AS source_place, c.place AS copy_place, false AS doubled, "
            f"{', '.join(columns)} FROM {source} AS s FULL JOIN {copy} AS c ON {on}) "
            f"WHERE kind <> 'changed' OR {' OR '.join(f'x{n}' for n in self._all)}"
        )

    def _differs(self, position: int) -> str:
        ours, theirs = self._value("s", position), self._value("c", position)
        differs = f"({ours} IS DISTINCT FROM {theirs})"
        if not (tolerance := self._loose.get(position)):
            return differs
        a, b = (f"TRY_CAST({value} AS DOUBLE)" for value in (ours, theirs))
        allowed = f"CAST('{tolerance.amount}' AS DOUBLE) * {f'abs({a})' if tolerance.relative else '1'}"
        over = f"(abs({a} - {b}) - {allowed})"
        rounding = "1e-6" if self._plan.pairs[position].form.type.kind == "float" else "1e-14"
        # Doubles decide, unless the case is closer than their rounding.
        return (
            f"CASE WHEN NOT {differs} THEN false WHEN {ours} IS NULL OR {theirs} IS NULL THEN true "
            f"WHEN isfinite({over}) AND abs({over}) > {rounding} * (abs({a}) + abs({b})) "
            f"THEN {over} > 0 ELSE NOT within{position}(CAST({ours} AS VARCHAR), CAST({theirs} AS VARCHAR)) END"
        )

    def _as_multisets(self, rows: str) -> str:
        exact = ", ".join(["true", *(self._value("t", n) for n in self._all if n not in self._loose)])
        if self._loose:
            surplus = self._unmatched(rows, exact)
        else:
            surplus = (
                f"SELECT * FROM ({rows}) AS t "
                f"QUALIFY row_number() OVER (PARTITION BY {exact}, sign ORDER BY mark DESC) "
                f"<= sign * sum(sign) OVER (PARTITION BY {exact})"
            )
        columns = "".join(
            f", if(sign = 1, v{n}, NULL) AS s{n}, if(sign = 1, NULL, v{n}) AS c{n}, false AS x{n}" for n in self._all
        )
        return (
            "SELECT if(sign = 1, 'missing', 'extra') AS kind, k, doubled, "
            "if(sign = 1, mark, NULL) AS mark, if(sign = 1, NULL, mark) AS copy_mark, "
            f"if(sign = 1, place, NULL) AS source_place, if(sign = 1, NULL, place) AS copy_place{columns} "
            f"FROM ({surplus})"
        )

    def _unmatched(self, rows: str, exact: str) -> str:
        """Closeness doesn't sort rows into classes, as equality does, so they are paired off one by one."""
        self._database.execute(
            f"CREATE OR REPLACE TABLE loose AS SELECT *, dense_rank() OVER (ORDER BY {exact}) AS class "
            f"FROM ({rows}) AS t"
        )
        numbers = ", ".join(f"CAST(v{n} AS VARCHAR)" for n in self._loose)
        found = self._database.execute(f"SELECT class, sign, rowid, {numbers} FROM loose ORDER BY class").fetchall()
        left: list[int] = []
        for _, group in groupby(found, key=lambda row: row[0]):
            members = list(group)
            source, copy = ([row[2:] for row in members if row[1] == sign] for sign in (1, -1))
            left += unmatched(source, copy, list(self._loose.values()))
        self._database.register("unmatched", pa.table({"id": pa.array(left, pa.int64())}))
        return "SELECT * FROM loose WHERE rowid IN (SELECT id FROM unmatched)"
