"""What the runner, and so the gate, needs of any check."""

from collections.abc import Collection
from datetime import datetime
from typing import Protocol, TypeVar

from sentinel_dagster.config import TableName
from sentinel_dagster.model import CheckResult, Progress, Scan, Unknown

R_co = TypeVar("R_co", bound=CheckResult, covariant=True)


class Check(Protocol[R_co]):
    """Judges one asset's data. It writes nothing: `CheckRunner` records what it finds, and holds follow from that.

    A new kind of check implements this, and is listed in `App.checks`. For example:

        class NotEmpty:
            id, asset, table, reads, options = "orders_not_empty", "orders", ("main", "orders"), (), "v1"

            def fingerprint(self):
                return Unknown("It is cheap to run.")

            def run(self, last, progress, *, for_gate):
                found = () if count_orders() else (Finding("orders", self.id, "rows", ...),)
                verdict = Verdict.DRIFTED if found else Verdict.IN_SYNC
                return CheckResult(asset=self.asset, verdict=verdict, findings=found)

            def overdue_at(self, scan):
                return scan.started_at + timedelta(hours=1)
    """

    @property
    def id(self) -> str:
        """Unique in the ledger's environment, and the `origin` of each of its findings."""

    @property
    def asset(self) -> str | Unknown:
        """What is downstream of this waits for its verdict."""

    @property
    def table(self) -> tuple[str, ...]:
        """The asset's name in the warehouse, which tells what may depend on it while `asset` is unknown."""

    @property
    def reads(self) -> Collection[TableName]:
        """It does not run while one of these is being loaded."""

    @property
    def options(self) -> str:
        """A digest of its settings, never empty. A verdict that was reached under others is not reused."""

    def fingerprint(self) -> str | Unknown:
        """Equals `CheckResult.fingerprint` only if nothing that the run read has changed since.

        Returns:
            Unknown where that can't be proven. The check then runs for every gate.

        Raises:
            SentinelError: The data can't be reached. The gate then can't tell.
        """

    def run(self, last: Scan | None, progress: Progress, *, for_gate: bool) -> R_co:
        """Read the data. A failure is a result with an `error`, never a pass.

        Args:
            last: What is remembered of its earlier runs.
            progress: Told what it is doing.
            for_gate: A gate is waiting, so it must wait for nothing but the data.
        """

    def overdue_at(self, scan: Scan) -> datetime:
        """When it is a failure of Sentinel's own if no run has followed this one."""
