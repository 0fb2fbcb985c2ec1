"""Alembic runs this, on the connection that `database.py` hands it."""

from alembic import context

from sentinel_dagster.ledger.stores import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
