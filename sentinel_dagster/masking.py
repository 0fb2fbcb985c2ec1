"""The one way a cell value leaves a table, and the last stop for text that may quote a secret."""

import hashlib
import hmac
import json
import os
import re
import secrets
import tempfile
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from sentinel_dagster.errors import SentinelError, suggest, unexpected

HIDDEN = "(hidden)"

_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^\s/]+@")
# Engines differ on whether a backslash escapes a quote and on whether comments nest, so after either all is hidden.
_LITERAL = re.compile(
    r"""(?P<kept>\{\{-?\s*(?:ref|source)\([\w\s,'"]*\)|"[A-Za-z_]\w*")"""
    r"|(?:--|//)[^\n]*|/\*(?:(?:(?!/\*).)*?\*/|.*)|\{\#.*?\#\}|\$(?P<tag>\w*)\$.*?(?:\$(?P=tag)\$|\Z)"
    r"""|'(?:[^'\\]|\\[^']|'')*(?:'|.*)|"(?:[^"\\]|\\[^"])*(?:"|.*)|\b\d[\w.]*""",
    re.DOTALL,
)
_PROTECTED = re.compile(r"(?<![a-z])(pii|confidential|restricted)(?![a-z])", re.IGNORECASE)
_NEGATED = re.compile(r"(?<![a-z])no[nt]?[-_ ]?pii", re.IGNORECASE)
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_KNOWN_ERRORS = re.compile(
    r"permission denied|access denied|not authorized|insufficient privileges|authentication|credentials?|expired"
    r"|timed? ?out|out of memory|no space left|disk full|quota|rate limit|connection (?:refused|reset|closed)"
    r"|could not (?:convert|connect|set lock)|deadlock|locked|suspended|cancell?ed|killed|division by zero|overflow"
    r"|not found|does not exist|invalid identifier|syntax error|duplicate key|not null|constraint|is not recognized"
    r"|(?:binder|catalog|conversion|parser|compilation|database|runtime|io) error",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Masker:
    """Shows a protected value only as a salted SHA-256, so that equal values still look equal."""

    salt: bytes = field(repr=False)
    """Without one, a protected value is not shown in any form."""
    protected: frozenset[str] = frozenset()
    everything: bool = False
    """Set when the classification could not be read, and by `samples: none`."""

    def protects(self, column: str) -> bool:
        return self.everything or column.lower() in {name.lower() for name in self.protected}

    def show(self, column: str, value: str | None) -> str | None:
        """`value` is the cell as text. NULL stays NULL."""
        if not self.protects(column):
            return value
        return self.salted(None if value is None else hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest())

    def salted(self, digest: str | None) -> str | None:
        """From a value's plain SHA-256, which an engine can work out without the salt entering its query history."""
        if not self.salt:
            return HIDDEN
        return digest and "sha256:" + hmac.new(self.salt, digest.encode(), "sha256").hexdigest()[:16]


NO_VALUES = Masker(b"", everything=True)


class Misspelt(NamedTuple):
    """What is masked because a name under `protected` matches no column of a copy or its source."""

    columns: frozenset[str]
    everything: bool
    warnings: tuple[str, ...]

    @classmethod
    def among(cls, columns: Collection[str], own: Iterable[str], shared: Iterable[str]) -> "Misspelt":
        """The copy's `own` names must all match. Those that are `shared` by all tables may be another table's."""
        known, alike = {column.lower(): column for column in sorted(columns)}, set[str]()
        warnings = [
            f'`protected` names the column "{name}", which neither table has, so every value is masked. '
            f"{suggest(name, known.values())}".strip()
            for name in own
            if name.lower() not in known
        ]
        everything, names = bool(warnings), [name.lower() for name in shared]
        for name in (name for name in names if name not in known):
            for close in get_close_matches(name, known.keys() - names, cutoff=0.8):
                alike.add(close)
                warnings.append(f'The top-level `protected` names "{name}", so "{known[close]}" is masked too.')
        return cls(frozenset(alike), everything, tuple(warnings))

    def covered_by(self, masker: Masker) -> Masker:
        return Masker(masker.salt, masker.protected | self.columns, masker.everything or self.everything)


def cell(value: str | None) -> str:
    """As people are shown it. What would not show, or would look like another value, is quoted or escaped."""
    if value is None:
        return "NULL"
    if not (value.isprintable() and unicodedata.is_normalized("NFC", value)):
        return json.dumps(value)
    return json.dumps(value, ensure_ascii=False) if re.search(r'^$|^[ "]| $|^NULL$|, ', value) else value


def is_masked(cell: str | None) -> bool:
    return cell is not None and bool(re.fullmatch(rf"sha256:[0-9a-f]{{16}}|{re.escape(HIDDEN)}", cell))


def is_protecting(mark: str) -> bool:
    """Whether a tag or term says PII, Confidential or Restricted, as `contains_pii` and `HighlyConfidential` do."""
    return bool(_PROTECTED.search(_BETWEEN_WORDS.sub(" ", _NEGATED.sub("", mark))))


def load_salt(folder: Path) -> bytes:
    return load_secret(folder / "salt", "SENTINEL_SALT")


def load_secret(path: Path, variable: str) -> bytes:
    """A secret of the deployment: the environment variable, or a private file made on first use."""
    if given := os.environ.get(variable):
        return given.encode()
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Linked into place whole, so that two processes starting together agree on one secret.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(secrets.token_hex(32))
                draft.flush()
                os.fsync(draft.fileno())
                path.hardlink_to(draft.name)
        return path.read_bytes()
    except OSError as error:
        error.filename = path
        raise SentinelError(f"{unexpected(variable, error)} {variable} can stand in for it.") from None


def scrub(text: str, known_secrets: Iterable[str]) -> str:
    """Remove secrets from another library's message."""
    for secret in sorted(filter(None, known_secrets), key=len, reverse=True):
        # A short one, such as "dev", would also match inside ordinary words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text)
    return _URL_PASSWORD.sub(r"\1***@", text)


def gist(message: str, names: Iterable[str] = ()) -> str:
    """An error as the known phrases and names in it. The rest may quote a cell, which no pattern could tell."""
    words = set(re.findall(r"\w+", message.lower()))
    phrases = dict.fromkeys(phrase.lower() for phrase in _KNOWN_ERRORS.findall(message))
    named = sorted({name for name in names if name.lower() in words})
    return ", ".join([*phrases, *([f"names {' '.join(named[:8])}"] if named else [])])


def without_literals(sql: str) -> str:
    """SQL, or a template of it, less its strings, numbers and comments. Each line stays in its place."""
    return _LITERAL.sub(lambda match: match["kept"] or "?" + "\n" * match[0].count("\n"), sql)
