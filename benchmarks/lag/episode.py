"""Healthy scans of one copy, and then a fault."""

import random
from dataclasses import dataclass, field

import yaml

from benchmarks.lag.tables import SOURCES, replace_in_duckdb
from benchmarks.lag.world import FAULTS, HOT_KEYS, LOADERS, MAX_LAG, MINUTE, Source
from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings


@dataclass
class Outcome:
    verdicts: list = field(default_factory=list)
    """Of the healthy scans."""
    false_alarms: list = field(default_factory=list)
    allowed: int = 0
    """The scans within which the fault must be found."""
    found_after: int | None = None


class Episode:
    def __init__(self, folder, seed, engine, loader, has_watermark, postgres=None):
        self.chance, self._copy = random.Random(seed), folder / "copy.duckdb"
        self.source = Source(self.chance, 2_000)
        self.loader, self.table = LOADERS[loader](self.source), SOURCES[engine](folder, self.source, postgres)
        self.table.write(self.source.rows)
        self.fault, self.broken, self._written = None, set(), None
        copy = {"source": f"source.{self.table.name}", "copy": "copy.main.orders", "key": "id", "max_lag": "10m"}
        # Without a watermark, no column tells when a row changed.
        copy |= {"watermark": "updated_at"} if has_watermark else {"ignore": ["updated_at"]}
        connections = {"source": self.table.connection, "copy": {"type": "duckdb", "path": "copy.duckdb"}}
        document = {"connections": connections, "copies": {"orders": copy}}
        (folder / "sentinel.yaml").write_text(yaml.safe_dump(document))
        self.app = App(load_settings(folder / "sentinel.yaml"), lambda: self.source.now)

    def run(self, healthy_scans, fault):
        outcome = Outcome()
        for number in range(healthy_scans):
            if number:
                self._minute()
            result = self._scan()
            outcome.verdicts.append(result.verdict.value)
            if result.findings or result.error:
                outcome.false_alarms.append((number, result.error or result.findings[0].summary))
        agreed = {key for key, row in self.loader.rows.items() if self.source.rows.get(key) == row}
        touched, self.fault = set(), fault
        self._minute(touched)
        self.broken = self._victims(touched)
        is_left_alone = bool((self.broken & agreed) - touched)
        outcome.allowed = 1 if is_left_alone else MAX_LAG // MINUTE + 1
        for number in range(1, 2 * MAX_LAG // MINUTE):
            if (result := self._scan()).findings:
                outcome.found_after = number
                break
            assert not result.error, result.error
            self._minute()
        return outcome

    def _victims(self, touched):
        """All rows, a few of any, or only rows that the source has just changed or that the copy has yet to get."""
        keys = set(self.source.rows) - set(range(HOT_KEYS))
        behind = {key for key in keys if self.loader.rows.get(key) != self.source.rows[key]}
        choices = [keys, set(self.chance.sample(sorted(keys), self.chance.choice([1, 20])))]
        if len(moving := (touched & keys) | behind) > 2:
            choices.append(moving)
        return {"emptied copy": keys, "dead loader": set()}.get(self.fault, self.chance.choice(choices))

    def _minute(self, touched=None):
        for _ in range(3):
            self.source.now += MINUTE / 3
            if self.chance.random() < 0.7:
                self.table.write(changes := self.source.write())
                if touched is not None:
                    touched.update(changes)
            if self.fault != "dead loader":
                self.loader.step()

    def _scan(self):
        """A fault lasts: the loader goes on writing those keys wrongly."""
        rows = []
        for key, row in {} if self.fault == "emptied copy" else self.loader.rows.items():
            rows += FAULTS[self.fault](row) if key in self.broken else [row]
        if rows != self._written:
            replace_in_duckdb(self._copy, rows)
            self._written = rows
        return self.app.checks.run(self.app.copies.check("orders")).result
