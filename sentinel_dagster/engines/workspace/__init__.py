"""The DuckDB in this process in which fetched rows are joined. Engines whose tables are files read them with it."""
