"""Sequence numbers in place of times, one job queue, a table for each kind of memo, and indexes that also sort.

A stored time becomes its number of microseconds, which keeps the order. New numbers go on from the greatest.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Text, text

revision = "0003"
down_revision = "0002"

Record = dict[str, Any]

# The table for each kind of memo that needs no other change, and the field that its subject becomes.
_MEMOS = {
    "declared": ("declared_copies", "name"),
    "extras": ("blobs", "name"),
    "flagged": ("flagged_entities", "asset"),
    "lineage": ("lineage_reads", "asset"),
    "log": ("log_head", "name"),
    "offset": ("task_runs", "task"),
    "phantom": ("phantom_comparisons", "tables"),
    "pulse": ("heartbeats", "sensor"),
    "reported": ("quality_reports", "subject"),
    "upkeep": ("task_runs", "task"),
}
# Each table's key, and its other indexed fields.
_WRITTEN_ANEW = {
    **{table: (key, "") for table, key in _MEMOS.values()},
    "announced_holds": ("asset", ""),
    "builds": ("asset partition", ""),
    "catalog_reports": ("subject", ""),
    "check_runs": ("check sequence", ""),
    "counters": ("name", ""),
    "findings": ("asset origin kind", "incident origin"),
    "graphs": ("digest", "state location"),
    "holds": ("asset incident", "incident"),
    "jobs": ("queue subject target", ""),
    "overrides": ("asset incident", "incident"),
    "scans": ("check", "shape"),
}
_DROPPED = ("builds", "findings", "graphs", "holds", "memos", "outbox", "overrides", "scans")
_INDEXED_ANEW = {
    "actions": ("id", "incident state"),
    "events": ("number", "incident"),
    "inbox": ("id", "state"),
    "incidents": ("id", "state asset"),
    "lessons": ("id", "asset"),
}


def upgrade() -> None:
    old = {name: _read(name) for name in _DROPPED}
    old |= {"notices": _read("notices"), "inbox": _read("inbox", "waiting"), "incidents": _read("incidents", "open")}
    rows = defaultdict(list)
    for environment in {environment for table in old.values() for environment in table}:
        converted = list(_converted({name: table[environment] for name, table in old.items()}))
        fields = ("sequence", "passed_sequence", "finished", "wrong_from")
        greatest = max((record.get(field, 0) for _, record in converted for field in fields), default=0)
        for name, record in [*converted, ("counters", {"name": "sequence", "value": greatest + 1})]:
            rows[name].append(record | {"environment": environment, "record": json.dumps(record)})

    for name in _DROPPED:
        op.drop_table(f"sentinel_{name}")
    for name, (key, indexed) in _WRITTEN_ANEW.items():
        parts = ["environment", *key.split()]
        table = op.create_table(
            f"sentinel_{name}",
            *(Column(part, BigInteger if part == "sequence" else Text, primary_key=True) for part in parts),
            *(Column(field, Text) for field in indexed.split() if field not in parts),
            Column("record", Text, nullable=False),
        )
        op.bulk_insert(table, [{column.name: row.get(column.name) for column in table.columns} for row in rows[name]])
    for name, (key, indexed) in (_WRITTEN_ANEW | _INDEXED_ANEW).items():
        for field in indexed.split():
            if name in _INDEXED_ANEW:
                op.drop_index(f"sentinel_{name}_by_{field}")
            columns = list(dict.fromkeys(["environment", field, *key.split()]))
            op.create_index(f"sentinel_{name}_by_{field}", f"sentinel_{name}", columns)

    op.add_column("sentinel_incidents", Column("open_asset", Text))
    columns = ["environment", "open_asset"]
    op.create_index("sentinel_incidents_by_open_asset", "sentinel_incidents", columns, unique=True)
    where = "environment = :environment AND id = :id"
    update = f"UPDATE sentinel_incidents SET open_asset = asset, record = :record WHERE {where}"
    for row in rows["incidents"]:
        op.get_bind().execute(text(update), row)


def _read(name: str, state: str = "") -> dict[str, list[Record]]:
    found = defaultdict(list)
    where = f" WHERE state = '{state}'" if state else ""
    for environment, record in op.get_bind().execute(text(f"SELECT environment, record FROM sentinel_{name}{where}")):
        found[str(environment)].append(json.loads(str(record)))
    return found


def _converted(old: dict[str, list[Record]]) -> Iterator[tuple[str, Record]]:
    for name in ("findings", "holds", "overrides"):
        yield from ((name, record) for record in old[name])
    for build in old["builds"]:
        yield "builds", {"partition": ""} | build | {"finished": _number(build["at"])}
    for graph in old["graphs"]:
        if not graph["digest"].startswith("declared:"):  # It only listed what `declared_copies` now does.
            yield "graphs", graph | {"state": "active", "location": ""}
    histories = {memo["subject"]: memo["facts"] for memo in old["memos"] if memo["kind"] == "history"}
    for scan in old["scans"]:
        table = {"relation": scan.pop("copy_table"), "columns": scan.pop("copy_columns")}
        table |= {field: scan.pop(field) for field in ("schema", "shared_columns") if field in scan}
        scan |= {"check": scan.pop("copy"), "table": table, "shape": ""}
        scan |= {"sequence": _number(scan["started_at"]), "passed_sequence": _number(scan["passed_at"])}
        yield "scans", scan | {"behind_since": histories.get(scan["check"], {}).get("behind_since")}
    for incident in old["incidents"]:
        yield "incidents", incident | {"wrong_from": _number(incident["wrong_since"])}
        if incident["diagnosed_revision"] < incident["revision"]:
            yield _job("diagnosis", incident["id"], "", incident["opened_at"], {})
    for entry in old["outbox"]:
        yield _job("catalog", entry["subject"], entry["kind"], entry["queued_at"], entry)
    for entry in old["inbox"]:
        yield _job("event", entry["id"], "", entry["at"], entry)
    for notice in old["notices"]:
        if notice.get("error"):
            since = notice.get("failing_since") or notice["at"]
            yield _job("message", notice["incident"], notice["destination"], since, notice)
    for memo in old["memos"]:
        yield from _from_memo(memo["kind"], memo["subject"], memo["at"], memo["facts"])


def _from_memo(kind: str, subject: str, at: str, facts: Record) -> Iterator[tuple[str, Record]]:
    match kind:
        case "history":
            for started, (verdict, rows) in {started: rest for started, *rest in facts["scans"]}.items():
                run = {"check": subject, "sequence": _number(started), "at": started, "verdict": verdict}
                yield "check_runs", run | {"metrics": {"differing_rows": rows}}
        case "announced":
            yield "counters", {"name": "hold_notice", "value": facts["sequence"]}
            for asset, incidents in facts["held"].items():
                yield "announced_holds", {"asset": asset, "incidents": incidents}
        case "notice":
            yield _job("hold_notice", subject, "", facts.get("queued_at", at), facts)
        case "unlearned":
            yield _job("lesson", subject, "", at, {})
        case "event":
            yield "catalog_reports", {"subject": subject, "at": at, "event": facts["kind"]}
        case _:
            table, field = _MEMOS[kind]
            yield table, facts | {field: subject, "at": at}


def _job(queue: str, subject: str, target: str, queued_at: str, old: Record) -> tuple[str, Record]:
    job = {"queue": queue, "subject": subject, "target": target, "queued_at": queued_at, "due_at": queued_at}
    attempts = old.get("attempts", old.get("tries", 0))
    return "jobs", job | {"attempts": attempts, "error": old.get("error"), "payload": old.get("body", "")}


def _number(at: str | None) -> int:
    return round(datetime.fromisoformat(at).timestamp() * 1_000_000) if at else 0
