import pytest

from sentinel_dagster.repair.candidates import edited

T = "{{ source('s', 't') }}"
RENAMES = [
    ("select id, old from {T}", "select id, new as old from {T}"),
    ("select OLD as x from {T} where old > 1 -- old", "select new as x from {T} where new > 1 -- old"),
    ("select 'old', t.old from {T} t group by t.old", "select 'old', t.new as old from {T} t group by t.new"),
    ("select sum(old) as old from {T} order by old", "select sum(new) as old from {T} order by old"),
    ("with a as (select * from {T}) select old from a", "with a as (select *, new as old from {T}) select old from a"),
    ("select u.old from {T} t join u on u.old = t.old", "select u.old from {T} t join u on u.old = t.new"),
    (
        "{{ config(x='old') }}\r\nselect é, old from {T} {% if x %} where old > 1 {% endif %}",
        "{{ config(x='old') }}\r\nselect é, new as old from {T} {% if x %} where new > 1 {% endif %}",
    ),
    ("select old from {{ ref('other') }}", "select old from {{ ref('other') }}"),
]
DROPS = [
    ("with s as (select * from {T}) select a, old from s", "with s as (select * from {T}) select a from s"),
    ("select a, avg(old) as b\nfrom {T}", "select a\nfrom {T}"),
    ("select\n  coalesce(old, 0) as b,\n  a\nfrom {T}", "select\n  a\nfrom {T}"),
    ("select distinct old, a from {T}", "select distinct a from {T}"),
    ("select a from {T} where old > 1", "select a from {T} where old > 1"),
]


@pytest.mark.parametrize(("before", "after", "new"), [(*c, "new") for c in RENAMES] + [(*c, None) for c in DROPS])
def test_an_edit_touches_only_the_column(before, after, new):
    assert edited(before.replace("{T}", T), "duckdb", T.__eq__, {"old": new}) == after.replace("{T}", T)
