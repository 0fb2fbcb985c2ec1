"""Applies an approved repair or undo to its table, and finds out what became of one whose process was killed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

from sentinel_dagster.checks.copy import Copies
from sentinel_dagster.checks.runner import CheckRunner
from sentinel_dagster.engines.staging import NotWrittenError, PreparedWrite, StagingArea, staging_area
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action, Transaction
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import Progress
from sentinel_dagster.project import Project
from sentinel_dagster.repair import invariants
from sentinel_dagster.repair.approvals import Approvals, set_state
from sentinel_dagster.repair.earlier_actions import table_digest
from sentinel_dagster.repair.staging import FROM_SOURCE, Stage, scope_of, stage_of

Claim = Callable[[Transaction, dict[str, Any]], Action]
"""Spends the permit, and notes what a later process needs to finish or undo the change."""
_LEAST_SHARE = 0.9
"""Of the source's rows at the rehearsal, which it must still have."""


@dataclass(frozen=True)
class TableWriter:
    """An action's receipt has the states that it moves the table `from` and `to`."""

    project: Project
    ledger: WritableLedger
    approvals: Approvals
    copies: Copies
    checks: CheckRunner

    def write(self, action: Action, check: Callable[[], None], claim: Claim, progress: Progress) -> Action:
        """`check` raises unless the table is as it was approved."""
        with self._area(action) as area:
            progress("Making the table's next state beside it")
            approved = self.approvals.contexts.state_of(action.details["copy"])
            check()
            write = self._undoing(area, action, approved) if action.kind == "undo" else self._repairing(area, action)
            if write.before != approved:
                raise self.approvals.refusal(action, f"{area.table} was written to just now. Rehearse it again.")
            with self.ledger.write() as tx:
                action = claim(tx, {"from": write.before, "to": write.after})
            progress("Writing")
            try:
                area.commit([write])
            except NotWrittenError as error:
                return self._finish(area, action, "rolled_back", str(error))
            except SentinelError as error:
                return self._settle(area, action, str(error))  # The commit may have gone through all the same.
            return self._finish(area, action, "applied", "It was applied, and read back before the commit.")

    def recover(self, action: Action) -> Action:
        with self._area(action) as area:
            return self._settle(area, action, "The process that applied it was stopped.")

    def is_untouched_since(self, action: Action) -> bool:
        name = action.details["copy"]
        if "to" in action.receipt:
            return bool(self.approvals.contexts.state_of(name) == action.receipt["to"])
        settings = self.project.with_declared()
        return bool(table_digest(settings, settings.copies[name].target) == action.receipt.get("left"))

    def _area(self, action: Action) -> AbstractContextManager[StagingArea]:
        settings = self.project.with_declared()
        return staging_area(settings, settings.select([name := action.details["copy"]])[name].target)

    def _repairing(self, area: StagingArea, action: Action) -> PreparedWrite:
        name, details = action.details["copy"], action.details
        if action.kind in FROM_SOURCE and (fault := self.copies.source_fault(name, None)):
            raise self.approvals.refusal(action, f"It would copy a fault. {fault}")
        with stage_of(area, name, self.copies.diff(name), self.copies.masker(name)) as stage:
            state = stage.make(action.kind, details, is_approved=True)
            if action.kind in FROM_SOURCE:
                after, rehearsed = stage.compare(), details.get("source_rows", 0)
                if after.source_rows < _LEAST_SHARE * rehearsed:
                    why = f"The source had {rehearsed:,} rows at the rehearsal, and has {after.source_rows:,}."
                    raise self.approvals.refusal(action, f"{why} If that is right, rehearse it again.")
                proof = invariants.of_copy(stage, after, action.asset, details, self.ledger.clock)
                if broken := next((each for each in proof if each.holds is False), None):
                    why = f"Made again, it fails: {broken.name} ({broken.detail}). Rehearse it again."
                    raise self.approvals.refusal(action, why)
            elif not self._is_as_rehearsed(stage, details):
                raise self.approvals.refusal(action, "Made again, it gives other rows. Rehearse it again.")
            return stage.prepare(state, action.id)

    def _is_as_rehearsed(self, stage: Stage, details: dict[str, Any]) -> bool:
        """Such a repair does not read the source, which may have moved on."""
        if "result" in details:
            return bool(stage.area.state(stage.table, stage.scope) == details["result"])
        return stage.compare().verdict == "in_sync"

    def _undoing(self, area: StagingArea, action: Action, state: str) -> PreparedWrite:
        with self.ledger.read() as tx:
            done = tx.actions.get(id=action.details["of"])
        if not (done and self.is_untouched_since(done)):
            raise self.approvals.refusal(action, "The table was written to after the action that this would undo.")
        options = area.settings.copies[action.details["copy"]]
        area.recall(done.id, "earlier")
        write = area.prepare("earlier", state, action.id, scope_of(options, area.dialect.name))
        if "from" in done.receipt:
            is_intact = area.keeps_snapshots or write.after == done.receipt["from"]
        else:
            is_intact = table_digest(area.settings, area.named("earlier")) == done.receipt["before"]
        if not is_intact:
            raise self.approvals.refusal(action, "The earlier rows are no longer as they were set aside.")
        return write

    def _settle(self, area: StagingArea, action: Action, why: str) -> Action:
        """The table says what became of a write. While it can't be read, the action stays `applying`."""
        name, receipt = action.details["copy"], action.receipt
        if "to" in receipt:
            state = self.approvals.contexts.state_of(name)
            is_done, is_as_before = state == receipt["to"], state == receipt["from"]
        else:
            action = replace(action, receipt=receipt | {"left": (left := table_digest(area.settings, area.table))})
            is_as_before = left == receipt["before"]
            is_done = not is_as_before and self.copies.diff(name).verdict == "in_sync"
        if is_done:
            return self._finish(area, action, "applied", "It was applied.")
        if is_as_before:
            return self._finish(area, action, "rolled_back", f"{why} The table is as it was before.")
        why += " The table has been written to since. If the write went through, sentinel_undo has its earlier rows."
        return self._finish(area, action, "outdated", why)

    def _finish(self, area: StagingArea, action: Action, state: str, reason: str) -> Action:
        name = action.details["copy"]
        with self.ledger.write() as tx:
            earlier = [a for a in tx.actions.all(state="applied") if a.details.get("copy") == name and a.receipt]
            action = set_state(tx, action, state, reason)
        with suppress(SentinelError):
            if state == "rolled_back":
                area.forget(action.id)
            elif state == "applied" and earlier:
                area.forget(max(earlier, key=lambda each: each.at).id)
        self.checks.run(self.copies.check(name))
        return action
