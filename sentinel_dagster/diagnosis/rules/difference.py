"""Differing rows, as the rules about them see it."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from sentinel_dagster.diagnosis.case import Run
from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.diagnosis.rules.conclusion import Conclusion
from sentinel_dagster.query import Link

_TOPICS = ("baseline", "source history", "copy history", "runs", "probe")


class Difference:
    def __init__(self, facts: Facts, link: Link) -> None:
        found = facts.finding.evidence
        self.source, self.copy = link.source, link.asset
        self.missing, self.extra, self.changed = found["missing"], found["extra"], found["changed"]
        self.columns, self.copy_rows = tuple(found["changed_columns"]), found["copy_rows"]
        self.passed_at = facts.scan.passed_at if facts.scan else None
        self.behind_since = datetime.fromisoformat(found["behind_since"]) if "behind_since" in found else None
        """Set where the copy is a correct but earlier state of its source."""

    @property
    def only(self) -> str | None:
        """The one kind of difference that there is."""
        kinds = [kind for kind in ("missing", "extra", "changed") if getattr(self, kind)]
        return kinds[0] if len(kinds) == 1 else None

    @property
    def in_columns(self) -> str:
        return f" (in {', '.join(self.columns)})" if self.columns else ""


def on_rows(rule: Callable[[Facts, Difference], Conclusion | None]) -> Callable[[Facts], Conclusion | None]:
    """Applies a rule only to a copy whose rows differ, and adds what all such rules have in common."""

    def apply(facts: Facts) -> Conclusion | None:
        if not facts.link or facts.finding.kind not in ("rows", "stale"):
            return None
        found = rule(facts, rows := Difference(facts, facts.link))
        return found and replace(found, topics=_TOPICS, since=found.since or rows.behind_since, columns=rows.columns)

    return apply


def named(run: Run) -> str:
    label = run.id if run.id.startswith("task ") else f"run {run.id[:8]}"
    return f"{label if run.id else 'its load'} at {run.at:%Y-%m-%d %H:%M:%S} UTC"


def counted(count: int, thing: str = "row") -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
