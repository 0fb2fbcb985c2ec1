# A dbt project, file by file. Beside a model, `sales` lists the columns of the source whose wrong values hold it.
files:
  dbt_project.yml: |
    name: shop
    profile: shop
    vars: {measure: qty, taxed: false, since: "{{ env_var('LINEAGE_TEST_SECRET') }}"}
    models:
      +post-hook: "select '{{ env_var('LINEAGE_TEST_SECRET') }}' -- grant select on {{ this }}"
  profiles.yml: |
    shop:
      target: dev
      outputs:
        dev: {type: duckdb, path: shop.duckdb, config_options: {autoinstall_known_extensions: false}}
  dbt_packages/dbt_utils/dbt_project.yml: "name: dbt_utils"
  dbt_packages/dbt_utils/macros/introspective.sql: |
    {% macro star(from, relation_alias=false, except=[]) %}{% endmacro %}
    {% macro union_relations(relations, exclude=[]) %}{% endmacro %}
    {% macro get_single_value(query, default=none) %}{% endmacro %}
  dbt_packages/kit/dbt_project.yml: "{name: kit, vars: {kit: {picked: tax}}}"
  dbt_packages/kit/models/packaged.sql: "select {{ var('picked', 'id') }} from {{ source('raw', 'sales') }}"
  target/catalog.json: |
    {"nodes": {"rates": {"metadata": {"schema": "main", "name": "rates"}, "columns": {"rate": {"name": "rate", "index": 1, "type": "INTEGER"}}}}}
  macros/own.sql: |
    {% macro cents(column, scale) %}{{ return(adapter.dispatch('cents')(column, scale)) }}{% endmacro %}
    {% macro default__cents(column, scale) %}tax{% endmacro %}
    {% macro duckdb__cents(column, scale) %}{{ column }} * {% if scale %}{{ scale }}{% else %}100{% endif %}{% endmacro %}
    {% macro purge() %}delete from {{ this }} where id < 0{% endmacro %}
  seeds/rates.csv: "rate\n1\n"
  snapshots/history.sql: |
    {% snapshot history %}
    {{ config(unique_key='id', strategy='check', check_cols=['qty']) }}
    select id, qty, price from {{ source('raw', 'sales') }}
    {% endsnapshot %}
  models/learned.py: |
    def model(dbt, session):
        return dbt.source("raw", "sales")
  models/declaring.py: |
    def model(dbt, session):
        dbt.config(meta={"columns": ["qty"]})
        return dbt.source("raw", "sales")
  models/properties.yml: |
    groups: [{name: finance, owner: {email: finance@example.com}}]
    sources:
      - name: raw
        tables:
          - name: sales
            config: {meta: {dagster: {asset_key: [sales]}}, event_time: day}
            columns:
              - {name: id, config: {meta: {pii: false}, tags: [non_pii]}}
              - {name: price, config: {meta: {classification: Confidential}}}
              - {name: tax, config: {tags: [containsPII]}}
          - name: twin
    models:
      - {name: plain, config: {group: finance, meta: {sentinel: {rebuild: false, criticality: high}}}}
      - {name: versioned, latest_version: 2, versions: [{v: 1}, {v: 2}]}
    exposures:
      - {name: listed, type: dashboard, owner: {name: BI}, depends_on: [ref('staged')], meta: {columns: [price]}}
      - {name: by_parent, type: dashboard, owner: {name: BI}, depends_on: [ref('staged')], config: {meta: {columns: {staged: [qty]}}}}
      - {name: dotted, type: dashboard, owner: {name: BI}, depends_on: [ref('staged')], meta: {columns: [staged.tax]}}
      - {name: astray, type: dashboard, owner: {name: BI}, depends_on: [ref('staged')], meta: {columns: [stage.tax]}}
      - {name: plain, type: dashboard, owner: {name: BI}, maturity: high, depends_on: [ref('plain')]}

# SALES stands for {{ source('raw', 'sales') }}.
models:
  plain: {sql: "{{ config(materialized='table', tags=['a)']) }} {# ref('x') #} select price from SALES", sales: price}
  staged: {sql: "{{ config(materialized='ephemeral') }} select * from SALES", sales: id price qty tax day}
  through_ephemeral: {sql: "select qty from {{ ref('staged') }}", sales: qty}
  macro: {sql: "select {{ cents('price') }} as cents from SALES", sales: price}
  builtin: {sql: "select {{ dbt.hash(dbt.concat(['id', 'qty'])) }} as h, 1::{{ dbt.type_int() }} as n from SALES", sales: id qty}
  loop: {sql: "select {% for c in ['id', 'tax'] %}sum({{ c }}) as {{ c }}{{ ',' if not loop.last }}{% endfor %} from SALES", sales: id tax}
  project_var: {sql: "select {{ var('measure', 'id') }} {% if var('taxed') %}+ tax{% endif %} as m from SALES", sales: qty}
  run_var: {sql: "select id from SALES {% if var('only_cheap', false) %}where price < 5{% endif %}", sales: id price}
  by_target: {sql: "select id from SALES {% if target.name == 'prod' %}where qty > 0{% endif %}", sales: id qty}
  target_in_text: {sql: "select id from SALES {% if target.name not in 'prod ci' %}where qty > 0{% endif %}", sales: id qty}
  set_config: {sql: "{{ config.set('materialized', 'table') }} select tax from SALES", sales: tax}
  from_graph:
    sql: |
      {% set names = graph.nodes.values() | map(attribute='name') | list if execute else [] %}
      select {{ 'qty' if 'rates' in names else 'tax' }} as m from SALES
    sales: qty
  secret: {sql: "select id from SALES where day > '{{ var('since') }}{{ env_var('LINEAGE_TEST_SECRET') }}'", sales: id day}
  hard_coded: {sql: "select s.tax from {{ ref('rates') }} r, raw.sales s", sales: tax}
  starred: {sql: "select {{ dbt_utils.star(source('raw', 'sales'), except=['tax', 'day']) }} from SALES", sales: id price qty}
  unioned: {sql: "select qty from ({{ dbt_utils.union_relations([source('raw', 'sales'), ref('rates')]) }})", sales: qty}
  versioned_v1: {sql: "select price as v from SALES", sales: price}
  versioned_v2: {sql: "select qty as v from SALES", sales: qty}
  latest: {sql: "select a.v from {{ ref('versioned') }} a, {{ ref('versioned', v=1) }} b", sales: qty}
  merged:
    sql: |
      {{ config(materialized='incremental', unique_key='id') }}
      select id, price, qty from SALES {% if is_incremental() %}where day > (select max(qty) from {{ this }}){% endif %}
    sales: id price qty day
  merged_price: {sql: "select price from {{ ref('merged') }}", sales: id price qty day}
  appended: {sql: "{{ config(materialized='incremental') }} select * from SALES", sales: id price qty tax day}
  appended_id: {sql: "select id from {{ ref('appended') }}", sales: id}
  batched:
    sql: |
      {{ config(materialized='incremental', incremental_strategy='microbatch', event_time='seen', batch_size='day', begin='2020-01-01') }}
      select id, now() as seen from SALES
    sales: id day
  versions: {sql: "select count(dbt_valid_to) as n from {{ ref('history') }}", sales: id qty}
  hooked: {sql: "{{ config(post_hook='delete from {{ this }} where tax < 0') }} select id, tax, qty from SALES", sales: id tax qty}
  hooked_id: {sql: "select id from {{ ref('hooked') }}", sales: id tax}
  twin: {sql: "{{ config(schema='raw') }} select * from {{ source('raw', 'twin') }}", sales: ""}
  from_yaml: {sql: "select {{ fromyaml('[qty, tax]') | join(' + ') }} + {{ fromjson(tojson(['id']))[0] }} as n from SALES", sales: id qty tax}
  zipped: {sql: "select {{ modules.re.sub('x', '', (zip(['qtxy'], [1]) | list)[0][0]) }} from SALES", sales: qty}
  single_value:
    sql: select id from SALES where day > '{{ dbt_utils.get_single_value("select max(qty) from " ~ source('raw', 'sales')) }}'
    sales: id day qty
  other_star: {sql: "select {{ dbt_utils.star(ref('plain')) }} from SALES", sales: price}
  listed_columns:
    sql: "select {{ adapter.get_columns_in_relation(ref('rates')) | map(attribute='name') | join(', ') }}, qty from SALES, {{ ref('rates') }}"
    sales: qty
  if_it_exists:
    sql: "select id from SALES {% if adapter.get_relation(this.database, 'raw', 'flag') %}where tax > 0{% endif %}"
    sales: id tax
  queried:
    sql: |
      {% set r = run_query('select max(day) from ' ~ source('raw', 'sales')) %}
      select id from SALES {% if execute %}where id > '{{ r.columns[0].values()[0] }}'{% endif %}
    sales: id day
  # These get `review`, for the reason given.
  asks: {sql: "{% set r = run_query('select 1') %} select {{ r.rows[0][0] if execute }} from SALES", review: only the run knows}
  unlisted: {sql: "select {{ adapter.get_columns_in_relation(ref('plain')) | length }} from SALES", review: dbt docs generate}
  from_env: {sql: "select {{ env_var('LINEAGE_TEST_SECRET') }} from SALES", review: "env_var('LINEAGE_TEST_SECRET')"}
  folded: {sql: "select id from SALES {% if target.name | lower == 'prod' %}where qty > 0{% endif %}", review: target.name}
  macro_hook: {sql: "{{ config(post_hook='{{ purge() }}') }} select id from SALES", review: has a hook}
  forced: {sql: "-- depends_on: SALES\nselect 1 as one", review: "its SQL doesn't name"}
