"""Actions of ledger format 0002, whose context and receipt describe tables by other digests than today's."""

from sentinel_dagster.checks.copy import schema_digest
from sentinel_dagster.compare import Comparison
from sentinel_dagster.config import CopySettings, Settings, TableName
from sentinel_dagster.ledger import Action
from sentinel_dagster.masking import load_salt
from sentinel_dagster.repair.staging import compared
from sentinel_dagster.signing import digest


def is_earlier(action: Action) -> bool:
    return "source_rows" not in action.details


def data_context(settings: Settings, found: Comparison) -> str:
    """Such an approval ends with any write to either table."""
    options = settings.copies[found.name]
    copy, source = table_digest(settings, options.target), table_digest(settings, options.source, options.where)
    return digest(copy, source, found.contents, schema_digest(found), repr(options))


def table_digest(settings: Settings, table: TableName, where: str | None = None) -> str:
    """What `before` and `left` are in such a receipt."""
    copies = {"table": CopySettings.model_construct(source=table, target=table, where=where, copy_where=where)}
    found = compared(settings.model_copy(update={"copies": copies}), "table")
    columns = sorted(column.copy or "" for column in found.columns)
    return digest(load_salt(settings.folder).hex(), found.contents[1], columns)
