"""The console's pages and forms. Each form calls the same step as its command."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from sentinel_dagster import lineage
from sentinel_dagster.app import App
from sentinel_dagster.config import Settings
from sentinel_dagster.config.values import duration_argument
from sentinel_dagster.containment.graphs import asset_of
from sentinel_dagster.containment.rules import carriers
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.reports import views as reporting
from sentinel_dagster.reports.reach import locate, undeclared_gaps
from sentinel_dagster.serve import views
from sentinel_dagster.serve.access import CurrentApp, Person, form_token, read_body, require_own_page
from sentinel_dagster.serve.charts import charts, verdict_bands
from sentinel_dagster.serve.drawing import draw
from sentinel_dagster.serve.views import PER_PAGE, Page

router = APIRouter(include_in_schema=False)


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    common = {"settings": None, "path": request.url.path, "query": dict(request.query_params)}
    return HTMLResponse(views.templates.get_template(template).render(common | values), status)


class PageContext:
    """Who asks for a page, and which part of its list they want."""

    def __init__(self, request: Request, app: CurrentApp, person: Person, q: str = "", page: str = "") -> None:
        self.request, self.app, self._person = request, app, person
        self.settings = app.project.with_declared()
        self.search = q.strip().lower()
        self.number = max(int(page), 1) if page.isascii() and page.isdigit() and len(page) < 7 else 1
        self.offset = (self.number - 1) * PER_PAGE

    def render(self, template: str, **values: Any) -> Response:
        token = form_token(self.app, self._person) if self.settings.serve.may_act(self._person) else None
        common = {"settings": self.settings, "now": self.app.clock(), "person": self._person, "token": token}
        return render(self.request, template, 200, **common, **values)


_Context = Annotated[PageContext, Depends()]


class GapCounter:
    """Gaps take a fault in every column of every copy, so a large project's are counted between page loads."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._last: tuple[lineage.Graph, Future[Any]] | None = None

    def count(self, graph: lineage.Graph, settings: Settings) -> Future[Any]:
        if not self._last or self._last[0] is not graph:
            copies = {asset_of(graph, name, copy): bool(copy.key) for name, copy in settings.copies.items()}
            self._last = graph, self._thread.submit(lineage.gaps, graph, copies)
        return self._last[1]


@router.get("/")
def overview(page: _Context) -> Response:
    return page.render("overview.html", **views.overview(page.app, page.search, page.number))


@router.get("/copies/{name:path}")
def history(page: _Context, name: str) -> Response:
    if name not in page.settings.copies:
        raise HTTPException(404, "There is no such copy in sentinel.yaml.")
    with page.app.ledger.read() as tx:
        runs, scan = tx.check_runs.all(check=name), tx.scans.get(check=name)
    return page.render("history.html", name=name, scan=scan, runs=runs, bands=verdict_bands(runs), charts=charts(runs))


@router.get("/incidents")
def incidents(page: _Context, state: str = "", asset: str = "") -> Response:
    which = {name: value for name, value in (("state", state), ("asset", asset)) if value}
    with page.app.ledger.read() as tx:
        found, total = tx.incidents.page("-opened", PER_PAGE, page.offset, **which), tx.incidents.count(**which)
    return page.render("incidents.html", incidents=Page(found, page.number, total))


@router.get("/incidents/{incident_id}")
def incident(page: _Context, incident_id: str) -> Response:
    with page.app.ledger.read() as tx:
        if not tx.incidents.count(id=incident_id):
            raise HTTPException(404, "There is no such incident in this ledger.")
    return page.render("incident.html", **views.incident(page.app, incident_id))


@router.get("/holds")
def holds(page: _Context) -> Response:
    with page.app.ledger.read() as tx:
        found, rebuilds = [hold for hold in tx.active_holds() if page.search in hold.asset.lower()], tx.rebuilds.all()
        carrying = [
            each for each in carriers(tx.incidents.all(state="open")).values() if page.search in each.asset.lower()
        ]
        lifted = [each for each in tx.active_overrides() if page.search in each.asset.lower()]
    shown = {"holds": Page.of(found, page.number), "pending_rebuilds": rebuilds, "carriers": carrying, "lifted": lifted}
    return page.render("holds.html", **shown)


@router.get("/actions")
def actions(page: _Context) -> Response:
    with page.app.ledger.read() as tx:
        waiting = [action for state in ("applying", "approved", "waiting") for action in tx.actions.all(state=state)]
        past = Page(tx.actions.page("-asked", PER_PAGE, page.offset), page.number, tx.actions.count())
    return page.render("actions.html", waiting=[views.shown_action(a, tx.now) for a in waiting[:PER_PAGE]], past=past)


@router.get("/coverage")
def coverage(page: _Context) -> Response:
    covered = reporting.coverage(page.app.project)
    found = [each for each in covered if page.search in each.asset.lower()]
    found.sort(key=lambda each: (each.checked != "failing", each.checked != "no", bool(each.owners)))
    counts = reporting.coverage_counts(covered)
    return page.render("coverage.html", assets=Page.of(found, page.number), counts=counts, total=len(covered))


@router.get("/gaps")
def gaps(page: _Context) -> Response:
    counted = page.request.app.state.gaps.count(page.app.project.graph(), page.settings)
    if not wait([counted], 0.4).done:
        return page.render("gaps.html", gaps=None)
    found = [gap for gap in (*undeclared_gaps(page.app.project), *counted.result()) if page.search in gap.asset.lower()]
    return page.render("gaps.html", gaps=Page.of(found, page.number))


@router.get("/impact")
def impact(page: _Context, asset: str = "", column: str = "", change: str = "") -> Response:
    graph, asset, column = page.app.project.graph(), asset.strip(), column.strip()
    undeclared = {gap.asset: gap for gap in undeclared_gaps(page.app.project)}
    found: dict[str, Any] = {
        "assets": sorted({*graph.nodes, *undeclared})[:5000],
        "drawing": None,
        "problem": None,
        "notes": (),
    }
    if not asset:
        return page.render("impact.html", **found)
    try:
        if asset in undeclared:
            raise SentinelError(f"{undeclared[asset].problem} Its readers are unknown. {undeclared[asset].fix}")
        asset, columns, note = locate(f"{asset}.{column}" if column else asset, page.app.project)
        column, graph = "".join(columns), page.app.catalog_lineage.widened(asset)
        if column:
            reach = lineage.what_if(graph, asset, [column], change or None)
            why = f"Suppose that {column} is {'dropped' if change == 'dropped' else 'wrong'}."
        else:
            reach, why = lineage.what_if(graph, asset, [], None), "Suppose that rows are missing or extra."
        found |= {
            "drawing": draw(asset, why, reach.to_dict()["assets"], graph),
            "notes": [*reach.notes, *filter(None, [note])],
        }
    except SentinelError as error:
        found["problem"] = str(error)
    return page.render("impact.html", **found)


@router.get("/events")
def events(page: _Context) -> Response:
    with page.app.ledger.read() as tx:
        recent = Page(tx.inbox.page("-received", PER_PAGE, page.offset), page.number, tx.inbox.count())
        parked = tx.inbox.all(state="parked")[:PER_PAGE]
    return page.render("events.html", parked=parked, recent=recent)


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await read_body(request, 65_536)).decode(errors="replace")))


@router.post("/do/{verb}")
def submit(
    request: Request, verb: str, form: Annotated[dict[str, str], Depends(_form)], person: Person, app: CurrentApp
) -> Response:
    if not app.settings.serve.may_act(person):
        raise HTTPException(403, f"{person} is listed under `serve.viewers`, and so can't change anything.")
    require_own_page(request, app, person, form.get("token", ""))
    try:
        return RedirectResponse(_act(app, verb, form, person), 303)
    finally:
        request.app.state.background.wake_all()


def _act(app: App, verb: str, form: Mapping[str, str], person: str) -> str:
    """Returns where to go next."""
    target, reason = form.get("id", ""), form.get("reason", "")
    match verb:
        case "rehearse":
            from sentinel_dagster.repair import rehearsal

            statements = [form["sql"]] if form.get("sql", "").strip() else []
            action = app.repairs.rehearse(target, rehearsal.RepairRequest(person, "person", statements))[0]
        case "approve" | "approve-and-apply" | "apply":
            if verb != "apply":
                action = app.approvals.approve(target, person)
            if verb != "approve":
                action = app.executor.apply(target, execute=True)
        case "reject":
            action = app.approvals.reject(target, person, reason)
        case "undo":
            action = app.executor.undo(target, person)
        case "release":
            action = app.requests.lift(target, reason, person, incident=form.get("incident"))
        case "snooze":
            length = duration_argument("The length", form.get("for", ""))
            action = app.requests.lift(target, reason, person, incident=form.get("incident"), length=length)
        case "retry":
            app.inbox.retry(target)
            return "/events"
        case _:
            raise HTTPException(404, "There is no such form.")
    anchor = "" if action.state == "applied" else "#actions"
    return f"/incidents/{quote(action.incident)}{anchor}" if action.incident else "/actions"
