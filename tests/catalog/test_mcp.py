from tests.catalog.metadata import LIVE, ORDERS, dataset, lineage, schema


def test_reads_go_through_the_real_mcp_server_and_its_silent_truncation_is_caught(
    project, hub, reference, environment, monkeypatch
):
    hub.connect(via="mcp", mcp_command=str(environment("mcp") / "mcp-server-datahub"))
    for number in range(40):
        urn = dataset(f"t{number}", "hive")
        hub.put(urn, upstreamLineage=lineage(ORDERS, of=urn, total="amount"))
    # Too long for its tool, which would cut the protected column off.
    hub.put(LIVE, schemaMetadata=schema(*(f"filler_{n}" for n in range(300)), "email", email="PII"))
    app = project.app()
    try:
        assert app.catalog.protected_columns(app.settings.copies["orders"]) == {"email"}
        project.corrupt()
        incident = app.scan("orders").incident
        assert (len(project.held()), incident.notes) == (42, ())
        assert {reach["decision"] for reach in incident.reach if reach["name"].startswith("hive:")} == {"hold"}
        assert "GetEntityLineage" in hub.requests and "SentinelLineage" not in hub.requests

        monkeypatch.setattr("sentinel_dagster.catalog.mcp._MAX_RESULTS", 3)
        assert "gave 3 of 43" in app.catalog.reader.lineage([ORDERS], "downstream").problem
        hub.token = "another"
        assert app.catalog.reader.lineage([ORDERS], "downstream").problem
    finally:
        app.catalog.reader._store.close()


def test_a_missing_mcp_server_names_its_install_command_and_holds_still_land(project, hub):
    hub.connect(via="mcp", mcp_command="no-such-program")
    project.corrupt()
    assert "pipx install mcp-server-datahub" in project.app().scan("orders").incident.notes[0]
    assert project.held() == {"totals", "large"}
