"""The nodes of a dbt manifest."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import ValidationError

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import cache
from sentinel_dagster.lineage.nodes import Node, unique
from sentinel_dagster.masking import is_protecting

# Jinja is loaded only for a model that has changed.
if TYPE_CHECKING:
    from sentinel_dagster.lineage.templates import JinjaProject

Entry = Mapping[str, Any]

# A dynamic table refreshes itself, so like a view it can't be held.
_KINDS = {kind: kind for kind in ("view", "ephemeral", "incremental", "snapshot")} | {"dynamic_table": "view"}
_NOT_TABLES = re.compile(r"--[^\n]*|/\*.*?\*/|'[^']*'|distinct\s+from|(extract|substring|trim)\s*\([^()]*?from", re.S)
_NAME = r'(?:"[^"\n]+"|[a-z_][\w$]*+)'
_DOTTED = rf"{_NAME}(?:\.{_NAME}){{0,2}}"
_FROM = re.compile(rf"\b(?:from|join)\s+((?:{_DOTTED}(?:\s+as)?(?:\s+{_NAME})?\s*,\s*)*{_DOTTED})")
_ALIASES = re.compile(r"\b(\w++)\"?\s*(?:\([\w\s,]*\)\s*)?as\s*(?:(?:not\s+)?materialized\s*)?\(")


def dbt_nodes(
    manifest: Entry, names: Mapping[str, str] = MappingProxyType({}), target: Path | None = None
) -> list[Node]:
    """Models, seeds, snapshots, sources and exposures.

    `names` gives assets' names by unique id. `target` is the manifest's folder, above which dbt_project.yml has the
    project's variables.
    """
    if not isinstance(manifest, Mapping) or not isinstance(manifest.get("nodes"), Mapping):
        raise SentinelError("The dbt manifest has no nodes. Run `dbt parse` to write it afresh.")
    try:
        return _Manifest(manifest, names, target).nodes()
    except (KeyError, TypeError, AttributeError, ValidationError) as error:
        raise SentinelError("The dbt manifest is not as dbt writes it. Run `dbt parse` to write it afresh.") from error


class _Manifest:
    def __init__(self, manifest: Entry, names: Mapping[str, str], target: Path | None) -> None:
        self.entries: dict[str, Entry] = {
            unique_id: entry
            for section in ("nodes", "sources", "exposures")
            for unique_id, entry in (manifest.get(section) or {}).items()
            if entry["resource_type"] in ("model", "seed", "snapshot", "source", "exposure")
        }
        self.names = _names(self.entries, names)
        self.groups = {group["name"]: group.get("owner") for group in (manifest.get("groups") or {}).values()}
        self.manifest, self.variables = manifest, _variables(target)
        self.folder = target / "sentinel" if target and target.is_dir() else None
        self.earlier: dict[str, Any] = {}
        self.rendered: dict[str, Any] = {}

    @cached_property
    def project(self) -> "JinjaProject":
        from sentinel_dagster.lineage.templates import JinjaProject

        return JinjaProject(self.manifest, self.variables)

    def nodes(self) -> list[Node]:
        # Jinja takes milliseconds a model, and every Dagster process loads the definitions.
        about = [(self.manifest.get("metadata") or {}).get(name) for name in ("project_name", "adapter_type")]
        macros = [(name, macro["macro_sql"]) for name, macro in (self.manifest.get("macros") or {}).items()]
        inputs = (about, macros, self.variables)
        self.earlier = (self.folder and cache.load(self.folder, "models", inputs)) or {}
        nodes = [self._node(unique_id, entry) for unique_id, entry in self.entries.items()]
        if self.folder and self.rendered.keys() != self.earlier.keys():
            cache.store(self.folder, "models", inputs, self.rendered)
        return nodes

    def _node(self, unique_id: str, entry: Entry) -> Node:
        config, meta, resource = entry.get("config") or {}, _meta(entry), entry["resource_type"]
        options = _section(meta, "sentinel")
        parents = {p: self.entries[p] for p in (entry.get("depends_on") or {}).get("nodes") or () if p in self.entries}
        owners = [_section(meta, "dagster").get("owners"), meta.get("owners"), meta.get("owner"), entry.get("owner")]
        owners.append(self.groups.get(entry.get("group") or config.get("group")))
        criticality = options.get("criticality") or meta.get("criticality") or entry.get("maturity")
        node = Node(
            name=self.names[unique_id],
            kind={"source": "external", "exposure": "dashboard"}.get(resource)
            or _KINDS.get(config.get("materialized", ""), "table"),
            parents=unique(self.names[parent] for parent in parents),
            relation=_relation(entry),
            owners=unique(name for owner in owners for name in _owners(owner)),
            protected=tuple(name for name, column in (entry.get("columns") or {}).items() if _is_protected(column)),
            unique_id=unique_id,
            criticality=str(criticality) if criticality else None,
            rebuild=str(options.get("rebuild", meta.get("sentinel.rebuild"))).lower() != "false",
        )
        if resource == "exposure":
            return self._dashboard(node, options.get("columns", meta.get("columns")), parents)
        if resource in ("model", "snapshot") and entry.get("language", "sql") == "sql":
            inputs = [entry.get(name) for name in ("raw_code", "config", "unrendered_config")], node
            others = [(p, _relation(it), it.get("latest_version"), _event_time(it)) for p, it in parents.items()]
            key = sha256(ascii((inputs, others)).encode()).hexdigest()
            self.rendered[key] = self.earlier.get(key) or self._model(node, entry, parents).to_dict()
            return Node.from_dict(self.rendered[key])
        return node

    def _dashboard(self, node: Node, shown: Any, parents: Mapping[str, Entry]) -> Node:
        spellings = {
            spelling.lower(): self.names[unique_id]
            for unique_id, entry in parents.items()
            for spelling in (entry["name"], f"{entry.get('source_name')}.{entry['name']}", self.names[unique_id])
        }
        uses = []
        for item in shown if isinstance(shown, list) else [shown] if shown else []:
            for table, columns in item.items() if isinstance(item, Mapping) else [("", item)]:
                for text in _texts(columns):
                    parent, _, column = (table, "", text) if table else text.rpartition(".")
                    if parent and str(parent).lower() not in spellings:
                        unknown = f'it lists columns of "{parent}", which is not in its depends_on'
                        return replace(node, unreadable=f"{unknown}\nCorrect the exposure's meta.columns.")
                    uses.append((spellings.get(str(parent).lower(), ""), column))
        return replace(node, uses=tuple(uses))

    def _model(self, node: Node, entry: Entry, parents: Mapping[str, Entry]) -> Node:
        from sentinel_dagster.lineage.templates import DbtRelation, UnrenderableError

        config = entry["config"]

        def only(found: list[Entry], function: str, words: tuple[str, ...]) -> DbtRelation:
            if len(found) != 1:
                call = f"{function}({', '.join(map(repr, words))})"
                raise UnrenderableError(f"calls {call}, which the manifest doesn't list for it")
            return DbtRelation(_relation(found[0]))

        def ref(*words: str, v: object = None, version: object = None) -> DbtRelation:
            wanted = v or version
            found = [p for p in parents.values() if p["resource_type"] != "source" and p["name"] == words[-1]]
            if len(found) > 1:
                found = [p for p in found if words[:-1] in ((), (p["package_name"],))]
                found = [p for p in found if str(p.get("version")) == str(wanted or p.get("latest_version"))]
            return only(found, "ref", words)

        def source(*words: str) -> DbtRelation:
            return only([p for p in parents.values() if (p.get("source_name"), p["name"]) == words], "source", words)

        tables = {"ref": ref, "source": source, "this": DbtRelation(node.relation)}
        code = re.sub(r"\{%-?\s*(end)?snapshot\b.*?%\}", "", entry.get("raw_code") or "")
        try:
            sql = self.project.render(code, entry, tables)
            keys = [word for hook in self.project.hooks_that_write(config, node.relation[-1]) for word in _words(hook)]
        except UnrenderableError as error:
            unreadable = f"its Jinja {error}\nWrite that part out in the model's SQL."
            return replace(node, mentions=_mentions([code], ()), unreadable=unreadable)

        uses: tuple[tuple[str, str], ...] = ()
        merges = node.kind in ("incremental", "snapshot")
        if merges:
            settings = ("unique_key", "updated_at", "incremental_predicates", "predicates", "partition_by")
            expressions = [text for name in settings for text in _texts(config.get(name))]
            if config.get("incremental_strategy") == "microbatch":
                expressions += _texts(config.get("event_time"))
                times = {self.names[p]: _event_time(parent) for p, parent in parents.items()}
                uses = tuple((name, word) for name, time in times.items() for word in _words(time or ""))
            if node.kind == "snapshot" and config.get("strategy") != "timestamp":
                checked = config.get("check_cols")
                keys += ["*"] if checked in (None, "all") else []
                expressions += _texts(checked)
            keys += [word for text in expressions for word in _words(text)]
        return replace(
            node,
            sql=sql,
            dialect=self.project.adapter,
            keys=unique(keys),
            fixed=merges or bool((config.get("contract") or {}).get("enforced")),
            uses=uses,
            mentions=_mentions(sql, [node.relation, *map(_relation, parents.values())]),
        )


def _mentions(texts: Iterable[str], declared: Iterable[tuple[str, ...]]) -> tuple[tuple[str, ...], ...]:
    """Tables named without `ref`, of which dbt knows nothing. Parsing every model to find them would be slow."""
    text = _NOT_TABLES.sub(" ", "\n".join(texts).lower())
    own = {tuple(part.lower() for part in relation) for relation in declared}
    own |= {(name,) for name in _ALIASES.findall(text)}
    names = (name for listed in _FROM.findall(text) for name in re.findall(rf"(?:^|,)\s*({_DOTTED})", listed))
    named = (tuple(part.strip('"') for part in re.findall(_NAME, name)) for name in names)
    return unique(parts for parts in named if parts not in own)


def _names(entries: Mapping[str, Entry], given: Mapping[str, str]) -> dict[str, str]:
    """Each entry's asset. Different things may share a default key, and nodes of one name would be merged."""
    names = {}
    for unique_id, entry in entries.items():
        if name := given.get(unique_id) or "/".join(_texts(_section(_meta(entry), "dagster").get("asset_key"))):
            names[unique_id] = name
    taken = {name: _relation(entries[unique_id]) for unique_id, name in names.items()}
    for unique_id, entry in entries.items():
        if unique_id not in names:
            name, relation = _key(entry), _relation(entry)
            names[unique_id] = name if taken.setdefault(name, relation) == relation else unique_id.replace(".", "/")
    return names


def _event_time(entry: Entry) -> Any:
    return _section(entry, "config").get("event_time")


def _key(entry: Entry) -> str:
    """dagster-dbt's default asset key. Importing it to ask would take seconds."""
    if entry["resource_type"] == "source":
        return f"{entry['source_name']}/{entry['name']}"
    if entry.get("version"):
        return str(entry["alias"])
    return "/".join(filter(None, [(entry.get("config") or {}).get("schema"), entry["name"]]))


def _relation(entry: Entry) -> tuple[str, ...]:
    if entry["resource_type"] == "exposure":
        return ()
    name = entry.get("identifier") or entry.get("alias") or entry["name"]
    return tuple(part for part in (entry.get("database"), entry.get("schema"), name) if part)


def _variables(target: Path | None) -> Mapping[str, Any] | None:
    """The project's `vars`, which the manifest leaves out. None where they can't be read."""
    for folder in (target, *target.absolute().parents)[:4] if target else ():
        with suppress(OSError, yaml.YAMLError, AttributeError):
            return _section(yaml.safe_load((folder / "dbt_project.yml").read_bytes()), "vars")
    return None


def _meta(entry: Entry) -> Entry:
    return {**_section(entry, "source_meta"), **_section(entry, "meta"), **_section(_section(entry, "config"), "meta")}


def _section(entry: Entry, name: str) -> Entry:
    section = entry.get(name)
    return section if isinstance(section, Mapping) else {}


def _texts(value: Any) -> list[str]:
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    return [] if value is None else [str(value)]


def _words(expression: str) -> list[str]:
    """The names in a setting that may be SQL, such as a `unique_key` of `id || '-' || day`."""
    found = re.findall(r"""'[^']*'|"([^"]+)"|([^\W\d]\w*)""", expression)
    return [(quoted or word).lower() for quoted, word in found if quoted or word]


def _owners(owner: Any) -> list[str]:
    if isinstance(owner, list):
        return [name for each in owner for name in _owners(each)]
    return _texts(owner.get("email") or owner.get("name") if isinstance(owner, Mapping) else owner or None)


def _is_protected(column: Entry) -> bool:
    def marks(value: Any) -> list[str]:
        if isinstance(value, Mapping):
            on = {key: item for key, item in value.items() if item and str(item).lower() not in ("false", "no", "none")}
            return [mark for key, item in on.items() for mark in (str(key), *marks(item))]
        return _texts(value)

    found = marks(_meta(column)) + marks([column.get("tags"), _section(column, "config").get("tags")])
    return any(map(is_protecting, found))
