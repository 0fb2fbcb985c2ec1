"""Finds copies that nobody declared, proves each by its rows, and files it as a warning."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reader import Reader
from sentinel_dagster.checks.budgets import Budgets
from sentinel_dagster.compare import Comparer
from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.config.loaders import LOADERS
from sentinel_dagster.containment import Recorder
from sentinel_dagster.discovery.history import written_from
from sentinel_dagster.discovery.likeness import Inventory, is_loader_column, lookalikes
from sentinel_dagster.discovery.proposals import Proposal, as_yaml
from sentinel_dagster.engines import Connectors, Listing
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.ledger.records import PhantomComparison, TaskRun
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.masking import NO_VALUES
from sentinel_dagster.model import Finding, Progress, Severity, quietly
from sentinel_dagster.project import Project


class Sign(NamedTuple):
    table: Listing | str
    """A URN where no connection reaches it."""
    original: Listing
    why: str


def by_columns(inventory: Inventory, sources: Sequence[Listing], copies: Sequence[Listing]) -> Iterator[Sign]:
    pairs = list(lookalikes(inventory.listings, inventory.connection))
    feeders = {pair.source.name for pair in pairs if pair.direction and pair.copy in sources}
    for pair in pairs:
        for original, table in ((pair.source, pair.copy), (pair.copy, pair.source)):
            if (original in sources or original in copies) and table.name not in feeders:
                yield Sign(table, original, f"{pair.share:.0%} of its columns match by name and type")


def by_lineage(reader: Reader, names: Names, inventory: Inventory, original: Listing) -> Iterator[Sign]:
    family = reader.find(names.of_table(original.name), search=False)
    read = reader.lineage(family, "downstream")
    edges = [edge for entity in read.entities.values() for edge in entity.edges]
    jobs = {below for above, below in edges if above in family and not below.startswith("urn:li:dataset:")}
    for urn in sorted({below for above, below in edges if above in family or above in jobs} - family.keys()):
        entity = read.entities.get(urn)
        if not entity or entity.type != "dataset" or entity.is_view or any(map(names.asset, [urn, *entity.siblings])):
            continue
        upstreams = entity["upstreamLineage"].get("upstreams", ())
        if (name := names.table(urn)) and (listed := inventory.declared(name)):
            yield Sign(listed[0], original, "DataHub's lineage leads to it")
        elif any(each["dataset"] in family and each["type"] == "COPY" for each in upstreams):
            yield Sign(urn, original, "DataHub's lineage calls it a copy")
    if read.problem:
        raise SentinelError(read.problem)


PHANTOM = "phantom"
_WORKING_TABLES = ("*__dbt_tmp*", "*__dbt_backup", "*.sentinel_*")
_LEAST_SHARE = 0.5
_SEARCH_EVERY = timedelta(hours=1)
_COMPARED_FOR = timedelta(days=1)


@dataclass(frozen=True)
class PhantomSearch:
    project: Project
    ledger: WritableLedger
    recorder: Recorder
    catalog: Catalog
    budgets: Budgets

    def is_due(self) -> bool:
        """A server's tables are listed hourly. A file's are seen at once."""
        if not self.project.settings.find_phantoms:
            return False
        with self.ledger.read() as tx:
            last = tx.task_runs.get(task="search")
        if last is None or tx.now - last.at >= _SEARCH_EVERY:
            return True
        return any(last.tables.get(name) != tables for name, tables in _local_tables(self.project.settings).items())

    def run(self, progress: Progress = quietly) -> list[str]:
        """Returns what could not be looked at. Then a phantom is cleared only if its table is seen to be gone."""
        with self.budgets.charging():
            return self._run(progress)

    def _run(self, progress: Progress) -> list[str]:
        local, settings = _local_tables(self.project.settings), self.project.with_declared()
        with self.ledger.write() as tx:
            tx.task_runs.put(TaskRun("search", tx.now, tables=local))
            had_one = {finding.asset.partition(".")[0] for finding in tx.findings.all(origin=PHANTOM)}
        problems: list[str] = []
        listed: dict[str, list[Listing]] = {}
        for connection in self.project.settings.connections if self.project.settings.find_phantoms else ():
            progress(f"Looking for phantom copies in {connection}")
            if (file := settings.connections[connection].file) and not file.exists() and connection not in had_one:
                continue  # Its loader has yet to make it.
            if self.budgets.refusal([connection]):
                problems.append(f'The connection "{connection}" has used up its `daily_budget`.')
                continue
            try:
                listed[connection] = Connectors(self.project.settings).list_tables(connection)
            except SentinelError as error:
                problems.append(str(error))
        inventory = Inventory(settings, (table for tables in listed.values() for table in tables if not table.error))
        found = list(self._search(inventory, problems, progress)) if listed else []
        present = {str(table.name) for tables in listed.values() for table in tables}
        with self.recorder.recording() as recording:
            for finding in found:
                recording.report(finding.asset, PHANTOM, [finding])
            for asset in {f.asset for f in recording.tx.findings.all(origin=PHANTOM)} - {f.asset for f in found}:
                if not problems or (asset.partition(".")[0] in listed and asset not in present):
                    recording.report(asset, PHANTOM, [])
        return [f"The search for phantom copies is incomplete. {problem}" for problem in dict.fromkeys(problems)]

    def _search(self, inventory: Inventory, problems: list[str], progress: Progress) -> Iterator[Finding]:
        settings, connectors = inventory.settings, Connectors(self.project.settings)
        names = names_of(self.project, with_catalog=False)
        sources = {t.name: t for copy in settings.copies.values() for t in inventory.declared(copy.source)}
        copies = {t.name: t for copy in settings.copies.values() for t in inventory.declared(copy.target)}
        tables = (copy.publish for copy in settings.copies.values() if copy.publish)
        loaders = [LOADERS[copy.loader] for copy in settings.copies.values() if copy.loader]
        working = (t.name for t in inventory.listings if any(loader.owns_table(t.name.parts) for loader in loaders))
        known = {*sources, *copies, *working, *(t.name for table in tables for t in inventory.declared(table))}
        signs = list(by_columns(inventory, [*sources.values()], [*copies.values()]))
        for original in (sources | copies).values():
            try:
                if settings.datahub:
                    signs += by_lineage(self.catalog.reader, names, inventory, original)
            except SentinelError as error:
                problems.append(str(error))
        for original, table in written_from(self.ledger, connectors, inventory, [*(sources | copies).values()]):
            why = f"{inventory.connection(original).type.title()}'s history shows it written from there"
            signs.append(Sign(table, original, why))
        by_table = defaultdict(list)
        for sign in sorted(signs, key=lambda sign: sign.original.name not in sources):
            if isinstance(sign.table, str) or not (sign.table.name in known or _is_built(names, sign.table)):
                by_table[sign.table if isinstance(sign.table, str) else str(sign.table.name)].append(sign)
        for name, own in by_table.items():
            if not any(fnmatchcase(name.lower(), each.lower()) for each in (*settings.not_phantoms, *_WORKING_TABLES)):
                progress(f"Comparing {name}, which may be a phantom copy")
                try:
                    yield from self._proven(connectors, inventory, name, own)
                except SentinelError as error:
                    problems.append(str(error))

    def _proven(
        self, connectors: Connectors, inventory: Inventory, name: str, signs: Sequence[Sign]
    ) -> Iterator[Finding]:
        for sign in {sign.original.name: sign for sign in signs}.values():
            table, original = sign.table, sign.original
            whys = list(dict.fromkeys(each.why for each in signs if each.original == original))
            advice = f"Read {original.name} in place and drop it, or list it under `not_phantoms`."
            evidence: dict[str, Any] = {"urn": table}
            if isinstance(table, Listing):
                proposal = self._proposal(inventory, table, original)
                if (share := self._share(connectors, proposal)) < _LEAST_SHARE:
                    continue
                whys.append(f"{share:.0%} of its rows are there too")
                advice = f"Add it to `copies` in sentinel.yaml, so that it is checked. Or: {advice}"
                wanted = table.name.parts[-1].lower()
                key = name if wanted in inventory.settings.copies else wanted
                evidence = {"entry": as_yaml({key: proposal}, with_evidence=False)}
            summary = f"{name} is an undeclared copy of {original.name}: {'; '.join(whys)}."
            yield Finding(name, PHANTOM, PHANTOM, Severity.WARN, summary, advice, evidence=evidence)
            return

    def _proposal(self, inventory: Inventory, table: Listing, original: Listing) -> Proposal:
        theirs = {field.name.lower(): field.name for field in table.fields}
        copied = {field.name: theirs[field.name.lower()] for field in original.fields if field.name.lower() in theirs}
        copies = inventory.settings.copies.values()
        watching = [c for c in copies if original in (*inventory.declared(c.source), *inventory.declared(c.target))]
        keys = (*(copy.key for copy in watching), original.key, table.key)
        key = next((key for key in keys if key and all(column.lower() in map(str.lower, copied) for column in key)), ())
        options = {"key": list(key)} if key else {}
        if len(copied) != len(original.fields) or len(copied) != len(table.fields):
            options["columns"] = list(copied)
        return Proposal(original, table, "high", copied, options=options)

    def _share(self, connectors: Connectors, proposal: Proposal) -> float:
        """Of the table's rows, those that the original has. Comparing can be dear, so an answer stands for a day."""
        table, own = proposal.copy, [field.name for field in proposal.copy.fields if not is_loader_column(field.name)]
        if len(proposal.copied) < max(2, 0.8 * len(own)):
            return 0
        subject = f"{table.name} {proposal.source.name}"
        with self.ledger.read() as tx:
            last = tx.phantom_comparisons.get(tables=subject)
        if last and last.columns == own and tx.now - last.at < _COMPARED_FOR:
            return last.share
        share = 0.0
        with connectors.open(table.name) as opened:
            is_view = opened.is_view
        if not is_view:  # A view reads its source in place.
            entry = CopySettings.model_validate(proposal.entry())
            settings = self.project.settings.model_copy(update={"copies": {subject: entry}})
            result = Comparer(settings, self.ledger.clock).compare(subject, NO_VALUES)
            if result.error:
                raise SentinelError(result.error)
            if not result.copy_rows:
                return 0  # It may be filling now, so this is not remembered.
            share = (result.copy_rows - result.extra - result.changed) / result.copy_rows
        with self.ledger.write() as tx:
            tx.phantom_comparisons.put(PhantomComparison(subject, tx.now, own, share))
        return share


def _is_built(names: Names, table: Listing) -> bool:
    """What the project builds has lineage, and is held like any other asset."""
    try:
        asset = names.graph.find_table(table.name.parts)
    except SentinelError:
        return True
    return asset is not None and names.graph.nodes[asset].kind != "external"


def _local_tables(settings: Settings) -> dict[str, list[str]]:
    found = {}
    for name, connection in settings.connections.items():
        if connection.file and settings.find_phantoms:
            with suppress(SentinelError):
                listed = Connectors(settings.with_connection_option("lock_timeout", timedelta(0))).list_tables(name)
                found[name] = [str(table.name) for table in listed]
    return found
