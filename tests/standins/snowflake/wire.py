"""Answers and errors as Snowflake sends them, and names as its SQL spells them."""

import re
from datetime import datetime
from uuid import uuid4

from starlette.responses import JSONResponse

PART = r'(?:"(?:[^"]|"")+"|[\w$]+)'
NAME = rf"{PART}(?:\.{PART}){{0,2}}"
_TYPES = {int: "fixed", datetime: "timestamp_ltz"}


def parts(name):
    return tuple(p[1:-1].replace('""', '"') if p[0] == '"' else p.upper() for p in re.findall(PART, name))


def quoted(*names):
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


class RefusedError(Exception):
    def __init__(self, code, state, message):
        super().__init__(message)
        data = {"errorCode": code, "sqlState": state}
        self.response = JSONResponse({"data": data, "code": code, "message": message, "success": False})


def missing(name):
    return RefusedError("002003", "02000", f"SQL compilation error: '{name}' does not exist or not authorized.")


def answer(columns, rows):
    """In JSON, as Snowflake answers all but queries of tables."""

    def column(position, name):
        kind = next((_TYPES.get(type(row[position]), "text") for row in rows if row[position] is not None), "text")
        scale = {"fixed": 0, "timestamp_ltz": 6}.get(kind)
        sizes = {"precision": 38 if kind == "fixed" else None, "scale": scale, "length": None, "byteLength": None}
        return {"name": name, "type": kind, "nullable": True} | sizes

    def cell(value):
        return None if value is None else f"{value.timestamp():.6f}" if isinstance(value, datetime) else str(value)

    return {
        "rowtype": [column(position, name) for position, name in enumerate(columns)],
        "rowset": [[cell(value) for value in row] for row in rows],
        "total": len(rows),
        "queryResultFormat": "json",
        "queryId": str(uuid4()),
        "parameters": [{"name": "TIMEZONE", "value": "UTC"}],
    }


def done():
    return answer(["status"], [["Statement executed successfully."]])
