"""Random Postgres schemas with a loader at work: a repair is refused before approval, or changes only what it may."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import psycopg
import pytest

from tests.compare.pairs import SERVERS
from tests.repair.conftest import rehearse
from tests.repair.test_engines import declared

pytestmark = [SERVERS, pytest.mark.slow]
COLUMNS = [
    "batch text default 'new'",
    "loaded timestamptz not null default clock_timestamp()",
    "number bigserial",
    "own_id int generated always as identity",
    "doc json default '{\"a\":  1}'",
    "required text not null default 'x'",
]
HARMLESS = [
    "alter table dst add check (v > -1000)",
    "create index on dst (v)",
    "create unique index on dst (tenant, v) where v >= 0 and id < 0",
    "alter table dst alter v set not null",
    "create view readers as select * from dst",
    "grant select on dst to public",
    "comment on column dst.v is 'money'",
    "alter table dst enable row level security; create policy few on dst using (id < 3)",
]
LOG = "create table log (id int); create function note() returns trigger language plpgsql as $$ begin insert into log values (1); return null; end $$"  # noqa: E501
HAZARDS = [
    "alter table dst add twice int generated always as (v * 2) stored",
    "create table child () inherits (dst); insert into child select * from only dst where id = 4",
    "create table parent (id int); alter table dst inherit parent",
    "create table ids (id int primary key); insert into ids select generate_series(0, 9999); "
    "alter table dst add foreign key (id) references ids on delete cascade",
    "alter table dst add ref bigserial unique; create table notes (ref bigint references dst (ref) on delete cascade); "
    "insert into notes select ref from dst",
    f"{LOG}; create trigger noted after delete on dst execute function note()",
    "create table log (id int); create rule noted as on insert to dst do also insert into log values (new.id)",
    "alter table dst add check (v <> 20) not valid",
    "create table log (id int); create function next_id() returns int language sql as "
    "'insert into log values (1) returning 1'; alter table dst add drawn int default next_id()",
]
FAULTS = [
    "update dst set v = -v - 1 where id in (2, 5) and tenant = 'a'",
    "delete from dst where id = 7",
    "insert into dst (id, v, tenant) values (90, 1, 'a')",
    "insert into dst (id, v, tenant) select id, v, tenant from dst where id in (1, 3)",
]
DEFINITIONS = """
    select concat_ws(' ', relname, relacl, relrowsecurity, attname, atttypid, attnotnull, attidentity,
        pg_get_expr(adbin, adrelid), col_description(attrelid, attnum))
    from pg_class c join pg_attribute on attrelid = c.oid left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where relnamespace = current_schema()::regnamespace
    union all select pg_get_constraintdef(oid) from pg_constraint where connamespace = current_schema()::regnamespace
    union all select policyname from pg_policies where schemaname = current_schema() order by 1
"""


def contents(session):
    """Each table's rows, as tuples of columns and values."""
    tables = session.execute("select tablename from pg_tables where schemaname = current_schema()").fetchall()
    return {
        name: Counter(
            tuple(map(tuple, ((k, repr(v)) for k, v in row.items())))
            for (row,) in session.execute(f"select to_json(t) from only {name} t").fetchall()
        )
        for (name,) in tables
    }


def of_tenant(rows, tenant):
    return Counter({row: count for row, count in rows.items() if dict(row)["tenant"] == repr(tenant)})


def build(session, chance):
    """Returns the copy's own columns."""
    own = ", ".join(["", *chance.sample(COLUMNS, chance.randrange(4))])
    session.execute("create table src as select i id, i * 10 v, 'a' tenant from generate_series(1, 12) i")
    session.execute(f"create table dst (id int, v int, tenant text {own})")
    session.execute("insert into dst (id, v, tenant) select * from src union all select 50, 1, 'b'")
    session.execute("; ".join(chance.sample(FAULTS, chance.randrange(1, 4))))
    for statement in (*chance.sample(HARMLESS, 3), *chance.sample(HAZARDS, int(chance.random() < 0.45))):
        session.execute(statement)
    return [column.name for column in session.execute("select * from dst").description][3:]


@pytest.mark.parametrize("seed", range(24))
def test_a_repair_is_refused_or_changes_only_what_is_compared_and_can_be_undone(site, postgres, seed):
    chance, schema = random.Random(seed), site.name()
    site.postgres(f"create schema {schema}")
    options = {"autocommit": True, "options": f"-c search_path={schema}"}
    with psycopg.connect(postgres, **options) as session, psycopg.connect(postgres, **options) as loader:
        own, key = build(session, chance), chance.choice(["id", "id", None])
        tables = (f"postgres.{schema}.{name}" for name in ("src", "dst"))
        app = declared(site, *tables, key=key, ignore=own, copy_where="tenant = 'a'")
        before, definitions = contents(session), session.execute(DEFINITIONS).fetchall()
        action = rehearse(app, app.scan("orders").incident)["refresh"]
        assert contents(session) == before
        if action.state == "uncertified":
            return
        app.approvals.approve(action.id, "owner")
        loaded = 0

        def beside_the_loader(action_id):
            """The loader begins when the write does, and keeps each transaction open for a while."""
            nonlocal loaded
            steps = []
            with ThreadPoolExecutor(1) as pool:
                applying = pool.submit(app.executor.apply, action_id, execute=True, progress=steps.append)
                while not wait([applying], 0.002).done:
                    if steps:
                        with loader.transaction():
                            loader.execute(f"insert into dst (id, v, tenant) values ({1000 + loaded}, 1, 'c')")
                            wait([applying], 0.02)
                        loaded += 1
            return applying.result().state

        assert beside_the_loader(action.id) == "applied"
        after = contents(session)
        assert site.again().verdict == "in_sync"
        assert after | {"dst": None} == before | {"dst": None}
        assert of_tenant(after["dst"], "b") == of_tenant(before["dst"], "b")
        own_values = [Counter((row[0], *row[3:]) for row in of_tenant(t["dst"], "a")) for t in (before, after)]
        kept = {values[0] for values in own_values[0]} & {values[0] for values in own_values[1]}
        assert all(values in own_values[0] for values in own_values[1] if values[0] in kept)

        undo = app.approvals.approve(app.executor.undo(action.id, "owner").id, "owner")
        assert beside_the_loader(undo.id) == "applied"
        undone = contents(session)
        assert of_tenant(undone["dst"], "c").total() == loaded > 0
        assert undone | {"dst": undone["dst"] - of_tenant(undone["dst"], "c")} == before
        assert session.execute(DEFINITIONS).fetchall() == definitions
