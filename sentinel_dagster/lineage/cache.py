"""Keeps each model's analysis on disk. Whatever goes wrong here costs time, and never changes an answer."""

import json
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def load(folder: Path, model: str, inputs: object) -> Any:
    """What was stored for these inputs, or None."""
    with suppress(OSError):
        checksum, _, body = _file(folder, model).read_bytes().partition(b"\n")
        if checksum == _checksum(inputs, body):
            return json.loads(body)
    return None


def store(folder: Path, model: str, inputs: object, document: Any) -> None:
    body = json.dumps(document, separators=(",", ":")).encode()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # No lock or rename: a reader that meets half a file finds that the checksum doesn't match.
        _file(folder, model).write_bytes(_checksum(inputs, body) + b"\n" + body)


def _file(folder: Path, model: str) -> Path:
    return folder / sha256(ascii(model).encode()).hexdigest()[:32]


def _checksum(inputs: object, body: bytes) -> bytes:
    return sha256(_analyser() + ascii(inputs).encode() + body).hexdigest().encode()


@cache
def _analyser() -> bytes:
    """Changes with the code that analyses, so that an upgrade never trusts an older answer."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    # Its own file, as importing sqlglot or importlib.metadata would take longer than all that the cache is read for.
    sqlglot = find_spec("sqlglot")
    return sha256(Path(str(sqlglot and sqlglot.origin)).with_name("_version.py").read_bytes() + code).digest()
