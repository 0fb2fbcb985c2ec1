"""The console's pages and forms. Each form calls the same step as its command."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any
from urllib.parse import parse_qsl, quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from sentinel_dagster import lineage
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.declared import with_declared
from sentinel_dagster.integrations.webhooks import inbox as intake
from sentinel_dagster.loop import Loop
from sentinel_dagster.loop.graphs import asset_of
from sentinel_dagster.loop.holds import active_holds
from sentinel_dagster.repair import applying, requests
from sentinel_dagster.repair import approvals as actions
from sentinel_dagster.reports import views as reporting
from sentinel_dagster.serve import access, views
from sentinel_dagster.serve.api import body_of
from sentinel_dagster.serve.drawing import draw
from sentinel_dagster.serve.site import Site
from sentinel_dagster.serve.views import PER_PAGE, Page

_View = Callable[[Loop, Request], dict[str, Any]]


def render(request: Request, loop: Loop | None, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    common = {
        "settings": loop and loop.settings,
        "now": loop and loop.clock(),
        "path": request.url.path,
        "query": dict(request.query_params),
    }
    return HTMLResponse(
        views.templates.get_template(template).render({"person": None, "token": None} | common | values), status
    )


class Console:
    def __init__(self, site: Site, wake: Callable[[], None]) -> None:
        self._site, self._wake = site, wake
        self._counting = ThreadPoolExecutor(1)
        self._gaps: tuple[lineage.Graph, Future[Any]] | None = None

    def routes(self) -> list[Route]:
        pages: dict[str, tuple[str, _View]] = {
            "/": ("overview", lambda loop, request: views.overview(loop, _search(request), _page(request))),
            "/incidents": ("incidents", _incidents),
            "/incidents/{id}": ("incident", _incident),
            "/holds": ("holds", _holds),
            "/actions": ("actions", _actions),
            "/coverage": ("coverage", _coverage),
            "/gaps": ("gaps", self._gaps_page),
            "/impact": ("impact", self._impact),
            "/events": ("events", _events),
        }
        shown = [Route(path, self._page(f"{name}.html", view)) for path, (name, view) in pages.items()]
        return [*shown, Route("/do/{verb}", self._form, methods=["POST"])]

    def _page(self, template: str, view: _View) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            loop = self._site.loop
            person, loop = access.person(request, loop.settings.serve), with_declared(loop)
            return render(
                request, loop, template, person=person, token=access.form_token(loop, person), **view(loop, request)
            )

        return endpoint

    async def _form(self, request: Request) -> Response:
        form = dict(parse_qsl((await body_of(request, 65_536)).decode(errors="replace")))
        return await run_in_threadpool(self._do, request, form)

    def _do(self, request: Request, form: Mapping[str, str]) -> Response:
        person = access.person(request, self._site.loop.settings.serve)
        access.require_own_page(request, self._site.loop, person, form.get("token", ""))
        try:
            with self._site.working() as loop:
                return RedirectResponse(_act(loop, request.path_params["verb"], form, person), 303)
        finally:
            self._wake()

    def _gaps_page(self, loop: Loop, request: Request) -> dict[str, Any]:
        """They take a fault in every column of every copy, so a large project's are counted between page loads."""
        graph = loop.graph()
        if not self._gaps or self._gaps[0] is not graph:
            copies = {asset_of(graph, name, copy): bool(copy.key) for name, copy in loop.settings.copies.items()}
            self._gaps = graph, self._counting.submit(lineage.gaps, graph, copies)
        counted = self._gaps[1]
        return {"gaps": Page.of(counted.result(), _page(request)) if wait([counted], 0.4).done else None}

    def _impact(self, loop: Loop, request: Request) -> dict[str, Any]:
        from sentinel_dagster.integrations.datahub.lineage import widened

        graph, asked = loop.graph(), request.query_params
        found: dict[str, Any] = {"assets": sorted(graph.nodes)[:5000], "drawing": None, "problem": None, "notes": ()}
        if name := asked.get("asset", "").strip():
            column, change = asked.get("column", "").strip(), asked.get("change") or None
            try:
                asset = graph.resolve(name)
                if loop.settings.datahub:
                    with self._site.working() as own:
                        graph = widened(own, asset)
                impact = lineage.what_if(graph, asset, [column] * bool(column), change if column else None)
                why = (
                    f"Suppose that {column} is {'dropped' if change == 'dropped' else 'wrong'}."
                    if column
                    else "Suppose that rows are missing or extra."
                )
                found |= {"drawing": draw(asset, why, impact.to_dict()["assets"], graph), "notes": impact.notes}
            except SentinelError as error:
                found["problem"] = str(error)
        return found


def _act(loop: Loop, verb: str, form: Mapping[str, str], person: str) -> str:
    """Returns where to go next."""
    target, reason = form.get("id", ""), form.get("reason", "")
    match verb:
        case "rehearse":
            from sentinel_dagster.repair import rehearsal as repairing

            statements = [form["sql"]] if form.get("sql", "").strip() else []
            action = repairing.repair(loop, target, repairing.RepairRequest(person, "person", statements))[0]
        case "approve" | "approve-and-apply" | "apply":
            if verb != "apply":
                action = actions.approve(loop, target, person)
            if verb != "approve":
                action = applying.apply(loop, target, execute=True)
        case "reject":
            action = actions.reject(loop, target, person, reason)
        case "undo":
            action = applying.undo(loop, target, person)
        case "release":
            action = requests.lift(loop, target, reason, person, incident=form.get("incident"))
        case "retry":
            intake.retry(loop, target)
            return "/events"
        case _:
            raise HTTPException(404, "There is no such form.")
    anchor = "" if action.state == "applied" else "#actions"
    return f"/incidents/{quote(action.incident)}{anchor}" if action.incident else "/actions"


def _incident(loop: Loop, request: Request) -> dict[str, Any]:
    with loop.ledger.read() as tx:
        if not tx.incidents.count(id=request.path_params["id"]):
            raise HTTPException(404, "There is no such incident in this ledger.")
    return views.incident(loop, request.path_params["id"])


def _incidents(loop: Loop, request: Request) -> dict[str, Any]:
    which = {name: value for name in ("state", "asset") if (value := request.query_params.get(name))}
    with loop.ledger.read() as tx:
        found = tx.incidents.page("-opened", PER_PAGE, (_page(request) - 1) * PER_PAGE, **which)
        return {"incidents": Page(found, _page(request), tx.incidents.count(**which))}


def _holds(loop: Loop, request: Request) -> dict[str, Any]:
    with loop.ledger.read() as tx:
        found = [hold for hold in active_holds(tx) if _search(request) in hold.asset.lower()]
        return {"holds": Page.of(found, _page(request)), "owed": tx.rebuilds.all()}


def _actions(loop: Loop, request: Request) -> dict[str, Any]:
    with loop.ledger.read() as tx:
        waiting = [action for state in ("applying", "approved", "waiting") for action in tx.actions.all(state=state)]
        past = tx.actions.page("-asked", PER_PAGE, (_page(request) - 1) * PER_PAGE)
        return {
            "waiting": [actions.to_json(a) for a in waiting[:PER_PAGE]],
            "past": Page(past, _page(request), tx.actions.count()),
        }


def _coverage(loop: Loop, request: Request) -> dict[str, Any]:
    covered = reporting.coverage(loop)
    found = [each for each in covered if _search(request) in each.asset.lower()]
    found.sort(key=lambda each: (each.checked != "failing", each.checked != "no", bool(each.owners)))
    return {"assets": Page.of(found, _page(request)), "counts": reporting.counted(covered), "total": len(covered)}


def _events(loop: Loop, request: Request) -> dict[str, Any]:
    with loop.ledger.read() as tx:
        recent = tx.inbox.page("-received", PER_PAGE, (_page(request) - 1) * PER_PAGE)
        return {
            "parked": tx.inbox.all(state="parked")[:PER_PAGE],
            "recent": Page(recent, _page(request), tx.inbox.count()),
        }


def _search(request: Request) -> str:
    return request.query_params.get("q", "").strip().lower()


def _page(request: Request) -> int:
    given = request.query_params.get("page", "")
    return max(int(given), 1) if given.isascii() and given.isdigit() and len(given) < 7 else 1
