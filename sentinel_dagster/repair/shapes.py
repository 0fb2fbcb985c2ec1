"""The columns that a refresh drops from a copy, and adds to it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sentinel_dagster.compare import Comparison
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.masking import Masker


class Reshaping(NamedTuple):
    dropped: list[str]
    """By the copy's names. A column that changes its type is dropped and added."""
    added: list[str]
    """By the source's names."""
    unknown: list[str]
    """Only the copy has them, and nothing shows that the source ever did. They may be the loader's own."""

    def __str__(self) -> str:
        changes = (("drops", self.dropped), ("adds", self.added))
        said = [f"{verb} {listing(names, len(names))}" for verb, names in changes if names]
        return f"Of the copy's columns, it {' and '.join(said)}." if said else ""


def reshaping(
    before: Comparison, was_in_source: Collection[str], renames: Mapping[str, str | None], masker: Masker
) -> Reshaping:
    """A column that the copy never had is added only as another's new name, so one that was left out stays out."""
    shape, known = Reshaping([], [], []), {name.lower() for name in was_in_source}
    old_names = {new.lower(): old for old, new in renames.items() if new}
    for change in before.schema:
        if change.kind == "type_changed" and change.copy_column:
            shape.dropped.append(change.copy_column)
            shape.added.append(change.column)
        elif change.kind == "dropped_in_source" and change.copy_column:
            is_known = change.detail or not known.isdisjoint({change.column.lower(), change.copy_column.lower()})
            (shape.dropped if is_known else shape.unknown).append(change.copy_column)
        elif change.kind == "dropped_in_copy" or (
            (old := old_names.get(change.column.lower()))
            and (masker.protects(old) or not masker.protects(change.column))
        ):
            shape.added.append(change.column)
    return shape
