import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from sentinel_dagster.cli import main
from tests.catalog.metadata import shop
from tests.standins.datahub import REFERENCE, TOKEN, DataHub


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def reference():
    return REFERENCE or _lacking(
        "SENTINEL_DATAHUB_REFERENCE names no folder with DataHub's schema and recorded metadata"
    )


@pytest.fixture
def environment():
    """The bin folder of one of the environments that .ci/datahub builds."""

    def find(name):
        folder = Path(__file__).parents[2] / f".venv-{name}" / "bin"
        return folder if folder.is_dir() else _lacking(f".venv-{name} is not built. Run: bash .ci/datahub")

    return find


@pytest.fixture
def empty_hub(project, monkeypatch):
    """A server that the project is set to use. `connect` writes sentinel.yaml again, with more options."""
    monkeypatch.setattr("tenacity.nap.time", type("NoWaiting", (), {"sleep": staticmethod(lambda _: None)}))
    hub = DataHub()

    def connect(top=(), **options):
        project.configure(datahub={"server": hub.url, "token": TOKEN} | options, **dict(top))

    hub.connect = connect
    connect()
    yield hub
    hub.close()


@pytest.fixture
def hub(empty_hub):
    shop(empty_hub.put)
    return empty_hub


@pytest.fixture
def sentinel(project):
    """Runs a command in this process, once the ledger knows the project's models."""

    def run(*arguments, code=0, **options):
        project.app().recorder.deploy_graph()
        result = CliRunner().invoke(main, [*arguments, "--config", str(project.config)], **options)
        assert result.exit_code == code, result.output
        assert TOKEN not in result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run
