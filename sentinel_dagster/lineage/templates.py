"""Renders a dbt model's Jinja without a warehouse, in every way that it can come out.

`dbt parse` leaves no compiled SQL, and what an earlier `dbt compile` left may be stale, shows one branch only
and has secrets filled in.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, UndefinedError, nodes
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

from sentinel_dagster.lineage import dbt_context
from sentinel_dagster.lineage.dbt_context import (
    SANDBOX_FLAGS,
    ColumnList,
    CompilerError,
    DbtRelation,
    Return,
    RuntimeValue,
    UnrenderableError,
)
from sentinel_dagster.lineage.dbt_files import Entry, ProjectFiles, section
from sentinel_dagster.lineage.macros import REPLACEMENTS
from sentinel_dagster.lineage.nodes import reachable

MAX_BRANCHES = 32
_WORD = re.compile(r"(?<![.\w])[a-zA-Z_]\w*")
_MARK = re.compile(r"sentinel_unknown_(\d+)_", re.IGNORECASE)
_UNKNOWN_DATABASE = re.compile(r""""?\w*sentinel_unknown_\d+_\w*"?\.(?="?[\w$]+"?\.["\w])""", re.IGNORECASE)
_TEXT = re.compile(
    r"""--[^\n]*|/\*.*?\*/|"[^"]*"|(?P<named>(?:identifier|columns|table|query)\s*\(\s*)?'[^']*'""", re.S | re.I
)
_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_PLAIN = re.compile(
    rf"""\{{\#.*?\#\}}|\{{\{{\s*(?:config\((?:{_STRING}|[^"'(){{}}]|\{{(?:{_STRING}|[^"'(){{}}])*+\}})*+\)"""
    r"""|(ref|source)\(\s*["']([\w.-]+)["']\s*(?:,\s*["']([\w.-]+)["']\s*)?\))\s*\}\}""",
    re.DOTALL,
)
_WRITES = r"\b(update|delete\s+from|(merge|insert)\s+into)\s+(\{{\{{[^}}]*\}}\}}|\S*\b{table}\b\"?)(?![.\w])"
_FINDS_TABLES = re.compile(r"get_relations_by_|list_relations|get_relation\b|Relation\.create|graph\.(nodes|sources)")
_PARENT_ADAPTERS = {"redshift": ["postgres"], "databricks": ["spark"]}
_ABSENT = object()


class Rendered(NamedTuple):
    texts: tuple[str, ...]
    listed: dict[tuple[str, ...], tuple[str, ...]]
    """The tables whose columns it asked for, with the answers that catalog.json gave."""
    replaced: set[str]
    """What stands in the texts for a macro's own output."""
    queries: set[str]
    graph_parts: set[str]
    """The parts of `graph` that it read."""


class _Sandbox(SandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        # Packages have macros whose names start with an underscore.
        return isinstance(value, _Macro) or super().is_safe_attribute(obj, attr, value)


class _MembershipAsTest(NodeTransformer):
    """Rewrites `a in b` as the test `a is in b`, since Python lets no value but a string be looked for in a string."""

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if [operand.op for operand in node.ops] not in (["in"], ["notin"]):
            return node
        test = nodes.Test(node.expr, "in", [node.ops[0].expr], [], None, None, lineno=node.lineno)
        return test if node.ops[0].op == "in" else nodes.Not(test, lineno=node.lineno)


class _Macro(partial[Any]):
    """A macro of the project or of a package, which the sandbox tells from other functions by its class."""


class _Undefined(Undefined):
    """As lenient as dbt about a missing argument or key. Any other name may be one that only dbt itself has."""

    def __new__(cls, hint: str | None = None, **details: Any) -> Any:
        lenient = hint is not None or isinstance(details.get("obj"), dict | list | str)
        return (Undefined if lenient else StrictUndefined)(hint, **details)


class _Namespace:
    """An object whose attributes a function finds."""

    def __init__(self, find: Callable[[str], Any], call: Callable[..., Any] | None = None) -> None:
        self._find, self._call = find, call

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "jinja_")) or name in SANDBOX_FLAGS or (found := self._find(name)) is _ABSENT:
            raise AttributeError(name)
        return found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs) if self._call else ""


class JinjaProject:
    """The macros and variables that a project's models share."""

    def __init__(self, manifest: Entry, files: ProjectFiles) -> None:
        metadata = manifest.get("metadata") or {}
        self.name: str = metadata.get("project_name") or ""
        self.adapter: str = metadata.get("adapter_type") or ""
        self.manifest, self.files = manifest, files
        self.macros: dict[str, dict[str, str]] = {}
        for macro in (manifest.get("macros") or {}).values():
            self.macros.setdefault(macro["package_name"], {})[macro["name"]] = macro["macro_sql"]
        self.adapters = [self.adapter, *_PARENT_ADAPTERS.get(self.adapter, ())]
        self.builtin = [*(f"dbt_{adapter}" for adapter in self.adapters), "dbt"]
        self._by_name: dict[str, list[str]] = {}
        for package in self.macros.keys() - set(self.builtin):
            for name, text in self.macros[package].items():
                self._by_name.setdefault(name.rpartition("__")[2], []).append(text)
        self.plain = not any(name in macros for macros in self.macros.values() for name in ("ref", "source"))
        extensions = ["jinja2.ext.do", "jinja2.ext.loopcontrols"]
        self.jinja = _Sandbox(extensions=extensions, undefined=_Undefined, optimized=False)
        self.jinja.filters |= dict.fromkeys(["as_bool", "as_number", "as_native", "as_text"], lambda value: value)
        self.jinja.tests["in"] = dbt_context.is_in
        self.compile = cache(self._compile)

    def _compile(self, source: str) -> tuple[Template, set[str]]:
        """A template, and the words in it, among which are the names it asks for."""
        tree = _MembershipAsTest().visit(self.jinja.parse(source)).set_environment(self.jinja)
        return self.jinja.from_string(tree), set(_WORD.findall(source))

    def with_macros(self, source: str) -> str:
        """Jinja, and the text of the user's macros that it may call."""

        def called(text: str) -> list[str]:
            return [macro for word in set(re.findall(r"\w+", text)) for macro in self._by_name.get(word, ())]

        return "\n".join(reachable([source], called))

    def may_read_any_table(self, source: str) -> bool:
        """Whether Jinja that can't be rendered may find its tables as it runs, so that dbt does not list them."""
        return bool(_FINDS_TABLES.search(self.with_macros(source)))

    def hooks_that_write(self, config: Entry, table: str) -> list[str]:
        """The hooks that change a model's rows."""
        hooks = (*(config.get("pre-hook") or ()), *(config.get("post-hook") or ()))
        texts = [self.with_macros(hook["sql"]) for hook in hooks]
        writing = [text for text in texts if re.search(_WRITES.format(table=re.escape(table)), text, re.IGNORECASE)]
        if any(re.search(r"\{[{%](?!\s*this\s*\}\})|\*", text) for text in writing):
            raise UnrenderableError("has a hook that changes the model's rows")
        return writing

    def render(self, source: str, model: Entry, tables: Entry) -> Rendered:
        """Each text that the source can come out as. `tables` holds the model's `ref`, `source` and `this`."""
        try:
            if self.plain and "{%" not in source:
                # Most models need no more than this, which is many times faster than Jinja.
                text = _PLAIN.sub(lambda m: str(tables[m[1]](*filter(None, m.groups()[1:]))) if m[1] else "", source)
                if "{{" not in text and "{#" not in text:
                    return Rendered((text.strip(),), {}, set(), set(), set())
            with suppress(UnrenderableError):
                return self._each_way(source, model, tables, tries_switches=True)
            return self._each_way(source, model, tables, tries_switches=False)
        except UnrenderableError:
            raise
        except TemplateSyntaxError as error:
            raise UnrenderableError(f"can't be parsed, near line {error.lineno}") from error
        except UndefinedError as error:
            name = re.findall(r"'(\w+)'", str(error))[-1:] or ["a name"]
            raise UnrenderableError(f"uses {name[0]}, which only dbt itself has") from error
        except Exception as error:  # A macro can raise anything.
            raise UnrenderableError(f"can't be rendered outside dbt ({type(error).__name__})") from error

    def _each_way(self, source: str, model: Entry, tables: Entry, *, tries_switches: bool) -> Rendered:
        texts: list[str] = []
        branches: list[dict[str, bool]] = [{}]
        found = Rendered((), {}, set(), set(), set())
        for _ in range(MAX_BRANCHES):
            # A branch that dbt refuses to compile builds nothing.
            with suppress(CompilerError):
                texts.append(_Rendering(self, model, tables, branches, found, tries_switches).text(source))
            if not branches and not texts:
                raise UnrenderableError("raises a compiler error")
            if not branches:
                return found._replace(texts=tuple(dict.fromkeys(texts)))
        raise UnrenderableError(f"can come out in more than {MAX_BRANCHES} ways")


class _Rendering:
    """One rendering. It takes the last of `branches`, and adds those that it doesn't take."""

    def __init__(
        self,
        project: JinjaProject,
        model: Entry,
        tables: Entry,
        branches: list[dict[str, bool]],
        found: Rendered,
        tries_switches: bool,
    ) -> None:
        self.project, self.model, self.branches, self.found = project, model, branches, found
        self.tries_switches, self.choices = tries_switches, branches.pop()
        self.printed: list[str] = []
        self.configured: list[str] = []
        self.queries: list[str] = []
        adapter = {
            "dispatch": self.dispatch,
            "type": lambda: project.adapter,
            "quote": '"{}"'.format,
            "behavior": RuntimeValue(self, "adapter.behavior"),
            "get_relation": lambda *args, **kwargs: self.if_it_exists(DbtRelation.create(*args, **kwargs)),
            "get_columns_in_relation": lambda relation: ColumnList(partial(self.columns_of, relation)),
        }
        settings = {"get": self.setting, "require": self.setting, "meta_get": self.meta, "meta_require": self.meta}
        settings["set"] = self.config
        target, modules = RuntimeValue(self, "target"), RuntimeValue(self, "modules")
        self.names: dict[str, Any] = {
            **dbt_context.FUNCTIONS,
            **tables,
            "var": _Namespace(lambda name: self.has_var if name == "has_var" else _ABSENT, self.var),
            "env_var": lambda name, default=None: RuntimeValue(self, f"env_var('{name}')"),
            "is_incremental": self.is_incremental,
            "config": _Namespace(lambda name: settings.get(name, _ABSENT), self.config),
            "adapter": _Namespace(lambda name: adapter.get(name, partial(_needs_warehouse, f"adapter.{name}"))),
            "target": _Namespace(lambda name: project.adapter if name == "type" else getattr(target, name)),
            "model": _Namespace(self.property),
            "graph": _Namespace(self.graph_part),
            "modules": _Namespace(lambda name: dbt_context.MODULES.get(name) or getattr(modules, name)),
            "exceptions": _Namespace(lambda name: self.config if name == "warn" else dbt_context.refuse_to_compile),
            "context": SimpleNamespace(
                get=lambda name, default=None: self.context({name}, project.name).get(name, default)
            ),
            "render": self.render,
            "project_name": project.name,
            **{name: model.get(name) for name in ("database", "schema")},
            **dict.fromkeys(["log", "print"], self.config),
            **dict.fromkeys(["load_relation", "load_cached_relation"], self.if_it_exists),
            "run_query": self.run_query,
            "statement": self.statement,
            "load_result": lambda name: RuntimeValue(self, f"load_result('{name}')"),
            **{name: RuntimeValue(self, name) for name in dbt_context.KNOWN_TO_THE_RUN},
        }
        self.names["builtins"] = SimpleNamespace(**self.names)

    def text(self, source: str) -> str:
        texts = [self.render(source).strip(), *self.queries]
        shown = set(_MARK.findall("".join([*texts, *self.configured])))
        texts = [_UNKNOWN_DATABASE.sub("", text) for text in texts]
        # In a string or a comment, an unknown value can't change which columns are read. Anywhere else it can.
        in_code = _MARK.findall("".join(map(_without_values, texts)))
        lost = [number for number in range(len(self.printed)) if str(number) not in shown]
        for number in (*in_code, *lost):
            raise UnrenderableError(f"builds SQL from {self.printed[int(number)]}, which only the run knows")
        text, *queries = (_MARK.sub("?", text) for text in texts)
        self.found.queries.update(queries)
        return text

    def render(self, source: str) -> str:
        template, words = self.project.compile(source)
        return template.render(self.context(words, self.model["package_name"]))

    def context(self, words: set[str], package: str) -> dict[str, Any]:
        return {word: found for word in words if (found := self.find(word, package)) is not _ABSENT}

    def find(self, name: str, package: str) -> Any:
        project = self.project
        if (own := self.macro(name, [self.model["package_name"], project.name])) is not _ABSENT:
            return own
        if name in self.names:
            return self.names[name]
        if name in project.macros:
            packages = project.builtin if name == "dbt" else [name]
            return _Namespace(lambda macro: self.macro(macro, packages))
        return self.macro(name, [package, *project.builtin])

    def macro(self, name: str, packages: list[str]) -> Any:
        for package in packages:
            if (package, name) == ("dbt_utils", "get_single_value"):
                return _Macro(lambda query, default=None: self.run_query(query))
            if name in self.project.macros.get(package, ()):
                return _Macro(self.replace if (package, name) in REPLACEMENTS else self.call, package, name)
        return _ABSENT

    def replace(self, package: str, name: str, /, *args: Any, **kwargs: Any) -> str:
        self.found.replaced.add(text := REPLACEMENTS[package, name](*args, **kwargs))
        return text

    def call(self, package: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
        template, words = self.project.compile(self.project.macros[package][name])
        # Not through the module, which hides names that start with an underscore.
        context = template.new_context(self.context(words, package))
        list(template.root_render_func(context))
        try:
            return context.vars[name](*args, **kwargs)
        except Return as result:
            return result.args[0]

    def dispatch(self, macro_name: str, macro_namespace: str | None = None) -> Any:
        project = self.project
        home = [macro_namespace] if macro_namespace and macro_namespace != "dbt" else project.builtin
        order = project.files.dispatch.get(macro_namespace or "") or (project.name, *home, self.model["package_name"])
        for package in (each for name in order for each in (project.builtin if name == "dbt" else [name])):
            for prefix in (*project.adapters, "default"):
                if (macro := self.macro(f"{prefix}__{macro_name}", [package])) is not _ABSENT:
                    return macro
        raise UnrenderableError(f"dispatches to {macro_name}, which the manifest lacks")

    def choose(self, question: str) -> bool:
        if question not in self.choices:
            self.branches.append(self.choices | {question: True})
            self.choices[question] = False
        return self.choices[question]

    def is_incremental(self) -> bool:
        whole = self.model["config"].get("materialized") in ("table", "view", "ephemeral")
        return not whole and self.choose("is_incremental")

    def run_query(self, sql: str) -> RuntimeValue:
        self.queries.append(str(sql).strip())
        return RuntimeValue(self, f"the result of its query {len(self.queries)}")

    def statement(self, *_args: Any, caller: Callable[[], str], **_options: Any) -> str:
        self.run_query(caller())
        return ""

    def if_it_exists(self, relation: DbtRelation) -> DbtRelation | None:
        return relation if self.choose(f"{relation} exists") else None

    def columns_of(self, relation: DbtRelation) -> Mapping[str, str]:
        name = str(relation.schema).lower(), str(relation.identifier).lower()
        if not (columns := self.project.files.columns.get(name)):
            message = f"asks for the columns of {relation.identifier}, which catalog.json doesn't list"
            raise UnrenderableError(message, "Run `dbt docs generate`.")
        self.found.listed[relation.parts] = tuple(columns)
        return columns

    def scopes(self) -> list[Entry | None]:
        """Where dbt looks for a variable, in its order. None stands for a file that can't be read."""
        files, package = self.project.files, self.model["package_name"]
        projects = [files.variables, *([] if package == self.project.name else [files.package_variables.get(package)])]
        return [scope for each in projects for scope in (each and section(each, package), each)]

    def has_var(self, name: str) -> bool:
        scope = next((scope for scope in self.scopes() if scope is None or name in scope), {})
        return bool(scope) or self.choose(f"var {name} is set")

    def var(self, name: str, default: Any = _ABSENT) -> Any:
        unknown = RuntimeValue(self, f"var('{name}')")
        scope = next((scope for scope in self.scopes() if scope is None or name in scope), {})
        if scope is None or name in self.project.files.overridden or (not scope and default is _ABSENT):
            return unknown
        if scope:
            value = scope[name]
            return self.render(value) if isinstance(value, str) and re.search(r"\{[{%]", value) else value
        # Switches and blanks that the project leaves unset are what a run sets with --vars.
        if self.tries_switches and isinstance(default, bool):
            return self.choose(f"var {name}")
        return unknown if self.tries_switches and default is None and self.choose(f"var {name}") else default

    def property(self, name: str) -> Any:
        return (
            RuntimeValue(self, "model.config")
            if name == "config" and self.is_configured_by_run()
            else self.model.get(name, _ABSENT)
        )

    def graph_part(self, name: str) -> Any:
        if name not in dbt_context.GRAPH_PARTS:
            return self.graph_part if name == "get" else _ABSENT
        self.found.graph_parts.add(name)
        return self.project.manifest.get(name) or {}

    def config(self, *args: Any, **kwargs: Any) -> str:
        """Prints nothing, so an unknown value that ends here does no harm."""
        self.configured.append(repr((args, kwargs)))
        return ""

    def setting(self, name: str, default: Any = None) -> Any:
        if self.is_configured_by_run():
            return RuntimeValue(self, f"config.get('{name}')")
        return self.model["config"].get(name, default)

    def meta(self, name: str, default: Any = None) -> Any:
        return self.setting("meta", {}).get(name, default)

    def is_configured_by_run(self) -> bool:
        """The manifest has settings with their environment variables filled in."""
        return "env_var" in f"{self.model.get('raw_code')}{self.model.get('unrendered_config')}"


def unforeseen(compiled: str, texts: tuple[str, ...], replaced: Iterable[str]) -> str | None:
    """SQL that dbt compiled, if it is none of the renderings. Its strings are emptied, as they may hold secrets."""

    def words(sql: str) -> str:
        return "".join(_without_values(sql).lower().replace('"', "").split())

    actual, gaps = words(compiled), "|".join(re.escape(gap) for gap in map(words, replaced) if gap)
    for text in map(words, texts):
        first, *pieces = re.split(gaps, text) if gaps else [text]
        position = len(first) if actual.startswith(first) else -1
        for piece in pieces[:-1]:
            start = actual.find(piece, position) if position >= 0 else -1
            position = start + len(piece) if start >= 0 else -1
        if position >= 0 and (actual[position:].endswith(pieces[-1]) if pieces else position == len(actual)):
            return None
    return _without_values(compiled).strip()


def _without_values(sql: str) -> str:
    """Without comments, and with each string emptied that does not name a table or column."""
    return _TEXT.sub(
        lambda match: match[0] if match["named"] else {'"': match[0], "'": "''"}.get(match[0][0], " "), sql
    )


def _needs_warehouse(name: str, *_args: Any, **_kwargs: Any) -> NoReturn:
    raise UnrenderableError(f"asks the warehouse, with {name}")
