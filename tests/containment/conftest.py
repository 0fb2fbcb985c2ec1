from tests.ledger.conftest import new_database, server  # noqa: F401
