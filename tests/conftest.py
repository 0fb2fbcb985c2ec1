import gc
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DATAHUB_TELEMETRY_ENABLED": "false",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    # Spark ends before an optimizing compiler would pay off.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    # Without one, importing `sling` downloads its program. No test runs it.
    "SLING_BINARY": "sling",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
}
for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "DATAHUB_GMS_", "DAGSTER_HOME"))]:
    del os.environ[name]

pytest.register_assert_rewrite("sentinel_dagster.conformance")
# Ledgers and DuckDB files wait for the disk at every commit.
MEMORY = Path("/dev/shm")
if "TMPDIR" not in os.environ and os.access(MEMORY, os.W_OK):
    space = os.statvfs(MEMORY)
    if space.f_bavail * space.f_frsize > 4e9 and not space.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = str(MEMORY)

# By default, the collector would walk the libraries' million objects again and again.
gc.set_threshold(50_000)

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


@pytest.fixture(scope="session")
def warm_server():
    folder = Path(__file__).with_name("warm")
    with tempfile.TemporaryDirectory() as private, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{private}/socket")
        listener.listen()
        command = [sys.executable, folder / "server.py", str(listener.fileno())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=private, **pipes) as server:
            listener.close()
            assert (said := server.stdout.readline()) == b"ready\n", (said + server.communicate()[0]).decode()
            yield {"PYTHONPATH": str(folder), "WARM_PREFIX": sys.prefix, "WARM_SOCKET": address}


@pytest.fixture(scope="module")
def warm_python(warm_server):
    """Each Python that the module starts, however indirectly, has dbt, Dagster and pyiceberg imported already.

    Not for a test of what is imported, or of signals: a program can be killed, but not interrupted.
    """
    with pytest.MonkeyPatch.context() as patch:
        for name, value in warm_server.items():
            patch.setenv(name, value)
        yield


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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file stays on one worker, which builds its fixtures once. The longest stories start first."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))
    items.sort(key=lambda item: item.path.parent.name != "deployment")


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()  # pytest would otherwise end with five full collections
