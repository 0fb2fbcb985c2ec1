"""The options of a copy that can have no effect on its tables as they are."""

from collections.abc import Iterator

from sentinel_dagster.compare.plan import Plan
from sentinel_dagster.config import CopySettings
from sentinel_dagster.engines import Kind
from sentinel_dagster.errors import suggest
from sentinel_dagster.model import Severity

_CLOCKS = (Kind.TIMESTAMP, Kind.INSTANT, Kind.TIME)


def idle_options(options: CopySettings, plan: Plan) -> Iterator[str]:
    """A warning for each. A column that `key`, `columns` or `tolerance` can't find is an error of the plan's."""
    names = [name for column in plan.columns for name in (column.source, column.copy) if name]
    left_out = {name.lower() for c in plan.columns if c.ignored for name in (c.source, c.copy) if name}
    for name in options.ignore:
        if name.lower() not in map(str.lower, names):
            yield f'`ignore` names the column "{name}", which neither table has. {suggest(name, names)}'.strip()
    for option, named in (("columns", options.columns), ("tolerance", options.tolerance)):
        for name in named:
            if name.lower() in left_out:
                yield f'`{option}` has no effect on "{name}", which is left out of the comparison.'
    if plan.schema:
        return  # The columns that an option is for may be the ones that have changed.
    types = [pair.form.type for pair in plan.pairs]
    if options.trim and not any(each.holds(Kind.TEXT) or each.holds(Kind.JSON) for each in types):
        yield "`trim` has no effect, as no compared column holds text."
    if options.time_precision != "us" and not any(each.holds(kind) for each in types for kind in _CLOCKS):
        yield "`time_precision` has no effect, as no compared column holds a time."
    if options.watermark and not options.max_lag:
        yield "`watermark` excuses nothing without `max_lag`. Set one, such as `max_lag: 1h`."
    if options.publish and (options.warn_up_to.amount or options.severity is Severity.WARN):
        yield "`publish` takes no state with a difference that only warns, so readers keep the earlier one."
    if options.warn_up_to.amount and options.severity is Severity.WARN:
        yield "`warn_up_to` has no effect, as `severity: warn` already makes every difference a warning."
