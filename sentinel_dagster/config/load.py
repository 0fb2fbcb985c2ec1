"""Reads sentinel.yaml, and words what is wrong with it."""

from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sentinel_dagster.config.document import Document
from sentinel_dagster.config.settings import Settings
from sentinel_dagster.config.values import BadOptionError
from sentinel_dagster.errors import SentinelError

_EXPECTED = {
    "model_type": "must be a mapping of options.",
    "dict_type": "must be a mapping of names to values.",
    "tuple_type": "must be a name, or a list of names.",
    "int_parsing": "must be a whole number.",
    "string_type": "must be text.",
    "bool_parsing": "must be true or false.",
    "bool_type": "must be true or false.",
}


def load_settings(path: str | Path) -> Settings:
    path = Path(path)
    document = Document(path)
    if not isinstance(document.values, dict):
        raise document.error((), 'this file needs the sections "connections" and "copies".')
    try:
        return Settings.model_validate(document.values, context={"root": path.absolute().parent})
    except ValidationError as invalid:
        raise SentinelError("\n".join(str(_explain(document, error)) for error in invalid.errors()[:10])) from None


def _explain(document: Document, error: ErrorDetails) -> SentinelError:
    place = tuple(map(str, error["loc"]))
    cause = error.get("ctx", {}).get("error")
    if error["type"] == "missing":
        return document.error(place, f'{".".join(place[:-1]) or "the file"} needs the option "{place[-1]}".')
    message = str(cause or _EXPECTED.get(error["type"]) or error["msg"].replace("Input should", "must") + ".")
    inner = cause.path if isinstance(cause, BadOptionError) else ()
    subject = ".".join(place) or ("the file" if len(inner) == 1 else "")
    return document.error(place + inner, f"{subject} {message}".strip())
