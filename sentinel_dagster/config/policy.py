"""The sections `policy:` and `repair:`."""

from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field

from sentinel_dagster.config.values import AnyCase, Duration, Names, OneOrMore, Section
from sentinel_dagster.model import ActionKind, Answer, Asker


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
