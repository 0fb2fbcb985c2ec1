import os
import shutil

import pytest
from hypothesis import settings

os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DATAHUB_TELEMETRY_ENABLED": "false",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
}
for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "DATAHUB_GMS_", "DAGSTER_HOME"))]:
    del os.environ[name]

pytest.register_assert_rewrite("sentinel_dagster.conformance")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def program():
    """Finds a system program by any of its names. Without one the test is skipped, except in CI."""

    def find(*names):
        for name in names:
            if path := shutil.which(name):
                return path
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")

    return find


@pytest.fixture
def project(tmp_path):
    from tests.project import Project

    return Project(tmp_path)


@pytest.fixture
def slack():
    from tests.standins.slack import TOKEN, Slack

    with Slack() as server:
        account = {"token": TOKEN, "channel": "#data", "api_url": f"{server.url}/api/"}
        server.settings = {"slack": account, "webhook": f"{server.url}/hooks/a-secret-path"}
        yield server


def pytest_collection_modifyitems(items):
    """The longest stories first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "deployment")
