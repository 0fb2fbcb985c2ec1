"""The console and the replay, in Chromium."""

from dataclasses import replace
from datetime import timedelta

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


@pytest.fixture
def held(project, url, page):
    """The page of an incident that holds `totals` and `large`."""
    project.corrupt()
    incident = project.incident()
    page.goto(f"{url}/incidents/{incident.id}")
    return incident


def replay(project, page, incident, folder):
    packs.export(project.app(), incident.id, folder)
    page.goto((folder / "replay.html").as_uri())


def test_a_snooze_shows_as_one_and_replay_holds_the_asset_again_when_it_ends(project, page, held, tmp_path):
    page.get_by_role("link", name="totals: hold").click()
    page.get_by_label("Why totals may run").fill("Month end")
    page.locator(".proof:visible").get_by_role("button", name="Snooze").click()
    expect(page.get_by_role("link", name="totals: snoozed")).to_be_visible()
    page.get_by_role("link", name="Holds").click()
    expect(page.get_by_role("row", name="totals snoozed Until")).to_be_visible()

    project.skew = timedelta(hours=2)
    page.set_viewport_size({"width": 375, "height": 700})
    replay(project, page, held, tmp_path / "pack")
    for step, state in (("Snoozed by owner", "snoozed"), ("Snooze ended", "held")):
        page.locator(".timeline").get_by_text(step, exact=True).click()
        expect(page.get_by_role("link", name=f"totals: {state}")).to_be_attached()
    page.evaluate("scrollTo(0, 0)")
    expect(page.get_by_role("status").filter(has_text="Snooze ended")).to_be_in_viewport()
    for cell in page.locator(".diff .source span, .diff .copy span").all():
        box = cell.bounding_box()
        assert box["x"] + box["width"] <= 375 and box["height"] < 25


def test_an_expired_approval_can_be_given_again(project, page, held):
    project.skew = -timedelta(days=2)
    app = project.app()
    app.approvals.approve(app.requests.lift("totals", "Needed", "helper", "agent").id, "owner")
    page.reload()
    expect(page.get_by_text("has expired")).to_be_visible()
    page.get_by_role("button", name="Approve and apply").click()
    expect(page.get_by_role("link", name="totals: released")).to_be_visible()


def test_sources_and_undeclared_copies_are_found_and_a_copy_has_a_history(project, url, page):
    project.sql("create table scratch as from orders")
    project.corrupt()
    app = project.app()
    copied = [Node("live_orders", kind="external"), Node("orders", parents=("live_orders",))]
    app.graphs.describe("dagster", [*nodes(MODELS), *copied], is_fresh=True)
    app.scan("orders")
    app.phantoms.run()
    for path in ("", "coverage", "gaps"):
        page.goto(f"{url}/{path}?q=scratch")
        expect(page.get_by_role("row", name="db.main.scratch undeclared")).to_be_visible()
    page.goto(f"{url}/coverage?q=live_orders")
    expect(page.get_by_role("row", name="live_orders external compared")).to_be_visible()
    page.goto(f"{url}/impact?asset=live_orders&column=discount")
    expect(page.get_by_role("link", name="discounts: hold")).to_be_visible()
    expect(page.get_by_role("link", name="totals: continue")).to_be_visible()
    page.goto(f"{url}/?q=main.live_orders")
    page.locator("#copies").get_by_role("link", name="orders").click()
    for chart in ("The verdict of each scan", "Lag", "Rows over time, at most 20", "Cost: time"):
        expect(page.get_by_role("img", name=chart).first).to_be_visible()
