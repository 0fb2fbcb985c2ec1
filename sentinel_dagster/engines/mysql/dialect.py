"""MySQL and MariaDB. Text is handled as its UTF-8 bytes, so that no collation takes two values for one."""

from dataclasses import dataclass, replace

from sentinel_dagster.engines.datatypes import FLOATS, Family, Field, Kind
from sentinel_dagster.engines.dialect import DAY, Term
from sentinel_dagster.engines.server_dialect import ServerDialect

# Strings are matched too, so that they are kept whole.
_JSON_PADDING = r'("(?:[^"\\\\]++|\\\\.)*+")| '
_BEFORE_ANY_DATE = -(10**18)
"""In microseconds. Dates that no calendar has, such as 2020-00-15, count from here, so that each equals only itself."""


@dataclass(frozen=True)
class MySQLDialect(ServerDialect):
    is_mariadb: bool = False
    zero_dates_are_null: bool = True
    has_md5: bool = True

    name = "mysql"
    fence = f" LIMIT {2**64 - 1}"
    has_grouping_sets = False
    json_keys_by_length = True
    most_keys = 50_000

    def plain(self, term: Term) -> str:
        sql, have = term.sql, term.type
        match have.family:
            case Family.NUMBER:
                digits = f"CAST({sql} + 0 AS CHAR)"  # Without the zeros of ZEROFILL, and a BIT as a number.
                return f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {digits}))" if have.scale else digits
            case Family.TIME:
                return self.ticks(self._since_1970(sql), term.form)
            case Family.TIME_OF_DAY:
                return self.ticks(f"(IF({sql} < TIME '00:00:00', -1, 1) * {_of_day(sql)})", term.form)
            case Family.BINARY:
                return f"LOWER(HEX({sql}))"
            case Family.NESTED if self.is_mariadb:
                return _bytes(f"COALESCE(JSON_COMPACT({sql}), {sql})")
            case Family.NESTED:
                return _bytes(f"REGEXP_REPLACE(CAST({sql} AS CHAR), '{_JSON_PADDING}', '$1')")
        return _bytes(sql if have.kind is Kind.TEXT else f"CONCAT({sql})")

    def _since_1970(self, sql: str) -> str:
        year, month, day = (f"CAST({part}({sql}) AS SIGNED)" for part in ("YEAR", "MONTH", "DAYOFMONTH"))
        counted = f"(({year} * 13 + {month}) * 32 + {day}) * {DAY} + {_of_day(f'CAST({sql} AS TIME(6))')}"
        is_real = f"{year} > 0 AND {month} > 0 AND {day} BETWEEN 1 AND DAYOFMONTH(LAST_DAY({sql}))"
        other = f"NULLIF({counted}, 0)" if self.zero_dates_are_null else counted
        return f"IF({is_real}, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {sql}), {_BEFORE_ANY_DATE} + {other})"

    def text(self, term: Term) -> str:
        if term.form.type.kind is Kind.TEXT and term.form.trim:
            return f"RTRIM({super().text(replace(term, form=replace(term.form, trim=False)))})"
        return super().text(term)

    def identity(self, term: Term) -> str:
        # Sorting goes by the first 1,024 bytes.
        is_long = term.type.family in (Family.TEXT, Family.NESTED, Family.BINARY)
        return f"SHA2({self.text(term)}, 256)" if is_long else super().identity(term)

    def export(self, term: Term) -> str:
        exported = super().export(term)
        return exported if term.type.kind in FLOATS else f"CONVERT({exported} USING utf8mb4)"

    def number(self, field: Field) -> str:
        """Beside a YEAR, 50 would stand for 2050."""
        return f"({field.sql} + 0)"

    def single(self, double: str) -> str:
        return f"CAST(CAST({double} AS FLOAT) AS DOUBLE)"

    def exact_float(self, sql: str) -> str:
        return f"CAST({sql} AS DOUBLE)"

    def md5(self, text: str) -> str:
        return f"CAST(CONV(SUBSTR(MD5({text}), 18), 16, 10) AS SIGNED)" if self.has_md5 else self.sha256(text)

    def sha256(self, text: str) -> str:
        return f"CAST(CONV(SUBSTR(SHA2({text}, 256), 50), 16, 10) AS SIGNED)"

    def float_text(self, double: str) -> str:
        """It has no NaN and no infinity."""
        return f"IF({double} = 0, '0', {self.finite_float_text(double)})"

    def correlation(self, number: str, time: str) -> str:
        seconds = f"(TO_SECONDS({time}) * 1e0)"
        covariance = f"AVG({number} * {seconds}) - AVG({number} * 1e0) * AVG({seconds})"
        return f"({covariance}) / NULLIF(STDDEV_POP({number}) * STDDEV_POP({seconds}), 0)"


def _bytes(text: str) -> str:
    return f"CAST(CONVERT({text} USING utf8mb4) AS BINARY)"


def _of_day(time: str) -> str:
    return (
        f"CAST((HOUR({time}) * 3600 + MINUTE({time}) * 60 + SECOND({time})) * 1000000 + MICROSECOND({time}) AS SIGNED)"
    )
