"""What each loader does to the tables that it copies. The manual's page on loaders has the source of each rule."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

LoaderName = Literal["dlt", "fivetran", "airbyte", "debezium", "sling"]
LiveRows = Literal["are_null", "are_true", "are_not_true"]


@dataclass(frozen=True)
class Loader:
    own_columns: tuple[str, ...]
    """Patterns, in lower case."""
    marks: tuple[str, ...]
    """Those of them that tell that it loaded a table."""
    own_tables: tuple[str, ...]
    """Patterns of `schema.table`."""
    soft_deletes: Mapping[str, LiveRows]
    """By the column that marks them: what the rows that still exist have there."""
    respells: Mapping[str, str] = field(default_factory=dict)
    """Patterns for which it writes a letter. It drops other signs, or writes an underscore."""
    keeps_letters_with_accents: bool = True
    qualifies_tables: bool = False
    """Whether a copy's name starts with a prefix and its source's schema."""
    writes_times_as_numbers: bool = False

    def owns_column(self, name: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for pattern in self.own_columns)

    def owns_table(self, parts: tuple[str, ...]) -> bool:
        return any(fnmatchcase(".".join(("", *parts)[-2:]).lower(), pattern) for pattern in self.own_tables)

    def spelling(self, name: str) -> str:
        """A name's letters and digits, which stay when the loader changes its case and its underscores."""
        for pattern, letter in self.respells.items():
            name = re.sub(pattern, letter, name.strip())
        if self.keeps_letters_with_accents:
            name = unicodedata.normalize("NFKD", name)
        return re.sub(r"[^a-z0-9]", "", name.lower())

    def renamed(self, ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
        """The name in `theirs` for each of `ours` that it changed. Names that it would merge are left unmatched."""
        kept = {name.lower() for name in ours} & {name.lower() for name in theirs}
        old, new = ({n: self.spelling(n) for n in names if n.lower() not in kept} for names in (ours, theirs))
        uses = Counter(old.values()) + Counter(new.values())
        by_spelling = {spelling: name for name, spelling in new.items() if spelling and uses[spelling] == 2}
        return {name: by_spelling[spelling] for name, spelling in old.items() if spelling in by_spelling}


LOADERS: dict[LoaderName, Loader] = {
    "dlt": Loader(
        ("_dlt_*",),
        ("_dlt_id", "_dlt_load_id"),
        ("*._dlt_*", "*_staging.*"),
        {"_dlt_valid_to": "are_null"},
        respells={r"[+*]|[_-](?=[_-]*$)": "x", "@": "a", r"\|": "l"},
        keeps_letters_with_accents=False,
    ),
    "fivetran": Loader(
        ("_fivetran_*", "ctid_fivetran_id"),
        ("_fivetran_synced",),
        ("*.fivetran_audit*", "fivetran_*_staging.*", "fivetran_metadata.*"),
        {"_fivetran_deleted": "are_not_true", "_fivetran_active": "are_true"},
    ),
    "airbyte": Loader(
        ("_airbyte_*", "_ab_cdc_*"),
        ("_airbyte_raw_id", "_airbyte_extracted_at"),
        ("airbyte_internal.*", "*._airbyte_*", "*_airbyte_tmp"),
        {"_ab_cdc_deleted_at": "are_null"},
    ),
    "debezium": Loader(
        ("__*",),
        ("__deleted", "__op", "__source_ts_ms"),
        ("*debezium_signal", "*debezium_heartbeat"),
        {"__deleted": "are_not_true"},
        qualifies_tables=True,
        writes_times_as_numbers=True,
    ),
    "sling": Loader(
        ("_sling_*",),
        ("_sling_loaded_at", "_sling_synced_at", "_sling_deleted_at"),
        (),
        {"_sling_deleted_at": "are_null"},
    ),
}


def recognised(columns: Collection[str]) -> LoaderName | None:
    """By its own columns."""
    present = {column.lower() for column in columns}
    return next((name for name, loader in LOADERS.items() if present.intersection(loader.marks)), None)
