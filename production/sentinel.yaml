# An Iceberg table behind a REST catalog, and its copy in Snowflake. Put this beside your definitions.py.
connections:
  lake:
    type: iceberg
    catalog_type: rest
    uri: ${ICEBERG_CATALOG_URI}
    warehouse: ${ICEBERG_WAREHOUSE}
    credential: ${ICEBERG_CREDENTIAL}
  prod: # the user and role of snowflake_sql/2_role.sql, which can only read
    type: snowflake
    account: ${SNOWFLAKE_ACCOUNT}
    user: SENTINEL
    role: SENTINEL
    warehouse: SENTINEL
    database: SHOP # keeps the search for undeclared copies to one database
    private_key_path: ${SNOWFLAKE_KEY_PATH}
    private_key_password: ${SNOWFLAKE_KEY_PASSWORD}

copies:
  revenue:
    source: lake.sales.revenue_live
    copy: prod.shop.main.revenue_copy
    key: order_id
    max_lag: 1h
    min_interval: 15m # a scan after a write to either table wakes the warehouse

dbt:
  project: dbt_project
dagster:
  definitions: definitions.py

state: ${SENTINEL_LEDGER_URL}
mode: observe # until you agree with what it would hold; then enforce

datahub:
  server: ${DATAHUB_GMS_URL}
  token: ${DATAHUB_GMS_TOKEN}

notifications:
  slack:
    token: ${SLACK_BOT_TOKEN}
    channel: "#data-incidents"
  dagster_url: https://dagster.example.com

serve:
  url: https://sentinel.example.com
  tokens:
    prometheus: ${PROMETHEUS_TOKEN}
  viewers: [prometheus]
  proxy:
    header: X-Forwarded-Email
    addresses: [10.0.0.10/32] # your sign-in proxy, and nothing else

policy:
  rules:
    # With no rule, whoever is let in may lift a hold, and that includes the holder of a token.
    - {actions: [release, snooze, close], then: require_approval}
  owners: [LOGIN] # of an asset that has none
