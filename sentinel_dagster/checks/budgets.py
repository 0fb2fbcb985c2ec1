"""What each billed connection has cost today, in a count that all processes share, and whether it may cost more."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace

from sentinel_dagster.config import Settings
from sentinel_dagster.engines.cost import Cost, Costs, metered
from sentinel_dagster.errors import SentinelError, in_bytes
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.ledger.records import Spending
from sentinel_dagster.ledger.writer import WritableLedger

_is_charging: ContextVar[bool] = ContextVar("is charging", default=False)


@dataclass(frozen=True)
class Budgets:
    settings: Settings
    ledger: WritableLedger

    def spent_today(self, connection: str) -> Cost:
        if not ((billed_to := self.settings.connections[connection].billed_to) and self.ledger.exists):
            return Cost()
        with self.ledger.read() as tx:
            spent = _today(tx, billed_to)
        return Cost(spent.statements, spent.bytes_scanned)

    def refusal(self, connections: Iterable[str]) -> str | None:
        """Why no scan may use these connections today."""
        for name in dict.fromkeys(connections):
            budget = self.settings.connections[name].daily_budget
            if budget.statements is None and budget.bytes_scanned is None:
                continue
            spent, used = self.spent_today(name), None
            if budget.statements is not None and spent.statements >= budget.statements:
                used = f"has sent {spent.statements:,} statements today, of {budget.statements:,}"
            elif budget.bytes_scanned is not None and spent.bytes_scanned >= budget.bytes_scanned:
                used = f"has scanned {in_bytes(spent.bytes_scanned)} today, of {in_bytes(budget.bytes_scanned)}"
            if used:
                advice = "Raise that, or wait for midnight UTC."
                return f'It was not checked: the connection "{name}" {used} in its `daily_budget`. {advice}'
        return None

    def warnings(self, costs: Costs) -> list[str]:
        return [
            f'The engine of "{name}" did not tell all the bytes that this scanned, so `daily_budget` counts too few.'
            for name, connection in self.settings.connections.items()
            if connection.daily_budget.bytes_scanned is not None
            and costs.get(connection.billed_to or "", Cost()).has_unknown_bytes
        ]

    @contextmanager
    def charging(self) -> Iterator[Costs]:
        """Adds what this thread spends within the block to today's count, once, however such blocks nest."""
        is_outermost, token = not _is_charging.get(), _is_charging.set(True)
        with metered() as costs:
            try:
                yield costs
            finally:
                _is_charging.reset(token)
                if is_outermost and costs:
                    with suppress(SentinelError):  # Whatever needs the ledger next says what is wrong with it.
                        self._add(costs)

    def _add(self, costs: Costs) -> None:
        with self.ledger.write() as tx:
            for billed_to, cost in costs.items():
                spent = _today(tx, billed_to)
                tx.spending.put(
                    replace(
                        spent,
                        statements=spent.statements + cost.statements,
                        bytes_scanned=spent.bytes_scanned + cost.bytes_scanned,
                    )
                )


def _today(tx: Transaction, billed_to: str) -> Spending:
    account = f"{tx.now:%Y-%m-%d} {billed_to}"
    return tx.spending.get(account=account) or Spending(account)
