"""The entries under `sources:`."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, model_validator

from sentinel_dagster.config.values import Amount, AnyCase, BadOptionError, Duration, Names, Section, Table, TableName
from sentinel_dagster.model import Severity

SOURCE_CHECK = "source:"
"""How the id of a source's check starts."""


def _bound(given: Any) -> Decimal | datetime:
    text = str(given).strip()
    try:
        if (number := Decimal(text)).is_finite():
            return number
    except ArithmeticError:
        pass
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'must be a number or a time, such as 0 or 2020-01-01, not "{text[:40]}".') from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


Bound = Annotated[Decimal | datetime, PlainValidator(_bound)]


class ColumnRules(Section):
    """NULL breaks only `not_null`, and NaN breaks no bound."""

    min: Bound | None = None
    max: Bound | None = None
    not_null: bool = False
    values: Names = ()
    unique: bool = False

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.min is None and self.max is None and not (self.not_null or self.values or self.unique):
            raise BadOptionError("needs one of min, max, not_null, values and unique.")
        low: Any = self.min
        if low is not None and self.max is not None and (type(low) is not type(self.max) or low > self.max):
            raise BadOptionError("has a min and a max that no value lies between.", "min")
        return self


class SourceSettings(Section):
    table: Table
    fresh_within: Duration | None = None
    watermark: str | None = None
    max_row_drop: Amount | None = None
    rules: dict[str, ColumnRules] = Field(default_factory=dict)

    asset: str | None = None
    severity: Annotated[Severity, AnyCase] = Severity.ERROR
    schedule: str | None = None
    min_interval: Duration = timedelta(0)
    overdue_after: Duration | None = None

    @model_validator(mode="after")
    def _refuse_idle_options(self) -> Self:
        if self.watermark and not self.fresh_within:
            raise BadOptionError("has a watermark, which has no effect without fresh_within.", "watermark")
        return self

    @property
    def ends(self) -> tuple[TableName, TableName]:
        """As a copy's, so that one poll and one record serve both."""
        return self.table, self.table
