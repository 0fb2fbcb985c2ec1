"""A column that was renamed, dropped or retyped, and in which table."""

from sentinel_dagster.diagnosis.evidence import Conclusion, high_if
from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.engines.abilities import TableHistory
from sentinel_dagster.query import Link

_TOPICS = ("baseline", "source history", "copy history", "probe")


def _columns(facts: Facts, *kinds: str) -> tuple[str, ...]:
    return tuple(change["column"] for change in facts.finding.evidence["changes"] if change["kind"] in kinds)


def _logged(history: TableHistory | None, columns: tuple[str, ...], *events: str) -> dict[str, str]:
    """What an Iceberg table's own history says became of these columns."""
    names = {name.lower(): name for name in columns}
    changes = history.schema_changes if history else ()
    return {names[column.lower()]: new for column, event, new in changes if event in events and column.lower() in names}


def _only_the_copy_moved(facts: Facts) -> bool:
    return facts.moved("source") is False and bool(facts.moved("copy"))


def _conclusion(
    facts: Facts, cause: str, root: str, is_proven: object, summary: str, advice: str, columns: tuple[str, ...]
) -> Conclusion:
    history = facts.source_history if facts.link and root == facts.link.source else facts.copy_history
    since = history.schema_changed_at if history else None
    return Conclusion(cause, root, high_if(is_proven), summary, advice, since, columns, _TOPICS)


def renamed(facts: Facts, link: Link) -> Conclusion | None:
    gone = _columns(facts, "dropped_in_source", "dropped_in_both")
    logged = _logged(facts.source_history, gone, "renamed")
    # Iceberg knows a column by its id, so a drop in its history outweighs look-alike values.
    alike = {old: new for old, new in facts.renames.items() if not _logged(facts.source_history, (old,), "dropped")}
    if not (pairs := logged or alike):
        return None
    source, copy = link.source, link.asset
    if not logged and _only_the_copy_moved(facts):
        summary = f"{copy} renamed {', '.join(f'{new} to {old}' for old, new in pairs.items())}. Its source did not."
        advice = f"Rename it back, or declare it under `rename`, then scan {copy}."
        return _conclusion(facts, "column_renamed", copy, True, summary, advice, tuple(pairs.values()))
    renames = ", ".join(f"{old} to {new}" for old, new in pairs.items())
    summary = f"{source} renamed {renames}, and what reads {copy} still uses the old name."
    advice = f"Rename it back in {source}, or use the new name in the held assets and refresh {copy}."
    return _conclusion(facts, "column_renamed", source, logged, summary, advice, tuple(pairs))


def dropped(facts: Facts, link: Link) -> Conclusion | None:
    source, copy = link.source, link.asset
    if gone := _columns(facts, "dropped_in_source", "dropped_in_both"):
        names, logged = ", ".join(gone), _logged(facts.source_history, gone, "dropped")
        never_had = facts.source_history and facts.source_history.is_complete and facts.moved("source") is None
        if not logged and (_only_the_copy_moved(facts) or never_had):
            summary = f"{copy} has {names}, which its source did not have."
            advice = f"Drop {names} from {copy}, or list it under `ignore`."
            return _conclusion(facts, "copy_edited", copy, not never_had, summary, advice, gone)
        # A new column beside it may be the same one, renamed and altered.
        is_proven = logged or (facts.moved("copy") is False and not _columns(facts, "added_in_source"))
        summary = f"{source} dropped {names}, so nothing keeps those values current in {copy}."
        advice = f"Restore {names} in {source}, or take it out of the held assets. Then refresh {copy}."
        return _conclusion(facts, "column_dropped", source, is_proven, summary, advice, gone)
    if lost := _columns(facts, "dropped_in_copy"):
        names = ", ".join(lost)
        summary = f"{copy} has lost {names}, which its source still has."
        return _conclusion(facts, "column_dropped", copy, True, summary, f"Rebuild {copy} with {names}.", lost)
    return None


def retyped(facts: Facts, link: Link) -> Conclusion | None:
    if not (columns := _columns(facts, "type_changed")):
        return None
    # Across type families, Iceberg can only drop a column and add it again.
    in_source, in_copy = (_logged(h, columns, "dropped", "retyped") for h in (facts.source_history, facts.copy_history))
    source_did = facts.moved("copy") is False or (in_source and facts.moved("source") is not False)
    copy_did = facts.moved("source") is False or in_copy or (facts.source_history and not in_source)
    if not (source_did or copy_did):
        return None
    root = link.source if source_did else link.asset
    changes = (change for change in facts.finding.evidence["changes"] if change["kind"] == "type_changed")
    details = "; ".join(f"{change['column']} ({change['detail']})" for change in changes)
    summary = f"{root} changed the type of {details}."
    advice = f"Check that the held assets can take the source's type, then rebuild {link.asset} with it."
    is_proven = False in (facts.moved("source"), facts.moved("copy"))
    return _conclusion(facts, "column_retyped", root, is_proven, summary, advice, columns)
