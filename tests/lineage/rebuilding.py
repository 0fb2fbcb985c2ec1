"""The ground truth: corrupt a table, rebuild the models in DuckDB, and see which of them changed."""

import random
from collections import Counter

import duckdb

TABLES = {"sales": ["id", "shop", "price", "qty", "tax"], "shops": ["shop", "city", "size"]}
FAULTS = [(change, t, c) for change in ("values", "dropped") for t, columns in TABLES.items() for c in columns]
FAULTS += [("rows", table, None) for table in TABLES]


def connect():
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def changed_by(db, models, faults, seed):
    """For each fault, the models that failed or gave another result."""
    rng = random.Random(seed)
    data = {name: [_row(rng, columns) for _ in range(rng.choice([5, 9, 14]))] for name, columns in TABLES.items()}
    clean = build(db, models, TABLES, data)
    assert None not in clean.values(), [models[name] for name, result in clean.items() if result is None][:1]
    changed = {}
    for fault in faults:
        results = build(db, models, *_corrupt(rng, data, *fault))
        changed[fault] = {name for name in models if results[name] != clean[name]}
    return changed


def build(db, models, tables, data):
    results = {}
    for name, columns in tables.items():
        rows = ", ".join(f"({', '.join(f'{value}::int' for value in row)})" for row in data[name])
        db.execute(f"create or replace table {name} as from (values {rows}) t({', '.join(columns)})")
    for name, sql in models.items():
        try:
            cursor = db.execute(f"drop table if exists {name}; create table {name} as {sql}; from {name}")
            results[name] = [column[0] for column in cursor.description], Counter(map(repr, cursor.fetchall()))
        except duckdb.Error:
            results[name] = None
    return results


def _row(rng, columns):
    return ["null" if rng.random() < 0.1 else rng.randrange(6) for _ in columns]


def _corrupt(rng, data, change, table, column):
    columns, rows = TABLES[table], data[table]
    if change == "rows":
        return TABLES, data | {table: rng.sample(rows, len(rows) // 2) + [_row(rng, columns) for _ in range(4)]}
    at = columns.index(column)
    if change == "values":
        return TABLES, data | {table: [[*row[:at], *_row(rng, [column]), *row[at + 1 :]] for row in rows]}
    return TABLES | {table: columns[:at] + columns[at + 1 :]}, data | {table: [r[:at] + r[at + 1 :] for r in rows]}


def blocked_by(lineage, change, table, column):
    impact = lineage.impact(table, [column] if column else [], change).to_dict()
    return {asset["name"] for asset in impact["assets"] if asset["decision"] != "continue"}


def random_models(seed, count):
    """A graph of models, each a random query over the tables and the models before it."""
    rng = random.Random(seed)
    known, models = dict(TABLES), {}
    for number in range(count):
        models[f"m{number}"], known[f"m{number}"] = _query(rng, known, depth=0)
    return models


def _query(rng, known, depth):
    """A query and its columns, all of which are integers."""
    name = rng.choice([*known, *TABLES])
    source, columns, prefix = name, known[name], ""
    if depth < 2 and rng.random() < 0.3:
        inner, columns = _query(rng, known, depth + 1)
        source, prefix = rng.choice([(f"({inner})", ""), (f"c{depth}", f"with c{depth} as ({inner}) ")])
    other = rng.choice(list(known))
    a, b, c = (rng.choice(columns) for _ in range(3))
    x, y = (rng.choice(known[other]) for _ in range(2))
    new = f"n{rng.randrange(10**6)}"
    t, u = f"{source} t", f"{other} u"
    some = rng.sample(columns, rng.randint(1, len(columns)))
    listed = ", ".join(some)
    side = rng.choice(["", "left", "right", "full"])
    operator = rng.choice(["union all", "union all", "union", "except", "intersect", "except all"])
    pq = ["p", "q"]
    once = rng.choice([f"max({y}) as v from {u} group by 1", f"{y} as v from {u} group by all", f"{y} as v from {u}"])
    total = rng.choice(["count(*)", f"sum(t.{c})", f"min(u.{x})"])
    group = rng.choice(["1", "all", f"1, u.{x}", "1 having count(*) > 2"])
    forms = [
        (f"select * from {t}", columns),
        (f"select {listed} from {t}", some),
        (f"select {listed}, {a} + {b} as {new} from {t}", [*some, new]),
        (f"select t.*, case when {a} > 2 then {b} else {c} end as {new} from {t}", [*columns, new]),
        (f"select * exclude ({a}), 1 as {new} from {t}", [*(n for n in columns if n != a), new]),
        (f"select * replace ({b} + 1 as {a}) from {t}", columns),
        (f"select * rename ({a} as {new}) from {t}", [new if n == a else n for n in columns]),
        (f"select {a} + 1 as {new}, {new} * 2 as q from {t}", [new, "q"]),
        (f"select {listed} from {t} where {a} > 1", some),
        (f"select distinct {listed} from {t}", some),
        (f"select {listed} from {t} order by {a}", some),
        (f"select {listed} from {t} order by {a} desc limit 3", some),
        (f"select {listed} from {t} limit 3", some),
        (f"select {a} as p, sum({b}) as q from {t} group by {rng.choice(['1', 'all', f't.{a}'])}", pq),
        (f"select min({b}) as p, count(*) as q from {t} group by t.{a} having max(t.{c}) > 2", pq),
        (f"select max({a}) as p, count(*) as q from {t} where t.{b} < 4", pq),
        (f"select {a} as p, sum(t.{b}) over (partition by t.{c}) as q from {t}", pq),
        (f"select {listed} from {t} qualify rank() over (partition by {a} order by {b}) = 1", some),
        (f"select t.{a} as p, u.{x} as q from {t} {side} join {u} on t.{b} = u.{y}", pq),
        (f"select {listed} from {t} {side} join (select distinct {x} as {a} from {u}) v using ({a})", some),
        (f"select t.{a} as p, w.v as q from {t} left join (select {x} as k, {once}) w on t.{b} = w.k", pq),
        (f"select t.{a} as p, {total} as q from {t} left join {u} on t.{b} = u.{y} group by {group}", pq),
        (f"select {listed} from {t} natural join (select distinct {x} as {a} from {u}) v", some),
        (f"select t.* from {t} {rng.choice(['semi', 'anti'])} join {u} on t.{a} = u.{x}", columns),
        (f"select {listed} from {t} where {a} in (select {x} from {u} where {y} > 1)", some),
        (f"select {listed} from {t} where exists (select * from {u} where u.{x} = t.{a})", some),
        (f"select {a} as p, (select max({x}) from {u} where u.{y} = t.{b}) as q from {t}", pq),
        (f"select t.{a} as p, v.q from {t}, lateral (select t.{b} + t.{c} as q) v", pq),
        (f"select t.{a} as p, v.q from {t}, unnest([t.{b}, t.{c}]) v(q)", pq),
        (f"select {a} as p, {b} as q from {t} {operator} select {x}, {y} from {u}", pq),
        (f"select {a} as p from {t} union all by name select {x} as q, {y} as p from {u}", pq),
        (f"select * from {t} union all select * from {t}", columns),
        (f"select p, q from (select {a} p, {b} k, {c} v from {t}) pivot (sum(v) for k in (1 as q, 2 as r))", pq),
        (f"select p, q from (select {a} p, {b} k, {c} v from {t}) unpivot (q for n in (k, v))", pq),
    ]
    sql, made = rng.choice(forms + forms[:4] * 2)
    return prefix + sql, made
