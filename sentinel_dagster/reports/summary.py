"""An incident in five lines, as the terminal, Dagster and Slack all show it."""

from datetime import datetime

from sentinel_dagster.model import Incident

_MOST_NAMED = 8


def five_lines(incident: Incident) -> dict[str, str]:
    """What broke, when, what it reaches, who owns it, and what to do."""
    diagnosis = None if incident.needs_diagnosis else incident.diagnosis
    finding = incident.findings[0]
    what = f"{finding.summary} It is not diagnosed yet."
    if diagnosis:
        what = f"{diagnosis.summary} ({diagnosis.cause}, {diagnosis.confidence} confidence)"
    since = datetime.fromisoformat(diagnosis.since) if diagnosis and diagnosis.since else incident.wrong_since
    when = f"Found at {incident.opened_at:%Y-%m-%d %H:%M:%S} UTC. "
    if since is None:
        when += "No earlier check passed."
    else:
        is_bound = incident.wrong_since and since.replace(microsecond=0) == incident.wrong_since.replace(microsecond=0)
        when += f"It began {'after' if is_bound else 'at'} {since:%Y-%m-%d %H:%M:%S} UTC."
    names = reached(incident)
    reach = ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")
    spared = len(incident.reach) - len(names)
    missing = f" Missing evidence: {'; '.join(diagnosis.missing)}." if diagnosis and diagnosis.missing else ""
    recalls = f" {diagnosis.recalls}" if diagnosis and diagnosis.recalls else ""
    return {
        "What": what,
        "When": when,
        "Reach": f"{reach or 'No known asset'}." + (f" {spared} downstream may continue." if spared else ""),
        "Owner": ", ".join(diagnosis.owners) if diagnosis and diagnosis.owners else "None is on record.",
        "Next": (diagnosis.next_step if diagnosis else finding.clears_when) + missing + recalls,
    }


def reached(incident: Incident) -> list[str]:
    return [reach["name"] for reach in incident.reach if reach["decision"] != "continue"]
