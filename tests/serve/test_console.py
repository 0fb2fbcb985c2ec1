"""The console and the replay, in Chromium."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from sentinel_dagster.integrations.webhooks.quality import QualityEvent
from sentinel_dagster.lineage import Node
from sentinel_dagster.serve import packs
from tests import browser
from tests.project import MODELS, nodes
from tests.serve.conftest import event

pytestmark = pytest.mark.xdist_group("console")
MARKUP = "<img src=x onerror=alert(1)>\"'><b id=evil>{{7*7}}</script>"
PAGES = ("", "incidents", "holds", "actions", "impact?asset=orders", "coverage", "gaps", "events")

pytestmark = pytest.mark.slow


@pytest.fixture
def page(program):
    """Fails on a script error, a blocked resource, or a request that leaves the page's own origin."""
    problems = []
    with browser.open_page(program(*browser.NAMES)) as page:
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
        page.on("request", lambda r: r.url.startswith(("http://127.0.0.1", "file:")) or problems.append(r.url))
        yield page
    assert problems == []


def test_from_the_overview_through_the_graph_to_an_approval_that_lifts_the_hold(project, url, page, tmp_path):
    project.corrupt()
    incident = project.incident()
    project.app().diagnoser.diagnose(incident.id)
    page.goto(url)
    page.get_by_role("link", name=incident.id).first.click()
    page.get_by_role("link", name="large: hold").click()
    expect(page.locator(".proof:visible .path li")).to_have_text(["orders.amount", "large.*"])
    page.keyboard.press("ArrowDown")
    expect(page.locator(".proof:visible .path li")).to_have_text(["orders.amount", "totals.total"])

    page.get_by_role("button", name="Rehearse repairs").click()
    page.get_by_role("article", name="patch").get_by_role("button", name="Approve and apply").press("Enter")
    expect(page.get_by_role("link", name="totals: released")).to_be_visible(timeout=60_000)
    page.get_by_role("link", name="Holds").click()
    expect(page.get_by_text("Nothing is held")).to_be_visible()
    assert project.sql("select amount from orders where id = 3") == [(30,)]

    packs.export(project.app(), incident.id, tmp_path / "pack")
    page.goto((tmp_path / "pack/replay.html").as_uri())
    expect(page.get_by_role("heading", name="Diagnosis")).to_be_hidden()
    page.get_by_text("Diagnosed by rules", exact=True).click()
    expect(page.get_by_role("heading", name="Diagnosis")).to_be_visible()
    expect(page.locator(".node.lifted")).to_have_count(0)
    for _ in range(page.locator(".timeline li.later").count()):
        page.get_by_role("button", name="Next step").click()
    expect(page.locator(".node.lifted")).to_have_count(2)


def test_markup_is_text_on_every_page_and_none_overflows_a_phone(project, url, page, tmp_path):
    quoted = MARKUP.replace('"', '""')
    project.sql(f'create table "{quoted}" as from live_orders')
    project.configure(copies={MARKUP: {"source": f'db.main."{quoted}"', "copy": "db.main.live_orders"}})
    project.sql(f"update orders set email = $${MARKUP}$$, amount = 0 where id = 3")
    app = project.app()
    app.graphs.describe("dagster", [*nodes(MODELS), Node(MARKUP, parents=("orders",), owners=(MARKUP,))])
    incident = app.scan("orders").incident
    app.diagnoser.diagnose(incident.id)
    diagnosis = replace(
        project.read("incidents", id=incident.id)[0].diagnosis, summary=MARKUP, next_step=MARKUP, note=MARKUP
    )
    with app.ledger.write() as tx:
        tx.incidents.put(replace(tx.incidents.get(id=incident.id), diagnosis=diagnosis))
        tx.evidence.put(replace(tx.evidence.all()[0], title=MARKUP, content={"description": MARKUP}))
    app.requests.lift("totals", MARKUP, MARKUP, "agent")
    app.inbox.receive(QualityEvent(**event(asset=MARKUP, check=MARKUP, status="warn")), "new")
    packs.export(app, incident.id, tmp_path / "pack")

    page.set_viewport_size({"width": 375, "height": 700})
    addresses = [f"{url}/{path}" for path in (*PAGES, f"incidents/{incident.id}", f"impact?asset=x{MARKUP}")]
    for address in (*addresses, (tmp_path / "pack/replay.html").as_uri()):
        page.goto(address)
        assert MARKUP in page.locator("main").text_content(), address
        assert page.locator("main img, #evil").count() == 0, address
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, address
