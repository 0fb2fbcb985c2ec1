"""Finds the one option that would explain every difference."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

import duckdb

from sentinel_dagster.compare.plan import TICKS, Plan
from sentinel_dagster.engines import Family, Form, Kind
from sentinel_dagster.engines.workspace.dialect import WORKSPACE

_LOAD_COLUMN = re.compile(r"^_|load|ingest|sync|etl|copied|refresh|insert|extract", re.IGNORECASE)
_CLOCKS = (Kind.TIMESTAMP, Kind.INSTANT, Kind.TIME)


def _as_yaml(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name) and name.lower() != "null" else json.dumps(name)


class Explanations:
    """Options still in the running, each with the forms it would give the columns. None leaves a column out."""

    def __init__(self, plan: Plan) -> None:
        self._open: dict[str, Sequence[Form | None]] = {}
        forms = [pair.form for pair in plan.pairs]
        if any(form.type.kind is Kind.TEXT and not form.trim for form in forms):
            self._open["Only trailing spaces differ. If they don't count, set `trim: true`."] = [
                replace(form, trim=True) for form in forms
            ]
        for unit, word in (("ms", "millisecond"), ("s", "second")):
            if any(form.type.kind in _CLOCKS and form.tick < TICKS[unit] for form in forms):
                advice = f"Only fractions of a {word} differ. If they don't count, set `time_precision: {unit}`."
                self._open[advice] = [replace(form, tick=TICKS[unit]) for form in forms]
        for pair in plan.pairs:
            if pair.form.type.family is Family.TIME and not pair.is_key and _LOAD_COLUMN.search(pair.name):
                self._open[_ignoring([pair.name])] = [None if other is pair else other.form for other in plan.pairs]

    def try_on(self, database: duckdb.DuckDBPyConnection, balanced: bool) -> None:
        """Keep the options under which the two sides of `diff` hold the same rows."""
        if not balanced or not self._open:
            self._open = {}
            return
        tests = [
            f"sum({_hash('s', forms)}) FILTER (kind <> 'extra') = sum({_hash('c', forms)}) FILTER (kind <> 'missing')"
            for forms in self._open.values()
        ]
        [held] = database.execute(f"SELECT {', '.join(tests)} FROM diff").fetchall()
        self._open = {advice: forms for (advice, forms), holds in zip(self._open.items(), held, strict=True) if holds}

    def suggestions(self) -> list[str]:
        """The first, which gives up the least."""
        return list(self._open)[:1]


def for_schema(plan: Plan) -> list[str]:
    """Where the only fault is columns that the loader seems to have added to the copy."""
    faults = [change for change in plan.schema if change.kind != "added_in_source"]
    if faults and all(c.kind == "dropped_in_source" and not c.detail and _LOAD_COLUMN.search(c.column) for c in faults):
        return [_ignoring([change.column for change in faults])]
    return []


def _ignoring(names: list[str]) -> str:
    listed = ", ".join(map(_as_yaml, names))
    return f"Only {listed} differs. If the loader writes it, set `ignore: [{listed}]`."


def _hash(side: str, forms: Sequence[Form | None]) -> str:
    return WORKSPACE.hash_of([(WORKSPACE.relaxed(f"{side}{n}", form), form) for n, form in enumerate(forms) if form])
