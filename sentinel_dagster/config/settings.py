"""The whole of sentinel.yaml: how it is read, and how what is wrong with it is worded."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, PrivateAttr, SecretStr, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails

import sentinel_dagster.config.sections as sections
from sentinel_dagster.config.connections import Connection
from sentinel_dagster.config.datahub import DataHubSettings
from sentinel_dagster.config.document import Document
from sentinel_dagster.config.sections import CopyOptions, CopySettings
from sentinel_dagster.config.selectors import problem_with
from sentinel_dagster.config.sources import SOURCE_CHECK, SourceSettings
from sentinel_dagster.config.values import AnyCase, BadOptionError, Duration, Names, Section
from sentinel_dagster.errors import SentinelError, suggest

Entry = TypeVar("Entry", CopySettings, SourceSettings)
_SECRET_OPTION = re.compile(r"password|passcode|secret|token|credential|(private|account)[-_.]key$", re.IGNORECASE)


class Settings(Section):
    connections: dict[str, Connection]
    copies: dict[str, CopySettings]
    """Without the wildcards. `Project.with_declared` adds the copies that they stand for."""
    sources: dict[str, SourceSettings] = Field(default_factory=dict)
    defaults: CopyOptions | None = None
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
    scan_in_sensor: Duration = timedelta(seconds=10)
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
    _file_name: str = PrivateAttr()
    _wildcards: dict[str, CopySettings] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _sources_alone_will_do(cls, given: Any) -> Any:
        return (
            given | {"copies": given.get("copies") or {}} if isinstance(given, dict) and given.get("sources") else given
        )

    @model_validator(mode="after")
    def _link(self, info: ValidationInfo) -> Self:
        self._file_name = (info.context or {}).get("name", "sentinel.yaml")
        self._root = (info.context or {}).get("root", Path.cwd())
        for name, copy in self.copies.items():
            for side, table in (("source", copy.source), ("copy", copy.target), ("publish", copy.publish)):
                if table and table.connection not in self.connections:
                    hint = suggest(table.connection, self.connections)
                    message = f'copies.{name}.{side} names the unknown connection "{table.connection}". {hint}'
                    raise BadOptionError(message, "copies", name, side)
            self.copies[name] = self._with_schedule(copy.over(self.defaults) if self.defaults else copy)
            _check_wildcard(name, self.copies[name])
        self._wildcards = {
            name: self.copies.pop(name) for name, copy in [*self.copies.items()] if copy.source.is_pattern
        }
        for name, source in self.sources.items():
            if (connection := source.table.connection) not in self.connections:
                message = f'sources.{name}.table names the unknown connection "{connection}".'
                raise BadOptionError(f"{message} {suggest(connection, self.connections)}", "sources", name, "table")
            if same := [other for other, each in self.sources.items() if each.table.is_same(source.table)][1:]:
                raise BadOptionError(
                    f"sources.{same[0]} is the same table as sources.{name}. Join them.", "sources", same[0]
                )
            self.sources[name] = self._with_schedule(source)
        self._check_publishing()
        for problem in filter(None, map(problem_with, self.intermediate)):
            raise BadOptionError(f"intermediate: {problem}", "intermediate")
        for reader, writer in self.repair.write_with.items():
            one, other = self.connections.get(reader), self.connections.get(writer)
            if not (one and other and one.type == other.type):
                message = f"repair.write_with.{reader} must name two connections of one type."
                raise BadOptionError(message, "repair", "write_with", reader)
        return self

    def _with_schedule(self, entry: Entry) -> Entry:
        """So that a change to either default is a change to the entry's options, and calls for a scan."""
        own = {option: getattr(entry, option) or getattr(self, option) for option in ("schedule", "overdue_after")}
        return entry.model_copy(update=own)

    @property
    def file(self) -> Path:
        return self.root / self._file_name

    @property
    def wildcards(self) -> dict[str, CopySettings]:
        return self._wildcards

    def member(self, wildcard: str, facts: dict[str, Any]) -> CopySettings:
        """One copy of a wildcard, from its two tables, their columns and the source's primary key."""
        entry, found = (
            self.wildcards[wildcard],
            CopySettings.model_validate({"source": facts["source"], "copy": facts["copy"]}),
        )
        columns, names = {name.lower() for name in facts["columns"]}, [table.parts[-1] for table in found.ends]
        # What is said of all its tables applies to those that have the column.
        shared: dict[str, Any] = {
            "key": facts["key"] or (entry.key if columns >= set(map(str.lower, entry.key)) else ()),
            "asset": entry.asset and entry.asset.replace("*", names[1]),
            "exclude": (),
            "tables": {},
        }
        for option in ("watermark", "partition_by"):
            shared[option] = name if (name := getattr(entry, option)) and name.lower() in columns else None
        for option in ("ignore", "protected"):
            shared[option] = tuple(name for name in getattr(entry, option) if name.lower() in columns)
        # A protected name that no table has stays, so that every value is masked until it is corrected.
        shared["protected"] += tuple(facts.get("misspelt", ()))
        for option in ("tolerance", "rename"):
            shared[option] = {name: value for name, value in getattr(entry, option).items() if name.lower() in columns}
        own = [options for name, options in entry.tables.items() if name.lower() in map(str.lower, names)]
        return found.over(*own, entry.model_copy(update=shared | {"key": tuple(shared["key"])}))

    @property
    def checked(self) -> dict[str, CopySettings | SourceSettings]:
        """By the id of each one's check. Sources come first, as a copy's check may need their verdicts."""
        return {**{SOURCE_CHECK + name: source for name, source in self.sources.items()}, **self.copies}

    def source_check_of(self, copy: str) -> str | None:
        table = self.copies[copy].source
        return next((SOURCE_CHECK + name for name, each in self.sources.items() if each.table.is_same(table)), None)

    def select_checks(self, names: Sequence[str] = ()) -> list[str]:
        """The ids of the named copies and sources, or of all."""
        checked, wanted = self.checked, set(self._expanded(names))
        for name in wanted:
            if name not in checked and name not in self.sources:
                raise SentinelError(f'There is no copy named "{name}". {suggest(name, [*self.copies, *self.sources])}')
        return [check for check in checked if not names or wanted & {check, check.removeprefix(SOURCE_CHECK)}]

    def _expanded(self, names: Sequence[str]) -> Iterator[str]:
        for name in names:
            yield from (
                (each for each in self.copies if each.startswith(f"{name}.")) if name in self.wildcards else [name]
            )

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
        """The named copies, or all of them. A wildcard's name stands for all of its own."""
        chosen = list(self._expanded(names) if names else self.copies)
        for name in chosen:
            if name not in self.copies:
                raise SentinelError(f'There is no copy named "{name}". {suggest(name, self.copies)}')
        return {name: self.copies[name] for name in chosen}


def _check_wildcard(name: str, copy: CopySettings) -> None:
    def refuse(option: str, problem: str) -> None:
        raise BadOptionError(f"copies.{name}.{option} {problem}", "copies", name, option)

    for option, table in zip(("source", "copy"), copy.ends, strict=True):
        if any("*" in part and not quoted for part, quoted in zip(table.parts[:-1], table.quoted, strict=False)):
            refuse(option, "can have a * only in its last part. Write one entry for each schema.")
        is_well_formed = table.is_pattern and table.parts[-1].count("*") == 1 and len(table.parts) > 1
        if (copy.source.is_pattern or copy.target.is_pattern) and not is_well_formed:
            refuse(option, "must name a schema and have one *, as both of a wildcard's names do: app.public.*")
    if not copy.source.is_pattern:
        for option in ("exclude", "tables"):
            if getattr(copy, option):
                refuse(option, "has no effect, as the entry's source has no *.")
        return
    for option in ("publish", "query", "columns"):
        if getattr(copy, option):
            refuse(option, "is for one table. Give that table an entry of its own, which the wildcard then leaves out.")
    if copy.asset and "*" not in copy.asset:
        refuse("asset", "needs a * for the name of each copy's table, such as raw/*.")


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
        return Settings.model_validate(document.values, context={"root": path.absolute().parent, "name": path.name})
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
