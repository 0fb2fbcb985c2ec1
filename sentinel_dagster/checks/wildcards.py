"""Finds the tables that each wildcard entry stands for, and keeps them in the ledger for every process to see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase

from sentinel_dagster.checks.budgets import Budgets
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import CopySettings, Settings, TableName
from sentinel_dagster.config.loaders import LOADERS
from sentinel_dagster.config.sections import CopyOptions
from sentinel_dagster.containment import Recorder
from sentinel_dagster.engines import Listing
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.ledger.records import DeclaredCopy, TaskRun
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import Finding, Severity

NO_COPY = "no_copy"
_EVERY, _EVERY_IF_BILLED = timedelta(seconds=25), timedelta(hours=1)
_CURE = "Load it, or list it under `exclude` by the source's name for it."


@dataclass(frozen=True)
class Wildcards:
    settings: Settings
    ledger: WritableLedger
    recorder: Recorder
    versions: VersionReader
    budgets: Budgets

    def expand(self, *, if_due: bool = False) -> list[str]:
        """Returns what could not be listed, whose last list stands. Raises if there is none, as nothing is checked."""
        problems, listed = [], dict[str, list[Listing]]()
        for name, entry in self.settings.wildcards.items():
            task, connections = f"wildcard {name} {entry.pattern}", dict.fromkeys(t.connection for t in entry.ends)
            is_billed = any(self.settings.connections[each].billed_to for each in connections)
            if if_due and not self.ledger.is_due(task, _EVERY_IF_BILLED if is_billed else _EVERY):
                continue
            try:
                listed |= {each: self._list(each) for each in connections if each not in listed}
            except SentinelError as error:
                problems.append(problem := f"The tables of copies.{name} could not be listed. {error}")
                if self.ledger.is_due(task, timedelta.max):
                    raise SentinelError(problem, transient=error.transient) from None
                continue
            self._store(name, entry, task, listed[entry.source.connection], listed[entry.target.connection])
        return problems

    def notes(self) -> list[Finding]:
        """The source tables that have no copy, and the entries and options that match nothing."""
        if not self.settings.wildcards:
            return []
        with self.ledger.read() as tx:
            return [f for name in self.settings.wildcards for f in tx.findings.all(origin=_origin(name))]

    def _list(self, connection: str) -> list[Listing]:
        if (file := self.settings.connections[connection].file) and not file.exists():
            return []  # Its loader has yet to make it.
        with self.budgets.charging(), self.versions.translated():
            return self.versions.connectors.list_tables(connection)

    def _store(self, name: str, entry: CopySettings, task: str, ours: list[Listing], theirs: list[Listing]) -> None:
        by_hand = {
            table.parts[-1].lower()
            for c in self.settings.copies.values()
            for table in c.ends
            if _is_among(table, entry.ends)
        }
        matched = [(t, stem) for t in ours if (stem := _stem(entry.source, t.name)) is not None]
        sources = {
            stem: t for t, stem in matched if _is_wanted(entry, t.name) and t.name.parts[-1].lower() not in by_hand
        }
        copies = _copies_of(entry, sources, theirs)
        members = {
            f"{name}.{_word(t.name)}": {
                "source": str(t.name),
                "copy": str(copies[stem].name),
                "key": [*t.key],
                "columns": [f.name for each in (t, copies[stem]) for f in each.fields],
            }
            for stem, t in sources.items()
            if stem in copies
        }
        columns = {column.lower() for facts in members.values() for column in facts["columns"]}
        columns |= {column.lower() for _, column in _named_columns(self.settings.defaults)}  # Those may be another's.
        if misspelt := [column for column in entry.protected if column.lower() not in columns]:
            for facts in members.values():
                facts["misspelt"] = misspelt
        idle = dict(_idle_options(name, entry, [t.name for t, _ in matched], copies, columns)) if members else {}
        present = {str(t.name) for t in (*ours, *theirs)}
        with self.recorder.recording() as recording:
            tx = recording.tx
            for old in (
                each for each in tx.declared_copies.all() if each.wildcard == name and each.name not in members
            ):
                # One whose source or copy alone is gone stays, and its check says so.
                has_one = old.urn == entry.pattern and len({old.entry["source"], old.entry["copy"]} & present) == 1
                is_lost = has_one and _is_wanted(entry, TableName.parse(old.entry["source"]))
                if is_lost or any(finding.incident for finding in tx.findings.all(origin=old.name)):
                    members[old.name] = old.entry
                else:
                    tx.declared_copies.remove(old)
                    recording.forget_check(old.name)
            for member, facts in members.items():
                if tx.declared_copies.get(name=member) != (new := DeclaredCopy(member, entry.pattern, facts, name)):
                    tx.declared_copies.put(new)
            checked = {facts["source"] for facts in members.values()}
            found = idle | {
                str(t.name): (f"{t.name} has no copy in {entry.target}, so nothing checks it.", _CURE)
                for t in sources.values()
                if str(t.name) not in checked
            }
            if not matched:
                found[str(entry.source)] = (
                    f"copies.{name} matches no table, so it checks nothing.",
                    "Correct its `source`.",
                )
            for asset in {*found, *(finding.asset for finding in tx.findings.all(origin=_origin(name)))}:
                own = [Finding(asset, _origin(name), NO_COPY, Severity.WARN, *found[asset])] if asset in found else []
                recording.report(asset, _origin(name), own)
            tx.task_runs.put(TaskRun(task, tx.now))


def _origin(name: str) -> str:
    return f"wildcard:{name}"


def _idle_options(
    name: str, entry: CopySettings, sources: Sequence[TableName], copies: dict[str, Listing], columns: set[str]
) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each option that names what none of the entry's tables has, with the warning and its cure."""
    tables = {table.parts[-1].lower() for table in (*sources, *(copy.name for copy in copies.values()))}
    for option, each in (*_named_columns(entry), *(("tables", table) for table in entry.tables)):
        kind, known = ("table", tables) if option == "tables" else ("column", columns)
        if each.lower() not in known:
            effect = "every value is masked" if option == "protected" else "it has no effect"
            said = f'copies.{name}.{option} names "{each}", and the entry has no such {kind}, so {effect}.'
            yield f"copies.{name}.{option}.{each}", (said, suggest(each, known) or "Correct it, or remove it.")


def _named_columns(options: CopySettings | CopyOptions | None) -> Iterator[tuple[str, str]]:
    """Each with the option that names it."""
    for option in ("key", "ignore", "protected", "tolerance", "rename"):
        yield from ((option, column) for column in getattr(options, option, ()))
    for option in ("watermark", "partition_by"):
        if column := getattr(options, option, None):
            yield option, column


def _stem(pattern: TableName, table: TableName) -> str | None:
    """What the pattern's star stands for in this table's name."""
    before, _, after = pattern.parts[-1].lower().partition("*")
    name = table.parts[-1]
    is_match = pattern.is_beside(table) and fnmatchcase(name.lower(), f"{before}?*{after}".replace("[", "[[]"))
    return name[len(before) : len(name) - len(after)] if is_match else None


def _is_among(table: TableName, patterns: Sequence[TableName]) -> bool:
    return any(_stem(pattern, table) is not None for pattern in patterns)


def _is_wanted(entry: CopySettings, table: TableName) -> bool:
    if entry.loader and LOADERS[entry.loader].owns_table(("", table.parts[-1])):
        return False
    return not any(fnmatchcase(table.parts[-1].lower(), pattern.lower()) for pattern in entry.exclude)


def _copies_of(entry: CopySettings, sources: dict[str, Listing], listed: Sequence[Listing]) -> dict[str, Listing]:
    originals = {table.name for table in sources.values()}
    stems = {stem: t for t in listed if t.name not in originals and (stem := _stem(entry.target, t.name)) is not None}
    lower = {stem.lower(): table for stem, table in stems.items()}
    found = {stem: table for stem in sources if (table := stems.get(stem) or lower.get(stem.lower()))}
    if not entry.loader:
        return found
    loader = LOADERS[entry.loader]
    stems = {stem: table for stem, table in stems.items() if not loader.owns_table(("", table.name.parts[-1]))}
    found |= {old: stems[new] for old, new in loader.renamed(sources, stems).items()}
    for stem, source in sources.items() if loader.qualifies_tables else ():
        ending = loader.spelling("".join(source.name.parts[-2:]))
        qualified = [table for other, table in stems.items() if loader.spelling(other).endswith(ending)]
        if stem not in found and len(qualified) == 1:
            found[stem] = qualified[0]
    return found


def _word(table: TableName) -> str:
    """An engine that stores names in capitals gives no copy such a name."""
    return table.parts[-1] if table.quoted[-1] or not table.parts[-1].isupper() else table.parts[-1].lower()
