"""Renders a dbt model's Jinja without a warehouse, in every way that it can come out.

`dbt parse` leaves no compiled SQL, and what an earlier `dbt compile` left may be stale, shows one branch only
and has secrets filled in.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import chain, combinations, product
from types import SimpleNamespace
from typing import Any, NoReturn

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError
from jinja2.sandbox import SandboxedEnvironment

from sentinel_dagster.lineage.macros import REPLACEMENTS
from sentinel_dagster.lineage.nodes import quoted, reachable

Entry = Mapping[str, Any]

MAX_BRANCHES = 32
_WORD = re.compile(r"(?<![.\w])[a-zA-Z_]\w*")
_MARK = re.compile(r"sentinel_unknown_(\d+)_", re.IGNORECASE)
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
_PARENT_ADAPTERS = {"redshift": ["postgres"], "databricks": ["spark"]}
_WAREHOUSE_CALLS = ("run_query", "statement", "load_result", "load_relation")
_SANDBOX_FLAGS = ("unsafe_callable", "alters_data")
_ABSENT = object()


class UnrenderableError(Exception):
    """The message ends the sentence "Its Jinja ..."."""


class _Return(Exception):
    """How dbt's `return()` leaves a macro."""


class _CompilerError(Exception):
    """dbt's `exceptions.raise_compiler_error`."""


class _Sandbox(SandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        # Packages have macros whose names start with an underscore.
        return isinstance(value, _Macro) or super().is_safe_attribute(obj, attr, value)


class _Macro(partial[Any]):
    """A macro of the project or of a package, which the sandbox tells from other functions by its class."""


class _Undefined(Undefined):
    """As lenient as dbt about a missing argument or key. Any other name may be one that only dbt itself has."""

    def __new__(cls, hint: str | None = None, **details: Any) -> Any:
        lenient = hint is not None or isinstance(details.get("obj"), dict | list | str)
        return (Undefined if lenient else StrictUndefined)(hint, **details)


class DbtRelation:
    """What `ref`, `source` and `this` give."""

    def __init__(self, parts: tuple[str, ...]) -> None:
        self._parts = parts
        self.database, self.schema, self.identifier = (None, None, *parts)[-3:]
        self.name = self.table = self.identifier

    def render(self) -> str:
        return quoted(self._parts)

    def include(self, **_parts: bool) -> "DbtRelation":
        return self

    __str__ = render


class _RuntimeValue:
    """A value that only the run will have. A test of it goes both ways."""

    def __init__(self, run: "_Rendering", name: str) -> None:
        self._run, self._name = run, name

    def __str__(self) -> str:
        self._run.printed.append(self._name)
        return f"sentinel_unknown_{len(self._run.printed) - 1}_"

    def __bool__(self) -> bool:
        return self._run.choose(self._name)

    def __eq__(self, other: object) -> bool:
        return self._run.choose(f"{self._name} == {other!r}")

    def __contains__(self, other: object) -> bool:
        return self._run.choose(f"{other!r} in {self._name}")

    def __getattr__(self, name: str) -> "_RuntimeValue":
        if name.startswith(("_", "jinja_")) or name in _SANDBOX_FLAGS:
            raise AttributeError(name)
        return _RuntimeValue(self._run, f"{self._name}.{name}")

    def __call__(self, *args: object, **_kwargs: object) -> "_RuntimeValue":
        return _RuntimeValue(self._run, f"{self._name}({', '.join(map(repr, args))})")

    def _refuse(self, *_args: object) -> NoReturn:
        raise UnrenderableError(f"builds SQL from {self._name}, which only the run knows")

    __repr__ = __str__
    __iter__ = __len__ = __int__ = __float__ = __hash__ = __getitem__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse


class _Namespace:
    """An object whose attributes a function finds."""

    def __init__(self, find: Callable[[str], Any], call: Callable[..., str] | None = None) -> None:
        self._find, self._call = find, call

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "jinja_")) or name in _SANDBOX_FLAGS or (found := self._find(name)) is _ABSENT:
            raise AttributeError(name)
        return found

    def __call__(self, *args: Any, **kwargs: Any) -> str:
        return self._call(*args, **kwargs) if self._call else ""


class JinjaProject:
    """The macros and variables that a project's models share."""

    def __init__(self, manifest: Entry, variables: Entry | None) -> None:
        metadata = manifest.get("metadata") or {}
        self.name: str = metadata.get("project_name") or ""
        self.adapter: str = metadata.get("adapter_type") or ""
        self.variables = variables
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
        # A template, and the words in it, among which are the names it asks for.
        self.compile = cache(lambda source: (self.jinja.from_string(source), set(_WORD.findall(source))))

    def hooks_that_write(self, config: Entry, table: str) -> list[str]:
        """The hooks that change a model's rows, each with the text of the user's macros that it may call."""

        def called(text: str) -> list[str]:
            return [macro for word in set(re.findall(r"\w+", text)) for macro in self._by_name.get(word, ())]

        hooks = (*(config.get("pre-hook") or ()), *(config.get("post-hook") or ()))
        texts = ["\n".join(reachable([hook["sql"]], called)) for hook in hooks]
        writing = [text for text in texts if re.search(_WRITES.format(table=re.escape(table)), text, re.IGNORECASE)]
        if any(re.search(r"\{[{%](?!\s*this\s*\}\})|\*", text) for text in writing):
            raise UnrenderableError("has a hook that changes the model's rows")
        return writing

    def render(self, source: str, model: Entry, tables: Entry) -> tuple[str, ...]:
        """Each text that the source can come out as. `tables` holds the model's `ref`, `source` and `this`."""
        try:
            if self.plain and "{%" not in source:
                # Most models need no more than this, which is many times faster than Jinja.
                text = _PLAIN.sub(lambda m: str(tables[m[1]](*filter(None, m.groups()[1:]))) if m[1] else "", source)
                if "{{" not in text and "{#" not in text:
                    return (text.strip(),)
            texts: list[str] = []
            branches: list[dict[str, bool]] = [{}]
            for _ in range(MAX_BRANCHES):
                # A branch that dbt refuses to compile builds nothing.
                with suppress(_CompilerError):
                    texts.append(_Rendering(self, model, tables, branches).text(source))
                if not branches and not texts:
                    raise UnrenderableError("raises a compiler error")
                if not branches:
                    return tuple(dict.fromkeys(texts))
            raise UnrenderableError(f"can come out in more than {MAX_BRANCHES} ways")
        except UnrenderableError:
            raise
        except TemplateSyntaxError as error:
            raise UnrenderableError(f"can't be parsed, near line {error.lineno}") from error
        except UndefinedError as error:
            name = re.findall(r"'(\w+)'", str(error))[-1:] or ["a name"]
            raise UnrenderableError(f"uses {name[0]}, which only dbt itself has") from error
        except Exception as error:  # A macro can raise anything.
            raise UnrenderableError(f"can't be rendered outside dbt ({type(error).__name__})") from error


class _Rendering:
    """One rendering. It takes the last of `branches`, and adds those that it doesn't take."""

    def __init__(self, project: JinjaProject, model: Entry, tables: Entry, branches: list[dict[str, bool]]) -> None:
        self.project, self.model, self.branches = project, model, branches
        self.choices = branches.pop()
        self.printed: list[str] = []
        self.configured: list[str] = []
        adapter = {"dispatch": self.dispatch, "type": lambda: project.adapter, "quote": '"{}"'.format}
        target = _RuntimeValue(self, "target")
        self.names: dict[str, Any] = {
            **tables,
            "builtins": SimpleNamespace(**tables),
            "var": self.var,
            "env_var": lambda name, default=None: _RuntimeValue(self, f"env_var('{name}')"),
            "is_incremental": self.is_incremental,
            "config": _Namespace(lambda name: self.setting if name in ("get", "require") else _ABSENT, self.config),
            "adapter": _Namespace(lambda name: adapter.get(name) or partial(_needs_warehouse, f"adapter.{name}")),
            "target": _Namespace(lambda name: project.adapter if name == "type" else getattr(target, name)),
            "model": SimpleNamespace(**{key: model.get(key) for key in ("name", "alias", "unique_id", "schema")}),
            "modules": SimpleNamespace(
                re=SimpleNamespace(sub=re.sub, match=re.match, search=re.search, findall=re.findall, split=re.split),
                itertools=SimpleNamespace(product=product, chain=chain, combinations=combinations),
                datetime=_RuntimeValue(self, "modules.datetime"),
            ),
            "exceptions": SimpleNamespace(warn=self.config, raise_compiler_error=_raise_compiler_error),
            "api": SimpleNamespace(Column=SimpleNamespace(translate_type=str, numeric_type="{}({}, {})".format)),
            "execute": True,
            "project_name": project.name,
            "return": _return,
            "zip": zip,
            "set": set,
            "tojson": json.dumps,
            "fromjson": json.loads,
            **dict.fromkeys(["log", "print"], self.config),
            **{name: partial(_needs_warehouse, name) for name in _WAREHOUSE_CALLS},
            **{name: _RuntimeValue(self, name) for name in ("run_started_at", "invocation_id", "flags", "dbt_version")},
        }

    def text(self, source: str) -> str:
        text = self.render(source).strip()
        # In a string or a comment, an unknown value can't change which columns are read. Anywhere else it can.
        code = _TEXT.sub(lambda match: match[0] if match["named"] or match[0][0] == '"' else "", text)
        shown = set(_MARK.findall(text + "".join(self.configured)))
        lost = [number for number in range(len(self.printed)) if str(number) not in shown]
        for number in (*_MARK.findall(code), *lost):
            raise UnrenderableError(f"builds SQL from {self.printed[int(number)]}, which only the run knows")
        return _MARK.sub("?", text)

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
            if name in self.project.macros.get(package, ()):
                return _Macro(REPLACEMENTS.get((package, name)) or partial(self.call, package, name))
        return _ABSENT

    def call(self, package: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
        template, words = self.project.compile(self.project.macros[package][name])
        # Not through the module, which hides names that start with an underscore.
        context = template.new_context(self.context(words, package))
        list(template.root_render_func(context))
        try:
            return context.vars[name](*args, **kwargs)
        except _Return as result:
            return result.args[0]

    def dispatch(self, macro_name: str, macro_namespace: str | None = None) -> Any:
        project = self.project
        home = [macro_namespace] if macro_namespace and macro_namespace != "dbt" else project.builtin
        for package in (project.name, *home, self.model["package_name"]):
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

    def var(self, name: str, default: Any = _ABSENT) -> Any:
        variables, unknown = self.project.variables, _RuntimeValue(self, f"var('{name}')")
        if variables is None:
            return unknown
        scopes = [variables.get(self.model["package_name"]), variables.get(self.project.name), variables]
        value = next((scope[name] for scope in scopes if isinstance(scope, Mapping) and name in scope), _ABSENT)
        if value is _ABSENT:
            # Switches and blanks that the project leaves unset are what a run sets with --vars.
            if isinstance(default, bool):
                return self.choose(f"var {name}")
            return unknown if default is _ABSENT or (default is None and self.choose(f"var {name}")) else default
        return self.render(value) if isinstance(value, str) and "{{" in value else value

    def config(self, *args: Any, **kwargs: Any) -> str:
        """Prints nothing, so an unknown value that ends here does no harm."""
        self.configured.append(repr((args, kwargs)))
        return ""

    def setting(self, name: str, default: Any = None) -> Any:
        # The manifest has settings with their environment variables filled in.
        if "env_var" in f"{self.model.get('raw_code')}{self.model.get('unrendered_config')}":
            return _RuntimeValue(self, f"config.get('{name}')")
        return self.model["config"].get(name, default)


def _return(value: Any) -> NoReturn:
    raise _Return(value)


def _raise_compiler_error(*_args: Any) -> NoReturn:
    raise _CompilerError


def _needs_warehouse(name: str, *_args: Any, **_kwargs: Any) -> NoReturn:
    raise UnrenderableError(f"asks the warehouse, with {name}")
