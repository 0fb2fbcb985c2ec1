"""The repairs that are worth rehearsing for an incident."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from sentinel_dagster.compare import Comparison
from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.abilities import TimeTravel, WriteHistory
from sentinel_dagster.engines.staging import Staging
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Graph
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.memory.lessons import dropped_columns, faults_of
from sentinel_dagster.model import ActionKind, Asker, Change, Fault, Incident
from sentinel_dagster.repair import branches
from sentinel_dagster.repair.dbt import Manifest, entries_of
from sentinel_dagster.repair.staging import can_patch


@dataclass(frozen=True)
class Candidate:
    kind: ActionKind
    summary: str
    details: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The new text of each dbt model that it edits."""
    by: str = "sentinel"
    asker: Asker = "sentinel"


def for_rows(settings: Settings, before: Comparison, incident: Incident, now: datetime) -> Iterator[Candidate]:
    options = settings.copies[before.name]
    yield Candidate("refresh", f"Refresh {options.target} from {options.source}.")
    count = before.missing + before.extra + before.changed
    engine = Connectors(settings)[options.target.connection]
    if count and can_patch(options, before) and isinstance(engine, Staging) and not engine.staging_area.keeps_snapshots:
        yield Candidate("patch", f"Patch the {count:,} rows of {options.target} that differ from its source.")
    if incident.wrong_since and (version := _version_at(settings, options.target, incident.wrong_since, now)):
        summary = f"Restore {options.target} from its version {version}, when its check last passed."
        yield Candidate("restore", summary, {"version": version, "at": incident.wrong_since.isoformat()})


def _version_at(settings: Settings, name: TableName, moment: datetime, now: datetime) -> str | None:
    with Connectors(settings).open(name) as table:
        if isinstance(table, TimeTravel) and table.written_at and table.written_at > moment:
            for past in table.earlier(timedelta(0), now, moment):
                if (past.table.written_at if past.lacks else past.since) <= moment:  # type: ignore[operator]
                    return past.label
    return None


def lost_columns(settings: Settings, incident: Incident, before: Comparison | None) -> dict[str, str | None]:
    """Each column that went missing, with its new name where there is evidence of one. The rehearsal tests that."""
    found: dict[str, str | None] = dict.fromkeys(dropped_columns(faults_of(incident)))
    if before is None:
        return found
    for column in before.columns:
        if column.source:
            found.pop((column.copy or column.source).lower(), None)
    source = settings.copies[before.name].source
    with suppress(SentinelError), Connectors(settings).open(source) as table:
        if isinstance(table, WriteHistory):
            found = {old: (table.earlier_name(old) or (None,))[0] for old in found}
    added = [change.column for change in before.schema if change.kind == "added_in_source"]
    is_swap = len(found) == len(added) == 1 and not any(found.values()) and settings.copies[before.name].key
    return dict.fromkeys(found, added[0]) if is_swap else found


def for_models(
    settings: Settings, graph: Graph, manifest: Manifest, asset: str, columns: Mapping[str, str | None]
) -> Candidate | None:
    entries = entries_of(manifest)
    if not columns or asset not in graph.nodes or graph.nodes[asset].unique_id not in entries:
        return None
    assert settings.dbt
    # A renamed column has its old name again in the first model. A dropped one is missing from its carriers too.
    lost = {asset: columns}
    for old in (old for old, new in columns.items() if not new):
        for reach in graph.impact(asset, [Fault(Change.DROPPED, (old,))]).assets:
            if reach.carries:
                lost[reach.name] = {**lost.get(reach.name, {}), old: None}
    files: dict[str, str] = {}
    for parent, lacking in lost.items():
        is_table = partial(_names, entries.get(graph.nodes[parent].unique_id or "", {}))
        for child in (graph.nodes[name] for name in graph.children(parent)):
            entry = entries.get(child.unique_id or "", {})
            if entry.get("language") == "sql" and entry["package_name"] == manifest["metadata"]["project_name"]:
                path = entry["original_file_path"]
                text = files.get(path) or branches.read(settings.dbt.project / path)
                if (new := edited(text, child.dialect or "", is_table, lacking)) != text:
                    files[path] = new
    if not files:
        return None
    changes = listing(f"read {old} as {new}" if new else f"stop selecting {old}" for old, new in columns.items())
    models = listing(sorted(path.rpartition("/")[2].removesuffix(".sql") for path in files))
    return Candidate("dbt_change", f"In {models}, {changes}.", {"columns": dict(columns)}, files)


def _names(entry: Mapping[str, Any], jinja: str) -> bool:
    """Whether this Jinja is a `ref` or `source` of the manifest's entry."""
    names = [entry[part] for part in ("source_name", "name") if part in entry]
    call = "source" if "source_name" in entry else "ref"
    return call in jinja and re.findall(r"""['"]([^'"]+)['"]""", jinja)[-len(names) :] == names


_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_MARK = "_T"
_Edit = tuple[int, int, str]


def edited(text: str, dialect: str, is_table: Callable[[str], bool], columns: Mapping[str, str | None]) -> str:
    """`columns` has each old name's new one, or None. `is_table` picks the Jinja that names their table.

    A renamed column keeps its old name in the model's result, so nothing below has to change.
    """
    plain = _JINJA.sub(lambda found: _placeholder(found[0], is_table), text)
    try:
        scopes = traverse_scope(sqlglot.parse_one(plain, dialect=dialect))
    except (SqlglotError, RecursionError):
        return text
    edits = {edit for scope in scopes for edit in _edits(scope, plain, dialect, columns)}
    end = len(text)
    for start, stop, new in sorted(edits, reverse=True):
        if stop <= end:
            text, end = text[:start] + new + text[stop:], start
    return text


def _placeholder(jinja: str, is_table: Callable[[str], bool]) -> str:
    """As long as the Jinja, so that positions carry over."""
    if not jinja.startswith("{{") or re.match(r"\{\{-?\s*config\b", jinja):
        return " " * len(jinja)
    return (_MARK if is_table(jinja) else "_").ljust(len(jinja), "_")


def _edits(scope: Scope, plain: str, dialect: str, columns: Mapping[str, str | None]) -> Iterator[_Edit]:
    select = scope.expression
    if not isinstance(select, exp.Select):
        return
    aliases = {item.alias.lower() for item in select.selects if item.alias}
    for old, new in columns.items():
        # Above a renamed column's `select *`, it has its old name again.
        ours = {name for name, (_, read) in scope.selected_sources.items() if _is_table(read, through_stars=not new)}
        if not ours:
            continue
        spelled = new and exp.to_identifier(new).sql(dialect)
        for column in select.find_all(exp.Column):
            is_ours = column.table in ours if column.table else column.parent_select is select
            is_alias = not column.table and old.lower() in aliases and isinstance(column.parent, exp.Ordered)
            if column.name.lower() != old.lower() or not is_ours or is_alias:
                continue
            start, stop = column.this.meta["start"], column.this.meta["end"] + 1
            if spelled:
                is_item = column.parent is select and column.arg_key == "expressions"
                yield start, stop, f"{spelled} as {plain[start:stop]}" if is_item else spelled
            elif len(select.selects) > 1 and any(column in item.find_all(exp.Column) for item in select.selects):
                yield *_item_around(plain, dialect, start), ""
        for item in select.selects if spelled else ():
            star = item.this if isinstance(item, exp.Column) and item.table in ours else item
            if isinstance(star, exp.Star) and not any(star.args.values()):
                after = star.meta["end"] + 1
                yield after, after, f", {spelled} as {exp.to_identifier(old).sql(dialect)}"


def _is_table(source: exp.Table | Scope, *, through_stars: bool) -> bool:
    if isinstance(source, exp.Table):
        return source.name.startswith(_MARK)
    passes_all = through_stars and isinstance(source.expression, exp.Select) and source.expression.is_star
    return passes_all and any(_is_table(inner, through_stars=True) for _, inner in source.selected_sources.values())


def _item_around(plain: str, dialect: str, position: int) -> tuple[int, int]:
    """The entry of a select list that has this position in it, with one of its commas."""
    tokens = sqlglot.tokenize(plain, dialect)
    # For each open bracket: where its current entry begins, or None if it holds no select list.
    begins: list[int | None] = [None]
    for number, token in enumerate(tokens):
        kind, begin = token.token_type, begins[-1]
        if kind is TokenType.L_PAREN:
            begins.append(None)
        elif kind is TokenType.SELECT or (kind is TokenType.DISTINCT and begin == number - 1):
            begins[-1] = number
        elif begin is not None and kind in (TokenType.COMMA, TokenType.FROM, TokenType.R_PAREN):
            if tokens[begin].end < position < token.start:
                if kind is TokenType.COMMA:
                    return tokens[begin + 1].start, tokens[number + 1].start
                return tokens[begin].start, tokens[number - 1].end + 1
            begins[-1] = number if kind is TokenType.COMMA else None
        if kind is TokenType.R_PAREN:
            begins.pop()
    return position, position
