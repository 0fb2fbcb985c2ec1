"""The workspace's SQL, which judges every fetched row."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sentinel_dagster.engines.datatypes import FLOATS, JSON, DataType, Family, Form, Kind, common
from sentinel_dagster.engines.dialect import DAY, Dialect, Term, numbers, without_trailing_zeros

TOO_LATE = "a row that differs has a time after the year 294246, whose value Sentinel can't hold."
_UNITS = {1_000: "millisecond", 1_000_000: "second"}


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class WorkspaceDialect(Dialect):
    name = "duckdb"
    has_float_bits = True

    def export(self, term: Term) -> str:
        """The value in its form's type, with the padding and the digits that the form leaves out."""
        sql, have, want = term.sql, term.type, term.form.type
        match want.kind:
            case Kind.INTEGER:
                return f"CAST({sql} AS BIGINT)"
            case Kind.DECIMAL:
                return f"CAST({sql} AS DECIMAL({want.precision}, {want.scale}))"
            case Kind.NUMERIC:
                return _digits(sql, have)
            case Kind.FLOAT | Kind.DOUBLE:
                return _rounded(sql, have, want)
            case _ if have.family is Family.TEXT:
                return f'(CAST({sql} AS VARCHAR) COLLATE "binary")'
            case Kind.DATE | Kind.TIMESTAMP | Kind.INSTANT:
                return _timestamp(sql, have, want)
            case Kind.TIME if have.kind is Kind.ZONED_TIME:
                return f"((epoch_us({sql}) - date_part('timezone', {sql}) * 1000000 + {DAY}) % {DAY})"
            case Kind.TIME:
                return f"(epoch_ns({sql}) // 1000)" if have.scale == 9 else f"epoch_us({sql})"
            case _ if want.family is Family.NESTED:
                return f"CASE WHEN {sql} IS NOT NULL THEN {self._json(term, 0)} END"
        return sql

    def landed(self, term: Term) -> str:
        return term.sql

    def relaxed(self, exported: str, form: Form) -> str:
        """An exported value without what the form leaves out. Two of these are equal, or the values differ."""
        match form.type.kind:
            case Kind.TEXT if form.trim:
                return f"rtrim({exported}, ' ')"
            case Kind.TIMESTAMP | Kind.INSTANT if form.tick > 1:
                plain = _timestamp(exported, form.type, DataType(Kind.TIMESTAMP))
                return f"date_trunc('{_UNITS[form.tick]}', {plain})"
            case Kind.TIME if form.tick > 1:
                return f"({exported} // {form.tick} * {form.tick})"
        return exported

    def identity(self, term: Term) -> str:
        return self.relaxed(self.export(term), term.form)

    def shown(self, exported: str, form: Form) -> str:
        """An exported value as people read it."""
        match form.type.kind:
            case Kind.TIME:
                return f"CAST(to_microseconds({exported}) AS VARCHAR)"
            case Kind.BINARY:
                return f"lower(hex({exported}))"
        return f"CAST({exported} AS VARCHAR)"

    def native_hash(self, terms: Sequence[Term]) -> str:
        """Many times faster than MD5, but only DuckDB has it."""
        return self.hash_of([(self.identity(term), term.form) for term in terms])

    def hash_of(self, relaxed: Sequence[tuple[str, Form]]) -> str:
        # hash() of nothing but zeros is zero, which would add nothing to a sum.
        inputs = ["1"]
        for value, form in relaxed:
            if form.type.kind is Kind.DECIMAL and form.type.precision > 18:
                # hash() folds the halves of 128 bits together, and so takes -0.01 for 0.
                value = f"CAST({value} AS VARCHAR)"
            elif form.type.kind is Kind.BINARY:
                value = f"hex({value})"
            elif form.type.kind is not Kind.NUMERIC and form.type.family not in (Family.TEXT, Family.NESTED):
                inputs.append(value)
                continue
            # hash() only carries a change upward within 8-byte words, so edits to the last bytes of two words
            # cancel one time in 256. Shifted by half a word, those bytes sit low.
            inputs += [value, f"'....' || {value}"]
        # Twice, as the last input is only XORed in: two rows that trade it could cancel in a sum.
        return f"hash(hash({', '.join(inputs)}))"

    def text(self, term: Term) -> str:
        value, want = self.export(term), term.form.type
        match want.kind:
            case Kind.DECIMAL:
                return _digits(term.sql, term.type)
            case Kind.FLOAT | Kind.DOUBLE:
                return (self.float_bits if term.form.float_bits else self.float_text)(f"CAST({value} AS DOUBLE)")
            case Kind.DATE:
                # Dates go further than 64 bits of microseconds do.
                finite = f"CAST(CAST({value} - DATE '1970-01-01' AS HUGEINT) * {DAY} AS VARCHAR)"
                return f"CASE WHEN isfinite({value}) THEN {finite} ELSE CAST({value} AS VARCHAR) END"
            case Kind.TIMESTAMP | Kind.INSTANT:
                return f"COALESCE({self.ticks(f'epoch_us({value})', term.form)}, CAST({value} AS VARCHAR))"
            case Kind.TIME:
                return self.ticks(value, term.form)
            case Kind.BINARY:
                return f"lower(hex({value}))"
        return f"CAST({self.relaxed(value, term.form)} AS VARCHAR)"

    def float_bits(self, double: str) -> str:
        return f"lower(hex(CAST(CAST({double} + 0.0 AS BIT) AS BLOB)))"

    def md5(self, text: str) -> str:
        return f"CAST('0x' || substr(md5({text}), 18) AS BIGINT)"

    def sha256(self, text: str) -> str:
        return f"CAST('0x' || substr(sha256({text}), 50) AS BIGINT)"

    def digest(self, value: str) -> str:
        return f"sha256(CAST({value} AS VARCHAR))"

    def among(self, number: str, wanted: Iterable[int]) -> str:
        return f"{number} IN (SELECT unnest(CAST('[{numbers(wanted)}]' AS BIGINT[])))"

    def _json(self, term: Term, depth: int) -> str:
        """JSON with its keys in order and no spaces. hash() and to_json() both lose or invent differences here."""
        sql, have, shape = term.sql, term.type, term.form.type
        item = f'"sentinel:{depth}"'

        def inner(value: str, name: str, child: DataType) -> str:
            wanted = shape.child(name)
            if wanted is None or wanted.family is not child.family:
                wanted = common(child, child)
            return self._json(Term(value, child, replace(term.form, type=wanted)), depth + 1)

        match have.kind:
            case Kind.LIST:
                items = f"list_transform({sql}, lambda {item}: {inner(item, 'element', have.element)})"
                text = f"'[' || array_to_string({items}, ',') || ']'"
            case Kind.MAP:
                key_type = have.children[0][1]
                key_form = shape.children[0][1] if shape.kind is Kind.MAP else JSON
                key_form = key_form if key_form.family is key_type.family else common(key_type, key_type)
                key = self._json(Term(f"struct_extract({item}, 'key')", key_type, Form(key_form)), depth + 1)
                key = key if key_type.family is Family.TEXT else f"to_json(trim({key}, '\"'))"
                value = inner(f"struct_extract({item}, 'value')", "value", have.element)
                size = f"strlen({key})" if term.form.keys_by_length else "0"
                entry = f"{{size: {size}, text: {key} || ':' || {value}}}"
                entries = f"list_sort(list_transform(map_entries({sql}), lambda {item}: {entry}))"
                texts = f"list_transform({entries}, lambda {item}: struct_extract({item}, 'text'))"
                text = f"'{{' || array_to_string({texts}, ',') || '}}'"
            case Kind.STRUCT:
                fields = [
                    f"to_json({literal(name)}) || ':' || "
                    + inner(f"struct_extract({sql}, {literal(name)})", name, child)
                    for name, child in sorted(have.children, key=lambda field: key_order(field[0], term.form))
                ]
                text = f"CASE WHEN {sql} IS NOT NULL THEN '{{' || concat_ws(',', {', '.join(fields)}) || '}}' END"
            case Kind.JSON:
                text = f"CAST(CAST({sql} AS JSON) AS VARCHAR)"
            case _:
                text = self._json_leaf(term)
        return f"COALESCE({text}, 'null')"

    def _json_leaf(self, term: Term) -> str:
        want = term.form.type
        if want.kind in (Kind.FLOAT, Kind.DOUBLE):
            value = self.export(term)
            printed = f"replace(regexp_replace(CAST({value} AS VARCHAR), '[.]0$', ''), 'inf', 'Infinity')"
            return f"CASE WHEN isnan({value}) THEN 'NaN' WHEN {value} = 0 THEN '0' ELSE {printed} END"
        if want.family is Family.NUMBER:
            return _digits(term.sql, term.type)
        if want.kind is Kind.BOOLEAN:
            return f"CAST({term.sql} AS VARCHAR)"
        if want.kind is Kind.DATE:
            # As a timestamp is written, though a date may be beyond any timestamp.
            return f"CAST(to_json(CAST({term.sql} AS VARCHAR) || if(isfinite({term.sql}), ' 00:00:00', '')) AS VARCHAR)"
        if want.family is Family.TIME:
            term = replace(term, form=replace(term.form, type=DataType(Kind.TIMESTAMP)))
        return f"CAST(to_json({self.shown(self.identity(term), term.form)}) AS VARCHAR)"


def key_order(name: str, form: Form) -> tuple[int, str]:
    """As SQL sorts a map's entries, in which a quote follows each key."""
    return len(name.encode()) if form.keys_by_length else 0, name + '"'


def _digits(sql: str, have: DataType) -> str:
    """A number as its shortest text. A whole float gets all its digits, so that only that integer has the same."""
    text = f"CAST({sql} AS VARCHAR)"
    if have.kind in FLOATS:
        whole = f"printf('%.0f', CAST({sql} AS DOUBLE))"
        special = f"WHEN {sql} = 0 THEN '0' WHEN isnan({sql}) THEN 'NaN'"
        return f"CASE {special} WHEN isfinite({sql}) AND {sql} = floor({sql}) THEN {whole} ELSE {text} END"
    if have.scale and have.scale == have.precision:
        text = f"replace({text}, '.', '0.')"
    return without_trailing_zeros(text) if have.scale else text


def _rounded(sql: str, have: DataType, want: DataType) -> str:
    if have.kind is want.kind:
        return sql
    if have.kind in (Kind.DECIMAL, Kind.NUMERIC):
        # Parsing rounds correctly. The direct cast divides, and can be off by one bit.
        return f"CAST(CAST({sql} AS VARCHAR) AS {want.kind})"
    return f"COALESCE(TRY_CAST({sql} AS {want.kind}), CAST(sign({sql}) AS {want.kind}) * CAST('inf' AS {want.kind}))"


def _timestamp(sql: str, have: DataType, want: DataType) -> str:
    if have.scale == 9 and have.kind is Kind.INSTANT:
        sql = f"CAST({sql} AS TIMESTAMP_NS)"
    if have.scale == 9 or (have.kind is Kind.INSTANT and want.kind is not Kind.INSTANT):
        # A cast would round nanoseconds rather than cut them, and look up the time zone for every row.
        infinite = f"CAST(CAST({sql} AS VARCHAR) AS TIMESTAMP)"
        sql = f"CASE WHEN isfinite({sql}) THEN make_timestamp(epoch_us({sql})) ELSE {infinite} END"
    return f"CAST({sql} AS {'TIMESTAMPTZ' if want.kind is Kind.INSTANT else want.kind})"


WORKSPACE = WorkspaceDialect()
