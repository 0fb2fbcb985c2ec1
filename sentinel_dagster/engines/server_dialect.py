"""What servers share: values leave them as text, which the workspace reads back."""

from abc import abstractmethod
from dataclasses import replace

from sentinel_dagster.engines.datatypes import FLOATS, DataType, Family, Form, Kind
from sentinel_dagster.engines.dialect import DAY, Dialect, Term
from sentinel_dagster.engines.workspace.dialect import TOO_LATE, WORKSPACE, literal


class ServerDialect(Dialect):
    """A subclass gives `name`, `md5`, `plain` and `single`."""

    @abstractmethod
    def plain(self, term: Term) -> str:
        """As `text`, for all but floats, and with the padding that the form leaves out.

        Numbers have no trailing zeros. Times are microseconds since 1970 or midnight, through `ticks`. Booleans are
        `true` or `false`, bytes are lower-case hexadecimal, and nested values are JSON without spaces.
        """

    @abstractmethod
    def single(self, double: str) -> str:
        """A double within the normal range of a float, rounded to that width."""

    def exact_float(self, sql: str) -> str:
        """A float as it can leave the engine without loss."""
        return sql

    def text(self, term: Term) -> str:
        want = term.form.type.kind
        if want is Kind.NUMERIC and term.type.kind in FLOATS:
            double = self.cast(term.sql, "DOUBLE")
            is_whole = f"ABS({double}) <= {2**53} AND {double} = FLOOR({double})"
            digits = self.cast(self.cast(double, "BIGINT"), "VARCHAR")
            return f"CASE WHEN {is_whole} THEN {digits} ELSE {self.float_text(double)} END"
        if want not in FLOATS:
            trimmed = want is Kind.TEXT and term.form.trim
            return f"RTRIM({self.cast(self.plain(term), 'VARCHAR')}, ' ')" if trimmed else self.plain(term)
        # Through text, as parsing rounds correctly.
        double = self.cast(term.sql if term.type.kind in FLOATS else self.plain(term), "DOUBLE")
        if want is Kind.FLOAT and term.type.kind is not Kind.FLOAT:
            least, most = self.cast("'1.2e-38'", "DOUBLE"), self.cast("'3.4e38'", "DOUBLE")
            double = f"CASE WHEN ABS({double}) BETWEEN {least} AND {most} THEN {self.single(double)} ELSE {double} END"
        return self.float_bits(double) if term.form.float_bits else self.float_text(double)

    def export(self, term: Term) -> str:
        if term.type.kind in FLOATS:
            return self.exact_float(term.sql)
        return self.plain(replace(term, form=Form(term.form.type)))

    def landed(self, term: Term) -> str:
        have, want, text = term.type, term.form.type, f"CAST({term.sql} AS VARCHAR)"
        if want.kind in FLOATS or have.kind in FLOATS:
            width = have.kind if have.kind in FLOATS else want.kind
            return WORKSPACE.export(Term(f"CAST({term.sql} AS {width})", DataType(width), term.form))
        if want.family is Family.TIME:
            micros, kind = f"CAST({text} AS HUGEINT)", Kind.DATE if want.kind is Kind.DATE else Kind.TIMESTAMP
            finite = f"if({micros} >= {2**63 - 1}, error({literal(TOO_LATE)}), make_timestamp(CAST({text} AS BIGINT)))"
            if kind is Kind.DATE:
                finite = f"DATE '1970-01-01' + CAST({micros} // {DAY} AS INTEGER)"
            moment = f"CASE WHEN {text} LIKE '%infinity' THEN CAST({text} AS {kind}) ELSE {finite} END"
            return WORKSPACE.export(Term(moment, DataType(kind), term.form))
        match want.kind:
            case Kind.INTEGER | Kind.TIME:
                return f"CAST({text} AS BIGINT)"
            case Kind.DECIMAL:
                return f"CAST({text} AS DECIMAL({want.precision}, {want.scale}))"
            case Kind.BOOLEAN:
                return f"CAST({text} AS {want.kind})"
            case Kind.BINARY:
                return f"unhex({text})"
        return text
