"""Proof packs: a folder with an incident's record, its replay, and a signed manifest of both."""

import hashlib
import json
from base64 import b64decode, b64encode
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from sentinel_dagster.app import App
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.serve import views
from sentinel_dagster.signing import attested

_TYPE = "urn:sentinel-dagster:proof-pack:v1"
_MANIFEST = "manifest.json"


def export(app: App, incident_id: str, folder: Path) -> None:
    app.stored_samples.mask()
    shown = views.incident(app, incident_id)
    with app.ledger.read() as tx:
        if faults := tx.log_faults(app.ledger.trusted_keys):
            raise SentinelError(f"The event log does not verify, so nothing from it is signed. {faults[0]}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SentinelError(f"{folder} is there already. Nothing was written; name a new folder with --out.")
    page = shown | {"hashes": {}, "now": app.clock(), "environment": app.settings.environment}
    for kind, name in (("style", "console.css"), ("script", "console.js")):
        page[kind] = files(__package__).joinpath("static", name).read_text("utf-8")
        page["hashes"][kind] = b64encode(hashlib.sha256(page[kind].encode()).digest()).decode()
    record = {name: shown[name] for name in ("incident", "evidence", "actions", "lesson")}
    contents = {
        "incident.json": to_json(record, indent=1),
        "events.json": to_json(shown["events"], indent=1),
        "replay.html": views.templates.get_template("replay.html").render(page).encode(),
    }
    about = {"incident": incident_id, "environment": app.settings.environment, "exported_at": app.clock().isoformat()}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    contents[_MANIFEST] = _canonical(app.ledger.signer.attest(digests, _TYPE, about))
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)


def verify(folder: Path, key: str | None) -> tuple[list[str], dict[str, Any]]:
    """What is wrong with a pack, and what its manifest says of it."""
    if not folder.is_dir():
        raise SentinelError(f"{folder} is no folder. Name the one that `sentinel export` wrote.")
    try:
        written = (folder / _MANIFEST).read_bytes()
        found = attested(envelope := json.loads(written), _TYPE)
    except (OSError, ValueError, RecursionError):
        found = None
    if not found or _canonical(envelope) != written:
        return [f"{_MANIFEST} is missing or was changed: its signature doesn't fit."], {}
    digests, about, signer = found
    present = {path.name: path for path in folder.iterdir() if path.name not in (_MANIFEST, ".DS_Store")}
    faults = [f"{name} was added." for name in sorted(present.keys() - digests.keys())]
    for name, wanted in digests.items():
        if name not in present or not present[name].is_file():
            faults.append(f"{name} is missing.")
        elif hashlib.sha256(present[name].read_bytes()).hexdigest() != wanted:
            faults.append(f"{name} was changed.")
    if key is not None and key.lower() != signer:
        faults.append(f"It was signed by {signer}, not by the key that you gave.")
    return faults, about | {"signer": signer}


def _canonical(envelope: dict[str, Any]) -> bytes:
    """JSON, hex and base64 each have several spellings of one value. A pack has only this one."""
    [signature] = envelope["signatures"]
    payload, signed = (b64encode(b64decode(text)).decode() for text in (envelope["payload"], signature["sig"]))
    signatures = [{"keyid": bytes.fromhex(signature["keyid"]).hex(), "sig": signed}]
    return json.dumps(
        {"payloadType": envelope["payloadType"], "payload": payload, "signatures": signatures}, indent=1
    ).encode()
