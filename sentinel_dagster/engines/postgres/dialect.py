"""Postgres 14 or later."""

from collections.abc import Iterable, Sequence

from sentinel_dagster.engines.datatypes import DataType, Family, Field, Kind
from sentinel_dagster.engines.dialect import DAY, Term, numbers
from sentinel_dagster.engines.postgres.hashing import native_hash
from sentinel_dagster.engines.server_dialect import ServerDialect

# Spaces and the trailing zeros of numbers. Strings are matched too, so that they are kept whole.
_JSON_PADDING = r'("(?:[^"\\]|\\.)*")| |\.0+\M|(\.[0-9]*[1-9])0+\M'

# `json` takes what `jsonb` may not: the character 0, half a surrogate pair, a number beyond numeric's range.
_ONLY_JSON = r"\\u(0000|[dD][89a-fA-F])|[0-9][eE][+-]?[0-9]{4}|[0-9]{255}"


class PostgresDialect(ServerDialect):
    name = "postgres"
    fence = " OFFSET 0"
    json_keys_by_length = True
    has_float_bits = True

    def plain(self, term: Term) -> str:
        sql, have = term.sql, term.type
        microseconds = f"CAST(EXTRACT(epoch FROM {sql}) * 1000000 AS BIGINT)"
        match have.family:
            case Family.NUMBER if have.kind is Kind.NUMERIC:
                return f"CAST(trim_scale(CAST({sql} AS NUMERIC)) AS TEXT)"
            case Family.TEXT if have.kind is not Kind.TEXT:
                # concat() prints a value as clients see it. A cast would drop the padding of a char(n).
                return f'(CASE WHEN num_nulls({sql}) = 0 THEN concat({sql}) END COLLATE "C")'
            case Family.TEXT:
                return f'(CAST({sql} AS TEXT) COLLATE "C")'
            case Family.TIME:
                # From 1970, the last years' microseconds pass 64 bits, and Postgres would round them.
                start = "TIMESTAMPTZ '2000-01-01 00:00+00'" if have.kind is Kind.INSTANT else "TIMESTAMP '2000-01-01'"
                late = f"trunc(EXTRACT(epoch FROM {sql} - {start}) * 1000000) + {10_957 * DAY}"
                early = f"trunc(EXTRACT(epoch FROM {sql}) * 1000000)"
                wide = early if have.kind is Kind.DATE else late
                usual = self.ticks(microseconds, term.form)
                finite = f"CASE WHEN {sql} < '290000-01-01' THEN {usual} ELSE {self.ticks(wide, term.form)} END"
                # EXTRACT gives a numeric, which is slow. A float has every microsecond below 2**51.
                quick = f"CAST(date_part('epoch', {sql}) * 1000000 AS BIGINT)"
                quick = f"CAST({sql} - DATE '1970-01-01' AS BIGINT) * {DAY}" if have.kind is Kind.DATE else quick
                recent = f"WHEN {sql} BETWEEN '1900-01-01' AND '2041-01-01' THEN {self.ticks(quick, term.form)}"
                return f"CASE {recent} WHEN isfinite({sql}) THEN {finite} ELSE CAST({sql} AS TEXT) END"
            case Family.TIME_OF_DAY if have.kind is Kind.ZONED_TIME:
                return self.ticks(f"(({microseconds} + {DAY}) % {DAY})", term.form)
            case Family.TIME_OF_DAY:
                return self.ticks(microseconds, term.form)
            case Family.BINARY:
                return f"encode({sql}, 'hex')"
            case Family.NESTED:
                return _json(sql, have)
        return f"CAST({sql} AS TEXT)"

    def number(self, field: Field) -> str:
        return f"CAST({field.sql} AS NUMERIC)" if field.type.name == "money" else super().number(field)

    def single(self, double: str) -> str:
        return f"CAST(CAST({double} AS REAL) AS DOUBLE PRECISION)"

    def exact_float(self, sql: str) -> str:
        return f"CAST({sql} AS TEXT)"

    def float_bits(self, double: str) -> str:
        return f"encode(float8send({double} + 0), 'hex')"

    def native_hash(self, terms: Sequence[Term]) -> str:
        return native_hash(self, terms)

    def md5(self, text: str) -> str:
        return f"CAST(CAST('x' || substr(md5(convert_to({text}, 'UTF8')), 18) AS BIT(60)) AS BIGINT)"

    def sha256(self, text: str) -> str:
        return f"CAST(CAST('x' || substr({self.digest(text)}, 50) AS BIT(60)) AS BIGINT)"

    def row_hash(self, fields: Sequence[Field]) -> str:
        columns = ", ".join(field.sql for field in sorted(fields, key=lambda field: field.name))
        return self.md5(f"CAST(ROW({columns}) AS TEXT)")

    def digest(self, value: str) -> str:
        return f"encode(sha256(convert_to(CAST({value} AS TEXT), 'UTF8')), 'hex')"

    def among(self, number: str, wanted: Iterable[int]) -> str:
        return f"{number} = ANY(CAST('{{{numbers(wanted)}}}' AS BIGINT[]))"


def _json(sql: str, have: DataType) -> str:
    if have.kind is Kind.LIST and have.element.name == "money":
        sql = f"CAST({sql} AS NUMERIC[])"
    ordered = rf"regexp_replace(CAST(to_jsonb({sql}) AS TEXT), '{_JSON_PADDING}', '\1\2', 'g')"
    if have.name == "jsonb" or not have.holds(Kind.JSON):
        return ordered
    written = f"CAST(to_json({sql}) AS TEXT)"
    return f"CASE WHEN {written} ~ '{_ONLY_JSON}' THEN {written} ELSE {ordered} END"


POSTGRES = PostgresDialect()
