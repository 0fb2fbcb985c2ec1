"""The policies and tags of a Snowflake table, and whether it is an ordinary one."""

import re
from abc import abstractmethod

from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.datatypes import Field, Form, common
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE, literal
from sentinel_dagster.engines.snowflake.errors import translated
from sentinel_dagster.engines.snowflake.session import Row, SnowflakeSession
from sentinel_dagster.engines.table import Policies, Table

EXEMPTING = "If none applies to Sentinel's roles, set `exempt_from_policies: true` on their connections"
_KINDS = {
    "is_dynamic": "a dynamic table. Run ALTER DYNAMIC TABLE ... REFRESH",
    "is_iceberg": "an Iceberg table",
    "is_hybrid": "a hybrid table",
}
_MASKED_TEXT = ".*[*#]{2}.*|[0-9a-f]{32,}"


class Protected(Table):
    _session: SnowflakeSession
    _shown: Row
    _described: list[Row]
    _is_exempt: bool

    @abstractmethod
    def _query_plan(self) -> list[Row]:
        """The rows of EXPLAIN, for a query of all that it has."""

    def _ask(self, sql: str) -> list[Row] | None:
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
        rows = self._ask(f"SELECT GET_DDL('{kind}', {literal(self.sql)}) AS ddl")
        return re.sub(r"'(?:[^'\\]|\\.)*'", "''", rows[0]["DDL"]) if rows else ""

    @cached
    def _declared(self) -> Policies:
        """Those that show without a warehouse. POLICY_REFERENCES shows nothing to a role that only reads."""
        masks = {column["name"]: column["policy name"] for column in self._described if column.get("policy name")}
        # The plan has one however it is assigned, and on a table behind a view too.
        if not any("RowAccessPolicy" in str(step.get("objects")) for step in self._query_plan()):
            return Policies(masks)
        named = re.search(r"ROW ACCESS POLICY\s+(\S+)", self._definition, re.IGNORECASE)
        return Policies(masks, f"The row access policy {named[1]}" if named else "A row access policy")

    @cached
    def _tags(self) -> set[tuple[str, str]]:
        """Each column's. Any may assign a masking policy, which nothing shows. A column inherits its schema's too."""
        schema = f"{SNOWFLAKE.quote(self._shown['database_name'])}.INFORMATION_SCHEMA"
        references = f"TABLE({schema}.TAG_REFERENCES_ALL_COLUMNS({literal(self.sql)}, 'table'))"
        if listed := self._ask(f"SELECT COLUMN_NAME, TAG_NAME FROM {references}"):
            return {(row["COLUMN_NAME"], row["TAG_NAME"]) for row in listed}
        in_definition = re.findall(r"\bTAG\s*\(\s*([^\s=]+)", self._definition, re.IGNORECASE)
        return {(field.name, tag) for tag in in_definition for field in self.fields}

    def policies(self) -> Policies:
        if self._is_exempt:
            return Policies({})
        by_tag = {column: f"of the tag {tag} on {column}" for column, tag in sorted(self._tags)}
        known = self._declared
        return Policies(by_tag | dict(known.masks), known.rows, frozenset(by_tag.keys() - known.masks.keys()))

    def looks_masked(self, field: Field) -> bool:
        """Nothing shows a masking policy of a tag, a view or a share. Most give one value, asterisks or a hash."""
        if self._is_exempt or (self.pinned and field.name not in self.policies().guessed):
            return False
        text = SNOWFLAKE.text(Term(field.sql, field.type, Form(common(field.type, field.type))))
        counts = f"COUNT(*), COUNT(DISTINCT v), COUNT(v), COUNT(CASE WHEN REGEXP_LIKE(v, '{_MASKED_TEXT}') THEN 1 END)"
        [(rows, distinct, values, masked)] = self.fetch(
            f"SELECT {counts} FROM (SELECT {text} AS v FROM {self.sql}) AS texts"
        )
        return bool((distinct <= 1 and rows > 2) or 0 < masked == values)

    def protections(self) -> set[str]:
        """All its policies and tags, whoever is exempt."""
        masks = (f"the masking policy {policy} on {column}" for column, policy in self._declared.masks.items())
        tags = (f"the tag {tag} on {column}" for column, tag in self._tags)
        return {*masks, *filter(None, [self._declared.rows]), *tags}
