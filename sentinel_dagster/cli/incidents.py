"""`sentinel incidents` and `ask`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from sentinel_dagster import diagnosis
from sentinel_dagster.cli.options import command, load_app, open_project
from sentinel_dagster.cli.terminal import badge, print_json, print_table, progress, say, text, warn
from sentinel_dagster.errors import SentinelError, counted
from sentinel_dagster.ledger import Event
from sentinel_dagster.model import Evidence, Incident, Progress
from sentinel_dagster.reports.views import five_lines, incident_json


@command(json=True)
@click.argument("incident_id", metavar="[INCIDENT]", required=False)
@click.option("--evidence", "in_full", is_flag=True, help="Show all that the diagnosis looked at, in full.")
@click.option("--diagnose", "again", is_flag=True, help="Diagnose this open incident afresh first.")
def incidents(incident_id: str | None, in_full: bool, again: bool, config: Path, as_json: bool) -> None:
    """List incidents, or show one with its diagnosis, evidence and timeline."""
    if (in_full or again) and not incident_id:
        raise click.UsageError("Name an incident. `sentinel incidents` lists them.")
    if again and incident_id:
        _diagnose(config, incident_id)
    app = load_app(config)
    app.stored_samples.mask()
    with app.ledger.read() as tx:
        found = [tx.incident(incident_id)] if incident_id else tx.incidents.all()
        events = tx.events.all(incident=incident_id) if incident_id else []
        evidence = tx.evidence.all(incident=incident_id) if incident_id else []
        unsent = [job for job in tx.jobs.all(queue="message") if job.error]
        stuck = [job for job in tx.jobs.all(queue="catalog") if job.error]
    found.sort(key=lambda incident: incident.opened_at)
    if as_json:
        more = {"evidence": [asdict(entry) for entry in evidence]} if incident_id else {}
        print_json({"incidents": [incident_json(incident) | more for incident in found]})
        return
    if incident_id:
        _show(found[0], events, evidence, in_full=in_full)
    else:
        rows = []
        for each in found:
            summary = (each.diagnosis or each.findings[0]).summary
            opened = f"{each.opened_at:%Y-%m-%d %H:%M}"
            rows.append([each.id, badge(each.state), opened, each.asset, each.kind, summary])
        headings = ["incident", "state", "opened (UTC)", "asset", "kind", "what happened"]
        print_table(headings, rows, if_empty="There are no incidents.")
    if stuck:
        warn(f"{len(stuck)} write-backs wait for another try. {stuck[0].error}")
    if unsent:
        warn(f"{len(unsent)} messages wait for another try. {unsent[0].error}")


def _diagnose(config: Path, incident_id: str) -> None:
    app = open_project(config)
    with app.ledger.read() as tx:
        incident = tx.incident(incident_id)
    if incident.state != "open":
        raise SentinelError(f"{incident_id} is resolved, so its tables no longer show the fault.")
    with progress() as report:
        drained = app.diagnoser.diagnose(incident_id, narrating(report), again=True)
    if drained.waiting:
        raise SentinelError(drained.error or f"Another process is diagnosing {incident_id}. Look again in a minute.")


def narrating(report: Progress) -> Progress:
    """Claude's calls stay on the screen, where a spinner would show only the last."""

    def narrate(message: str) -> None:
        say(text(f"  {message}", "dim"), stderr=True)
        report("Waiting for Claude")

    return narrate


def show_diagnosis(incident: Incident) -> None:
    if diagnosis := incident.diagnosis:
        say(text(f"  Diagnosis by {diagnosis.by}:", "bold"), text(diagnosis.note, "dim"))
        for label, line in five_lines(replace(incident, diagnosed_revision=incident.revision)).items():
            say(text(f"    {label:<5}", "bold"), line)


def _show(incident: Incident, events: list[Event], evidence: list[Evidence], *, in_full: bool) -> None:
    say(text(incident.id, "bold"), badge(incident.state), f"on {incident.asset}")
    for finding in incident.findings:
        say(f"  {finding.summary}", text(finding.clears_when, "dim"))
    show_diagnosis(incident)
    say(text("  Risk:", "bold"), f"{incident.risk.get('score')} of 100")
    for part in incident.risk.get("parts", ()):
        say(f"    {part['points']:>2} of {part['most']:<2} {part['name']}: {part['reason']}")
    say()
    cited = {citation.partition(":")[0] for citation in incident.diagnosis.evidence} if incident.diagnosis else set()
    for entry in evidence:
        number = f"E{entry.number}"
        reason = f": {entry.content}" if entry.kind == "unavailable" else ""
        line = f"  {number:<3} {'cited' if number in cited else '':<5} {entry.kind:<11} {entry.title}{reason}"
        say(text(line, "" if number in cited else "dim"))
        if in_full and not reason:
            say(text(indent(json.dumps(entry.content, indent=2), " " * 6), "dim"))
    say()
    print_table(["UTC", "event", ""], ([f"{e.at:%Y-%m-%d %H:%M:%S}", e.type, _flat(e.details)] for e in events))


def _flat(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_flat(inner)}" for name, inner in value.items() if inner is not None)
    return "; ".join(map(_flat, value)) if isinstance(value, list) else str(value)


@command(json=True)
@click.argument("question")
@click.option("--sql", "is_sql", is_flag=True, help="QUESTION is a query of your own. It needs no Claude.")
def ask(question: str, is_sql: bool, config: Path, as_json: bool) -> None:
    """Answer a question with one read-only query, with protected columns masked.

    Exits 2, and says why, if the query is refused.
    """
    if not question.strip():
        raise click.UsageError("The question is empty.")
    app = open_project(config)
    with progress() as report:
        if is_sql:
            answer, words, tokens = app.queries().run(question), "", 0
        else:
            accounts = app.diagnoser.accounts(None)
            answer, words, tokens = diagnosis.ask(question, app.queries(), accounts, narrating(report))
    if as_json:
        print_json(asdict(answer) | {"answer": words, "tokens": tokens})
        return
    say(text(answer.sql, "dim"))
    rows = ([text("NULL", "dim") if cell is None else cell for cell in row] for row in answer.rows)
    print_table(answer.columns, rows)
    notes = [f"{counted(len(answer.rows), 'row')}."]
    if answer.has_more:
        notes.append("There are more: narrow the query, or raise `ask.max_rows`.")
    if answer.masked:
        notes.append(f"Masked: {', '.join(answer.masked)}.")
    if tokens:
        notes.append(f"{app.settings.claude.model}, {tokens:,} tokens.")
    say(text(" ".join(notes), "dim"))
    if words:
        say(words)
    warn(*answer.warnings)
