"""Finds tables that copy others, from dbt's SQL and from the tables' own metadata. It reads no rows."""
