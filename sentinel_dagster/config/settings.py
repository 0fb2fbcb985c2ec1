"""The whole of sentinel.yaml: how it is read, and how what is wrong with it is worded."""

import os
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, SecretStr, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails

import sentinel_dagster.config.sections as sections
from sentinel_dagster.config.connections import Connection
from sentinel_dagster.config.datahub import DataHubSettings
from sentinel_dagster.config.document import Document
from sentinel_dagster.config.sections import CopySettings
from sentinel_dagster.config.selectors import problem_with
from sentinel_dagster.config.values import AnyCase, BadOptionError, Duration, Names, Section
from sentinel_dagster.errors import SentinelError, suggest

_SECRET_OPTION = re.compile(r"password|passcode|secret|token|credential|(private|account)[-_.]key$", re.IGNORECASE)


class Settings(Section):
    connections: dict[str, Connection]
    copies: dict[str, CopySettings]
    dbt: sections.DbtSettings | None = None
    dagster: sections.DagsterSettings | None = None
    datahub: DataHubSettings | None = None
    claude: sections.ClaudeSettings = sections.ClaudeSettings.model_construct()
    ask: sections.AskSettings = sections.AskSettings.model_construct()
    notifications: sections.NotificationSettings = sections.NotificationSettings.model_construct()
    policy: sections.PolicySettings = sections.PolicySettings.model_construct()
    repair: sections.RepairSettings = sections.RepairSettings.model_construct()
    serve: sections.ServeSettings = sections.ServeSettings.model_construct()
    events: sections.EventSettings = sections.EventSettings.model_construct()
    protected: Names = ()
    """Columns that are masked in every table."""
    samples: Annotated[Literal["masked", "none"], AnyCase] = "masked"
    state: str = Field(default=".sentinel", repr=False)
    environment: str = "prod"
    schedule: str = "0 * * * *"
    overdue_after: Annotated[Duration, Field(ge=timedelta(minutes=1))] = timedelta(minutes=15)
    scans_at_once: int = Field(default=4, ge=1, le=64)
    retention: Annotated[Duration, Field(ge=timedelta(days=1))] = timedelta(days=30)
    hold_checks: bool = True
    find_phantoms: bool = True
    not_phantoms: Names = ()
    mode: Annotated[Literal["enforce", "observe"], AnyCase] = "enforce"
    on_unknown: Annotated[Literal["block", "allow"], AnyCase] = "block"
    rebuild: Annotated[Literal["manual", "auto"], AnyCase] = "manual"
    intermediate: Names = ()
    """Names, globs and dbt selectors of the assets that only other assets read."""
    failed_checks_hold: Annotated[Literal["all", "blocking", "none"], AnyCase] = "all"

    _root: Path = PrivateAttr()

    @model_validator(mode="after")
    def _link(self, info: ValidationInfo) -> Self:
        self._root = (info.context or {}).get("root", Path.cwd())
        for name, copy in self.copies.items():
            for side, table in (("source", copy.source), ("copy", copy.target), ("publish", copy.publish)):
                if table and table.connection not in self.connections:
                    hint = suggest(table.connection, self.connections)
                    message = f'copies.{name}.{side} names the unknown connection "{table.connection}". {hint}'
                    raise BadOptionError(message, "copies", name, side)
            # So that a change to either default is a change to the copy's options, and calls for a scan.
            own = {option: getattr(copy, option) or getattr(self, option) for option in ("schedule", "overdue_after")}
            self.copies[name] = copy.model_copy(update=own)
        self._check_publishing()
        for problem in filter(None, map(problem_with, self.intermediate)):
            raise BadOptionError(f"intermediate: {problem}", "intermediate")
        for reader, writer in self.repair.write_with.items():
            one, other = self.connections.get(reader), self.connections.get(writer)
            if not (one and other and one.type == other.type):
                message = f"repair.write_with.{reader} must name two connections of one type."
                raise BadOptionError(message, "repair", "write_with", reader)
        return self

    def _check_publishing(self) -> None:
        taken = {str(copy.target).lower(): f"copies.{name}.copy" for name, copy in self.copies.items()}
        groups: dict[str, str] = {}
        for name, copy in self.copies.items():
            if not copy.publish:
                if copy.publish_group:
                    raise BadOptionError(
                        f"copies.{name}.publish_group needs `publish`.", "copies", name, "publish_group"
                    )
                continue
            table = str(copy.publish).lower()
            if other := f"copies.{name}.source" if table == str(copy.source).lower() else taken.get(table):
                message = f"copies.{name}.publish is the same table as {other}. Name one that only Sentinel writes."
                raise BadOptionError(message, "copies", name, "publish")
            taken[table] = f"copies.{name}.publish"
            if (group := copy.publish_group) and groups.setdefault(
                group, copy.publish.connection
            ) != copy.publish.connection:
                message = f'The tables of the publish_group "{group}" must all be on one connection.'
                raise BadOptionError(message, "copies", name, "publish")

    def published_with(self, name: str) -> list[str]:
        """The copies that are published all or none, this one first."""
        group = self.copies[name].publish_group
        return [
            name,
            *(other for other, c in self.copies.items() if group and c.publish_group == group and other != name),
        ]

    @property
    def root(self) -> Path:
        """The folder of sentinel.yaml, where relative paths start."""
        return self._root

    @property
    def is_shared(self) -> bool:
        """Whether the ledger is in a database that other machines can reach."""
        return "://" in self.state

    @property
    def folder(self) -> Path:
        """Where this machine keeps caches and the salt, and the ledger unless `state` is a URL."""
        return self.root / Path(".sentinel" if self.is_shared else self.state).expanduser()

    @property
    def secrets(self) -> frozenset[str]:
        """What `masking.scrub` must remove from other libraries' messages."""
        found = set(_secrets(self.model_dump(include={"connections", "notifications", "serve", "events", "datahub"})))
        variables = ("ANTHROPIC_API_KEY", "SENTINEL_SALT", "SENTINEL_SIGNING_KEY")
        return frozenset(filter(None, found | {os.environ.get(name) for name in variables}))

    def with_connection_option(self, option: str, value: object) -> Self:
        """These settings, with the option set on each connection that has it."""
        changed = {
            name: connection.model_copy(update={option: value})
            for name, connection in self.connections.items()
            if option in type(connection).model_fields
        }
        return self.model_copy(update={"connections": self.connections | changed})

    def select(self, names: tuple[str, ...] | list[str] = ()) -> dict[str, CopySettings]:
        """The named copies, or all of them."""
        for name in names:
            if name not in self.copies:
                raise SentinelError(f'There is no copy named "{name}". {suggest(name, self.copies)}')
        return {name: self.copies[name] for name in names or self.copies}


def _secrets(options: dict[str, Any]) -> Iterator[str]:
    for option, value in options.items():
        if isinstance(value, dict):
            yield from _secrets(value)
        elif isinstance(value, SecretStr):
            yield value.get_secret_value()
        elif isinstance(value, str) and _SECRET_OPTION.search(option):
            yield value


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
