"""Keeps what a policy hides from Sentinel from passing for drift, or for agreement."""

from sentinel_dagster.compare.differences import Differences
from sentinel_dagster.compare.side import Side
from sentinel_dagster.errors import SentinelError

_FIX = "Exempt Sentinel's role from it, then set `exempt_from_policies: true` on the connection"


def check_policies(source: Side, copy: Side, found: Differences) -> None:
    """A policy on one side alone has hidden nothing where the two sides agree."""
    ours, theirs = source.table.policies(), copy.table.policies()
    for side, own, other, lacking in ((source, ours, theirs, found.extra), (copy, theirs, ours, found.missing)):
        if own.rows and (lacking or other.rows or (side.selection.query and found.count)):
            raise SentinelError(
                f"{own.rows} may hide rows of {side.table.name} from Sentinel's role, "
                f"so the copy can't be judged. {_FIX}."
            )
        if own.masks and found.count and (side.selection.query or side.selection.where):
            used = f"{side.selection.query} {side.selection.where}".lower()
            for column, policy in own.masks.items():
                if column.lower() in used:
                    raise _masked(side, policy, column)
        for position, pair in enumerate(side.plan.pairs):
            name, twin = (pair.source.name, pair.copy.name) if side is source else (pair.copy.name, pair.source.name)
            unmatched = position in side.plan.identity and found.missing and found.extra
            if name in own.masks and (pair.name in found.changed_columns or unmatched or twin in other.masks):
                raise _masked(side, own.masks[name], name)


def _masked(side: Side, policy: str, column: str) -> SentinelError:
    return SentinelError(
        f'The masking policy {policy} may hide the column "{column}" of {side.table.name} from Sentinel\'s role, so '
        f"the copy can't be judged. {_FIX}, or put the column under `ignore`."
    )
