"""Snowflake's protocol on loopback. fakesnow runs the SQL, and this package adds what it lacks and makes it stricter.

`storage` keeps the objects and their history, `metadata` answers SHOW, DESCRIBE and EXPLAIN, `rules` refuses what
Snowflake would, and `account` serves the protocol. The manual's Snowflake page has the source of each behaviour.
"""

from contextlib import contextmanager

from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.standins.postgres import free_port
from tests.standins.snowflake.account import Snowflake, server
from tests.standins.web import serving


@contextmanager
def snowflake():
    port = free_port()
    account = Snowflake(port)
    own = [
        Route("/session/v1/login-request", account.login, methods=["POST"]),
        Route("/queries/v1/query-request", account.query, methods=["POST"]),
        Route("/telemetry/send", lambda _: JSONResponse({"success": True}), methods=["POST"]),
    ]
    with serving([*own, *server.routes], port):
        yield account
