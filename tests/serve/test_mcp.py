import json

import anyio
from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.serve.conftest import SENTINEL


def test_the_official_client_calls_every_tool_over_stdio(project):
    project.configure({"protected": "email"})
    project.sql("update orders set amount = 0, email = 'marker@x' where id = 3")
    incident = project.incident().id
    project.app().diagnoser.diagnose(incident)
    calls = {
        "totals": ("is_safe", {"asset": "totals"}),
        "orders": ("is_safe", {"asset": "orders"}),
        "discounts": ("is_safe", {"asset": "discounts"}),
        "unknown": ("is_safe", {"asset": "totls"}),
        "list": ("list_incidents", {}),
        "release": ("request_action", {"kind": "release", "target": "totals", "reason": "trust me"}),
        "incident": ("get_incident", {"incident": incident}),
        "evidence": ("get_evidence", {"incident": incident}),
        "impact": ("get_impact", {"asset": "orders", "column": "discount"}),
        "lessons": ("get_lessons", {}),
    }

    async def talk():
        server = StdioServerParameters(command=SENTINEL[0], args=[*SENTINEL[1:], "mcp"], cwd=project.root)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return (await session.list_tools()).tools, {
                name: await session.call_tool(*call) for name, call in calls.items()
            }

    tools, results = anyio.run(talk)
    assert {tool.name for tool in tools} == {name for name, _ in calls.values()}
    assert [tool.name for tool in tools if not tool.annotations.read_only_hint] == ["request_action"]
    assert 'Did you mean "totals"' in results.pop("unknown").content[0].text
    said = {name: result.structured_content for name, result in results.items()}
    assert [said[name]["safe"] for name in ("totals", "orders", "discounts")] == ["no", "no", "yes"]
    assert (said["list"]["incidents"][0]["id"], said["lessons"]["lessons"]) == (incident, [])
    assert (said["impact"]["assets"][0]["name"], said["incident"]["actions"][0]["state"]) == ("discounts", "waiting")
    assert "sha256:" in json.dumps(said["evidence"])
    assert "marker@x" not in json.dumps(said)
    assert project.held() == {"totals", "large"}
