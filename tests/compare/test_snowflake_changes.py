"""With change tracking, a scan's cost follows the change, and its answer is that of a whole comparison."""

import random
import re
import shutil

import pytest

from tests.compare.engines import counts
from tests.compare.pairs import SERVERS, engines

pytestmark = SERVERS
ORDERS = "select i id, 'order' || i code, i n from range(300) t(i)"


def tracked_pair(site, engine):
    tables = [site.put(engine, ORDERS) for _ in range(2)]
    names = [table.split(".")[-1].upper() for table in tables]
    for name in names:
        site.server(engine).execute(f"alter table {name} set change_tracking = true")
    return tables, names


def passes(account):
    """Statements that read a table's rows, other than to look up the keys that changed."""
    return [each.sql for each in account.log if each.tables and not re.search(r"JOIN \(SELECT DISTINCT", each.sql)]


@pytest.mark.parametrize(("key", "max_lag"), [("id", "1h"), (["code", "id"], None), (None, None)])
def test_one_appended_row_causes_no_pass_over_either_table(site, snowflake, key, max_lag):
    tables, names = tracked_pair(site, "snowflake")
    assert counts(site.compare(*tables, key=key, max_lag=max_lag)) == ("in_sync", 0, 0, 0)
    snowflake.log.clear()
    for name, expected in zip(
        names, [("lagging" if max_lag else "drifted", 1, 0, 0), ("in_sync", 0, 0, 0)], strict=True
    ):
        snowflake.execute(f"insert into {name} values (300, 'order300', 300)")
        found = site.again()
        assert (counts(found), found.source_rows) == (expected, 301)
        assert found.stats.rows_read <= 2
    assert passes(snowflake) == []


@pytest.mark.slow
@engines("snowflake", "live")
def test_any_changes_give_the_answer_of_a_whole_comparison(site, engine):
    (tables, names), chance = tracked_pair(site, engine), random.Random(3)
    site.compare(*tables, key="code", where="n >= 0", copy_where="n >= 0")
    edits = [
        "update {table} set n = n + 1 where id = {id}",
        "update {table} set n = -1 - n where id = {id}",
        "delete from {table} where id = {id}",
        "insert into {table} values (1000 + {id}, 'new{step}', 1)",
    ]
    for step in range(8):
        edit = "insert into {table} select * from {table} where id = 200" if step == 7 else chance.choice(edits)
        for name in names if step % 3 == 2 else [chance.choice(names)]:
            site.server(engine).execute(edit.format(table=name, id=step // 3, step=step))
        found = site.again()
        cache, aside = site.root / ".sentinel/cache", site.root / "aside"
        cache.rename(aside)
        whole = site.again()
        shutil.rmtree(cache)
        aside.rename(cache)
        assert (counts(found), found.duplicate_keys) == (counts(whole), whole.duplicate_keys)
        assert sorted(map(repr, found.samples)) == sorted(map(repr, whole.samples))
        assert found.stats.rows_read < 50 or step == 7


def test_changes_that_were_not_kept_or_do_not_add_up_mean_a_whole_pass(site, snowflake, monkeypatch):
    tables, (source, _) = tracked_pair(site, "snowflake")
    site.compare(*tables)
    snowflake.execute(f"insert into {source} values (300, 'order300', 300)")
    with monkeypatch.context() as patch:
        patch.setattr(snowflake, "before_statement", lambda sql: sql.replace("= 'DELETE'", "= 'INSERT'"))
        assert counts(site.again()) == ("drifted", 1, 0, 0)
    snowflake.execute(f"insert into {source} values (301, 'order301', 301)")
    snowflake.execute(f"alter table {source} set change_tracking = true")
    assert counts(site.again()) == ("drifted", 2, 0, 0)
