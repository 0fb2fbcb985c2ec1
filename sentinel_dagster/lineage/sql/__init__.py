"""Reads a query, and finds what each of its columns, and its set of rows, depends on.

sqlglot parses. Its own lineage follows the select list only, and its optimizer needs every table's columns.
"""

from sentinel_dagster.lineage.sql.parsing import UnreadableError, check_dialect, cte_names, parse, tables_in
from sentinel_dagster.lineage.sql.queries import QueryTracer

__all__ = ["QueryTracer", "UnreadableError", "check_dialect", "cte_names", "parse", "tables_in"]
