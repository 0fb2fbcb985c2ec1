"""A source that is written all the time, and loaders that copy it. Plain Python, so it is the ground truth."""

from collections import deque
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

MINUTE = timedelta(minutes=1)
MAX_LAG = 10 * MINUTE
HOT_KEYS = 5


class Row(NamedTuple):
    id: int
    amount: int
    updated_at: datetime


class Source:
    def __init__(self, chance, size):
        self.chance, self.now = chance, datetime.now(UTC).replace(microsecond=0)
        self.rows = {key: self._row(key, self.now - 1000 * MINUTE) for key in range(size)}
        self.log = []
        """Each change: when, the key, and its row or None."""
        self._next_key = size

    def _row(self, key, at):
        return Row(key, self.chance.randrange(1, 10**9), at)

    def write(self):
        """One transaction. A few keys change in most of them, and some rows are deleted soon after their insert."""
        chance, keys = self.chance, [key for key in self.rows if key >= HOT_KEYS]
        inserted = range(self._next_key, self._next_key + chance.randrange(4))
        self._next_key = inserted.stop
        updated = [*chance.sample(keys, chance.randrange(4)), *chance.sample(range(HOT_KEYS), chance.randrange(4))]
        deleted = [chance.choice(keys), *keys[-1:] * (chance.random() < 0.3)]
        changes = {key: self._row(key, self.now) for key in (*inserted, *updated)} | dict.fromkeys(deleted)
        apply(self.rows, changes)
        self.log += [(self.now, key, row) for key, row in changes.items()]
        return changes


def apply(rows, changes):
    for key, row in changes.items():
        if row is None:
            rows.pop(key, None)
        else:
            rows[key] = row


class Loader:
    """A healthy one: every change lands within eight minutes. `step` is called three times a minute."""

    def __init__(self, source):
        self.source, self.chance, self.rows = source, source.chance, dict(source.rows)
        self._due, self._landing = source.now, deque()

    def step(self):
        now = self.source.now
        if now >= self._due and not self._landing:
            self._due = now + self.chance.uniform(1, 5) * MINUTE
            self._landing += [(now + self.chance.uniform(0, 2) * MINUTE, changes) for changes in self.extract()]
        while self._landing and self._landing[0][0] <= now:
            apply(self.rows, self._landing.popleft()[1])


class FullReload(Loader):
    def extract(self):
        return [dict.fromkeys(self.rows) | self.source.rows]


class MergeByWatermark(Loader):
    """It merges the newer rows, and in a second statement deletes the keys that are gone."""

    def extract(self):
        newest, rows = max(row.updated_at for row in self.rows.values()), self.source.rows
        newer = {key: row for key, row in rows.items() if row.updated_at >= newest}
        return [newer, dict.fromkeys(self.rows.keys() - rows.keys())]


class ChangeStream(Loader):
    """Four partitions, each with its own delay, so the copy is seldom a state that the source was ever in."""

    def __init__(self, source):
        super().__init__(source)
        self._offsets, self._delays = [len(source.log)] * 4, [0.0] * 4

    def step(self):
        log = self.source.log
        for part, delay in enumerate(self._delays):
            self._delays[part] = delay = min(max(delay + self.chance.uniform(-1, 1), 0), 7)
            while self._offsets[part] < len(log) and log[self._offsets[part]][0] <= self.source.now - delay * MINUTE:
                _, key, row = log[self._offsets[part]]
                if key % 4 == part:
                    apply(self.rows, {key: row})
                self._offsets[part] += 1


LOADERS = {"full reload": FullReload, "merge by watermark": MergeByWatermark, "change stream": ChangeStream}
# What the copy holds in place of each row that a fault is on. A dead loader changes no row, and stops.
FAULTS = {
    "doubled load": lambda row: [row, row],
    "corrupted column": lambda row: [row._replace(amount=-row.amount)],
    "lost rows": lambda _row: [],
    "emptied copy": lambda _row: [],
    "dead loader": lambda row: [row],
}
