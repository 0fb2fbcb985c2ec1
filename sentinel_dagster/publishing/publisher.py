"""Writes published tables: a checked state, or the previous one. It overwrites only states that it knows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from sentinel_dagster.compare import Comparer
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import CopySettings, Settings, TableName
from sentinel_dagster.engines import Table
from sentinel_dagster.engines.staging import StagingArea, staging_area
from sentinel_dagster.engines.states import state_of
from sentinel_dagster.engines.table import MissingTableError
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.masking import NO_VALUES
from sentinel_dagster.publishing import records
from sentinel_dagster.publishing.records import Publication, Served

_IMAGE = "image"
_LONGEST_WAIT = timedelta(hours=1)


class Found(NamedTuple):
    """A published table as it is now."""

    state: str | None
    """None if it does not exist."""
    publication: Publication

    @property
    def is_foreign(self) -> bool:
        return self.state is not None and self.publication.current is None


class Staged(NamedTuple):
    area: StagingArea
    found: Found
    served: Served
    """What the table will be. Its `state` is not known yet."""


@dataclass(frozen=True)
class Publisher:
    settings: Settings
    ledger: WritableLedger
    versions: VersionReader

    @contextmanager
    def turn(self, name: str) -> Iterator[ExitStack]:
        """One process at a time works on a copy's group. Staging areas last as long as the stack."""
        subject = self.settings.copies[name].publish_group or f"of {name}"
        with self.ledger.lock(f"publishing {subject}", _LONGEST_WAIT) as is_ours, ExitStack() as stack:
            if not is_ours:
                raise SentinelError(f"Another process has been publishing {name} for an hour. Stop that one.")
            yield stack

    def table(self, name: str) -> TableName:
        if not (table := self.settings.select([name])[name].publish):
            raise SentinelError(f"The copy {name} has no `publish` in sentinel.yaml.")
        return table

    def state_of(self, table: Table) -> str:
        proof = table.proof if isinstance(table.proof, str) else table.stamp
        return self.versions.cache.text(lambda: state_of(table), "state", table.name, proof)

    def find(self, name: str) -> Found:
        state = None
        opening = self.versions.connectors.open
        with self.versions.translated(), suppress(MissingTableError), opening(self.table(name)) as table:
            state = self.state_of(table)
        with self.ledger.read() as tx:
            return Found(state, records.read(tx, name, str(self.table(name))).as_of(state))

    def note(self, name: str, publication: Publication) -> None:
        with self.ledger.write() as tx:
            records.write(tx, name, publication)

    def stage(self, stack: ExitStack, name: str, copy: Table, found: Found, served: Served) -> Staged:
        """The copy, exactly as its open snapshot shows it."""
        if unreadable := next((field for field in copy.fields if field.unreadable), None):
            raise SentinelError(f'The column "{unreadable.name}" can\'t be published: {unreadable.unreadable}.')
        area = stack.enter_context(staging_area(self.settings, self.table(name)))
        if not area.capture(_IMAGE, copy):
            self._require_equal(area, copy)
        return Staged(area, found, served)

    def _require_equal(self, area: StagingArea, copy: Table) -> None:
        pair = CopySettings.model_construct(source=copy.name, target=area.named(_IMAGE))
        settings = area.settings.model_copy(update={"copies": {"staged": pair}})
        result = Comparer(settings, reader=VersionReader(settings).pinning(copy)).compare("staged", NO_VALUES)
        if result.verdict != "in_sync" or result.schema or copy.has_moved():
            why = result.error or "It changed meanwhile, or has a type whose values that engine does not keep."
            raise SentinelError(f"{copy.name} could not be staged exactly for {area.table}. {why}")

    def swap(self, staged: Mapping[str, Staged]) -> None:
        """All or none."""
        writes = [each.area.prepare(_IMAGE, each.found.state, f"published_{each.area.id}") for each in staged.values()]
        after = {}
        with self.ledger.write() as tx:
            number = tx.next_sequence("publications")
            for (name, each), write in zip(staged.items(), writes, strict=True):
                pending = replace(each.found.publication, pending=replace(each.served, state=write.after, round=number))
                records.write(tx, name, pending)
                after[name] = pending.as_of(write.after)
        writes[0].area.swap(writes)
        with self.ledger.write() as tx:
            for name, publication in after.items():
                records.write(tx, name, publication)

    def adopt(self, name: str, by: str) -> str:
        """Let the table be overwritten as it is now, and the copy's present state be published again."""
        with self.turn(name):
            found, table = self.find(name), self.table(name)
            if not (found.is_foreign or found.publication.withdrawn):
                return f"There is nothing to adopt: {table} is Sentinel's already, or does not exist yet."
            current = found.publication.current or (Served(found.state) if found.state else None)
            with self.ledger.write() as tx:
                records.write(tx, name, replace(found.publication, current=current, withdrawn=None))
                tx.log("adopted", None, table=str(table), by=by)
        return f"The next scan of {name} that passes writes {table}. `sentinel rollback {name}` then undoes that."

    def roll_back(self, name: str, by: str, reason: str) -> Sequence[TableName]:
        """With the tables of its group that were published together with it."""
        with self.turn(name) as stack, self.versions.translated():
            self.table(name)
            found = {each: self.find(each) for each in self.settings.published_with(name)}
            if found[name].is_foreign or not found[name].publication.previous:
                raise SentinelError(f"Sentinel has no previous state of {self.table(name)}.")
            last = max(each.publication.current.round for each in found.values() if each.publication.current)
            staged = {}
            for member, each in found.items():
                current, previous = each.publication.current, each.publication.previous
                if current and previous and current.round == last:
                    area = stack.enter_context(staging_area(self.settings, self.table(member)))
                    area.recall(f"published_{area.id}", _IMAGE)
                    withdrawing = each._replace(publication=replace(each.publication, withdrawn=current.of_copy))
                    staged[member] = Staged(area, withdrawing, previous)
            if not staged:
                raise SentinelError(f"The group of {name} has no previous state.")
            self.swap(staged)
            with self.ledger.write() as tx:
                tx.log(
                    "rolled_back", None, tables=[str(each.area.table) for each in staged.values()], by=by, reason=reason
                )
        return [each.area.table for each in staged.values()]
