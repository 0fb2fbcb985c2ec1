"""What all dialects share: the text of a row, which hashes alike on every engine.

The text has to be sound: different values never give the same text. It need not be perfect. Rows whose checksums
differ are fetched and judged on their values, so equal values that are written differently only cost a fetch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import sqlglot
from sqlglot import exp

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.datatypes import DataType, Family, Field, Form, Kind, common
from sentinel_dagster.errors import SentinelError

DAY = 86_400_000_000
"""In microseconds."""


@dataclass(frozen=True)
class Term:
    """One side of a compared column."""

    sql: str
    type: DataType
    form: Form


def numbers(values: Iterable[int]) -> str:
    return ",".join(str(int(value)) for value in values)


def without_trailing_zeros(text: str) -> str:
    """Of a number that has a point."""
    return f"RTRIM(CAST(RTRIM({text}, '0') AS VARCHAR), '.')"


@lru_cache(maxsize=1024)
def _type_name(name: str, dialect: str) -> str:
    """As a cast spells it, which may not be as a column's definition does."""
    return exp.cast(exp.null(), name).sql(dialect).removeprefix("CAST(NULL AS ").removesuffix(")")


class Dialect(ABC):
    """Writes an engine's SQL. Every method takes and gives SQL, and none reaches the engine.

    Quoting, letter case, casts and concatenation come from sqlglot, by `name`. A server's dialect is best started
    from `ServerDialect`. Tables that the workspace reads use `WORKSPACE`.
    """

    name: str
    """As sqlglot knows it."""
    fence = ""
    """Ends a subquery whose expressions must not be computed again for each use."""
    most_keys = 1_000_000
    """How many numbers `among` may be given."""
    has_grouping_sets = True
    has_float_bits = False
    has_md5 = True
    """Where either side of a pair lacks it, both use `sha256`."""
    json_keys_by_length = False
    """Whether the engine writes JSON's keys shortest first, rather than in alphabetical order."""
    json_digits = 17
    """The significant digits with which it writes a double within JSON. 17 lose nothing."""

    @abstractmethod
    def text(self, term: Term) -> str:
        """The value as portable text, or NULL."""

    @abstractmethod
    def md5(self, text: str) -> str:
        """The last 60 bits of the text's MD5, as a number."""

    @abstractmethod
    def export(self, term: Term) -> str:
        """The value as it leaves the engine."""

    @abstractmethod
    def landed(self, term: Term) -> str:
        """The workspace's SQL that turns an exported value into its form's type."""

    def sha256(self, text: str) -> str:
        """As `md5`."""
        raise SentinelError(
            f"One side has no MD5, and the engine for {self.name} has no other hash. In MySQL, run: "
            "INSTALL COMPONENT 'file://component_classic_hashing'"
        )

    def native_hash(self, terms: Sequence[Term]) -> str:
        """A number that is not negative, from the engine's own hash. For tables that have a `hash_family`."""
        raise NotImplementedError

    def float_bits(self, double: str) -> str:
        """Its 64 bits in lower-case hexadecimal, with -0 as 0. For a dialect that `has_float_bits`."""
        raise NotImplementedError

    def among(self, number: str, wanted: Iterable[int]) -> str:
        """A condition that stays fast for many thousand numbers."""
        return f"{number} IN ({numbers(wanted)})"

    def total(self, whole_number: str) -> str:
        """An exact sum, though it passes 64 bits."""
        return f"SUM({whole_number})"

    def folded(self, name: str) -> str:
        """What an unquoted name stands for."""
        return sqlglot.Dialect.get_or_raise(self.name).normalize_identifier(exp.to_identifier(name, False)).name

    def quote(self, *names: str) -> str:
        """One name, or the parts of a qualified one."""
        return ".".join(exp.to_identifier(name, quoted=True).sql(self.name) for name in names)

    def field(self, name: str, data_type: DataType) -> Field:
        return Field(name, data_type, self.quote(name))

    def table_name(self, connection: str, *parts: str) -> TableName:
        """With quotes around the parts that an engine whose names have a case would not find without them."""
        return TableName(connection, parts, tuple("." in part or part != self.folded(part) for part in parts))

    def cast(self, value: str, standard_type: str) -> str:
        return f"CAST({value} AS {_type_name(standard_type, self.name)})"

    def concat(self, *texts: str) -> str:
        """NULL if any of them is."""
        parts: list[exp.Expr] = [exp.Var(this=text) for text in texts]
        return reduce(lambda left, right: exp.DPipe(this=left, expression=right), parts).sql(self.name)

    def digest(self, value: str) -> str:
        """The SHA-256 of its text in hexadecimal, which is all that a query may see of a protected column."""
        return f"SHA2({self.cast(value, 'VARCHAR')}, 256)"

    def join(self, texts: Sequence[str]) -> str:
        """Texts that are not NULL, with commas between them."""
        if len(texts) <= 50:
            return f"CONCAT_WS(',', {', '.join(texts)})"
        # Some engines take 100 arguments at most.
        return self.join([self.join(texts[start : start + 50]) for start in range(0, len(texts), 50)])

    def escaped(self, text: str) -> str:
        """Text that can't be taken for NULL, or for two columns."""
        return self.concat("'='", f"REPLACE(REPLACE({text}, '%', '%%'), ',', '%.')")

    def row_text(self, terms: Sequence[Term]) -> str:
        free = (Family.TEXT, Family.NESTED)
        texts = [self.escaped(self.text(term)) if term.type.family in free else self.text(term) for term in terms]
        return self.join(["'row'", *(f"COALESCE({text}, '~')" for text in texts)])

    def row_hash(self, fields: Sequence[Field]) -> str:
        """Of whole rows, for two tables of this engine that have the same types. The columns' order does not count."""
        ordered = sorted(fields, key=lambda field: field.name)
        return self.md5(self.row_text([Term(f.sql, f.type, Form(common(f.type, f.type))) for f in ordered]))

    def identity(self, term: Term) -> str:
        """What to group by, so that equal values fall together."""
        return term.sql if term.form.type.kind is Kind.INTEGER else self.text(term)

    def number(self, field: Field) -> str:
        """A column of numbers or booleans, as it compares with a literal number."""
        return self.cast(field.sql, "INT") if field.type.kind is Kind.BOOLEAN else field.sql

    def float_text(self, double: str) -> str:
        special = {"'0'": "0", "'NaN'": "nan", "'inf'": "inf", "'-inf'": "-inf"}
        cases = " ".join(f"WHEN {double} = {self.cast(x, 'DOUBLE')} THEN '{text}'" for x, text in special.items())
        return f"CASE {cases} ELSE {self.finite_float_text(double)} END"

    def finite_float_text(self, double: str) -> str:
        """A float's exact mantissa and exponent. No two engines print floats alike, and not all have a bit cast."""
        one, two = (self.cast(number, "DOUBLE") for number in ("1.4426950408889634", "2"))
        exponent = f"LEAST(GREATEST(FLOOR(LN(NULLIF(ABS({double}), 0)) * {one} + 0.5), -1021), 1023)"
        mantissa = f"{double} / POWER({two}, {exponent}) * 9007199254740992"
        digits, power = (self.cast(self.cast(number, "BIGINT"), "VARCHAR") for number in (mantissa, exponent))
        return self.concat(digits, "'p'", power)

    def correlation(self, number: str, time: str) -> str:
        """An aggregate."""
        return f"CORR({number}, EXTRACT(EPOCH FROM {time}))"

    def ticks(self, microseconds: str, form: Form) -> str:
        """As text, cut down to the form's unit. MOD keeps the sign, and times before 1970 are cut down too."""
        if form.tick > 1:
            microseconds = f"{microseconds} - MOD(MOD({microseconds}, {form.tick}) + {form.tick}, {form.tick})"
        return self.cast(microseconds, "VARCHAR")
