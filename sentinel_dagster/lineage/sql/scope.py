"""What the names in one SELECT mean, and so what each of its expressions reads."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from sqlglot import exp

from sentinel_dagster.lineage import relation
from sentinel_dagster.lineage.macros import STAR
from sentinel_dagster.lineage.relation import NOTHING, REST, Projection, Reads, all_reads, find, star_reads, uncertain
from sentinel_dagster.lineage.sql.parsing import MAYBE, UnreadableError, spell

Prefer = Literal["column", "alias", "both"]
"""What a name means when both a column and an alias of the select list have it."""

POSITION = "it picks columns by position from a table whose columns aren't known"
TOTALS = (exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max)
_ORDERED = (exp.ArrayAgg, exp.GroupConcat, exp.First, exp.Last, exp.AnyValue, exp.List, exp.JSONArrayAgg)
_ORDERED_NAME = re.compile(r"arbitrary|\w+_agg|json_group_\w+", re.IGNORECASE)
_ROW_FUNCTIONS = ("row_to_json", "to_json", "to_jsonb")
"""Postgres lets `to_json(t)` be written `t.to_json`."""
_OPERATORS = (exp.Binary, exp.Unary, exp.Between, exp.In)
# Words that sqlglot can take for columns.
_KEYWORD = re.compile(
    r"(current|session)_\w+|user|sysdate|rowid|ctid|level|epoch\w*|(iso)?(year|week|dow)\w*|quarter|month|day\w*|"
    r"hour|minute|(milli|micro|nano)?second"
)


class Tracer(Protocol):
    dialect: str
    needs: set[relation.Read]

    def query(self, node: exp.Expr, outer: "Scope") -> relation.Relation: ...
    def table(self, parts: tuple[str, ...]) -> relation.Relation: ...


@dataclass
class Scope:
    tracer: Tracer
    outer: "Scope | None" = None
    ctes: dict[str, tuple[relation.Relation, Reads]] = field(default_factory=dict)
    sources: list[tuple[str, Sequence[Projection]]] = field(default_factory=list)
    columns: list[Projection] = field(default_factory=list)
    """What `*` stands for."""
    aliases: list[Projection] = field(default_factory=list)
    windows: dict[str, exp.Expr] = field(default_factory=dict)
    rows: Reads = NOTHING
    left_rows: Reads | None = None
    """If FROM ends in left joins: the rows before those, which they may repeat but never remove."""
    order: Reads = NOTHING
    unique: relation.Keys = relation.NO_KEYS
    """Of its first source, for as long as no join can repeat a row of that."""
    select_list: dict[str, exp.Expr] | None = None
    """The aliases of its SELECT, which Snowflake and DuckDB let FROM use."""

    def inner(self) -> "Scope":
        return Scope(self.tracer, self, self.ctes)

    def _outwards(self) -> Iterator["Scope"]:
        yield self
        if self.outer:
            yield from self.outer._outwards()

    def spell(self, name: exp.Expr) -> str:
        return spell(name, self.tracer.dialect)

    def need(self, columns: Sequence[Projection]) -> Reads:
        """What these columns read. The SQL names them, so it fails without them."""
        self.tracer.needs |= star_reads(columns)
        return all_reads(columns)

    def at(self, columns: Sequence[Projection], position: int) -> Reads:
        """What the column at a position, counted from 1, reads."""
        if relation.is_open(columns[:position]) or not 0 < position <= len(columns):
            self.tracer.needs |= uncertain(POSITION, star_reads(columns))
            return uncertain(POSITION, all_reads(columns))
        self.need(columns[:position])
        return columns[position - 1].reads

    def named(self, parts: Sequence[str], prefer: Prefer = "column", *, optional: bool = False) -> Reads:
        """What a name such as `amount`, `o.amount` or `address.city` reads."""
        reads, doubt, matched = NOTHING, "", False
        for scope in self._outwards():
            found, sure = scope._local(parts, prefer)
            self.tracer.needs |= uncertain(doubt, star_reads(found)) if doubt else star_reads(found)
            reads |= uncertain(doubt, all_reads(found)) if doubt else all_reads(found)
            if sure:
                return reads
            matched = matched or bool(found)
            if star_reads(found):
                doubt = f'it is not known which table "{parts[-1]}" belongs to'
        if matched or optional or _KEYWORD.fullmatch(parts[0]):
            return reads
        reads |= all_reads(column for scope in self._outwards() for column in scope.columns)
        return uncertain(f'it reads "{".".join(parts)}", which none of its tables is known to have', reads)

    def _local(self, parts: Sequence[str], prefer: Prefer) -> tuple[list[Projection], bool]:
        for index in range(min(len(parts) - 1, 3)):
            # After a schema's name, a table's; or else this is the field of a struct.
            if (columns := self._source(parts[index])) and not (index and find(self.columns, parts[0])[1]):
                found, sure = find(columns, parts[index + 1])
                if not sure and parts[index + 1] in _ROW_FUNCTIONS:
                    return [Projection(parts[index + 1], all_reads(columns))], True
                if found:
                    return found + [column for column in self.columns if column.name == parts[0] and not sure], True
        aliases = [alias for alias in self.aliases if alias.name == parts[0]]
        if aliases and prefer == "alias":
            return aliases, True
        found, sure = find(self.columns, parts[0])
        if not sure and self.tracer.dialect == "duckdb" and (twin := re.fullmatch(r"(.+)[_:]\d+", parts[0])):
            # DuckDB numbers the second of two columns that a star brings in under one name.
            twins = find(self.columns, twin[1])[0]
            found += twins if len(twins) > 1 or len(star_reads(twins)) > 1 else []
        if not sure or prefer == "both":
            found += aliases
        if not sure and len(parts) == 1 and (row := self._source(parts[0])):
            found.append(Projection(parts[0], all_reads(row)))
        return found, sure

    def reads_in_from(self, root: exp.Expr) -> Reads:
        """What a join's condition or a table function's argument reads."""
        listed = next((scope.select_list for scope in self._outwards() if scope.select_list is not None), {})
        reads, pending, followed = NOTHING, [root], set[str]()

        def alias_of(node: exp.Expr) -> str:
            is_name = isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier)
            name = self.spell(node.parts[0]) if isinstance(node, exp.Column) and is_name else ""
            is_taken = name not in listed or self._source(name) or find(self.columns, name)[1]
            return "" if is_taken else name

        while pending:
            expression = pending.pop()
            reads |= self.reads(expression, skip=lambda node: bool(alias_of(node)))
            for name in set(map(alias_of, expression.walk())) - {"", *followed}:
                followed.add(name)
                pending.append(listed[name])
                reads |= self.named([name], optional=True)
        return reads

    def _source(self, name: str) -> list[Projection]:
        return [column for alias, columns in self.sources if alias.lower() == name.lower() for column in columns]

    def expand(self, node: exp.Expr) -> list[Projection] | None:
        """The columns of a star or COLUMNS(...), in any of their forms. None for any other expression."""
        if isinstance(node, exp.Star):
            return self._star(node, self.columns)
        if isinstance(node, exp.Column) and isinstance(node.this, exp.Star):
            for scope in self._outwards():
                if source := scope._source(node.table):
                    return self._star(node.this, source)
            return [Projection(REST, self.named([self.spell(part) for part in node.parts[:-1]]))]
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Star):
            return self._source(self._row(node.this) or REST) or [Projection(REST, self.reads(node.this))]
        if isinstance(node, exp.Like | exp.ILike) and node.this.is_star and node.expression.is_string:
            like, negate = _like(node.expression.name), bool(node.args.get("negate"))
            return self._matching(self.expand(node.this) or [], lambda name: like(name) != negate)
        if isinstance(node, exp.Anonymous) and node.name == STAR:
            return self._columns_of(*(argument.name for argument in node.expressions))
        if not isinstance(node, exp.Columns):
            return None
        if (columns := self.expand(node.this)) is not None:
            return columns
        if node.this.is_string:
            return self._matching(self.columns, re.compile(node.this.name, re.IGNORECASE).search)
        if isinstance(node.this, exp.Array) and all(item.is_string for item in node.this.expressions):
            names = [item.name.lower() for item in node.this.expressions]
            self.need([column for name in names for column in find(self.columns, name)[0]])
            return self._matching(self.columns, names.__contains__)
        return [Projection(REST, uncertain("it chooses columns with a function", all_reads(self.columns)))]

    def _columns_of(
        self, database: str, schema: str, table: str, alias: str, prefix: str, suffix: str, *left_out: str
    ) -> list[Projection]:
        """`dbt_utils.star` lists the columns of one table, and they are then looked up in whatever FROM has."""
        listed = relation.without(self.tracer.table(tuple(filter(None, (database, schema, table)))).columns, left_out)
        source = relation.without((self._source(alias) if alias else None) or self.columns, left_out)
        if listed == source and not (prefix or suffix):
            return listed
        if any(column.name.startswith((REST, relation.UNNAMED)) for column in listed):
            doubt = f"it lists the columns of {table}, which aren't all known"
            self.tracer.needs |= uncertain(doubt, star_reads(listed) - star_reads(source))
            # Each is among those of FROM, and the leading REST says that its position is not known.
            return (
                [Projection(REST, uncertain(doubt, all_reads(source)))]
                if prefix or suffix
                else [Projection(REST), *source]
            )
        columns = []
        for name, _, passes in listed:
            found = find(source, name)[0]
            self.tracer.needs |= star_reads(found) - passes
            reads = all_reads(found) if found else self.named([name])
            columns.append(Projection(f"{prefix}{name}{suffix}".lower(), reads, passes))
        return columns

    def _matching(self, columns: Sequence[Projection], matches: Callable[[str], object]) -> list[Projection]:
        unknown = [column for column in columns if column.name.startswith((REST, relation.UNNAMED))]
        kept = [column for column in columns if column not in unknown and matches(column.name)]
        if len(kept) == 1:
            self.need(kept)
        doubt = "it chooses by pattern among columns that aren't known"
        if not kept:
            self.tracer.needs |= uncertain(doubt, star_reads(unknown))
        return kept + [Projection(c.name, uncertain(doubt, c.reads), uncertain(doubt, c.passes)) for c in unknown]

    def _star(self, star: exp.Star, source: Sequence[Projection]) -> list[Projection]:
        columns = list(source)
        if pattern := star.args.get("ilike"):
            columns = self._matching(columns, _like(pattern.name))
        for item in star.args.get("except_") or ():
            name = self.spell(item.this)
            if table := self._source(item.text("table")):
                self.need(find(table, name)[0])
                columns = [kept for c in columns for kept in (relation.without([c], [name]) if c in table else [c])]
            else:
                self.need(() if item.text("table") == "if_present" else find(source, name)[0])
                columns = relation.without(columns, [name])
        for item in star.args.get("replace") or ():
            name = self.spell(item.args["alias"])
            self.need(find(source, name)[0])
            columns = _swap(columns, name, Projection(name, self.reads(item.this)))
        # Looked up before any is renamed, since two columns may swap names.
        renames = {self.spell(item.this.this): self.spell(item.args["alias"]) for item in star.args.get("rename") or ()}
        renamed = {old: find(columns, old)[0] for old in renames}
        for old, found in renamed.items():
            # DuckDB lets RENAME name a column that isn't there.
            if self.tracer.dialect != "duckdb":
                self.need(found)
            columns = _swap(columns, old, Projection(f"{REST}{old}", all_reads(found), star_reads(found)))
        names = {f"{REST}{old}": new for old, new in renames.items()}
        return [column._replace(name=names.get(column.name, column.name)) for column in columns]

    def reads(
        self, root: exp.Expr, prefer: Prefer = "column", *, skip: Callable[[exp.Expr], bool] | None = None
    ) -> Reads:
        """Everything that the value of an expression depends on."""
        reads: set[relation.Read] = set()
        windows: set[str] = set()
        stack: list[tuple[exp.Expr, frozenset[str], Prefer]] = [(root, frozenset(), prefer)]
        while stack:
            node, bound, prefer = stack.pop()
            if isinstance(node, exp.Literal | exp.DataType) or (skip and skip(node)):
                continue
            if (leaf := self._leaf(node, bound, prefer)) is not None:
                reads |= leaf
                continue
            if isinstance(node, exp.Lambda):
                names = frozenset(self.spell(name) for name in node.expressions)
                if not names & {self.spell(name) for name in node.this.find_all(exp.Identifier)}:
                    # Among a function's arguments, sqlglot takes JSON's `column -> 'key'` for a lambda.
                    reads.update(*(self.named([name], optional=True) for name in names - bound))
                bound |= names
            elif isinstance(node, exp.Comprehension):
                stack.append((node.args["iterator"], bound, prefer))
                bound |= {name.name.lower() for name in (node.expression, node.args.get("position")) if name}
            elif isinstance(node, exp.Window) and (name := node.text("alias").lower()) in self.windows.keys() - windows:
                windows.add(name)
                stack.append((self.windows[name], bound, prefer))
            if self._follows_order(node):
                reads |= self.order
            if prefer == "alias" and not isinstance(node, _OPERATORS):
                prefer = "column" if isinstance(node, exp.AggFunc) else "both"
            stack += [(child, bound, prefer) for child in node.iter_expressions()]
        return frozenset(reads)

    def _leaf(self, node: exp.Expr, bound: frozenset[str], prefer: Prefer) -> Reads | None:
        if isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
            parts = [self.spell(part) for part in node.parts]
            return NOTHING if parts[0] in bound else self.named(parts, prefer, optional=bool(node.meta_get(MAYBE)))
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier) and (row := self._row(node.this)):
            return NOTHING if row in bound else self.named([row, self.spell(node.expression)], prefer)
        if isinstance(node, exp.Query | exp.Pivot):
            result = self.tracer.query(node, self)
            if isinstance(node.parent, exp.Exists):
                return result.rows
            order = result.order if isinstance(node.parent, exp.Array) else NOTHING
            return result.rows | all_reads(result.columns) | order
        if isinstance(node, exp.Star) and isinstance(node.parent, exp.Count) and not any(node.args.values()):
            return NOTHING
        if (columns := self.expand(node)) is not None:
            # Only Snowflake's count(t.*) looks at values.
            counts = isinstance(node, exp.Column) and isinstance(node.parent, exp.Count)
            if counts and self.tracer.dialect in ("duckdb", "postgres"):
                return frozenset(read for read in all_reads(columns) if read.clause or read.column == relation.ROWS)
            return all_reads(columns)
        if isinstance(node, exp.Column) and isinstance(node.this, exp.Parameter) and node.this.name.isdigit():
            return self.at(self._source(node.table) or self.columns, int(node.this.name))
        if isinstance(node, exp.PositionalColumn | exp.Parameter) and node.name.isdigit():
            return self.at(self.columns, int(node.name))
        if isinstance(node, exp.DynamicIdentifier):
            if not node.this.is_string:
                raise UnreadableError("chooses a column as it runs")
            return self.reads(exp.to_column(node.name, dialect=self.tracer.dialect), prefer)
        return None

    def _row(self, node: exp.Expr) -> str:
        """The `t` of Postgres's `(t).amount` and `(t).*`, where that is a table."""
        name = node.unnest() if isinstance(node, exp.Paren) else None
        if isinstance(name, exp.Column) and not name.table and not find(self.columns, name.name.lower())[1]:
            return name.name.lower() if self._source(name.name) else ""
        return ""

    def _follows_order(self, node: exp.Expr) -> bool:
        """Whether a function's result depends on the order in which rows arrive."""
        if isinstance(node, exp.Window) and node.arg_key != "windows":
            by_row = node.args.get("spec") or not isinstance(node.this, TOTALS)
            window = self.windows.get(node.text("alias").lower(), node)
            return bool(by_row) and not node.args.get("order") and not window.args.get("order")
        if isinstance(node, _ORDERED) or (isinstance(node, exp.Anonymous) and _ORDERED_NAME.fullmatch(node.name)):
            return not node.find(exp.Order) and not isinstance(node.parent, exp.WithinGroup | exp.Window)
        return False


def _like(pattern: str) -> Callable[[str], bool]:
    regex = re.compile(re.escape(pattern).replace("%", ".*").replace("_", "."), re.IGNORECASE)
    return lambda name: bool(regex.fullmatch(name))


def _swap(columns: Sequence[Projection], name: str, new: Projection) -> list[Projection]:
    """The columns with `new` in the named one's place, which may be somewhere among the unknown ones."""
    for spelling in (name, name.lower()):
        if any(column.name == spelling for column in columns):
            return [new if column.name == spelling else column for column in columns]
    return [*relation.without(columns, [name]), new]
