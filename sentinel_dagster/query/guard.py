"""Decides from its syntax tree whether a query may run. Whatever is not listed here is refused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import sqlglot
from sqlglot import exp
from sqlglot.errors import OptimizeError, SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, traverse_scope

from sentinel_dagster.engines import Table
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage.nodes import unique
from sentinel_dagster.masking import Masker

_MAX_CHARACTERS = 20_000
_ALLOWED = frozenset(
    """
    select union intersect except subquery with cte from join where group having qualify order ordered limit offset
    distinct table tablealias alias column identifier star paren tuple window windowspec filter withingroup
    ignorenulls respectnulls rollup cube groupingsets literal null boolean interval var datatype datatypeparam
    and or not eq neq gt gte lt lte is in between exists any all like ilike escape nullsafeeq nullsafeneq
    add sub mul div intdiv mod neg pow dpipe case if cast trycast coalesce nullif greatest least attimezone
    count countif sum avg min max median mode anyvalue argmax argmin approxdistinct stddev stddevpop stddevsamp
    variance variancepop corr quantile percentilecont percentiledisc logicaland logicalor groupconcat grouping
    rownumber rank denserank percentrank cumedist ntile lag lead firstvalue lastvalue nthvalue
    abs round floor ceil trunc sqrt ln log exp sign isnan
    lower upper length trim substring left right concat concatws replace splitpart strposition startswith endswith
    contains regexplike regexpfullmatch regexpextract regexpreplace tochar
    currentdate currenttimestamp date year quarter month week day dayofweek dayofmonth dayofyear hour minute second
    extract datetrunc timestamptrunc dateadd datesub datediff timestampadd timestampdiff lastday datefromparts
    timetostr strtotime strtodate timetounix unixtotime tsordstodate tsordstotimestamp
    jsonextract jsonextractscalar jsonpath jsonpathroot jsonpathkey jsonpathsubscript
    """.split()  # noqa: SIM905
)
_ALLOWED_BY_NAME = frozenset({"date_part", "datepart", "now", "today"})
"""Functions that sqlglot has no class for in some dialect."""
_WRITES = (exp.DML, exp.DDL, exp.Into, exp.Lock)


@dataclass(frozen=True)
class Readable:
    """A table as a query may see it."""

    asset: str
    table: Table
    masker: Masker

    @cached_property
    def marks(self) -> list[tuple[str, bool]]:
        """Each column's name, in lower case, and whether it is protected."""
        names = (field.name.lower() for field in self.table.fields if not field.unreadable)
        return [(name, self.masker.protects(name)) for name in unique(names)]

    def subquery(self) -> str:
        """Hashes its protected columns, so that the rest of the query never meets their values."""
        dialect, columns = self.table.dialect, []
        # Of two columns that differ only in letter case, the first counts.
        values = {field.name.lower(): field.sql for field in reversed(self.table.fields)}
        for name, is_protected in self.marks:
            columns.append(f"{dialect.digest(values[name]) if is_protected else values[name]} AS {dialect.quote(name)}")
        return f"(SELECT {', '.join(columns)} FROM {self.table.relation()} AS {dialect.quote('stored')})"


def refusal(why: str) -> SentinelError:
    return SentinelError(f"The query is refused: {why}")


def parse(sql: str, dialect: str) -> exp.Query:
    """One statement that only reads, made of known parts."""
    if len(sql) > _MAX_CHARACTERS:
        raise refusal(f"it is longer than {_MAX_CHARACTERS:,} characters.")
    try:
        words = sqlglot.tokenize(sql, dialect)
        # Checked first, since sqlglot logs a statement that it doesn't know.
        if words and words[0].text.lower() not in ("select", "with", "from", "("):
            raise refusal(f"only SELECT may run, and this starts with {words[0].text.upper()[:20]}.")
        if any(word.token_type is sqlglot.TokenType.SEMICOLON for word in words[:-1]):
            raise refusal("it has several statements. Send one.")
        tree = next(iter(sqlglot.parse(sql, dialect)), None)
    except (SqlglotError, RecursionError) as error:
        detail: dict[str, int] = next(iter(getattr(error, "errors", ())), {})
        where = f" near line {detail['line']}, column {detail['col']}" if detail.get("line") else ""
        raise refusal(f"it is not valid {dialect} SQL{where}.") from None
    if tree is None:
        raise refusal("it is empty.")
    if not isinstance(tree, exp.Query) or tree.find(*_WRITES):
        raise refusal("only SELECT may run, and this writes or locks.")
    for node in tree.walk():
        _check_part(node, dialect)
        node.comments = None
        if isinstance(node, exp.Identifier):
            node.set("this", node.name.lower())
            node.set("quoted", True)
    return tree


def _check_part(node: exp.Expr, dialect: str) -> None:
    shown = node.name if isinstance(node, exp.Anonymous) else node.key
    if isinstance(node, exp.Table) and not isinstance(node.this, exp.Identifier | exp.Dot):
        raise refusal(f"FROM {node.sql(dialect)[:60]} may read files or other systems. Name a known table.")
    is_name = isinstance(node, exp.Dot) and node.find_ancestor(exp.Table) and not node.find(exp.Func)
    if not is_name and shown.lower() not in (_ALLOWED_BY_NAME if isinstance(node, exp.Anonymous) else _ALLOWED):
        if isinstance(node, exp.Func):
            name = node.sql(dialect).partition("(")[0][:40]
            raise refusal(f"the function {name} is not among those known to read only their arguments.")
        raise refusal(f"Sentinel can't check {node.sql(dialect)[:60]} ({shown}). Write it as a plain SELECT.")
    if (isinstance(node, exp.Table) and not isinstance(node.parent, exp.From | exp.Join)) or (
        node.args.get("joins") and not isinstance(node, exp.Select)
    ):
        raise refusal("Sentinel can't check tables that are joined in brackets. Use a subquery.")
    if isinstance(node, exp.With) and node.args.get("recursive"):
        raise refusal("Sentinel can't check a recursive CTE.")
    if node.args.get("method") or node.args.get("by_name"):
        raise refusal("Sentinel can't check columns that are matched by name or place. Spell them out.")
    # These are written into the SQL as they are, without quotes.
    if isinstance(node, exp.Var | exp.JSONPathKey) and not node.name.replace("_", "").isalnum():
        raise refusal(f"{node.name[:40]} is not a plain word.")
    if isinstance(node, exp.DataType) and node.args.get("kind"):
        raise refusal("Sentinel can't check a cast to a type of your own.")
    if isinstance(node, exp.Interval) and node.this and node.this.is_string and "'" in node.this.name:
        raise refusal("an interval has a quote in it.")


def table_nodes(tree: exp.Query) -> list[exp.Table]:
    """Those that name a stored table rather than a CTE."""
    try:
        ctes = {
            id(table)
            for scope in traverse_scope(tree)
            for table in scope.tables
            if not table.db and table.name in scope.cte_sources
        }
    except OptimizeError as error:
        raise refusal(f"{error}.") from None
    return [table for table in tree.find_all(exp.Table) if id(table) not in ctes]


def name_of(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts)


def check(sql: str, dialect: str, tables: Mapping[str, Readable], most: int) -> tuple[str, list[tuple[str, bool]]]:
    """Ties each column to its table, and refuses any use of a protected one that could tell its value.

    Returns the SQL to run, for at `most` so many rows, and its columns, each with whether it holds digests.
    """
    tree = parse(sql, dialect)
    known: dict[str, Readable] = {}
    for number, table in enumerate(table_nodes(tree)):
        if table.alias_column_names:
            raise refusal("a table's columns can't be renamed in FROM. Use AS in the select list.")
        known[f"sentinel:{number}"] = tables[name_of(table)]
        alias = exp.TableAlias(this=exp.to_identifier(table.alias or table.parts[-1].name, quoted=True))
        table.replace(exp.Table(this=exp.to_identifier(f"sentinel:{number}", quoted=True), alias=alias))
    for column in tree.find_all(exp.Column):
        column.set("db", None)
        column.set("catalog", None)
    columns = {name: {_quoted(column): "unknown" for column, _ in table.marks} for name, table in known.items()}
    try:
        tree = qualify(tree, dialect=dialect, schema={_quoted(name): each for name, each in columns.items()})
        scopes = traverse_scope(tree)
    except (SqlglotError, RecursionError) as error:
        have = "; ".join(dict.fromkeys(f"{table.asset} has {', '.join(dict(table.marks))}" for table in known.values()))
        raise refusal(f"{str(error).partition('. Line')[0].rstrip('.')}. {have[:1000]}.") from None
    if tree.find(exp.TableColumn) or any(not isinstance(s.parent, exp.Count) for s in tree.find_all(exp.Star)):
        raise refusal("it uses a whole row as a value, which could show protected columns. Name the columns.")
    outputs: dict[int, list[tuple[str, bool]]] = {}
    for scope in scopes:
        outputs[id(scope.expression)] = _outputs(scope, known, outputs, dialect)
    for table in table_nodes(tree):
        table.set("this", exp.Var(this=known[table.name].subquery()))
    if limit := tree.args.get("limit"):
        if not limit.expression.is_int:
            raise refusal("its LIMIT must be a whole number.")
        most = min(most, max(0, int(limit.expression.to_py())))
    return tree.limit(most, copy=False).sql(dialect), outputs[id(scopes[-1].expression)]


def _quoted(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql()


def _outputs(
    scope: Scope, known: Mapping[str, Readable], outputs: Mapping[int, list[tuple[str, bool]]], dialect: str
) -> list[tuple[str, bool]]:
    """The scope's columns, and which are protected. Inner scopes come first, so theirs are known."""
    query = scope.expression

    def of(inner: exp.Expr) -> list[tuple[str, bool]]:
        if (found := outputs.get(id(inner)) or outputs.get(id(inner.unnest()))) is None:
            raise refusal("Sentinel can't follow its subqueries. Write them as CTEs.")
        return found

    def is_protected(node: exp.Expr) -> bool:
        if isinstance(node, exp.Alias | exp.Paren):
            return is_protected(node.this)
        if isinstance(node, exp.Query):
            return any(masked for _, masked in of(node))
        if not isinstance(node, exp.Column):
            return False
        around: Scope | None = scope
        while around and node.table and node.table not in around.selected_sources:
            around = around.parent
        # In HAVING and ORDER BY a name stays bare, and engines differ on whether it means an alias or a column.
        candidates = [] if node.table else list(own)
        for alias, (_, source) in around.selected_sources.items() if around else ():
            if node.table in ("", alias):
                candidates += known[source.name].marks if isinstance(source, exp.Table) else of(source.expression)
        if not (meant := [masked for name, masked in candidates if name == node.name]):
            raise refusal(f"Sentinel can't tell which table {node.sql(dialect)} is from. Name its table.")
        return any(meant)

    own: list[tuple[str, bool]] = []
    if isinstance(query, exp.SetOperation):
        own, other = of(query.left), of(query.right)
        if [masked for _, masked in own] != [masked for _, masked in other]:
            raise refusal(f"its {query.key.upper()} lines a protected column up with other values, to compare them.")
    elif isinstance(query, exp.Select):
        own = [(select.alias_or_name, is_protected(select)) for select in query.selects]
    else:
        own = of(query.this)
    if len(dict(own)) < len(own) and any(masked for _, masked in own) and not scope.is_root:
        raise refusal("a subquery has two columns of one name. Give each its own.")
    for ordered in (query.args.get("order") or exp.Order()).expressions:
        place = ordered.this.to_py() if ordered.this.is_int else None
        keys = own if isinstance(ordered.this, exp.Var) else own[place - 1 : place] if place else []
        if any(masked for _, masked in keys):
            raise refusal("its ORDER BY sorts by a protected column, which could reveal it.")
    for node in scope.walk():
        is_value = isinstance(node, exp.Column) or (isinstance(node, exp.Query) and _is_value(node, query))
        if is_value and is_protected(node) and not _is_harmless(node, is_protected):
            place = node.find_ancestor(exp.Where, exp.Having, exp.Qualify, exp.Join, exp.Order, exp.Select)
            where = "an expression" if isinstance(place, exp.Select) or not place else f"its {place.key.upper()}"
            raise refusal(
                f"{where} uses the protected column {node.name or 'of a subquery'} in a way that could reveal it. "
                "A protected column may be selected as it is, counted, grouped by, tested for NULL, "
                "or matched with another protected column."
            )
    return own


def _is_value(node: exp.Expr, query: exp.Expr) -> bool:
    """Whether a subquery stands in an expression."""
    holders = (exp.From, exp.Join, exp.CTE, exp.SetOperation, exp.Subquery)
    return node is not query and (node.arg_key == "on" or not isinstance(node.parent, holders))


def _is_harmless(node: exp.Expr, is_protected: Callable[[exp.Expr], bool]) -> bool:
    match parent := node.parent:
        case exp.Alias() | exp.Paren() | exp.Distinct():
            return _is_harmless(parent, is_protected)
        case exp.Select() | exp.Group() | exp.Count() | exp.ApproxDistinct() | exp.Exists():
            return True
        case exp.Window():
            return node.arg_key == "partition_by"
        case exp.Is():
            return isinstance(parent.expression, exp.Null)
        case exp.EQ() | exp.NEQ() | exp.NullSafeEQ() | exp.NullSafeNEQ() | exp.In():
            return all(map(is_protected, parent.iter_expressions()))
    return False
