"""The entries under `connections:`, and the engine that each one's `type` stands for."""

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BeforeValidator, ByteSize, Field, SerializeAsAny, ValidationInfo, model_validator

from sentinel_dagster.config.values import BadOptionError, Duration, Section, TableName, refuse_misspelt
from sentinel_dagster.errors import suggest

T = TypeVar("T")
BUILT_IN = tuple(sorted(path.parent.name for path in Path(__file__).parents[1].glob("engines/*/config.py")))
PLUGINS: dict[str, Any] = {}
"""The `Engine` class of each type from another package that a sentinel.yaml has named."""


class DailyBudget(Section):
    """For one UTC day."""

    statements: int | None = Field(default=None, ge=0)
    bytes_scanned: ByteSize | None = None


class ConnectionConfig(Section):
    """One entry of `connections:`, and all that can be said of it without its engine's driver.

    A subclass adds its options as pydantic fields. Give a secret the type `SecretStr`, so that it is kept out of
    errors. Options named `lock_timeout` and `query_timeout` are lowered for callers that can't wait.

        class SQLiteConnection(ConnectionConfig):
            path: LocalPath
    """

    type: str
    poll_interval: Duration = timedelta(0)
    """The least time between two looks for changes. The sensor ticks every five seconds."""
    scans_at_once: int | None = Field(default=None, ge=1)
    """How many scans may read it at the same time, over all processes that share the ledger."""
    most_rows_fetched: int | None = Field(default=None, ge=0)
    """A scan that would take more of a table's rows out of the engine ends as an error."""
    daily_budget: DailyBudget = DailyBudget.model_construct()
    recheck_after: Duration = timedelta(days=1)
    """For how long a schedule may leave a billed table unread, where only a hint says that it is unchanged."""

    driver_options: ClassVar[tuple[str, ...]] = ()
    """Options that go on to the driver, and are refused where they are misspelt."""
    has_databases: ClassVar[bool] = True
    """Whether a table's full name is a database, a schema and a table. If not, it is a namespace and a table."""
    quotes_capitals: ClassVar[bool] = False
    """Whether a name with capitals finds its table only in quotes."""
    has_lowercase_urns: ClassVar[bool] = False
    """Whether DataHub's connector puts names in lower case. DataHub's platform is the connection's `type`."""
    has_late_versions: ClassVar[bool] = False
    """Whether `Version.hint` may move some time after a commit."""
    early_imports: ClassVar[tuple[str, ...]] = ()
    """Modules that its driver shares with Dagster. Half imported in a scan's thread, they fail Dagster's queries."""
    key_term: ClassVar[str] = "primary key"
    flow_rank: ClassVar[int] = 2
    """Data usually moves from an application (0) through a lake (1) and a warehouse (2) onto a machine (3)."""

    @model_validator(mode="after")
    def _refuse_idle_options(self) -> Self:
        for option in () if self.billed_to else sorted(self.model_fields_set & {"daily_budget", "recheck_after"}):
            raise BadOptionError(f"has no use for {option}, which is for engines that bill by use. Remove it.", option)
        return self

    @property
    def billed_to(self) -> str | None:
        """For an engine that bills by use, what its costs are counted under. See `engines.cost`."""
        return None

    @property
    def dialect_name(self) -> str:
        """sqlglot's name for the SQL that its tables are read with."""
        return self.type

    @property
    def file(self) -> Path | None:
        """The local file that holds all its tables, and that a reader may find locked."""
        return None

    @property
    def only_database(self) -> str | None:
        """The name of its database, if it can reach no other."""
        return None

    @property
    def default_namespace(self) -> list[str]:
        """The database and schema that short table names are in."""
        return []

    def stamps(self, root: Path, names: Iterable[TableName]) -> dict[TableName, str]:
        """What `Table.stamp` would be, where local files tell. A gate then needs no driver for an unchanged table."""
        return {}


def built_in_class(kind: str, module: str, base: type[T]) -> type[T]:
    """The subclass of `base` that a module of a built-in engine's folder defines."""
    loaded = import_module(f"sentinel_dagster.engines.{kind}.{module}")
    own = (each for each in vars(loaded).values() if isinstance(each, type) and each.__module__ == loaded.__name__)
    return next(each for each in own if issubclass(each, base))


@cache
def config_class(kind: str) -> type[ConnectionConfig]:
    """Of a type that is built in, or in `PLUGINS`."""
    return built_in_class(kind, "config", ConnectionConfig) if kind in BUILT_IN else PLUGINS[kind].config


def _load_plugin(kind: str, written: str) -> None:
    from importlib.metadata import entry_points

    installed = {entry.name.lower(): entry for entry in entry_points(group="sentinel.engines")}
    if kind not in installed:
        # It may be a whole URL, with its password.
        word = re.split("[:/@=]", written)[0][:40]
        raise BadOptionError(f'has the unknown type "{word}". {suggest(word, [*BUILT_IN, *installed])}', "type")
    try:
        engine = installed[kind].load()
    except Exception as error:
        raise BadOptionError(f"needs {installed[kind].value}, which can't be loaded: {error!r}.", "type") from None
    if not isinstance(config := getattr(engine, "config", None), type) or not issubclass(config, ConnectionConfig):
        raise BadOptionError(f"needs {installed[kind].value} to be an Engine that has a `config` class.", "type")
    PLUGINS[kind] = engine


def _as_its_type(given: Any, info: ValidationInfo) -> ConnectionConfig:
    if isinstance(given, dict):
        refuse_misspelt(given, ("type",))
    if not isinstance(given, dict) or not given.get("type"):
        raise BadOptionError(f"needs a type: {', '.join(BUILT_IN)}.")
    if not isinstance(given["type"], str):
        raise BadOptionError(f"needs one word as its type: {', '.join(BUILT_IN)}.", "type")
    kind = given["type"].strip().lower()
    if kind not in BUILT_IN and kind not in PLUGINS:
        _load_plugin(kind, given["type"])
    refuse_misspelt(given, config_class(kind).driver_options)
    return config_class(kind).model_validate(given | {"type": kind}, context=info.context)


Connection = Annotated[SerializeAsAny[ConnectionConfig], BeforeValidator(_as_its_type)]
