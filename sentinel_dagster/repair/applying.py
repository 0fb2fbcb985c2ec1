"""The executor: checks the permit and the context, makes the change, reads it back, and rolls back if need be."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.checks.copy import Copies
from sentinel_dagster.checks.runner import CheckRunner
from sentinel_dagster.containment import Recorder
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.ledger import Action, Transaction
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import Asker, Progress, quietly
from sentinel_dagster.project import Project
from sentinel_dagster.repair.approvals import POLICY, Approvals, find_action, set_state
from sentinel_dagster.repair.policy import OF_HOLDS

if TYPE_CHECKING:
    from sentinel_dagster.repair.writing import TableWriter


@dataclass(frozen=True)
class Executor:
    project: Project
    ledger: WritableLedger
    recorder: Recorder
    approvals: Approvals
    catalog: Catalog
    copies: Copies
    checks: CheckRunner

    def apply(
        self, action_id: str, *, execute: bool, permit: str | None = None, progress: Progress = quietly
    ) -> Action:
        """Without `execute`, makes every check and changes nothing."""
        with self.ledger.read() as tx:
            action = find_action(tx, action_id)
        # Holds are lifted in one transaction, and must not wait for a rehearsal.
        with self.alone(action.id if _is_of_holds(action) else action.asset):
            if execute and not _is_of_holds(action) and (finished := self.recover(action.asset).get(action_id)):
                return finished
            action, claims = self.approvals.require_permit(action_id, permit)

            def check() -> None:
                progress("Checking that nothing has changed since it was approved")
                self.approvals.require_context(action, claims["context"], now := self.approvals.contexts.read(action))
                if claims["approver"] != POLICY:
                    self.approvals.require_owner(action, claims["approver"], now)

            def claim(tx: Transaction, receipt: dict[str, Any]) -> Action:
                if find_action(tx, action.id) != action:
                    raise SentinelError(f"{action.id} is refused. It was rejected or approved anew just now.")
                spent = replace(action, permit=None, receipt=receipt)
                return set_state(tx, spent, "applying", "It was begun.", permit=claims["jti"])

            if not execute or "copy" not in action.details:
                check()
            if not execute:
                return action
            if _is_of_holds(action):
                return self.recorder.release(
                    lambda tx: claim(tx, {}), lambda tx, begun, said: set_state(tx, begun, "applied", said)
                )
            if "term" in action.details:
                entity = self._entity(action)
                with self.ledger.write() as tx:
                    begun = claim(tx, {})
                return self._write_term(begun, entity)
            if "copy" not in action.details:
                with self.ledger.write() as tx:
                    return set_state(tx, claim(tx, {}), "applied", "No table needs a change. Merge the branch.")
            return self._tables.write(action, check, claim, progress)

    @contextmanager
    def alone(self, subject: str) -> Iterator[None]:
        with self.ledger.lock(subject) as is_ours:
            if not is_ours:
                message = f"Another process is changing or rehearsing {subject}. Wait for it."
                raise SentinelError(message, transient=True)
            yield

    @property
    def _tables(self) -> "TableWriter":
        from sentinel_dagster.repair.writing import TableWriter

        return TableWriter(self.project, self.ledger, self.approvals, self.copies, self.checks)

    def recover(self, asset: str) -> dict[str, Action]:
        """Finish or roll back what a killed process began. The caller holds the asset's lock."""
        with self.ledger.read() as tx:
            begun = [action for action in tx.actions.all(state="applying") if action.asset == asset]
        found = {}
        for action in begun:
            if "term" in action.details:
                found[action.id] = self._write_term(action, self._entity(action))
            else:
                found[action.id] = self._tables.recover(action)
        return found

    def _entity(self, action: Action) -> Entity:
        if not (family := self.catalog.family(names_of(self.project), action.asset)):
            raise self.approvals.refusal(action, f"{self.catalog.name} has no {action.asset}. Run `sentinel publish`.")
        return family[0]

    def _write_term(self, action: Action, entity: Entity) -> Action:
        details = action.details
        try:
            self.catalog.writer.term(entity, details["term"], details.get("column"), is_on=action.kind != "undo")
            state, reason = "applied", f"It was written to {self.catalog.name}, and read back."
        except SentinelError as error:
            if error.transient:
                raise SentinelError(f"{error} Apply {action.id} again to finish.", transient=True) from None
            state, reason = "rolled_back", str(error)
        with self.ledger.write() as tx:
            return set_state(tx, action, state, reason)

    def undo(self, action_id: str, by: str, asker: Asker = "person") -> Action:
        """Ask for an applied action to be undone. That goes through the policy like any other."""
        with self.ledger.read() as tx:
            done = find_action(tx, action_id)
        has_written = done.state == "applied" or (done.state == "outdated" and "left" in done.receipt)
        if not has_written or done.kind == "close" or (done.kind == "undo" and "copy" not in done.details):
            raise SentinelError(f"{done.id} can't be undone: it is {done.state}, and of the kind {done.kind}.")
        details = {name: done.details[name] for name in ("copy", "term", "column", "assets") if name in done.details}
        if not details:
            raise SentinelError(f"{done.id} changed no table, hold or catalog entry.")
        if "copy" in details:
            if not self._tables.is_untouched_since(done):
                raise SentinelError(f"{done.asset} was written to after {done.id}, and an undo would lose that write.")
            details["source_rows"] = 0
        summary = f"Undo {done.id}: {done.summary}"
        draft = self.approvals.draft("undo", done.asset, done.incident, summary, details | {"of": done.id}, by, asker)
        return self.approvals.request(draft)


def _is_of_holds(action: Action) -> bool:
    return action.kind in OF_HOLDS or "assets" in action.details
