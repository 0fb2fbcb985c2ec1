"""What people save, as plain values: YAML, with the line of each and `${VARIABLES}` filled in, and events' JSON."""

import io
import json
import os
import re
from collections import ChainMap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from dotenv.parser import parse_stream

from sentinel_dagster.errors import SentinelError

MAX_BYTES = 2_000_000
MAX_DOTENV_BYTES = 100_000
MAX_DEPTH = 20
MAX_JSON_DEPTH = 100
MAX_VALUES = 200_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d+([eE][-+]\d+)?)?")
_QUOTED_OR_ODD_SPACE = re.compile(r""""[^"\n]*"|'[^'\n]*'|[\xa0\u2007\u202f\u200b\ufeff]""")
_ODD_SPACES = {"\xa0": " ", "\u2007": " ", "\u202f": " ", "\u200b": "", "\ufeff": ""}
_CURLY_QUOTES = tuple("\u2018\u2019\u201a\u201c\u201d\u201e")
_TOO_LARGE = f"this passes the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values."
_Place = tuple[str, ...]


def _read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise SentinelError(
            f"{path} does not exist. Name your file with --config, or start one with `sentinel init DIR`."
        ) from None
    except OSError as error:
        raise SentinelError(f"{path} can't be read: {error.strerror}.") from None
    if len(raw) > max_bytes:
        raise SentinelError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    try:
        text = io.StringIO(raw.decode(json.detect_encoding(raw)), newline=None).read()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise SentinelError(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8.") from None
    # Text pasted from a web page or a chat is indented with these. In quotes they may be data.
    return text if text.isascii() else _QUOTED_OR_ODD_SPACE.sub(lambda m: _ODD_SPACES.get(m[0], m[0]), text)


def read_json(raw: str | bytes) -> Any:
    """Any event's JSON. Its ValueError says what is wrong and where, and quotes no value."""
    too_deep = f"it nests deeper than the limit of {MAX_JSON_DEPTH} levels"
    try:
        value = json.loads(raw, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error}" if error.doc.strip() else "it is empty") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except RecursionError:
        raise ValueError(too_deep) from None
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(MAX_JSON_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [item for items in inside for item in items if isinstance(item, (dict, list))]):
            return value
    raise ValueError(too_deep)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The last would win, and could turn a failure into a pass."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key {json.dumps(key[:80])} twice")
        found[key] = value
    return found


def _filled(text: str, variable: Callable[[re.Match[str]], str]) -> str:
    # Past the last brace, each unclosed `${A:-` would be searched to the end.
    end = text.rfind("}") + 1
    return _VARIABLE.sub(variable, text[:end]) + text[end:] if end else text


def _load_dotenv(path: Path) -> None:
    """Into the environment, where Claude's client and dbt look too. What is set already wins."""
    values: dict[str, str] = {}
    known, bytes_left = ChainMap(values, os.environ), MAX_DOTENV_BYTES

    def variable(match: re.Match[str]) -> str:
        nonlocal bytes_left
        value = known.get(match[1], match[2] or "")
        if (bytes_left := bytes_left - len(value)) < 0:
            raise SentinelError(f"{path} passes the limit of {MAX_DOTENV_BYTES:,} bytes with its variables filled in.")
        return value

    for name, value, (written, line), is_bad in parse_stream(io.StringIO(_read_text(path, MAX_DOTENV_BYTES))):
        if name is None and not is_bad:
            continue
        # Never the line itself, nor its name: either may be a piece of a secret.
        where = f"{path}:{line + written.removesuffix(written.lstrip()).count(chr(10))}"
        if name is None or value is None or not re.fullmatch(r"[\w.-]+", name) or "\0" in value:
            raise SentinelError(f"{where}: this is not NAME=value. Check its quotes, or start it with # to skip it.")
        if written.partition("=")[2].lstrip().startswith(_CURLY_QUOTES):
            raise SentinelError(f"{where}: this has curly quotes. Type straight ones.")
        values[name] = _filled(value, variable)
    try:
        for name, value in values.items():
            os.environ.setdefault(name, value)
    except UnicodeEncodeError:
        raise SentinelError(f"{path} has letters that this machine's locale lacks. Set PYTHONUTF8=1.") from None


def _not_yaml(path: Path, text: str, error: yaml.MarkedYAMLError) -> SentinelError:
    """Not str(error): it quotes the line, which may hold a password."""
    problem = re.sub(r"(alias|anchor|handle) .*", r"\1", str(error.problem))
    is_unfinished = "end of stream" in problem or "could not find" in problem
    mark = (error.context_mark if is_unfinished else None) or error.problem_mark
    index = mark.line if mark else 0
    written = "".join(text.splitlines()[index : index + 1])
    hint = "Check the indents and quotes."
    if "nesting depth" in problem:  # libyaml looks ahead, and can meet its own limit first.
        return SentinelError(f"{path}:{index + 1}: {_TOO_LARGE}")
    if re.match(r" *\t", written):
        hint = "Indent with spaces, not tabs."
    elif written.startswith("```"):
        hint = "Remove the lines with ```."
    elif any(quote in written for quote in _CURLY_QUOTES):
        hint = "Type straight quotes, not curly ones."
    elif re.search(r""": ["\[`*&!@%]|\$\{""", written):
        hint = "Check the indents and quotes. A value with quotes, brackets or signs in it may need 'single quotes'."
    return SentinelError(f"{path}:{index + 1}: this is not valid YAML ({problem}). {hint}")


def _root(path: Path, text: str) -> yaml.Node | None:
    # Events first: libyaml's composer recurses in C, where deep nesting would end the process.
    depth = count = 0
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.NodeEvent):
            count += 1
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        line = event.start_mark.line + 1 if event.start_mark else 1
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise SentinelError(f"{path}:{line}: {_TOO_LARGE}")
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise SentinelError(f"{path}:{line}: a value that starts with ! needs quotes.")
    roots: list[yaml.Node] = [root for root in yaml.compose_all(text, _LOADER) if root.value]
    if len(roots) > 1:
        line = roots[1].start_mark.line + 1
        raise SentinelError(f"{path}:{line}: a second YAML document starts here. Remove the --- above it.")
    return roots[0] if roots else None


class Document:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[_Place, int] = {}
        self._count = self._size = 0
        self._construct = yaml.constructor.SafeConstructor().construct_object
        text = _read_text(path, MAX_BYTES)
        if (dotenv := path.parent / ".env").is_file():
            _load_dotenv(dotenv)
        try:
            root = _root(path, text)
            self.values = self._read(root, ()) if root else None
        except yaml.MarkedYAMLError as error:
            raise _not_yaml(path, text, error) from None
        except yaml.YAMLError:
            raise SentinelError(f"{path} holds control characters. Save it as plain UTF-8 text.") from None
        except RecursionError:
            raise self.error((), _TOO_LARGE) from None

    def error(self, place: _Place, message: str) -> SentinelError:
        while place and place not in self._lines:
            place = place[:-1]
        return SentinelError(f"{self._path}:{self._lines.get(place, 1)}: {message}")

    def _count_bytes(self, text: str, place: _Place) -> str:
        self._size += len(text)
        if self._size > MAX_BYTES:
            raise self.error(place, f"with aliases and variables filled in, this passes {MAX_BYTES:,} bytes.")
        return text

    def _text(self, node: yaml.Node, place: _Place) -> str:
        if not getattr(node, "style", None) and node.value.startswith(_CURLY_QUOTES):
            raise SentinelError(f"{self._path}:{node.start_mark.line + 1}: this has curly quotes. Type straight ones.")
        return self._count_bytes(node.value, place)

    def _read(self, node: yaml.Node, place: _Place) -> Any:
        # Counted again, since an alias stands for all that it names.
        self._count += 1
        if len(place) > MAX_DEPTH or self._count > MAX_VALUES:
            raise self.error(place, _TOO_LARGE)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*place, str(index))) for index, item in enumerate(node.value)]
        # Scalars stay text, or YAML would turn the column `no` into False and the password 0123 into 83.
        # Only a driver's own nested arguments have no schema here to say what they are.
        is_driver_argument = place[:1] == ("connections",) and len(place) > 3
        typed = node.tag.endswith(":bool") or (node.tag.endswith((":int", ":float")) and _NUMBER.fullmatch(node.value))
        if node.tag.endswith(":null") or (is_driver_argument and typed):
            return self._construct(node)
        return _filled(self._text(node, place), lambda match: self._variable(match, place))

    def _mapping(self, node: yaml.MappingNode, place: _Place) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag.endswith(":merge"):
                for parent in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                    if not isinstance(parent, yaml.MappingNode):
                        raise self.error(place, "`<<` can only merge a mapping.")
                    inherited |= self._read(parent, place)
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(place, "a value that starts with { or [ needs quotes around it.")
            if node.flow_style and value.tag.endswith(":null") and not value.value:
                # Without its key, which may be a piece of a password.
                raise SentinelError(
                    f"{self._path}:{key.start_mark.line + 1}: an entry in {{ }} has no value. "
                    "Put a space after each colon, and quotes around a value that has a comma."
                )
            inner = (*place, self._text(key, place))
            first, self._lines[inner] = self._lines.get(inner), key.start_mark.line + 1
            if key.value in own:
                raise self.error(inner, f"{'.'.join(inner)} is also set on line {first}. Remove one of them.")
            own[key.value] = self._read(value, inner)
        return inherited | own

    def _variable(self, match: re.Match[str], place: _Place) -> str:
        name, default = match.groups()
        value = os.environ.get(name) or default
        if value is None:
            message = f"{'.'.join(place)} needs the environment variable {name}. Set it, or add it to .env."
            raise self.error(place, message)
        return self._count_bytes(value, place)
