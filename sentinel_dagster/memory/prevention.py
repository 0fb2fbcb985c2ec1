"""The prevention pack: a dbt test that would have caught the fault, a policy rule, a report and their digests."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path

import yaml
from sqlglot import exp

from sentinel_dagster.config import CopySettings
from sentinel_dagster.engines import Family, Field, Table
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action
from sentinel_dagster.masking import is_masked
from sentinel_dagster.memory.lessons import dropped_columns
from sentinel_dagster.model import Finding, Incident

_TABLE = "\0"
_JINJA = re.compile(r"\{[{%#]")


def test_name(incident_id: str) -> str:
    return f"sentinel_{incident_id.replace('-', '_')}"


def dbt_test(incident: Incident, table: Table, unique_id: str | None, options: CopySettings | None) -> str | None:
    """The most general test that the finding shows to fail on the bad data, and that passes on the table now."""
    fields = {field.name.lower(): field for field in table.fields}
    renames, names = (options.rename, options.key) if options else ({}, ())
    fields |= {old.lower(): fields[new.lower()] for old, new in renames.items() if new.lower() in fields}
    key = [fields.get(name.lower()) for name in names]
    own = f"(select * from {{}} c where {options.copy_where}\n)" if options and options.copy_where else "{}"
    relation, reference = (own.replace("{}", name, 1) for name in (table.relation(), _reference(table, unique_id)))
    for finding in incident.findings:
        for why, sql in _tests(finding, incident.asset, table, fields, [field for field in key if field]):
            with suppress(SentinelError):
                failing = f"SELECT COUNT(*) AS n FROM ({sql.replace(_TABLE, relation)}) AS failing"
                if not _JINJA.search(sql + own) and not int(_one(table, failing)):
                    return f"-- {why}, as in {incident.id}.\n{sql.replace(_TABLE, reference)}\n"
    return None


def _reference(table: Table, unique_id: str | None) -> str:
    """How a dbt test names the table."""
    if not unique_id:
        return table.sql or ".".join(table.name.parts)
    kind, _, *words = unique_id.split(".")
    return f"{{{{ source('{words[0]}', '{words[-1]}') }}}}" if kind == "source" else f"{{{{ ref('{words[0]}') }}}}"


def _tests(
    finding: Finding, asset: str, table: Table, fields: Mapping[str, Field], key: list[Field]
) -> Iterator[tuple[str, str]]:
    facts = finding.evidence
    lost = dropped_columns(finding.faults)
    lost += [facts["missing_column"]] if "missing_column" in facts else []
    if back := [fields[column.lower()].sql for column in lost if column.lower() in fields]:
        yield "Fails when a column that models need is gone", f"select {', '.join(back)} from {_TABLE} t where 1 = 0"
    if finding.asset != asset or "samples" not in facts:
        return
    if facts["duplicate_keys"] and key:
        listed = ", ".join(field.sql for field in key)
        yield "Fails when a key repeats", f"select {listed} from {_TABLE} t group by {listed} having count(*) > 1"
    seen = [sample for sample in facts["samples"] if sample["kind"] != "missing"]
    cells = [(fields[n.lower()], cell) for sample in seen for n, cell in sample["copy"].items() if n.lower() in fields]
    for field, value in dict.fromkeys(cells):
        for why, condition in _out_of_range(table, field, value):
            yield why, f"select {field.sql} from {_TABLE} t where {condition}"
    if facts["copy_rows"] < facts["source_rows"]:
        fewer = f"select count(*) as n from {_TABLE} t having count(*) < {facts['source_rows']}"
        yield "Fails when rows are missing from a table that only grows", fewer
    for sample in facts["samples"]:
        cells_of = {**sample["key"], **(sample["source"] if sample["kind"] == "missing" else sample["copy"])}
        if all(name.lower() in fields and _is_plain(value) for name, value in cells_of.items()):
            row = " and ".join(_equals(table, fields[name.lower()], value) for name, value in cells_of.items())
            wrong = "= 0" if sample["kind"] == "missing" else "> 0"
            sql = f"select count(*) as n from {_TABLE} t where {row} having count(*) {wrong}"
            yield "Fails when this row is wrong again", sql


def _out_of_range(table: Table, field: Field, value: str | None) -> Iterator[tuple[str, str]]:
    if value is None:
        yield "Fails when a value is missing", f"{field.sql} is null"
    elif field.type.family is Family.NUMBER and _is_plain(value):
        with suppress(InvalidOperation, SentinelError):
            if Decimal(value) < 0:
                yield "Fails when a value is negative", f"{field.sql} < 0"
            if Decimal(value) == 0:
                yield "Fails when a value is zero", f"{field.sql} = 0"
            most = Decimal(_one(table, f"SELECT CAST(MAX({field.sql}) AS VARCHAR) AS n FROM {table.relation()} AS t"))
            if 0 < 10 * most < Decimal(value):
                yield "Fails when a value is ten times the greatest there is", f"{field.sql} > {10 * most:f}"


def _equals(table: Table, field: Field, value: str | None) -> str:
    if value is None:
        return f"{field.sql} is null"
    return f"{field.sql} = {exp.Literal.string(value).sql(table.dialect.name)}"


def _is_plain(value: str | None) -> bool:
    """Neither masked nor cut short."""
    return value is None or not (is_masked(value) or value.startswith("...") or value.endswith("..."))


def _one(table: Table, sql: str) -> str:
    return str(table.fetch(sql)[0][0])


def write_pack(folder: Path, incident: Incident, test: str | None, fix: Action | None, post_mortem: str) -> None:
    rule: dict[str, object] = {
        "actions": [fix.kind if fix else "refresh"],
        "assets": [incident.asset],
        "asked_by": [fix.asker if fix else "sentinel"],
    }
    rule |= {"risk_below": fix.risk["score"] + 10, "then": "allow"} if fix else {"then": "require_approval"}
    about = "Lets the repair that worked be applied with no approval, once it is certified." if fix else "The default."
    tested = (
        f"`tests/{test_name(incident.id)}.sql` goes in the dbt project. It passed on the repaired table."
        if test
        else "No dbt test could be shown both to catch this fault and to pass now. Sentinel's own check catches it."
    )
    files = {
        "policy.yaml": f"# {about}\n{yaml.safe_dump({'policy': {'rules': [rule]}}, sort_keys=False)}",
        "report.md": f"{post_mortem}\n\n## Prevention\n\n{tested}\n\n`policy.yaml` has a rule for `sentinel.yaml`.\n",
        **({f"tests/{test_name(incident.id)}.sql": test} if test else {}),
    }
    sums = (f"{hashlib.sha256(text.encode()).hexdigest()}  {name}\n" for name, text in sorted(files.items()))
    for name, text in (*files.items(), ("SHA256SUMS", "".join(sums))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
