"""Which warehouse the shop runs on. sentinel.yaml says so, by its connections."""

import os
from pathlib import Path

import yaml
from dotenv import load_dotenv

ROOT = Path(__file__).absolute().parent.parent
load_dotenv(ROOT / ".env")
_CONNECTIONS = yaml.safe_load((ROOT / "sentinel.yaml").read_bytes())["connections"]
ON_SNOWFLAKE = _CONNECTIONS.get("shop", {}).get("type") == "snowflake"
DBT_TARGET = "snowflake" if ON_SNOWFLAKE else "local"
if ON_SNOWFLAKE and (key := os.environ.get("SNOWFLAKE_KEY_PATH")):
    # dbt runs in its own folder.
    os.environ["SNOWFLAKE_KEY_PATH"] = str(ROOT / Path(key).expanduser())
