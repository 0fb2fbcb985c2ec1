"""The entries under `copies:`."""

from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from sentinel_dagster.config.values import Allowance, Amount, AnyCase, Duration, Names, Section, Table
from sentinel_dagster.model import Severity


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
