"""What all dialects share: the text of a row, which hashes alike on every engine.

The text has to be sound: different values never give the same text. It need not be perfect. Rows whose checksums
differ are fetched and judged on their values, so equal values that are written differently only cost a fetch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sentinel_dagster.engines.datatypes import DataType, Family, Form, Kind


@dataclass(frozen=True)
class Term:
    """One side of a compared column."""

    sql: str
    type: DataType
    form: Form


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """For DuckDB and Postgres, where a backslash is no escape."""
    return "'" + text.replace("'", "''") + "'"


def numbers(values: Iterable[int]) -> str:
    return ",".join(str(int(value)) for value in values)


def without_trailing_zeros(text: str) -> str:
    """Of a number that has a point."""
    return f"RTRIM(CAST(RTRIM({text}, '0') AS VARCHAR), '.')"


class Dialect(ABC):
    name: str
    """As sqlglot knows it."""
    fence = ""
    """Ends a subquery whose expressions must not be computed again for each use."""
    most_keys = 1_000_000
    """How many numbers `among` may be given."""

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
        """DuckDB's SQL that turns an exported value into its form's type."""

    @abstractmethod
    def among(self, number: str, wanted: Iterable[int]) -> str:
        """A condition that stays fast for many thousand numbers."""

    def total(self, whole_number: str) -> str:
        return f"SUM({whole_number})"

    def folded(self, name: str) -> str:
        """What an unquoted name stands for."""
        return name.lower()

    def join(self, texts: Sequence[str]) -> str:
        """Texts that are not NULL, with commas between them."""
        if len(texts) <= 50:
            return f"CONCAT_WS(',', {', '.join(texts)})"
        # Postgres takes 100 arguments at most.
        return self.join([self.join(texts[start : start + 50]) for start in range(0, len(texts), 50)])

    def escaped(self, text: str) -> str:
        """Text that can't be taken for NULL, or for two columns."""
        return f"'=' || REPLACE(REPLACE({text}, '%', '%%'), ',', '%.')"

    def portable_hash(self, terms: Sequence[Term]) -> str:
        return self.md5(self.row_text(terms))

    def row_text(self, terms: Sequence[Term]) -> str:
        free = (Family.TEXT, Family.NESTED)
        texts = [self.escaped(self.text(term)) if term.type.family in free else self.text(term) for term in terms]
        return self.join(["'row'", *(f"COALESCE({text}, '~')" for text in texts)])

    def identity(self, term: Term) -> str:
        """What to group by, so that equal values fall together."""
        return term.sql if term.form.type.kind is Kind.INTEGER else self.text(term)

    def float_text(self, double: str, double_type: str) -> str:
        """A float's exact mantissa and exponent. No two engines print floats alike, and Snowflake has no bit cast."""
        one, two = (f"CAST({number} AS {double_type})" for number in ("1.4426950408889634", "2"))
        exponent = f"LEAST(GREATEST(FLOOR(LN(NULLIF(ABS({double}), 0)) * {one} + 0.5), -1021), 1023)"
        mantissa = f"CAST({double} / POWER({two}, {exponent}) * 9007199254740992 AS BIGINT)"
        special = {"0": "0", "NaN": "nan", "inf": "inf", "-inf": "-inf"}
        cases = " ".join(f"WHEN {double} = CAST('{x}' AS {double_type}) THEN '{text}'" for x, text in special.items())
        return (
            f"CASE {cases} ELSE CAST({mantissa} AS VARCHAR) || 'p' || CAST(CAST({exponent} AS BIGINT) AS VARCHAR) END"
        )

    def ticks(self, microseconds: str, form: Form) -> str:
        """As text, cut down to the form's unit. MOD keeps the sign, and times before 1970 are cut down too."""
        if form.tick > 1:
            microseconds = f"{microseconds} - MOD(MOD({microseconds}, {form.tick}) + {form.tick}, {form.tick})"
        return f"CAST({microseconds} AS VARCHAR)"
