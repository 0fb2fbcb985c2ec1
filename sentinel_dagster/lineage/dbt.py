"""The nodes of a dbt manifest."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import cache
from sentinel_dagster.lineage.dbt_files import Entry, ProjectFiles, section
from sentinel_dagster.lineage.nodes import Node, quoted, unique
from sentinel_dagster.masking import is_protecting

# Jinja is loaded only for a model that has changed.
if TYPE_CHECKING:
    from sentinel_dagster.lineage.templates import JinjaProject

# A dynamic table refreshes itself, so like a view it can't be held.
_KINDS = {kind: kind for kind in ("view", "ephemeral", "incremental", "snapshot")} | {"dynamic_table": "view"}
_NOT_TABLES = re.compile(r"--[^\n]*|/\*.*?\*/|'[^']*'|distinct\s+from|(extract|substring|trim)\s*\([^()]*?from", re.S)
_NAME = r'(?:"[^"\n]+"|[a-z_][\w$]*+)'
_DOTTED = rf"{_NAME}(?:\.{_NAME}){{0,2}}"
_FROM = re.compile(rf"\b(?:from|join)\s+((?:{_DOTTED}(?:\s+as)?(?:\s+{_NAME})?\s*,\s*)*{_DOTTED})")
_ALIASES = re.compile(r"\b(\w++)\"?\s*(?:\([\w\s,]*\)\s*)?as\s*(?:(?:not\s+)?materialized\s*)?\(")


def dbt_nodes(
    manifest: Entry,
    names: Mapping[str, str] = MappingProxyType({}),
    target: Path | None = None,
    overridden: Collection[str] = (),
) -> list[Node]:
    """Models, seeds, snapshots, sources and exposures.

    `names` gives assets' names by unique id. `target` is the manifest's folder, above which dbt_project.yml has the
    project's variables. `overridden` names those that a command sets with `--vars`.
    """
    if not isinstance(manifest, Mapping) or not isinstance(manifest.get("nodes"), Mapping):
        raise SentinelError("The dbt manifest has no nodes. Run `dbt parse` to write it afresh.")
    try:
        return _Manifest(manifest, names, target, ProjectFiles(target, overridden)).nodes()
    except (KeyError, TypeError, AttributeError, ValidationError) as error:
        raise SentinelError("The dbt manifest is not as dbt writes it. Run `dbt parse` to write it afresh.") from error


class _Manifest:
    def __init__(self, manifest: Entry, names: Mapping[str, str], target: Path | None, files: ProjectFiles) -> None:
        self.entries: dict[str, Entry] = {
            unique_id: entry
            for part in ("nodes", "sources", "exposures")
            for unique_id, entry in (manifest.get(part) or {}).items()
            if entry["resource_type"] in ("model", "seed", "snapshot", "source", "exposure")
        }
        self.names = _names(self.entries, names)
        self.groups = {group["name"]: group.get("owner") for group in (manifest.get("groups") or {}).values()}
        self.manifest, self.files = manifest, files
        sources = (entry for entry in self.entries.values() if entry["resource_type"] == "source")
        self.sources = {(entry["source_name"], entry["name"]): _relation(entry) for entry in sources}
        self.folder = target / "sentinel" if target and target.is_dir() else None
        self.earlier: dict[str, Any] = {}
        self.rendered: dict[str, Any] = {}

    @cached_property
    def project(self) -> "JinjaProject":
        from sentinel_dagster.lineage.templates import JinjaProject

        return JinjaProject(self.manifest, self.files)

    @cached_property
    def graph_digest(self) -> str:
        """For the few models whose Jinja reads `graph`, which any other node may change."""
        parts = [part for name, part in self.manifest.items() if name not in ("metadata", "macros")]
        return sha256(json.dumps(parts, default=str).encode()).hexdigest()

    def nodes(self) -> list[Node]:
        # Jinja takes milliseconds a model, and every Dagster process loads the definitions.
        about = [(self.manifest.get("metadata") or {}).get(name) for name in ("project_name", "adapter_type")]
        macros = [(name, macro["macro_sql"]) for name, macro in (self.manifest.get("macros") or {}).items()]
        inputs = (about, macros, self.sources, self.files.state())
        self.earlier = (self.folder and cache.load(self.folder, "models", inputs)) or {}
        nodes = [self._node(unique_id, entry) for unique_id, entry in self.entries.items()]
        if self.folder and self.rendered.keys() - self.earlier.keys():
            cache.store(self.folder, "models", inputs, self.rendered)
        return nodes

    def _node(self, unique_id: str, entry: Entry) -> Node:
        config, meta, resource = entry.get("config") or {}, _meta(entry), entry["resource_type"]
        options = section(meta, "sentinel")
        parents = {p: self.entries[p] for p in (entry.get("depends_on") or {}).get("nodes") or () if p in self.entries}
        owners = [section(meta, "dagster").get("owners"), meta.get("owners"), meta.get("owner"), entry.get("owner")]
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
        is_python = entry.get("language", "sql") != "sql"
        if resource == "exposure" or is_python:
            node = self._declared(node, options.get("columns", meta.get("columns")), parents)
        elif resource in ("model", "snapshot"):
            inputs = [entry.get(name) for name in ("raw_code", "config", "unrendered_config", "columns")], node
            others = [(p, _relation(it), it.get("latest_version"), _event_time(it)) for p, it in parents.items()]
            key = sha256(ascii((inputs, others)).encode()).hexdigest()
            earlier = self.earlier.get(key)
            if earlier and "graph" in earlier and earlier["graph"] != self.graph_digest:
                del self.earlier[key]
            self.rendered[key] = self.earlier.get(key) or self._model(node, entry, parents)
            node = self._as_compiled(key, entry.get("compiled_code"), parents)
        return replace(node, labels=_labels(entry))

    def _as_compiled(self, key: str, compiled: str | None, parents: Mapping[str, Entry]) -> Node:
        """A model as rendered here, and also as dbt last compiled it where that is something else."""
        node, replaced = Node.from_dict(self.rendered[key]), self.rendered[key].get("replaced", ())
        if not compiled:
            return node
        key = sha256(ascii((key, compiled)).encode()).hexdigest()
        if key not in self.earlier:
            from sentinel_dagster.lineage.templates import unforeseen

            own = _without_inlined(compiled, parents.values())
            self.rendered[key] = unforeseen(own, node.sql, replaced)
        sql = self.rendered.setdefault(key, self.earlier.get(key))
        if not sql:
            return node
        mentions = unique([*node.mentions, *_mentions([sql], [node.relation, *map(_relation, parents.values())])])
        return replace(node, sql=node.sql and (*node.sql, sql), mentions=mentions)

    def _declared(self, node: Node, shown: Any, parents: Mapping[str, Entry]) -> Node:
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
                        return replace(node, unreadable=f"{unknown}\nCorrect its meta.columns.")
                    uses.append((spellings.get(str(parent).lower(), ""), column))
        return replace(node, uses=tuple(uses))

    def _model(self, node: Node, entry: Entry, parents: Mapping[str, Entry]) -> dict[str, Any]:
        from sentinel_dagster.lineage.dbt_context import CompilerError, DbtRelation, UnrenderableError

        config = entry["config"]

        def ref(*words: str, v: object = None, version: object = None) -> DbtRelation:
            wanted = v or version
            found = [p for p in parents.values() if p["resource_type"] != "source" and p["name"] == words[-1]]
            if len(found) > 1:
                found = [p for p in found if words[:-1] in ((), (p["package_name"],))]
                found = [p for p in found if str(p.get("version")) == str(wanted or p.get("latest_version"))]
            if not found and "{%" in self.project.with_macros(code):
                raise CompilerError  # dbt refuses a `ref` that it did not meet while parsing.
            if len(found) != 1:
                raise UnrenderableError(
                    f"calls ref({', '.join(map(repr, words))}), which the manifest doesn't list for it"
                )
            return DbtRelation(_relation(found[0]), is_cte=_is_ephemeral(found[0]))

        def source(name: str, table: str) -> DbtRelation:
            """Unlike a `ref`, it may be one that dbt did not meet while parsing."""
            if (name, table) not in self.sources:
                raise CompilerError
            own = [_relation(p) for p in parents.values() if (p.get("source_name"), p["name"]) == (name, table)]
            return DbtRelation(own[0] if own else self.sources[name, table])

        tables = {"ref": ref, "source": source, "this": DbtRelation(node.relation)}
        code = re.sub(r"\{%-?\s*(end)?snapshot\b.*?%\}", "", entry.get("raw_code") or "")
        try:
            sql, lists, replaced, queries, graph_parts = self.project.render(code, entry, tables)
            keys = [word for hook in self.project.hooks_that_write(config, node.relation[-1]) for word in _words(hook)]
        except UnrenderableError as error:
            unreadable, stray = f"its Jinja {error}\n{error.fix}", self.project.may_read_any_table(code)
            return replace(node, mentions=_mentions([code], ()), unreadable=unreadable, stray=stray).to_dict()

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
        node = replace(
            node,
            listed=tuple(lists.items()),
            sql=sql,
            queries=tuple(sorted(queries)),
            dialect=self.project.adapter,
            keys=unique(keys),
            fixed=merges or bool((config.get("contract") or {}).get("enforced")),
            uses=uses,
            mentions=_mentions([*sql, *queries], [node.relation, *map(_relation, parents.values())]),
        )
        return node.to_dict() | {"replaced": sorted(replaced)} | ({"graph": self.graph_digest} if graph_parts else {})


def _is_ephemeral(entry: Entry) -> bool:
    return section(entry, "config").get("materialized") == "ephemeral"


def _without_inlined(compiled: str, parents: Iterable[Entry]) -> str:
    """Compiled SQL with each ephemeral parent's name, in place of the CTEs that dbt puts in front for them."""
    while start := re.search(r"__dbt__cte__\w+ as \(", compiled):
        depth, tokens = 1, re.finditer(r"--[^\n]*|/\*.*?\*/|'[^']*'|[()]", compiled[start.end() :], re.S)
        for token in tokens:
            if not (depth := depth + {"(": 1, ")": -1}.get(token[0], 0)):
                break
        before, after = compiled[: start.start()], compiled[start.end() + token.end() :].lstrip()
        compiled = before + after[1:] if after.startswith(",") else re.sub(r"with\s*$", "", before) + after
    for parent in filter(_is_ephemeral, parents):
        name = re.escape(_relation(parent)[-1])
        compiled = re.sub(rf"__dbt__cte__{name}\b", quoted(_relation(parent)).replace("\\", r"\\"), compiled)
    return compiled


def _labels(entry: Entry) -> tuple[str, ...]:
    """As dbt's selector methods would name it."""
    config = section(entry, "config")
    values = {
        "tag": entry.get("tags"),
        "path": (entry.get("original_file_path") or "").replace("\\", "/"),
        "package": entry.get("package_name"),
        "fqn": ".".join(entry.get("fqn") or [entry["name"]]),
        "group": entry.get("group"),
        "access": entry.get("access"),
        "resource_type": entry["resource_type"],
        "config.materialized": config.get("materialized"),
        "config.schema": config.get("schema"),
    } | {f"config.meta.{name}": value for name, value in section(config, "meta").items()}
    return tuple(f"{method}:{text}" for method, value in values.items() if value for text in _texts(value))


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
        if name := given.get(unique_id) or "/".join(_texts(section(_meta(entry), "dagster").get("asset_key"))):
            names[unique_id] = name
    taken = {name: _relation(entries[unique_id]) for unique_id, name in names.items()}
    for unique_id, entry in entries.items():
        if unique_id not in names:
            name, relation = _key(entry), _relation(entry)
            names[unique_id] = name if taken.setdefault(name, relation) == relation else unique_id.replace(".", "/")
    return names


def _event_time(entry: Entry) -> Any:
    return section(entry, "config").get("event_time")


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


def _meta(entry: Entry) -> Entry:
    return {**section(entry, "source_meta"), **section(entry, "meta"), **section(section(entry, "config"), "meta")}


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

    found = marks(_meta(column)) + marks([column.get("tags"), section(column, "config").get("tags")])
    return any(map(is_protecting, found))
