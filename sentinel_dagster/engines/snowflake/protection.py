"""The policies and tags of a Snowflake table, and whether it is an ordinary one."""

import re
from typing import Any

from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE, literal
from sentinel_dagster.engines.snowflake.session import SnowflakeSession, translated
from sentinel_dagster.engines.table import Policies, Table

EXEMPTING = "If none applies to Sentinel's roles, set `exempt_from_policies: true` on their connections"
_KINDS = {
    "is_dynamic": "a dynamic table. Run ALTER DYNAMIC TABLE ... REFRESH",
    "is_iceberg": "an Iceberg table",
    "is_hybrid": "a hybrid table",
}


class Protected(Table):
    _session: SnowflakeSession
    _shown: dict[str, Any]
    _described: list[dict[str, Any]]
    _is_exempt: bool

    def _ask(self, sql: str) -> list[Any] | None:
        with translated(self.name):
            return self._session.ask(sql)

    @property
    def kind(self) -> str | None:
        """None for an ordinary table or a view."""
        return next((kind for flag, kind in _KINDS.items() if self._shown.get(flag) == "Y"), None)

    @cached
    def _definition(self) -> str:
        """Without its strings."""
        kind = "VIEW" if self.is_view else "DYNAMIC_TABLE" if self._shown.get("is_dynamic") == "Y" else "TABLE"
        ddl = self._ask(f"SELECT GET_DDL('{kind}', {literal(self.sql)})")
        return re.sub(r"'(?:[^'\\]|\\.)*'", "''", ddl[0]) if ddl else ""

    @cached
    def _policies(self) -> Policies:
        masks = {column["name"]: column["policy name"] for column in self._described if column.get("policy name")}
        # POLICY_REFERENCES shows nothing to a role that doesn't own the table or the policy.
        found = re.search(r"ROW ACCESS POLICY\s+(\S+)", self._definition, re.IGNORECASE)
        return Policies(masks, f"The row access policy {found[1]}" if found else None)

    @cached
    def _tags(self) -> set[str]:
        """Any may assign a masking policy, which DESCRIBE doesn't show. A column inherits its table's and schema's."""
        schema = f"{SNOWFLAKE.quote(self._shown['database_name'])}.INFORMATION_SCHEMA"
        references = f"TABLE({schema}.TAG_REFERENCES_ALL_COLUMNS({literal(self.sql)}, 'table'))"
        listed = self._ask(f"SELECT TAG_NAME || ' on ' || COLUMN_NAME FROM {references}")
        return set(listed or re.findall(r"\bTAG\s*\(\s*([^\s=]+)", self._definition, re.IGNORECASE))

    def policies(self) -> Policies:
        return Policies({}) if self._is_exempt else self._policies

    def possible_policy(self) -> str | None:
        by_tag = None if self._is_exempt or not self._tags else f"A policy of the tag {min(self._tags)}"
        return super().possible_policy() or by_tag

    def protections(self) -> set[str]:
        """All its policies and tags, whoever is exempt."""
        masks = (f"the masking policy {policy} on {column}" for column, policy in self._policies.masks.items())
        return {*masks, *filter(None, [self._policies.rows]), *(f"the tag {tag}" for tag in self._tags)}
