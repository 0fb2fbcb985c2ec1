"""The objects and functions that dbt gives a model's Jinja, as far as they need no warehouse."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import md5
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

import yaml

from sentinel_dagster.lineage.nodes import quoted

SANDBOX_FLAGS = ("unsafe_callable", "alters_data")
_RE = ("compile", "escape", "findall", "finditer", "fullmatch", "match", "search", "split", "sub", "subn")
_RE_FLAGS = ("A", "ASCII", "I", "IGNORECASE", "M", "MULTILINE", "S", "DOTALL", "X", "VERBOSE")
_ITERTOOLS = (
    *("accumulate", "chain", "combinations", "combinations_with_replacement", "compress", "islice"),
    *("permutations", "product", "starmap", "tee", "zip_longest"),
)


class UnrenderableError(Exception):
    """The message ends the sentence "Its Jinja ..."."""

    def __init__(self, message: str, fix: str = "Write that part out in the model's SQL.") -> None:
        super().__init__(message)
        self.fix = fix


class Return(Exception):
    """How dbt's `return()` leaves a macro."""


class CompilerError(Exception):
    """dbt would refuse to build the model."""


class Rendering(Protocol):
    printed: list[str]

    def choose(self, question: str) -> bool: ...


class RuntimeValue:
    """A value that only the run will have. A test of it goes both ways."""

    def __init__(self, run: Rendering, name: str) -> None:
        self._run, self._name = run, name

    def __str__(self) -> str:
        self._run.printed.append(self._name)
        return f"sentinel_unknown_{len(self._run.printed) - 1}_"

    def __bool__(self) -> bool:
        return self._run.choose(self._name)

    def __eq__(self, other: object) -> bool:
        return self._run.choose(f"{self._name} == {describe(other)}")

    def __contains__(self, other: object) -> bool:
        return self._run.choose(f"{describe(other)} in {self._name}")

    def __getattr__(self, name: str) -> "RuntimeValue":
        if name.startswith(("_", "jinja_")) or name in SANDBOX_FLAGS:
            raise AttributeError(name)
        return RuntimeValue(self._run, f"{self._name}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> "RuntimeValue":
        return RuntimeValue(self._run, f"{self._name}({', '.join(map(describe, [*args, *kwargs.values()]))})")

    def __getitem__(self, key: object) -> "RuntimeValue":
        return RuntimeValue(self._run, f"{self._name}[{describe(key)}]")

    def __add__(self, other: object) -> object:
        return f"{self}{other}" if isinstance(other, str) else self.plus(other)

    def __radd__(self, other: object) -> object:
        return f"{other}{self}" if isinstance(other, str) else self.plus(other)

    def __sub__(self, other: object) -> object:
        return self.minus(other)

    def _refuse(self, *_args: object) -> NoReturn:
        raise UnrenderableError(f"builds SQL from {self._name}, which only the run knows")

    __repr__ = __str__
    __iter__ = __len__ = __int__ = __float__ = __hash__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse


def describe(value: object) -> str:
    return value._name if isinstance(value, RuntimeValue) else repr(value)


def is_in(value: object, container: Any) -> bool:
    if isinstance(value, RuntimeValue) and isinstance(container, str | dict | set):
        return value._run.choose(f"{value._name} in {container!r}")
    return value in container


class DbtRelation:
    """What `ref`, `source` and `this` give."""

    def __init__(self, parts: tuple[str, ...], *, is_cte: bool = False) -> None:
        self.parts, self.is_cte = parts, is_cte
        self.database, self.schema, self.identifier = (None, None, *parts)[-3:]
        self.name = self.table = self.identifier

    @staticmethod
    def create(database: Any = None, schema: Any = None, identifier: Any = None, **_options: Any) -> "DbtRelation":
        """A leading part that only the run knows is left out, so that the rest matches any table that it may mean."""
        known = itertools.takewhile(lambda part: isinstance(part, str) and part, (identifier, schema, database))
        if not (parts := tuple(known)[::-1]):
            raise UnrenderableError("chooses a table as it runs")
        return DbtRelation(parts)

    def render(self) -> str:
        return quoted(self.parts)

    def include(self, **_parts: bool) -> "DbtRelation":
        return self

    def __repr__(self) -> str:
        return self.render()

    quote = include


@dataclass(frozen=True)
class DbtColumn:
    """Its tests of type are those of dbt's base adapter, with the type names of the catalog."""

    name: str
    dtype: str

    column = property(lambda self: self.name)
    data_type = property(lambda self: self.dtype)
    quoted = property(lambda self: quoted((self.name,)))

    def is_string(self) -> bool:
        return self._is(r"text|string|(var)?char(acter)?( varying)?")

    def is_integer(self) -> bool:
        return self._is(r"u?(tiny|small|big|huge)?int(eger|\d)?|(small|big)?serial\d?")

    def is_float(self) -> bool:
        return self._is(r"real|float\d?|double( precision)?")

    def is_numeric(self) -> bool:
        return self._is(r"numeric|decimal|number")

    def is_number(self) -> bool:
        return self.is_integer() or self.is_float() or self.is_numeric()

    def _is(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self.dtype.partition("(")[0].lower()))


class ColumnList(Sequence[DbtColumn]):
    """Read only when it is used, as some macros that are handed one are replaced by SQL that does not need it."""

    def __init__(self, read: Callable[[], Mapping[str, str]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[DbtColumn]:
        return itertools.starmap(DbtColumn, self._read().items())

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __len__(self) -> int:
        return len(self._read())


def _lenient(convert: Callable[..., Any]) -> Callable[..., Any]:
    def converted(value: Any, default: Any = None, **options: Any) -> Any:
        with suppress(TypeError, ValueError, yaml.YAMLError):
            return convert(value, **options)
        return default

    return converted


def _return(value: Any) -> NoReturn:
    raise Return(value)


def refuse_to_compile(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise CompilerError


def _try(_message: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _added(one: Mapping[str, Iterable[str]], other: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """The items of each list that the other dictionary lacks, in any letter case."""
    theirs = {key.casefold(): {item.casefold() for item in items} for key, items in other.items()}
    left = {key: [i for i in items if i.casefold() not in theirs.get(key.casefold(), ())] for key, items in one.items()}
    return {key: items for key, items in left.items() if items}


MODULES = {
    "re": SimpleNamespace(**{name: getattr(re, name) for name in (*_RE, *_RE_FLAGS)}),
    "itertools": SimpleNamespace(**{name: getattr(itertools, name) for name in _ITERTOOLS}),
}
FUNCTIONS: dict[str, Any] = {
    "api": SimpleNamespace(
        Column=SimpleNamespace(
            create=DbtColumn,
            translate_type=str,
            numeric_type="{}({}, {})".format,
            string_type="character varying({})".format,
        ),
        Relation=SimpleNamespace(create=DbtRelation.create),
    ),
    "diff_of_two_dicts": _added,
    "execute": True,
    "fromjson": _lenient(json.loads),
    "fromyaml": _lenient(yaml.safe_load),
    "local_md5": lambda text: md5(text.encode(), usedforsecurity=False).hexdigest(),
    "return": _return,
    "set": _lenient(set),
    "set_strict": set,
    "tojson": _lenient(json.dumps),
    "toyaml": _lenient(lambda value, sort_keys=False: yaml.safe_dump(value, sort_keys=sort_keys)),
    "try_or_compiler_error": _try,
    "zip": lambda *lists, default=None: zip(*lists, strict=False),
    "zip_strict": zip,
}
GRAPH_PARTS = ("exposures", "groups", "metrics", "nodes", "saved_queries", "semantic_models", "sources")
KNOWN_TO_THE_RUN = (
    *("dbt_metadata_envs", "dbt_version", "defer_relation", "flags", "invocation_args_dict", "invocation_id"),
    *("run_started_at", "selected_resources", "thread_id"),
)
