"""The short sections of sentinel.yaml, and the entries under `copies:`."""

from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyNetwork, SecretStr, model_validator

from sentinel_dagster.config.loaders import LoaderName
from sentinel_dagster.config.values import (
    Allowance,
    Amount,
    AnyCase,
    BadOptionError,
    Duration,
    LocalPath,
    Names,
    OneOrMore,
    Section,
    Table,
    TableName,
)
from sentinel_dagster.model import ActionKind, Answer, Asker, Severity


def _web_address(given: str | SecretStr) -> str | SecretStr:
    if not (given if isinstance(given, str) else given.get_secret_value()).startswith(("http://", "https://")):
        raise ValueError("must start with https:// or http://.")
    return given.rstrip("/") if isinstance(given, str) else given


def _long(given: SecretStr) -> SecretStr:
    if len(given.get_secret_value()) < 16:
        raise ValueError("must have 16 characters or more. Make one with `openssl rand -hex 32`.")
    return given


Address = Annotated[str, AfterValidator(_web_address)]
SecretAddress = Annotated[SecretStr, AfterValidator(_web_address)]
Key = Annotated[SecretStr, AfterValidator(_long)]


class ProxySettings(Section):
    header: str
    addresses: Annotated[tuple[IPvAnyNetwork, ...], OneOrMore, Field(min_length=1)]


class ServeSettings(Section):
    url: Address | None = None
    """Where people reach the console, for links to it."""
    tokens: dict[str, Key] = Field(default_factory=dict)
    """By the name of the person or program that each stands for."""
    proxy: ProxySettings | None = None
    viewers: Names = ()
    """Names, or patterns of them, that may look and change nothing."""

    def may_act(self, person: str) -> bool:
        return not any(fnmatchcase(person.lower(), viewer.lower()) for viewer in self.viewers)

    def link(self, incident: str) -> str | None:
        return self.url and f"{self.url}/incidents/{incident}"


class EventSettings(Section):
    keys: dict[str, Key] = Field(default_factory=dict)
    """Any of them may sign an event. `sentinel emit` uses the first."""
    per_minute: int = Field(default=600, gt=0)


class SlackSettings(Section):
    token: SecretStr
    channel: str
    """For incidents whose owners have no channel, and for the digest."""
    owners: dict[str, str] = Field(default_factory=dict)
    api_url: Address = "https://slack.com/api/"


class HookSettings(Section):
    url: SecretAddress
    key: Key


class NotificationSettings(Section):
    slack: SlackSettings | None = None
    webhook: SecretAddress | None = None
    holds_webhook: HookSettings | None = None
    remind_every: Duration = timedelta(hours=4)
    all_clear_every: Duration = timedelta(0)
    dagster_url: Address | None = None
    datahub_url: Address | None = None


class DailyLimits(Section):
    """For all of Claude's work in one UTC day."""

    max_turns: int = Field(default=500, ge=0)
    max_tokens: int = Field(default=5_000_000, ge=0)
    timeout: Duration = timedelta(hours=2)


class ClaudeSettings(Section):
    """Its limits are for one incident, or one question."""

    model: str = "claude-sonnet-5-6"
    effort: Annotated[Literal["low", "medium", "high", "xhigh", "max"] | None, AnyCase] = None
    max_turns: int = Field(default=16, ge=2)
    max_tokens: int = Field(default=400_000, ge=1)
    timeout: Duration = timedelta(minutes=4)
    per_day: DailyLimits = DailyLimits()


class AskSettings(Section):
    """The bounds of one query, whether a person or the investigator asks."""

    max_rows: int = Field(default=100, ge=1)
    timeout: Duration = timedelta(seconds=30)


class Rule(Section):
    """It applies to an action that meets all that it names."""

    then: Annotated[Answer, BeforeValidator(lambda word: "_".join(str(word).lower().split()))]
    actions: Annotated[tuple[Annotated[ActionKind, AnyCase], ...], OneOrMore] = ()
    assets: Names = ()
    asked_by: Annotated[tuple[Annotated[Asker, AnyCase], ...], OneOrMore] = ()
    risk_below: int = 101
    risk_from: int = 0


class PolicySettings(Section):
    rules: tuple[Rule, ...] = ()
    teams: dict[str, Names] = Field(default_factory=dict)
    """Who may approve for an owner, besides the members that the catalog lists."""
    owners: Names = ()
    """Of an asset that has none."""
    permit_lasts: Duration = timedelta(minutes=15)
    lessons_last: Duration = timedelta(days=365)
    trusted_keys: Names = ()


class RepairSettings(Section):
    write_with: dict[str, str] = Field(default_factory=dict)
    """For a connection that can only read, the one that may write to the same database."""
    commands: dict[str, Names] = Field(default_factory=dict)
    """For a Python asset, the command that builds it in a rehearsal."""
    dbt_command: Names = ()
    timeout: Duration = timedelta(minutes=30)


class DbtSettings(Section):
    project: LocalPath
    manifest: LocalPath | None = None

    @property
    def manifest_path(self) -> Path:
        return self.manifest or self.project / "target" / "manifest.json"


class DagsterSettings(Section):
    definitions: LocalPath


class CopySettings(Section):
    source: Table
    # pydantic's models have a method named `copy`.
    target: Table = Field(alias="copy")

    # What is compared
    key: Names = ()
    columns: Names = ()
    ignore: Names = ()
    rename: dict[str, str] = Field(default_factory=dict)
    where: str | None = None
    copy_where: str | None = None
    query: str | None = None
    engine: Annotated[Literal["local", "spark"], AnyCase] = "local"

    # What counts as equal
    tolerance: dict[str, Amount] = Field(default_factory=dict)
    time_precision: Annotated[Literal["s", "ms", "us"], AnyCase] = "us"
    trim: bool = False
    max_lag: Duration = timedelta(0)
    watermark: str | None = None

    # What the loop does about a difference
    asset: str | None = None
    partition_by: str | None = None
    protected: Names = ()
    samples: Annotated[Literal["masked", "none"], AnyCase] = "masked"
    severity: Annotated[Severity, AnyCase] = Severity.ERROR
    warn_up_to: Amount = Allowance(Decimal(0))
    schedule: str | None = None
    min_interval: Duration = timedelta(0)
    overdue_after: Duration | None = None

    # The context of an approval in ledger format 0002 is a digest of this model's repr, which had none of these.
    publish: Table | None = Field(default=None, repr=False)
    publish_group: str | None = Field(default=None, repr=False)
    loader: Annotated[LoaderName | None, AnyCase] = Field(default=None, repr=False)

    # Of a wildcard
    exclude: Names = Field(default=(), repr=False)
    tables: dict[str, "CopyOptions"] = Field(default_factory=dict, repr=False)

    @property
    def ends(self) -> tuple[TableName, TableName]:
        return self.source, self.target

    @property
    def pattern(self) -> str:
        return f"{self.source} {self.target}"

    def over(self, *defaults: "CopySettings") -> "CopySettings":
        """With each option that it does not set taken from the first of these that does."""
        given = {name: getattr(each, name) for each in (*defaults[::-1], self) for name in each.model_fields_set}
        return CopySettings.model_construct(**given)


class CopyOptions(CopySettings):
    """Some of a copy's options: `defaults`, or those of one table of a wildcard."""

    source: Table | None = None  # type: ignore[assignment]
    target: Table | None = Field(default=None, alias="copy")  # type: ignore[assignment]

    @model_validator(mode="after")
    def _refuse_options_of_one_entry(self) -> Self:
        for option in sorted(
            self.model_fields_set & {"source", "target", "publish", "publish_group", "tables", "exclude"}
        ):
            written = "copy" if option == "target" else option
            raise BadOptionError(f"can't have {written}. Give that table an entry of its own under copies.", written)
        return self
