"""What Dagster says of an incident: on the failed check, and on the overview of each asset that it touches."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dagster as dg

from sentinel_dagster import markdown
from sentinel_dagster.config import Settings
from sentinel_dagster.containment.rules import not_held
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.model import Carrier, Finding, Hold, Incident
from sentinel_dagster.reports.views import five_lines

_NOT_HELD = {"carries": "Built with the fault", "waits": "Waiting for a held table", "continue": "Not affected"}
_MOST_LINES = 10
_NO_COMMAND = "None is needed."


def label_of(hold: Hold, settings: Settings) -> str:
    if hold.exposed or hold.dashboard:
        return "Exposed" if hold.exposed else "Flagged"
    return "Would be held" if settings.mode == "observe" else "Held"


def explained(
    finding: Finding, incident: Incident | None, holds: Sequence[Hold], settings: Settings, hint: str
) -> tuple[str, dict[str, Any]]:
    """A failed check's description, and the metadata that follows its incident. `hint` is the scan's own advice."""
    metadata: dict[str, Any] = {"finding": finding.kind} | ({"hint": hint} if hint else {})
    if not (incident and finding.incident):
        step = f"{finding.clears_when} {hint}".strip()
        return f"{markdown.escape(finding.summary)}\n\n**Next:** {markdown.escape(step)}", metadata | {
            "next step": step
        }
    told = five_lines(incident)
    step, link = f"{told['Next']} {hint}".strip(), settings.serve.link(incident.id)
    lines = [
        f"- **{label_of(hold, settings)}: {markdown.escape(hold.asset)}.** {markdown.escape(hold.reason)}"
        for hold in sorted(holds, key=lambda hold: (hold.dashboard, hold.asset))
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"- And {len(lines) - _MOST_LINES} more, listed below."]
    for label, names in not_held(incident).items():
        shown = ", ".join(names[:_MOST_LINES]) + (" and more" if names[_MOST_LINES:] else "")
        lines.append(f"- **{_NOT_HELD[label]}:** {markdown.escape(shown)}.")
    parts = [
        f"**What broke:** {markdown.escape(finding.summary)}",
        f"**Why:** {markdown.escape(_cause(incident))}",
        f"**Since:** {markdown.escape(told['When'])}",
        f"**Next:** {markdown.escape(step)}" + (f" [Open {incident.id} in the console](<{link}>)." if link else ""),
        "\n".join(lines),
        *map(markdown.escape, incident.notes),
    ]
    held = sorted([hold.asset, hold.decision, " → ".join(hold.path)] for hold in holds if not hold.dashboard)
    metadata["would be held" if settings.mode == "observe" else "held"] = table(["asset", "decision", "path"], held)
    metadata |= {"next step": step, "incident": f"{incident.id}, priority {incident.risk.get('score')} of 100"}
    return "\n\n".join(filter(None, parts)), metadata | _link(settings, incident.id)


def _cause(incident: Incident) -> str:
    if incident.needs_diagnosis or not incident.diagnosis:
        return "The diagnosis is under way, and will show here."
    found = incident.diagnosis
    return f"{found.summary} (By {found.by}, with {found.confidence} confidence.)"


def _link(settings: Settings, incident: str) -> dict[str, Any]:
    return {"console": dg.MetadataValue.url(link)} if (link := settings.serve.link(incident)) else {}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> dg.MetadataValue[Any]:
    """A table value shows in place, and as plain text. Markdown would be behind a click."""
    records = [dg.TableRecord(dict(zip(headings, map(str, row), strict=True))) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(heading) for heading in headings]))


def _command(settings: Settings, *words: str) -> str:
    return shlex.join(["sentinel", *words, "--config", str(settings.file)])


def held_notice(asset: str, why: str, holds: Sequence[Hold], settings: Settings) -> dict[str, Any]:
    """The metadata of an observation, which the asset's overview shows."""
    notice: dict[str, Any] = {"sentinel/held": not holds or not all(hold.dashboard for hold in holds), "why": why}
    if not holds:
        return notice | {"next step": "Fix the cause, and run it again.", "command": _command(settings, "status")}
    first, notice["path"] = holds[0], "; ".join(" → ".join(hold.path) for hold in holds)
    if first.exposed or first.dashboard:
        step = f"Don't rely on it until {first.incident} is resolved. The command shows that incident."
        command = _command(settings, "incidents", first.incident)
    else:
        step = f"Fix {first.incident}, and the hold lifts by itself. To run it anyway for an hour, use the command."
        reason = ("--reason", "Needed before the fix")
        command = _command(settings, "snooze", asset, "--incident", first.incident, "--for", "1h", *reason)
    return notice | {"next step": step, "command": command} | _link(settings, first.incident)


def carrier_notice(carrier: Carrier, settings: Settings) -> dict[str, Any]:
    step = f"Fix {carrier.incident}, which the command shows. This asset is then rebuilt."
    notice = {"sentinel/held": False, "why": str(carrier), "next step": step}
    return notice | {"command": _command(settings, "incidents", carrier.incident)} | _link(settings, carrier.incident)


def incident_notice(incident: Incident, holds: Sequence[Hold], settings: Settings) -> dict[str, Any]:
    """For the asset where the fault starts."""
    told, held = five_lines(incident), sorted(hold.asset for hold in holds if not hold.dashboard)
    return {
        "why": f"{incident.id} is open. {incident.findings[0].summary}",
        "cause": _cause(incident),
        "since": told["When"],
        "would be held" if settings.mode == "observe" else "held": listing(held) if held else "Nothing",
        "next step": told["Next"],
        "command": _command(settings, "incidents", incident.id),
    } | _link(settings, incident.id)


def cleared_notice(entries: Iterable[str]) -> dict[str, Any]:
    """Overwrites these entries of the notice before it."""
    now = {"sentinel/held": False, "why": "Sentinel no longer holds or flags this asset.", "command": _NO_COMMAND}
    return {entry: now.get(entry, "None") for entry in entries}


def observation(key: dg.AssetKey, notice: Mapping[str, Any], partition: str | None = None) -> dg.AssetObservation:
    return dg.AssetObservation(key, markdown.escape(notice["why"]), notice, partition)
