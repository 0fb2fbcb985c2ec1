"""Tables and views in Postgres 14 or later."""
