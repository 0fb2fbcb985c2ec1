"""A strict DataHub GMS on loopback, after the source of v1.6. It shares no code with Sentinel.

Aspects are checked against the SDK's schemas, and lineage is derived from those schemas' own annotations.
Given DataHub's published GraphQL schema, it executes that.
"""

import json
import os
import threading
from collections import defaultdict
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import graphql
from datahub.emitter.aspect import ASPECT_MAP, TIMESERIES_ASPECT_MAP
from datahub.emitter.serialization_helper import post_json_transform, pre_json_transform
from datahub.metadata.schema_classes import KEY_ASPECTS
from datahub.metadata.urns import Urn

TOKEN = "eyJ-a-token-of-the-stand-in"
ACTOR = "urn:li:corpuser:sentinel"
REFERENCE = Path(os.environ["SENTINEL_DATAHUB_REFERENCE"]) if os.environ.get("SENTINEL_DATAHUB_REFERENCE") else None

_TYPES = {
    "dataset": ("DATASET", "Dataset"),
    "chart": ("CHART", "Chart"),
    "dashboard": ("DASHBOARD", "Dashboard"),
    "dataJob": ("DATA_JOB", "DataJob"),
    "dataProcessInstance": ("DATA_PROCESS_INSTANCE", "DataProcessInstance"),
    "mlModel": ("MLMODEL", "MLModel"),
    "mlModelGroup": ("MLMODEL_GROUP", "MLModelGroup"),
    "mlFeature": ("MLFEATURE", "MLFeature"),
    "mlPrimaryKey": ("MLPRIMARY_KEY", "MLPrimaryKey"),
    "restricted": ("RESTRICTED", "Restricted"),
}
_PLATFORM_PRIVILEGES = "Policies Identities Ingestion Secrets Tokens UserCredentials GlobalSettings"


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status, self.extensions = status, {"code": status}


@cache
def published_schema():
    document = json.loads((REFERENCE / "datahub-graphql-schema.json").read_bytes())
    return graphql.build_client_schema(document.get("data", document))


def kind_of(urn):
    return urn.split(":")[2]


def check_aspect(urn, name, value):
    """Raises what DataHub answers to an aspect that is malformed, or foreign to its entity."""
    try:
        Urn.from_string(urn)
        typed = ASPECT_MAP[name].from_obj(post_json_transform(value))
        known = pre_json_transform(typed.to_obj())
    except Exception as error:
        raise Refusal(422, f"Failed to validate record {name}: {str(error)[:200]}") from None
    if len(urn.encode()) > 512:
        raise Refusal(400, "URN cannot be longer than 512 bytes")
    if name not in KEY_ASPECTS[kind_of(urn)].ASPECT_INFO["entityAspects"]:
        raise Refusal(422, f"Unknown aspect {name} for entity {kind_of(urn)}")
    if unknown := list(_unknown(value, known)):
        raise Refusal(422, f"{unknown[0]} :: unrecognized field found but not allowed")
    paths = [
        field["fieldPath"]
        for field in value.get("fields" if name == "schemaMetadata" else "editableSchemaFieldInfo", ())
    ]
    if len(paths) != len(set(paths)):
        raise Refusal(422, f"{name} aspect has duplicated field paths")
    if name == "incidentInfo" and not {*map(kind_of, value["entities"])} <= {
        "dataset",
        "chart",
        "dashboard",
        "dataJob",
    }:
        raise Refusal(422, "Entity type is not a valid destination for field path: /entities/*")
    if name == "assertionInfo" and kind_of(value.get("customAssertion", {}).get("entity", "::dataset")) != "dataset":
        raise Refusal(422, "Entity type is not a valid destination for field path: /customAssertion/entity")


def _unknown(given, known, path=""):
    if isinstance(given, dict) and isinstance(known, dict):
        for name, value in given.items():
            yield from _unknown(value, known[name], f"{path}/{name}") if name in known else [f"{path}/{name}"]
    elif isinstance(given, list):
        for value, other in zip(given, known, strict=True):
            yield from _unknown(value, other, path)


@cache
def _lineage_paths(name):
    schema = files("datahub.metadata") / "schemas" / f"{ASPECT_MAP[name].RECORD_SCHEMA.name}.avsc"

    def walk(record, prefix):
        for field in record["fields"]:
            marks = field.get("Relationship", {})
            for path, mark in ({"": marks} if "name" in marks else marks).items():
                if mark.get("isLineage"):
                    yield [*prefix, field["name"], *path.split("/")[1:]], mark.get("isUpstream", True)
            items = isinstance(field["type"], dict) and field["type"].get("items")
            if isinstance(items, dict) and items["type"] == "record":
                yield from walk(items, [*prefix, field["name"], "*"])

    return list(walk(json.loads(schema.read_bytes()), [])) if schema.is_file() else []


def _at(value, path):
    if value is None or not path:
        return [value] if value else []
    return [found for each in (value if path[0] == "*" else [value.get(path[0])]) for found in _at(each, path[1:])]


def _fill(source, info, **arguments):
    """What a query asks for and the stand-in doesn't keep is null, or where it can't be, the emptiest value."""
    value = source.get(info.field_name)
    if value is not None or not graphql.is_non_null_type(info.return_type):
        return value(**arguments) if callable(value) else value
    wanted = info.return_type.of_type
    if graphql.is_enum_type(wanted):
        return next(iter(wanted.values))
    if graphql.is_scalar_type(wanted):
        return {"String": "", "Boolean": False}.get(wanted.name, 0)
    return [] if graphql.is_list_type(wanted) else {}


class DataHub:
    def __init__(self):
        self.aspects = defaultdict(dict)
        self.versions = defaultdict(int)
        self.series = {}
        self.events = []
        self.requests = []
        self.writes = []
        self.token = TOKEN
        """None switches authentication off."""
        self.privileges = defaultdict(lambda: {"EDIT_ENTITY", "DELETE_ENTITY", "GET_PLATFORM_EVENTS"})
        """By entity type, and under None for the platform."""
        self.is_admin = False
        self.hidden = set()
        self.most_results = None
        """Past this many, a walk is cut short and marked as partial."""
        self.before = self.after = lambda operation, body: None
        """Called around each request. `after` runs once it is committed. Either may raise a Refusal."""
        self._frozen = None
        self._walks = {}
        self._lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        self._server.handle_error = lambda *_: None  # a client that was killed
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def put(self, urn, **aspects):
        """As an ingestion or a person would: whole aspects, with no version check."""
        for name, value in aspects.items():
            self.aspects[urn][name] = json.loads(json.dumps(value))
            self.versions[urn, name] += 1

    def get(self, urn, name):
        return self.aspects.get(urn, {}).get(name)

    def of_type(self, kind):
        return {urn: aspects for urn, aspects in self.aspects.items() if kind_of(urn) == kind}

    def lag(self, is_lagging=True):
        """While it lags, search and lineage see the aspects as they were."""
        self._frozen = json.loads(json.dumps(self.aspects)) if is_lagging else None

    def emit(self, event):
        payload = {
            "value": json.dumps(event, ensure_ascii=False).encode().decode("latin-1"),
            "contentType": "application/json",
        }
        self.events.append({"header": {"timestampMillis": 0}, "name": "entityChangeEvent", "payload": payload})

    @property
    def _index(self):
        stored = self.aspects if self._frozen is None else self._frozen
        return {urn: aspects for urn, aspects in stored.items() if not aspects.get("status", {}).get("removed")}

    def answer(self, method, target, authorization, body):
        address = urlsplit(target)
        path, query = address.path, {name: values[0] for name, values in parse_qs(address.query).items()}
        operation = query.get("action") or path.rpartition("/")[2]
        if operation == "graphql":
            operation = body.get("operationName") or graphql.parse(body["query"]).definitions[0].name.value
        with self._lock:
            self.requests.append(operation)
            if path != "/config" and self.token and authorization != f"Bearer {self.token}":
                raise Refusal(401, "Unauthorized to perform this action.")
            if (instead := self.before(operation, body)) is not None:
                return instead
            result = self._route(method, path, query, body)
            return self.after(operation, result) or result

    def _route(self, method, path, query, body):
        parts = path.split("/")[1:]
        match method, parts, query.get("action"):
            case "GET", ["config"], _:
                return {
                    "noCode": "true",
                    "versions": {"acryldata/datahub": {"version": "v1.6.0"}},
                    "datahub": {"serverType": "prod"},
                }
            case "POST", ["api", "graphql"], _:
                return self._graphql(body)
            case "POST", ["aspects"], "ingestProposal":
                return {"value": self._ingest(body["proposal"])}
            case "POST", ["aspects"], "getTimeseriesAspectValues":
                during = range(body["startTimeMillis"], body["endTimeMillis"] + 1)
                found = [
                    v
                    for (u, a, at), v in self.series.items()
                    if (u, a) == (body["urn"], body["aspect"]) and at in during
                ]
                values = [json.dumps(value, ensure_ascii=False).encode().decode("latin-1") for value in found]
                return {
                    "value": {"values": [{"aspect": {"value": v, "contentType": "application/json"}} for v in values]}
                }
            case "POST", ["entities"], "delete":
                self._allow("DELETE_ENTITY", kind_of(body["urn"]))
                return {"value": {"rows": len(self.aspects.pop(body["urn"], ()))}}
            case "POST", ["openapi", "v3", "entity", kind, "batchGet"], _:
                return [found for wanted in body if (found := self._entity(kind, wanted, "systemMetadata" in query))]
            case "GET", ["aspects", urn], _ if (urn := unquote(urn)) in self.aspects and query["aspect"].endswith(
                "Key"
            ):
                key = Urn.from_string(urn).to_key_aspect()
                return {"aspect": {key.RECORD_SCHEMA.fullname.replace(".pegasus2avro", ""): key.to_obj()}}
            case "GET", ["openapi", "v1", "events", "poll"], _:
                self._allow("GET_PLATFORM_EVENTS", None)
                start = int(query.get("offsetId", len(self.events)))
                page = self.events[start : start + int(query.get("limit", 100))]
                events = [{"contentType": "application/json", "value": json.dumps(event)} for event in page]
                return {"offsetId": str(start + len(page)), "count": len(page), "events": events}
        raise Refusal(404, f"No endpoint {method} {path}.")

    def _allow(self, privilege, kind):
        if privilege not in self.privileges[kind]:
            raise Refusal(403, f"User {ACTOR} is unauthorized to modify entities.")

    def _entity(self, kind, wanted, with_metadata):
        urn, found = wanted["urn"], {}
        spec = next(key for name, key in KEY_ASPECTS.items() if name.lower() == kind.lower())
        names = wanted.keys() - {"urn"}
        if (
            kind_of(urn).lower() != kind.lower()
            or len(urn.encode()) > 512
            or names - {*spec.ASPECT_INFO["entityAspects"]}
        ):
            raise Refusal(400, f"Invalid request for {urn}")
        for name in names:
            version = wanted[name].get("headers", {}).get("If-Version-Match", "0")
            if version == "0" and (value := self.get(urn, name)) is not None:
                metadata = {"systemMetadata": {"version": str(self.versions[urn, name])}} if with_metadata else {}
                found[name] = {"value": value} | metadata
        return found and {"urn": urn} | found

    def _ingest(self, proposal):
        urn, name = proposal["entityUrn"], proposal["aspectName"]
        self._allow("EDIT_ENTITY", kind_of(urn))
        if proposal["changeType"] != "UPSERT" or proposal["entityType"] != kind_of(urn):
            raise Refusal(400, "The stand-in takes upserts of the URN's own entity type.")
        value = json.loads(proposal["aspect"]["value"])
        check_aspect(urn, name, value)
        if name == "structuredProperties":
            value = self._defined(urn, value)
        actual = str(self.versions[urn, name]) if self.get(urn, name) is not None else "-1"
        if (expected := proposal.get("headers", {}).get("If-Version-Match", actual)) != actual:
            raise Refusal(422, f"Expected version {expected}, actual version {actual}")
        if name in TIMESERIES_ASPECT_MAP:
            self.series[urn, name, value["timestampMillis"]] = value
        else:
            self.put(urn, **{name: value})
        self.writes.append((urn, name))
        return urn

    def _defined(self, urn, value):
        kept = [each for each in value["properties"] if self.get(each["propertyUrn"], "propertyDefinition")]
        if value["properties"] and not kept:
            raise Refusal(422, "Unexpected null value found for Structured Property Definition.")
        for each in kept:
            definition = self.get(each["propertyUrn"], "propertyDefinition")
            allowed = [choice["value"] for choice in definition.get("allowedValues", ())]
            if (
                f"urn:li:entityType:datahub.{kind_of(urn)}" not in definition["entityTypes"]
                or (definition.get("cardinality", "SINGLE") == "SINGLE" and len(each["values"]) > 1)
                or any(("double" in one) != definition["valueType"].endswith("number") for one in each["values"])
                or any(allowed and one not in allowed for one in each["values"])
            ):
                raise Refusal(422, f"The values of {each['propertyUrn']} don't fit its definition.")
        return value | {"properties": kept}

    def _graphql(self, body):
        root = {
            "scrollAcrossLineage": self._lineage,
            "searchAcrossLineage": self._lineage,
            "scrollAcrossEntities": self._search,
            "dataset": lambda urn: {"urn": urn, "incidents": lambda **given: self._incidents(urn, **given)},
            "listQueries": self._queries,
            "me": self._me,
            "getGrantedPrivileges": self._granted,
        }
        if REFERENCE:
            return graphql.graphql_sync(
                published_schema(),
                body["query"],
                root,
                variable_values=body.get("variables"),
                operation_name=body.get("operationName"),
                field_resolver=_fill,
            ).formatted
        return {"data": _select(graphql.parse(body["query"]).definitions[0], root, body.get("variables", {}))}

    def downstream(self, urn, direction="DOWNSTREAM"):
        neighbours, index = defaultdict(list), self._index
        for holder, aspects in index.items():
            for name, value in aspects.items():
                for path, is_upstream in _lineage_paths(name):
                    for other in _at(value, path):
                        near, far = (other, holder) if is_upstream == (direction == "DOWNSTREAM") else (holder, other)
                        neighbours[near].append(far)
        found = [urn]
        for near in found:
            found += [far for far in dict.fromkeys(neighbours[near]) if far in index and far not in found]
        return found[1:]

    def _lineage(self, input):
        key = input["urn"], input["direction"]
        if key not in self._walks or (input.get("searchFlags") or {}).get("skipCache"):
            self._walks[key] = self.downstream(*key)
        types = input.get("types") or [name for name, _ in _TYPES.values() if name != "DATA_PROCESS_INSTANCE"]
        urns = [urn for urn in self._walks[key] if _TYPES.get(kind_of(urn), [None])[0] in types]
        return self._page(urns[: self.most_results], input) | {"isPartial": urns != urns[: self.most_results] or None}

    def _search(self, input):
        found = []
        for urn, aspects in self._index.items():
            tags = {tag["tag"] for tag in aspects.get("globalTags", {}).get("tags", ())}
            rules = [rule for either in input.get("orFilters") or () for rule in either["and"]]
            if (
                _TYPES.get(kind_of(urn), [None])[0] in input["types"]
                and input["query"].strip('"*').lower() in urn.lower()
                and all(rule["field"] == "tags" and tags & set(rule["values"]) for rule in rules)
            ):
                found.append(urn)
        return self._page(found, input)

    def _page(self, urns, input):
        start, count = int(input.get("scrollId") or input.get("start") or 0), input.get("count") or 10
        count = 5000 if count > 10_000 else count
        shown = [f"urn:li:restricted:{len(urn)}" if urn in self.hidden else urn for urn in urns[start : start + count]]
        entities = [
            {"urn": urn} | dict(zip(("type", "__typename"), _TYPES[kind_of(urn)], strict=True)) for urn in shown
        ]
        return {
            "total": len(urns),
            "nextScrollId": str(start + count) if len(shown) == count else None,
            "searchResults": [{"entity": entity, "degree": 1, "truncatedChildren": False} for entity in entities],
        }

    def _incidents(self, urn, state=None, start=0, count=20):
        infos = ((each, aspects["incidentInfo"]) for each, aspects in self._index.items() if "incidentInfo" in aspects)
        found = [{"urn": each} for each, i in infos if urn in i["entities"] and state in (None, i["status"]["state"])]
        return {"total": len(found), "incidents": found[start : start + count]}

    def _queries(self, input):
        about = {"entity": input["datasetUrn"]}
        found = [
            {"urn": urn} for urn, a in self._index.items() if about in a.get("querySubjects", {}).get("subjects", ())
        ]
        return {"total": len(found), "queries": found[input["start"] : input["start"] + input["count"]]}

    def _me(self):
        privileges = {f"manage{name}": self.is_admin or not self.token for name in _PLATFORM_PRIVILEGES.split()}
        return {
            "corpUser": {"urn": ACTOR if self.token else "urn:li:corpuser:__datahub_system"},
            "platformPrivileges": privileges,
        }

    def _granted(self, input):
        resource = input.get("resourceSpec")
        return {"privileges": sorted(self.privileges[resource and kind_of(resource["resourceUrn"])])}


def _select(node, value, variables):
    """Runs a query that has no fragments, without a schema."""
    if isinstance(value, list):
        return [_select(node, each, variables) for each in value]
    if value is None or not node.selection_set:
        return value
    found = {}
    for field in node.selection_set.selections:
        each = value.get(field.name.value)
        if callable(each):
            each = each(**{a.name.value: graphql.value_from_ast_untyped(a.value, variables) for a in field.arguments})
        found[(field.alias or field.name).value] = _select(field, each, variables)
    return found


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    disable_nagle_algorithm = True

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status = 200
            answer = self.hub.answer(self.command, self.path, self.headers["Authorization"], sent and json.loads(sent))
        except Refusal as refusal:
            status, answer = refusal.status, {"status": refusal.status, "message": str(refusal)}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "3600")
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
