"""Stores a Dagster project's assets in the ledger. Its definitions may run dbt, so dbt's process can't load them."""

import sys

from sentinel_dagster.api import open_app
from sentinel_dagster.errors import SentinelError

try:
    open_app(sys.argv[1]).recorder.deploy_graph()
except SentinelError as error:
    sys.exit(" ".join(str(error).splitlines()))
