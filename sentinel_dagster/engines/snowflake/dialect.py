"""Snowflake. The manual's Snowflake page lists every function that this emits."""

from collections.abc import Iterable

from sentinel_dagster.engines.datatypes import Family, Kind
from sentinel_dagster.engines.dialect import Term, numbers, without_trailing_zeros
from sentinel_dagster.engines.server_dialect import ServerDialect

_MOST_LISTED = 50


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class SnowflakeDialect(ServerDialect):
    name = "snowflake"
    # A statement may be cut off past 1 MB.
    most_keys = 60_000
    json_digits = 16

    def total(self, whole_number: str) -> str:
        # The same to Snowflake. Without a scale, fakesnow sums in floating point.
        return f"SUM(CAST({whole_number} AS NUMBER(37, 1)))"

    def plain(self, term: Term) -> str:
        sql, have = term.sql, term.type
        match have.family:
            case Family.NUMBER if have.scale:
                return without_trailing_zeros(f"CAST(CAST({sql} AS NUMBER(38, {have.scale})) AS VARCHAR)")
            case Family.TEXT:
                # The empty specification takes a column's collation off.
                return f"COLLATE(CAST({sql} AS VARCHAR), '')"
            case Family.TIME:
                moment = f"CAST({sql} AS TIMESTAMP_NTZ)" if have.kind is Kind.DATE else sql
                return self.ticks(f"DATE_PART(EPOCH_MICROSECOND, DATE_TRUNC('MICROSECOND', {moment}))", term.form)
            case Family.TIME_OF_DAY:
                return self.ticks(f"DATEDIFF(MICROSECOND, CAST('00:00:00' AS TIME), {sql})", term.form)
            case Family.BINARY if have.name.startswith("GEO"):
                return f"LOWER(HEX_ENCODE({'ST_ASEWKB' if have.name == 'GEOMETRY' else 'ST_ASWKB'}({sql})))"
            case Family.NESTED if have.name.startswith("VECTOR"):
                return f"TO_JSON(CAST({sql} AS ARRAY))"
            case Family.BINARY:
                return f"LOWER(HEX_ENCODE({sql}))"
            case Family.NESTED:
                return f"TO_JSON(CAST({sql} AS VARIANT))"
        return f"CAST({sql} AS VARCHAR)"

    def single(self, double: str) -> str:
        # Snowflake has only doubles. This is Veltkamp's split: times 2**29 + 1, less the low part, leaves 24 bits.
        scaled = f"{double} * CAST(536870913 AS DOUBLE)"
        return f"({scaled} - ({scaled} - {double}))"

    def md5(self, text: str) -> str:
        return f"(MD5_NUMBER_LOWER64({text}) % {2**60})"

    def among(self, number: str, wanted: Iterable[int]) -> str:
        if 0 < len(wanted := list(wanted)) <= _MOST_LISTED:
            return super().among(number, wanted)  # Constants rule out micro-partitions as it is compiled.
        listed = f"TABLE(FLATTEN(INPUT => PARSE_JSON('[{numbers(wanted)}]'))) AS wanted"
        return f"{number} IN (SELECT CAST(wanted.VALUE AS BIGINT) FROM {listed})"


class EmulatorDialect(SnowflakeDialect):
    """For fakesnow, which people develop against, and which lacks MD5_NUMBER_LOWER64 and EXPLAIN."""

    def md5(self, text: str) -> str:
        return f"CAST('0x' || SUBSTR(MD5({text}), 18) AS BIGINT)"


SNOWFLAKE = SnowflakeDialect()
