"""The small values of sentinel.yaml, read as people write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, PlainValidator, ValidationInfo, model_validator

from sentinel_dagster.errors import SentinelError, suggest

_SECONDS: dict[str, float] = {
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], 604800),
}
_SPAN = r"(\d+(?:\.\d+)?|\.\d+) ?([a-z]+)(?:,? and |, ?| )?"
_CLOCK = r"(?<![\d:.])(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$"
_ISO_DURATION = r"p((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?"
_NAME_PART = r"""\s*+("(?:[^"]|"")++"|\u201c[^\u201d]+\u201d|`[^`]+`|\[[^\]]+\]|'[^']+'|[^."\u201c`\['][^."]*+)\s*+"""


class BadOptionError(ValueError):
    """A problem with something inside the section being read. `path` leads to it, for the line number."""

    def __init__(self, message: str, *path: str) -> None:
        super().__init__(message)
        self.path = path


def refuse_misspelt(given: Iterable[str], known: Iterable[str]) -> None:
    """Where other options go on to a driver, `Catalog-Type` would go with them and be ignored."""
    meant = {name.replace("_", ""): name for name in known}
    for option in given:
        if (name := meant.get(re.sub(r"[\s_-]", "", option.lower()), option)) != option:
            raise BadOptionError(f'has no option "{option}". Did you mean "{name}"?', option)


class Section(BaseModel):
    """A mapping in sentinel.yaml. An option left empty takes its default."""

    model_config = pydantic.ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_options(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if cls.model_config.get("extra") == "allow":
            refuse_misspelt(given, known)
        elif unknown := [option for option in given if option not in known]:
            raise BadOptionError(f'has no option "{unknown[0]}". {suggest(unknown[0], known)}', unknown[0])
        return {option: value for option, value in given.items() if value is not None}


def _name_part(written: str) -> tuple[str, bool]:
    if written[0] in '"\u201c':
        return written[1:-1].replace('""', '"'), True
    if written[0] in "`['":
        # Where people write these, they don't fix the letter case. Only a name that can't stand bare stays quoted.
        return written[1:-1], not re.fullmatch(r"[\w$-]+( [\w$-]+)*", written[1:-1])
    return written, False


@dataclass(frozen=True)
class TableName:
    """A connection, then the table's name there."""

    connection: str
    parts: tuple[str, ...]
    quoted: tuple[bool, ...]
    """For each part, whether it is in double quotes, which fix its letter case."""

    @classmethod
    def parse(cls, text: Any) -> "TableName":
        if not isinstance(text, str) or not re.fullmatch(rf"{_NAME_PART}(?:\.{_NAME_PART})+", text):
            raise ValueError("must be a connection, then the table's name there, such as lake.sales.orders.")
        names, quoted = zip(*(_name_part(part.strip()) for part in re.findall(_NAME_PART, text)), strict=True)
        return cls(names[0], names[1:], quoted[1:])

    def is_beside(self, other: "TableName") -> bool:
        """Whether they are in one schema, as far as both names say. Either may leave out leading parts."""
        pairs = zip(self.parts[-2::-1], other.parts[-2::-1], strict=False)
        return self.connection == other.connection and all(one.lower() == two.lower() for one, two in pairs)

    def is_same(self, other: "TableName") -> bool:
        return self.is_beside(other) and self.parts[-1].lower() == other.parts[-1].lower()

    @property
    def is_pattern(self) -> bool:
        return "*" in self.parts[-1] and not self.quoted[-1]

    def __str__(self) -> str:
        pairs = zip(self.parts, self.quoted, strict=True)
        return ".".join([self.connection, *('"' + p.replace('"', '""') + '"' if q else p for p, q in pairs)])


@dataclass(frozen=True)
class Allowance:
    """An amount (`10`), or a share of something (`0.1%`, kept as 0.001)."""

    amount: Decimal
    relative: bool = False

    @classmethod
    def parse(cls, given: Any) -> "Allowance":
        text = str(given).strip()
        try:
            amount = Decimal(text.removesuffix("%"))
            if amount.is_finite() and amount >= 0:
                return cls(amount / 100, relative=True) if text.endswith("%") else cls(amount)
        except ArithmeticError:
            pass
        raise ValueError(f'must be a number of zero or more, such as 0.5 or 0.1%, not "{text[:40]}".')

    def of(self, whole: int) -> Decimal:
        return self.amount * whole if self.relative else self.amount


def parse_duration(given: Any) -> timedelta:
    written = " ".join(str(given).split())
    if written == "0":
        return timedelta(0)
    if re.fullmatch(r"[\d.]+ ?M", written):
        raise ValueError(f'could be minutes or months. Write "{written[:-1][:40]}min", or give it in days.')
    text = re.sub(_CLOCK, r"\1h\2m\3s", written.lower()) if len(written) <= 100 else ""
    if iso := re.fullmatch(_ISO_DURATION, text):
        text = iso.expand(r"\1\2")
    spans = re.findall(_SPAN, text)
    if not re.fullmatch(f"(?:{_SPAN})+", text) or any(unit not in _SECONDS for _, unit in spans):
        hint = " Months and years vary in length, so give days." if re.search(r"\d ?(mo|y)|^p[^t]*m", text) else ""
        raise ValueError(
            f'must be a length of time with its unit, such as 90s, 15m, 1h 30m or 2d, not "{written[:40]}".{hint}'
        )
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in spans)
    if seconds > 100 * 365 * 86400:
        raise ValueError("must be under 100 years.")
    return timedelta(seconds=seconds)


def duration_argument(name: str, given: str) -> timedelta:
    """For a command's option or a tool's argument, which the error names."""
    try:
        return parse_duration(given)
    except ValueError as error:
        raise SentinelError(f"{name} {error}") from None


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    root: Path = (info.context or {}).get("root", Path.cwd())
    try:
        return root / path.expanduser()
    except RuntimeError:
        raise ValueError("starts with ~, but names no home folder. Write ~/ for your own.") from None


def _listed(names: Any) -> Any:
    if not isinstance(names, str):
        return names
    # A URN's commas, and those of a quoted table name, are its own.
    if "," not in names or re.search(r'[("]', names):
        return [names]
    return [name.strip() for name in names.split(",") if name.strip()]


AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Amount = Annotated[Allowance, PlainValidator(Allowance.parse)]
Duration = Annotated[timedelta, PlainValidator(parse_duration)]
LocalPath = Annotated[Path, AfterValidator(_beside_the_file)]
OneOrMore = BeforeValidator(_listed)
Names = Annotated[tuple[str, ...], OneOrMore]
Table = Annotated[TableName, PlainValidator(TableName.parse)]
