import pytest

from sentinel_dagster.repair import rehearsal as repairing
from tests.compare.conftest import live, postgres, site, snowflake  # noqa: F401


def rehearse(app, incident, *statements, **options):
    """The candidates, by kind."""
    found = app.repairs.rehearse(incident.id, repairing.RepairRequest("owner", "person", statements, **options))
    return {action.kind: action for action in found}


def carry_out(app, action):
    app.approvals.approve(action.id, "owner")
    return app.executor.apply(action.id, execute=True)


@pytest.fixture
def owned(project):
    project.configure(policy={"owners": "owner"})
    return project
