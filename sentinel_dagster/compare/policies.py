"""Keeps what a policy hides from Sentinel from passing for drift, or for agreement."""

from sentinel_dagster.compare.differences import Differences
from sentinel_dagster.compare.side import Side
from sentinel_dagster.engines.table import Policies
from sentinel_dagster.errors import SentinelError

_FIX = "Exempt Sentinel's role from it, then set `exempt_from_policies: true` on the connection"
_CANNOT = "so the copy can't be compared as this role"


def check_policies(source: Side, copy: Side, found: Differences) -> None:
    """A policy on one side alone has hidden nothing where the two sides agree."""
    ours, theirs = (side.table.policies() if found.count else side.policies for side in (source, copy))
    for side, own, other, lacking in ((source, ours, theirs, found.extra), (copy, theirs, ours, found.missing)):
        if own.rows and (lacking or other.rows or (side.selection.query and found.count)):
            raise SentinelError(
                f"{own.rows} may hide rows of {side.table.name} from Sentinel's role, {_CANNOT}. {_FIX}."
            )
        _check_masks(side, own, other, found)


def _check_masks(side: Side, own: Policies, other: Policies, found: Differences) -> None:
    if own.masks and found.count and (side.selection.query or side.selection.where):
        used = f"{side.selection.query} {side.selection.where}".lower()
        for column in own.masks:
            if column.lower() in used:
                raise _masked(side, own.mask_on(column), column)
    for position, pair in enumerate(side.plan.pairs):
        field, twin = (pair.source, pair.copy) if side.role == "source" else (pair.copy, pair.source)
        differing = found.changed_columns.get(pair.name, 0)
        if position in side.plan.identity:
            differing = min(found.missing, found.extra)
        if field.name in own.masks:
            is_guess = field.name in own.guessed or twin.name in other.guessed
            if differing or (twin.name in other.masks and (not is_guess or side.table.looks_masked(field))):
                raise _masked(side, own.mask_on(field.name), field.name)
        elif differing > side.sums.rows / 2 and not side.selection.query and side.table.looks_masked(field):
            raise _masked(side, "A masking policy behind a view or within a share", field.name)


def _masked(side: Side, policy: str, column: str) -> SentinelError:
    return SentinelError(
        f'{policy} may hide the column "{column}" of {side.table.name} from Sentinel\'s role, '
        f"{_CANNOT}. {_FIX}, or put the column under `ignore`."
    )
