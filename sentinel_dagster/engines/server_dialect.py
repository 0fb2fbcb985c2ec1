"""What servers share: values leave them as text, which the workspace reads back."""

from abc import abstractmethod
from dataclasses import replace

from sentinel_dagster.engines.datatypes import DataType, Family, Form, Kind
from sentinel_dagster.engines.dialect import Dialect, Term
from sentinel_dagster.engines.workspace.dialect import WORKSPACE

_FLOATS = (Kind.FLOAT, Kind.DOUBLE)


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
        if want not in _FLOATS:
            trimmed = want is Kind.TEXT and term.form.trim
            return f"RTRIM({self.cast(self.plain(term), 'VARCHAR')}, ' ')" if trimmed else self.plain(term)
        # Through text, as parsing rounds correctly.
        double = self.cast(term.sql if term.type.kind in _FLOATS else self.plain(term), "DOUBLE")
        if want is Kind.FLOAT and term.type.kind is not Kind.FLOAT:
            least, most = self.cast("'1.2e-38'", "DOUBLE"), self.cast("'3.4e38'", "DOUBLE")
            double = f"CASE WHEN ABS({double}) BETWEEN {least} AND {most} THEN {self.single(double)} ELSE {double} END"
        return self.float_text(double)

    def export(self, term: Term) -> str:
        if term.type.kind in _FLOATS:
            return self.exact_float(term.sql)
        return self.plain(replace(term, form=Form(term.form.type)))

    def landed(self, term: Term) -> str:
        have, want, text = term.type, term.form.type, f"CAST({term.sql} AS VARCHAR)"
        if want.kind in _FLOATS:
            width = have.kind if have.kind in _FLOATS else want.kind
            return WORKSPACE.export(Term(f"CAST({term.sql} AS {width})", DataType(width), term.form))
        if want.family is Family.TIME:
            finite = f"make_timestamp(CAST({text} AS BIGINT))"
            moment = f"CASE WHEN {text} LIKE '%infinity' THEN CAST({text} AS TIMESTAMP) ELSE {finite} END"
            return WORKSPACE.export(Term(moment, DataType(Kind.TIMESTAMP), term.form))
        match want.kind:
            case Kind.INTEGER | Kind.TIME:
                return f"CAST({text} AS BIGINT)"
            case Kind.DECIMAL:
                return f"CAST({text} AS DECIMAL({want.precision}, {want.scale}))"
            case Kind.BOOLEAN | Kind.INTERVAL:
                return f"CAST({text} AS {want.kind})"
            case Kind.BINARY:
                return f"unhex({text})"
        return text
