"""Tables and views in a DuckDB file."""
