"""A column that was renamed, dropped or retyped, and in which table."""

from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.diagnosis.rules.reading import Reading, sure
from sentinel_dagster.engines.abilities import TableHistory

_TOPICS = ("baseline", "source history", "copy history", "probe")


def _columns(facts: Facts, *kinds: str) -> tuple[str, ...]:
    changes = facts.finding.evidence["changes"] if facts.link and facts.finding.kind == "schema" else ()
    return tuple(change["column"] for change in changes if change["kind"] in kinds)


def _logged(history: TableHistory | None, columns: tuple[str, ...], *events: str) -> dict[str, str]:
    """What an Iceberg table's own history says became of these columns."""
    names = {name.lower(): name for name in columns}
    changes = history.schema_changes if history else ()
    return {names[column.lower()]: new for column, event, new in changes if event in events and column.lower() in names}


def _only_the_copy_moved(facts: Facts) -> bool:
    return facts.moved("source") is False and bool(facts.moved("copy"))


def _reading(
    facts: Facts, cause: str, in_source: bool, is_proven: object, words: tuple[str, str], columns: tuple[str, ...]
) -> Reading:
    assert facts.link
    history = facts.source_history if in_source else facts.copy_history
    root = facts.link.source if in_source else facts.link.asset
    summary, next_step = (text.replace("{root}", root, 1) for text in words)
    return Reading(
        cause,
        root,
        sure(is_proven),
        summary,
        next_step,
        _TOPICS,
        history.schema_changed_at if history else None,
        columns,
    )


def renamed(facts: Facts) -> Reading | None:
    gone = _columns(facts, "dropped_in_source", "dropped_in_both")
    logged = _logged(facts.source_history, gone, "renamed")
    # Iceberg knows a column by its id, so a drop in its history outweighs look-alike values.
    alike = {old: new for old, new in facts.renames.items() if not _logged(facts.source_history, (old,), "dropped")}
    if not (pairs := logged or alike) or not facts.link:
        return None
    asset = facts.link.asset
    if not logged and _only_the_copy_moved(facts):
        told = ", ".join(f"{new} to {old}" for old, new in pairs.items())
        words = (
            f"{{root}} renamed {told}. Its source did not.",
            f"Rename it back, or declare it under `rename`, then scan {asset}.",
        )
        return _reading(facts, "column_renamed", False, True, words, tuple(pairs.values()))
    told = ", ".join(f"{old} to {new}" for old, new in pairs.items())
    words = (
        f"{{root}} renamed {told}, and what reads {asset} still uses the old name.",
        f"Rename it back in {{root}}, or use the new name in the held assets and refresh {asset}.",
    )
    return _reading(facts, "column_renamed", True, logged, words, tuple(pairs))


def dropped(facts: Facts) -> Reading | None:
    if not facts.link:
        return None
    asset = facts.link.asset
    if gone := _columns(facts, "dropped_in_source", "dropped_in_both"):
        names, logged = ", ".join(gone), _logged(facts.source_history, gone, "dropped")
        never_had = facts.source_history and facts.source_history.is_complete and facts.moved("source") is None
        if not logged and (_only_the_copy_moved(facts) or never_had):
            words = (
                f"{{root}} has {names}, which its source did not have.",
                f"Drop {names} from {asset}, or list it under `ignore`.",
            )
            return _reading(facts, "copy_edited", False, not never_had, words, gone)
        # A new column beside it may be the same one, renamed and altered.
        is_proven = logged or (facts.moved("copy") is False and not _columns(facts, "added_in_source"))
        words = (
            f"{{root}} dropped {names}, so nothing keeps those values current in {asset}.",
            f"Restore {names} in {{root}}, or take it out of the held assets. Then refresh {asset}.",
        )
        return _reading(
            facts,
            "column_dropped",
            True,
            is_proven,
            words,
            gone,
        )
    if lost := _columns(facts, "dropped_in_copy"):
        names = ", ".join(lost)
        words = f"{{root}} has lost {names}, which its source still has.", f"Rebuild {asset} with {names}."
        return _reading(facts, "column_dropped", False, True, words, lost)
    return None


def retyped(facts: Facts) -> Reading | None:
    if not (columns := _columns(facts, "type_changed")) or not facts.link:
        return None
    # Across type families, Iceberg can only drop a column and add it again.
    in_source, in_copy = (_logged(h, columns, "dropped", "retyped") for h in (facts.source_history, facts.copy_history))
    source_did = facts.moved("copy") is False or (in_source and facts.moved("source") is not False)
    copy_did = facts.moved("source") is False or in_copy or (facts.source_history and not in_source)
    if not (source_did or copy_did):
        return None
    details = "; ".join(
        f"{c['column']} ({c['detail']})" for c in facts.finding.evidence["changes"] if c["kind"] == "type_changed"
    )
    words = (
        f"{{root}} changed the type of {details}.",
        f"Check that the held assets can take the source's type, then rebuild {facts.link.asset} with it.",
    )
    is_proven = False in (facts.moved("source"), facts.moved("copy"))
    return _reading(facts, "column_retyped", bool(source_did), is_proven, words, columns)
