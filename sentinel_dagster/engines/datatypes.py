"""Column types in terms that all engines share, and the form in which two of them are compared."""

from dataclasses import dataclass, field
from enum import StrEnum


class Family(StrEnum):
    NUMBER = "number"
    TEXT = "text"
    BOOLEAN = "boolean"
    TIME = "time"
    TIME_OF_DAY = "time of day"
    BINARY = "binary"
    NESTED = "nested"


class Kind(StrEnum):
    INTEGER = "integer"
    """Fits 64 signed bits."""
    DECIMAL = "decimal"
    NUMERIC = "numeric"
    """An exact number that may need more than 38 digits, or a float that is compared with a long integer."""
    FLOAT = "float"
    DOUBLE = "double"
    TEXT = "text"
    PRINTED = "printed"
    """Compared as the text that its engine prints: a UUID, an enum, a network address."""
    INTERVAL = "interval"
    BOOLEAN = "boolean"
    DATE = "date"
    TIMESTAMP = "timestamp"
    INSTANT = "instant"
    TIME = "time"
    ZONED_TIME = "zoned time"
    BINARY = "binary"
    LIST = "list"
    STRUCT = "struct"
    MAP = "map"
    JSON = "json"


_FAMILIES = {
    **dict.fromkeys([Kind.INTEGER, Kind.DECIMAL, Kind.NUMERIC, Kind.FLOAT, Kind.DOUBLE], Family.NUMBER),
    **dict.fromkeys([Kind.TEXT, Kind.PRINTED, Kind.INTERVAL], Family.TEXT),
    **dict.fromkeys([Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT], Family.TIME),
    **dict.fromkeys([Kind.TIME, Kind.ZONED_TIME], Family.TIME_OF_DAY),
    **dict.fromkeys([Kind.LIST, Kind.STRUCT, Kind.MAP, Kind.JSON], Family.NESTED),
    Kind.BOOLEAN: Family.BOOLEAN,
    Kind.BINARY: Family.BINARY,
}


@dataclass(frozen=True)
class DataType:
    kind: Kind
    precision: int = 0
    scale: int = 0
    """Digits after the point. 9 marks a time with nanoseconds."""
    children: tuple[tuple[str, "DataType"], ...] = ()
    """A list's element, a map's key and value, or a struct's fields."""
    name: str = field(default="", compare=False, repr=False)
    """As its engine spells it."""
    has_exponent: bool = field(default=False, repr=False)
    """Whether it is an exact number that its engine may print as 1.5e40."""
    may_be_boolean: bool = field(default=False, repr=False)
    """Whether it is an integer that its engine uses for booleans. A boolean is compared with it as 0 or 1."""

    @property
    def family(self) -> Family:
        return _FAMILIES[self.kind]

    @property
    def is_whole(self) -> bool:
        """Whether it is an integer type, as NUMBER(38, 0) is. A NUMERIC is one only if it is given a precision."""
        is_exact = self.kind in (Kind.DECIMAL, Kind.NUMERIC)
        return self.kind is Kind.INTEGER or (is_exact and self.precision > 0 and self.scale == 0)

    @property
    def element(self) -> "DataType":
        """What a list or a map holds."""
        return self.children[-1][1]

    def child(self, name: str) -> "DataType | None":
        return self.element if self.kind in (Kind.LIST, Kind.MAP) else dict(self.children).get(name)

    def holds(self, kind: Kind) -> bool:
        return self.kind is kind or any(child.holds(kind) for _, child in self.children)


JSON = DataType(Kind.JSON)
FLOATS = (Kind.FLOAT, Kind.DOUBLE)
_DIGITS_IN_A_DOUBLE = 15


@dataclass(frozen=True)
class Field:
    name: str
    type: DataType
    sql: str
    """How a query names it."""
    unreadable: str = field(default="", repr=False)
    """Why its values can't be read, if they can't. `Table.relation` may then leave it out."""


@dataclass(frozen=True)
class Form:
    """The type that both sides of a column are brought to, and the differences that don't count."""

    type: DataType
    trim: bool = False
    tick: int = 1
    """The microseconds in the finest unit of time that counts."""
    keys_by_length: bool = False
    """Write JSON's keys shortest first, rather than in alphabetical order."""
    json_digits: int = 17
    """The significant digits that count in a nested double."""
    float_bits: bool = False
    """Write a float as its bits, which is faster where both engines can."""
    has_one_scale: bool = False
    """Whether both sides are decimals with the same digits after the point, which then print alike as they are."""


def are_comparable(one: DataType, other: DataType) -> bool:
    """Loaders store JSON as text, so that is the one pair from two families."""
    return one.family is other.family or {one.kind, other.kind} == {Kind.JSON, Kind.TEXT}


def common(one: DataType, other: DataType) -> DataType:
    """The type in which values of two comparable types are compared."""
    kinds = {one.kind, other.kind}
    if {one.family, other.family} == {Family.NESTED, Family.TEXT}:
        return JSON
    match one.family:
        case Family.NUMBER:
            return _common_number(one, other)
        case Family.TEXT:
            return DataType(Kind.INTERVAL if kinds == {Kind.INTERVAL} else Kind.TEXT)
        case Family.TIME:
            return DataType(one.kind if len(kinds) == 1 else Kind.TIMESTAMP)
        case Family.TIME_OF_DAY:
            return DataType(Kind.TIME)
        case Family.NESTED:
            return _common_shape(one, other)
        case Family.BOOLEAN | Family.BINARY:
            return DataType(one.kind)


def _common_number(one: DataType, other: DataType) -> DataType:
    kinds = {one.kind, other.kind}
    if kinds.intersection(FLOATS) and (whole := next((side for side in (one, other) if side.is_whole), None)):
        # An integer is never rounded: an id that a float has turned into another one has changed.
        return DataType(Kind.DOUBLE if 0 < whole.precision <= _DIGITS_IN_A_DOUBLE else Kind.NUMERIC)
    for kind in (Kind.FLOAT, Kind.DOUBLE, Kind.NUMERIC):
        if kind in kinds:
            return DataType(kind)
    if kinds == {Kind.INTEGER}:
        return DataType(Kind.INTEGER, 19)
    scale = max(one.scale, other.scale)
    precision = scale + max(one.precision - one.scale, other.precision - other.scale)
    return DataType(Kind.DECIMAL, precision, scale) if precision <= 38 else DataType(Kind.NUMERIC)


def _common_shape(one: DataType, other: DataType) -> DataType:
    """Nested values are compared as JSON. Their common shape says how each leaf is written."""
    one, other = sorted((one, other), key=lambda side: (side.kind is not Kind.STRUCT, side.kind is Kind.JSON))
    if one.kind is Kind.JSON or (other.kind is not Kind.JSON and (one.kind is Kind.LIST) != (other.kind is Kind.LIST)):
        return JSON
    children = []
    for position, (name, child) in enumerate(one.children):
        is_key = one.kind is Kind.MAP and position == 0
        match = (other.children[0][1] if other.children else None) if is_key else other.child(name)
        children.append((name, common(child, match if match and match.family is child.family else child)))
    return DataType(one.kind, children=tuple(children))
