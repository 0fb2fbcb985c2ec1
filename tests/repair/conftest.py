import pytest

from sentinel_dagster.repair import applying
from sentinel_dagster.repair import approvals as actions
from sentinel_dagster.repair import rehearsal as repairing
from tests.compare.conftest import live, postgres, site, snowflake  # noqa: F401


def rehearse(loop, incident, *statements, **wishes):
    """The candidates, by kind."""
    found = repairing.repair(loop, incident.id, repairing.RepairRequest("owner", "person", statements, **wishes))
    return {action.kind: action for action in found}


def carry_out(loop, action):
    actions.approve(loop, action.id, "owner")
    return applying.apply(loop, action.id, execute=True)


@pytest.fixture
def owned(project):
    project.configure(policy={"owners": "owner"})
    return project
