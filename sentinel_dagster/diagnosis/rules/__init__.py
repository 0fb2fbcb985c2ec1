"""The common causes, told apart by which table moved and what ran. Where the evidence shows none, they say so."""

from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.diagnosis.rules import copy_moved, failures, schema, source_moved
from sentinel_dagster.diagnosis.rules.conclusion import Conclusion, unexplained

_RULES = (
    failures.inherited,
    schema.renamed,
    schema.dropped,
    schema.retyped,
    source_moved.rolled_back,
    source_moved.doubled,
    source_moved.refresh_failed,
    source_moved.rewritten,
    source_moved.backdated,
    source_moved.refresh_fell_short,
    source_moved.refresh_not_run,
    copy_moved.doubled,
    copy_moved.partial_load,
    copy_moved.edited,
    failures.model_changed,
    failures.failed_build,
    failures.faithful_copy,
    failures.undeclared,
)


def conclude(facts: Facts) -> Conclusion:
    """What the first rule that applies makes of the facts."""
    return next(filter(None, (rule(facts) for rule in _RULES)), None) or unexplained(facts)
